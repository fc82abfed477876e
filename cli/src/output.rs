//! Standard output and error, written without panics and without other people's control characters.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};
use std::sync::{Mutex, OnceLock};

const FLUSH_BYTES: usize = 64 << 10;

static PROGRAM: OnceLock<&'static str> = OnceLock::new();

/// Names the command in its messages.
pub fn set_program(name: &'static str) {
    let _ = PROGRAM.set(name);
}

/// Buffered standard output, flushed when dropped.
#[derive(Default)]
pub struct Out(String);

impl Out {
    pub fn line(&mut self, text: impl Display) {
        let _ = write!(self.0, "{text}");
        self.text("\n");
    }

    pub fn text(&mut self, text: &str) {
        self.0.push_str(text);
        if self.0.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        write_bytes(self.0.as_bytes());
        self.0.clear();
    }
}

impl Drop for Out {
    fn drop(&mut self) {
        self.flush();
    }
}

/// One line on standard output, at once.
pub fn say(text: impl Display) {
    Out::default().line(text);
}

/// Ends the process if standard output cannot be written: quietly where its reader has simply had enough.
pub fn write_bytes(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(cause) => {
            error(format_args!("cannot write to standard output: {cause}"));
            std::process::exit(1);
        }
    }
}

/// `srun: text` on standard error.
pub fn note(text: impl Display) {
    tell(format_args!("{}: {text}", PROGRAM.get().unwrap_or(&"muster")));
}

/// One line on standard error.
pub fn tell(text: impl Display) {
    let line = format!("{}\n", clean(&text.to_string()));
    // The test harness captures only what the macro writes, but the macro panics on a closed stream.
    if cfg!(test) { eprint!("{line}") } else { drop(io::stderr().write_all(line.as_bytes())) }
}

pub fn error(text: impl Display) {
    note(format_args!("error: {text}"));
}

/// The same warning is given only once.
pub fn warn(text: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(text.to_string())) {
        note(format_args!("warning: {text}"));
    }
}

/// Asks a question on standard output. Anything but a yes, the end of input included, is a no.
pub fn confirm(question: &str) -> bool {
    write_bytes(question.as_bytes());
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok() && answer.trim_start().starts_with(['y', 'Y'])
}

/// Whether a character could move a terminal's cursor, change its state or reorder a line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that is safe on one line of a terminal: line breaks and tabs become spaces, other controls `?`.
pub fn clean(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let safe = |c: char| match c {
        '\n' | '\t' => ' ',
        c if is_unsafe(c) => '?',
        c => c,
    };
    text.chars().map(safe).collect()
}
