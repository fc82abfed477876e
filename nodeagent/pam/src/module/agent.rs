//! The call to the node's agent.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::messages::{Answer, Request};

/// For an agent that is restarting, and for a job whose start has reached another of its nodes first.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

pub fn ask(socket: &str, request: &Request) -> Answer {
    let began = Instant::now();
    loop {
        let answer = call(socket, request).unwrap_or_else(|error| {
            Answer::NotYet(format!("this node's musterd does not answer, so only administrators can log in: {error}"))
        });
        if !matches!(answer, Answer::NotYet(_)) || began.elapsed() > PATIENCE {
            return answer;
        }
        std::thread::sleep(PAUSE);
    }
}

fn call(socket: &str, request: &Request) -> io::Result<Answer> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    stream.write_all(request.encode().as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    Answer::decode(&text).ok_or(io::ErrorKind::UnexpectedEof.into())
}
