//! `sattach`: follows the output of a running step, through its `srun`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};

use muster_model::hostlist;
use muster_proto::pb;
use muster_proto::pb::to_node::Message as Down;
use muster_proto::pb::to_srun::Message as Up;
use muster_proto::step::seal::Secret;
use muster_proto::step::{PIECE_BYTES, frame, layout};
use muster_slurm::option::{Opt, help, no_effect, refused, set, usage, version};
use muster_slurm::{Failure, Result};
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc;

use crate::allocation::exit_with;
use crate::allocation::signals::Signals;
use crate::output::{self, Out};
use crate::rpc::Controller;
use crate::steps::labels;
use crate::steps::link::{self, KNOCK_TIMEOUT, Receiver, Sender};
use crate::steps::terminal::{self, RawTerminal};
use crate::syntax::Syntax;
use crate::view::select;

#[derive(Default)]
pub struct Options {
    label: bool,
    layout: bool,
    pty: bool,
    quiet: bool,
    /// The one rank whose output, and the one whose errors, are shown.
    filters: [Option<u32>; 2],
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-l, --label", "start each line of output with its task's rank", |o, _| set(&mut o.label, true)),
    Row::works("--layout", "show which tasks are on which node, and exit", |o, _| set(&mut o.layout, true)),
    Row::works("--pty", "join the terminal of a step of srun --pty", |o, _| set(&mut o.pty, true)),
    Row::works("--output-filter=RANK", "only this task's output", |o, v| set(&mut o.filters[0], rank(v)?)),
    Row::works("--error-filter=RANK", "only this task's errors", |o, v| set(&mut o.filters[1], rank(v)?)),
    Row::works("-Q, --quiet", "leave out srun's notes", |o, _| set(&mut o.quiet, true)),
    refused("--input-filter=RANK", "input goes to the tasks that srun's --input has chosen"),
    no_effect("-v, --verbose", "there is nothing more to say"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> =
    Syntax::new("sattach", "JOB.STEP", "Follow the output of a running step.", &[OPTIONS]);

fn rank(text: &str) -> Result<u32> {
    text.parse().map_err(|_| Failure::new(format!("{text} is not the rank of a task")))
}

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let operands = SYNTAX.parse(&mut options, args)?;
    let selector = match &operands[..] {
        [step] => Some(select::job(step)?).filter(|selector| selector.step.is_some()),
        _ => None,
    };
    let selector = selector.ok_or_else(|| Failure::new("name one step, as in 12.0; squeue -s lists them"))?;
    let controller = Controller::connect()?;
    let location = controller.call(&selector, async |mut control, step| control.locate_step(step).await)?;
    controller.runtime.block_on(attach(&location, &options))
}

async fn attach(location: &pb::StepLocation, options: &Options) -> Result {
    let join = async {
        let (mut sender, mut receiver) = link::dial(&location.srun, &Secret::new(&location.credential)).await?;
        sender.send(&pb::Empty {}).await?;
        Ok((receiver.next::<pb::Attachment>(frame::MAX_FRAME_BYTES).await?, sender, receiver))
    };
    let joined = tokio::time::timeout(KNOCK_TIMEOUT, join).await.unwrap_or_else(|late| Err(io::Error::from(late)));
    let (attachment, sender, receiver) = joined.map_err(|cause| {
        let advice = "the step has ended, its srun is stopped or too old, or a firewall closes srun_ports";
        Failure::new(format!("cannot reach the step's srun at {}: {cause}; {advice}", location.srun))
    })?;
    let tasks = layout::size(&attachment.layout).ok_or_else(|| Failure::new("srun sent a layout that no step has"))?;
    if options.layout {
        return print_layout(&attachment, tasks);
    }
    if let Some(rank) = options.filters.into_iter().flatten().find(|&rank| rank >= tasks) {
        return Err(Failure::new(format!("the step has {tasks} tasks, and none has the rank {rank}")));
    }
    if options.pty && !(attachment.has_terminal && io::stdin().is_terminal()) {
        return Err(Failure::new("--pty needs a terminal here, and a step that was started with srun --pty"));
    }
    let (typed, to_send) = mpsc::channel(1);
    let for_reader = typed.clone();
    std::thread::Builder::new().spawn(move || read_input(&for_reader)).map_err(Failure::new)?;
    tokio::spawn(speak(sender, to_send));
    let following = follow(receiver, options, tasks);
    if !options.pty {
        return following.await;
    }
    let mut signals = Signals::catch()?;
    signals.follow_window()?;
    let _terminal = RawTerminal::enter();
    let signalled = async {
        loop {
            let _ = typed.send(Down::Resize(terminal::window_size())).await;
            match signals.next().await {
                Signal::SIGWINCH => {}
                // The step goes on.
                signal => return exit_with(pb::ExitStatus { code: 0, signal: signal as u32 }),
            }
        }
    };
    tokio::select! {
        outcome = following => outcome,
        outcome = signalled => outcome,
    }
}

fn print_layout(attachment: &pb::Attachment, tasks: u32) -> Result {
    let nodes = hostlist::expand(&attachment.nodes)?;
    let mut ranks: Vec<Vec<String>> = vec![Vec::new(); nodes.len()];
    for (rank, node) in layout::expand(&attachment.layout).enumerate() {
        if let Some(on_node) = ranks.get_mut(node as usize) {
            on_node.push(rank.to_string());
        }
    }
    let mut out = Out::default();
    out.text(&format!("Job step layout:\n\t{tasks} tasks, {} nodes ({})\n\n", nodes.len(), attachment.nodes));
    for (index, (name, ranks)) in nodes.iter().zip(ranks).enumerate() {
        out.text(&format!("\tNode {index} ({name}), {} task(s): {}\n", ranks.len(), ranks.join(" ")));
    }
    Ok(())
}

fn read_input(typed: &mpsc::Sender<Down>) {
    // In the background, reading the terminal then fails instead of stopping sattach.
    let _ = SigSet::from(Signal::SIGTTIN).thread_block();
    let mut piece = vec![0; PIECE_BYTES];
    while let Ok(count @ 1..) = io::stdin().read(&mut piece)
        && typed.blocking_send(Down::Input(piece[..count].into())).is_ok()
    {}
}

async fn speak(mut sender: Sender, mut to_send: mpsc::Receiver<Down>) -> io::Result<()> {
    while let Some(message) = to_send.recv().await {
        sender.send(&pb::ToNode { message: Some(message) }).await?;
    }
    Ok(())
}

async fn follow(mut receiver: Receiver, options: &Options, tasks: u32) -> Result {
    let mut mid_line = [None; 2];
    loop {
        let message = receiver.next::<pb::ToSrun>(frame::MAX_FRAME_BYTES).await;
        match message.map_err(|cause| Failure::new(format!("the step's srun has gone: {cause}")))?.message {
            Some(Up::Output(piece)) => {
                let stream = usize::from(piece.error);
                if options.filters[stream].is_some_and(|rank| rank != piece.rank) {
                    continue;
                }
                let mut labelled = Vec::new();
                if options.label {
                    labels::label(&piece, labels::width(tasks as usize), &mut mid_line[stream], &mut labelled);
                }
                write(piece.error, if options.label { &labelled } else { &piece.data });
            }
            Some(Up::Line(line)) if !options.quiet || line.contains("error: ") || line.starts_with("sattach") => {
                write(true, format!("{}{}", output::clean(&line), if options.pty { "\r\n" } else { "\n" }).as_bytes());
            }
            Some(Up::Exit(exit)) => {
                for (is_error, _) in [false, true].into_iter().zip(mid_line).filter(|(_, rank)| rank.is_some()) {
                    write(is_error, b"\n");
                }
                return exit_with(exit.status.unwrap_or_default());
            }
            _ => {}
        }
    }
}

fn write(is_error: bool, bytes: &[u8]) {
    if is_error { drop(io::stderr().write_all(bytes)) } else { output::write_bytes(bytes) }
}
