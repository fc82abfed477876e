//! The command's own terminal, under `--pty`.

use std::io;

use muster_proto::pb;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// While this lives, every key goes to the task's terminal as it is typed, Ctrl-C and Ctrl-Z included.
pub struct RawTerminal(Termios);

impl RawTerminal {
    pub fn enter() -> Option<Self> {
        let cooked = tcgetattr(io::stdin()).ok()?;
        let mut raw = cooked.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok().map(|()| Self(cooked))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}

pub fn window_size() -> pb::WindowSize {
    let size = rustix::termios::tcgetwinsize(io::stdin()).ok().filter(|size| size.ws_row > 0);
    size.map_or(pb::WindowSize { rows: 24, columns: 80 }, |size| pb::WindowSize {
        rows: size.ws_row.into(),
        columns: size.ws_col.into(),
    })
}
