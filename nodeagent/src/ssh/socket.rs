//! The socket at which the PAM module asks about each login. Only root can reach it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use muster_pam::messages::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use crate::events::{Event, Events};

const MAX_REQUEST_BYTES: u64 = 4096;
/// The module has given up by then.
const TIMEOUT: Duration = Duration::from_secs(30);

pub fn serve(socket: &Path, events: Events) -> io::Result<()> {
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(TIMEOUT, answer(stream, events.clone())))),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

async fn answer(mut stream: UnixStream, events: Events) -> Option<()> {
    // The request names a user, and only root is believed in that.
    stream.peer_cred().ok().filter(|caller| caller.uid() == 0)?;
    let mut text = String::new();
    (&mut stream).take(MAX_REQUEST_BYTES).read_to_string(&mut text).await.ok()?;
    let (reply, answer) = oneshot::channel();
    events.send(Event::Login(Request::decode(&text)?, reply));
    stream.write_all(answer.await.ok()?.encode().as_bytes()).await.ok()
}
