//! Has cards read at an interval. A helper process calls the driver, so a call that hangs holds up nothing else.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::events::{Event, Events};
use crate::hardware::{Card, DriverTurn, Reading};

/// A job that is over sooner costs no process.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(30);

static TURN: DriverTurn = DriverTurn::new();

/// Its process ends when it is dropped.
pub struct Sampler {
    wanted: watch::Sender<(Vec<Card>, Duration)>,
    task: JoinHandle<()>,
}

impl Sampler {
    pub fn start(cards: Vec<Card>, interval: Duration, events: Events) -> Self {
        let (wanted, receiver) = watch::channel((cards, interval));
        Self { wanted, task: tokio::spawn(sample(receiver, events)) }
    }

    pub fn change_to(&self, cards: Vec<Card>, interval: Duration) {
        self.wanted.send_replace((cards, interval));
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn sample(wanted: watch::Receiver<(Vec<Card>, Duration)>, events: Events) {
    let first_pause = wanted.borrow().1.min(FIRST_PAUSE);
    sleep(first_pause).await;
    let mut helper = None;
    let mut has_warned = false;
    loop {
        let (cards, interval) = wanted.borrow().clone();
        let asking = async {
            let helper = match &mut helper {
                Some(helper) => helper,
                None => {
                    helper.insert(TURN.spawn(Command::new("/proc/self/exe").arg("--read-gpus").stdin(Stdio::piped()))?)
                }
            };
            timeout(PATIENCE, ask(helper, &cards)).await.context("the driver does not answer")?
        };
        let readings = asking.await.unwrap_or_else(|error| {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("cannot read what the GPUs do: {error:#}");
            }
            helper = None;
            Vec::new()
        });
        events.send(Event::GpusRead(cards.into_iter().zip(readings).collect()));
        sleep(interval).await;
    }
}

async fn ask(helper: &mut Child, cards: &[Card]) -> Result<Vec<Reading>> {
    let (input, output) = helper.stdin.as_mut().zip(helper.stdout.as_mut()).context("the helper has no pipes")?;
    input.write_all(format!("{}\n", serde_json::to_string(cards)?).as_bytes()).await?;
    let mut line = String::new();
    BufReader::new(output).read_line(&mut line).await?;
    serde_json::from_str(&line).context("the helper has ended")
}
