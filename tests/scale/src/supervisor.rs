//! A step's supervisor with no processes: the real link to `srun` and the real PMI server, and ranks that are only
//! their requests. Under PMIx there is no library, and the node sends what one would.

use std::io::ErrorKind::WouldBlock;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use muster_proto::pb::to_node::Message as ToNode;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, RankStage, StepEnd};
use muster_proto::step::frame::MAX_FRAME_BYTES;
use muster_proto::step::layout;
use muster_step::{Link, Member, Programs};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Barrier;

const CARD_BYTES: usize = 1024;
const LEADERS_CARD_BYTES: usize = 256;
/// A frame's header and its seal.
const FRAMING_BYTES: usize = 20;

/// What the ranks do. A rank's *card* is what it publishes for the others to connect to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    NoMpi,
    /// Each rank puts its card, and reads those of rank 0 and of its six neighbours in a grid, as a library does that
    /// connects when it first sends.
    Neighbours,
    /// The same under PMIx.
    PmixNeighbours,
    /// Each node's first rank puts a card, and each node reads them all, shared out among its ranks.
    Leaders,
}

/// One step on all of its nodes. They share a thread, so each stage begins when all have finished the last.
pub struct Trial {
    program: Program,
    all_nodes: Barrier,
    /// When the last node had its launch, had left the fence, and had read its cards.
    pub stages: Mutex<[Option<Instant>; 3]>,
    pub failure: Mutex<Option<anyhow::Error>>,
    pub bytes_to_nodes: AtomicU64,
    pub bytes_to_srun: AtomicU64,
}

impl Trial {
    pub fn new(program: Program, nodes: u32) -> Self {
        let (stages, failure, bytes_to_nodes, bytes_to_srun) = Default::default();
        Self { program, all_nodes: Barrier::new(nodes as usize), stages, failure, bytes_to_nodes, bytes_to_srun }
    }

    pub async fn supervise(&self, order: &pb::Supervise, step: &pb::LaunchStep) {
        if let Err(error) = async { Supervisor::dial(self, order, step)?.run().await }.await {
            self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        }
    }

    fn note(&self, stage: usize) {
        self.stages.lock().unwrap_or_else(PoisonError::into_inner)[stage] = Some(Instant::now());
    }

    async fn finish(&self, stage: usize) {
        self.note(stage);
        self.all_nodes.wait().await;
    }
}

struct Supervisor<'a> {
    trial: &'a Trial,
    link: Link,
    /// The link's, for the runtime to wait on.
    socket: TcpStream,
}

/// The node's ranks, and where they stand in the step.
struct Ranks {
    world: pb::World,
    own: Vec<u32>,
    size: u32,
    node_index: u32,
}

impl Ranks {
    fn peers(&self, program: Program, task: usize) -> Vec<u32> {
        let on_a_node = self.own.len() as u32;
        if program == Program::Leaders {
            return (0..self.size / on_a_node)
                .skip(task)
                .step_by(self.own.len())
                .map(|node| node * on_a_node)
                .collect();
        }
        let distances = [1, on_a_node, on_a_node * on_a_node].into_iter().flat_map(|far| [far, self.size - far]);
        distances.map(|far| (self.own[task] + far) % self.size).chain([0]).collect()
    }
}

fn card(rank: u32, bytes: usize) -> String {
    format!("{rank:08}").repeat(bytes / 8)
}

impl<'a> Supervisor<'a> {
    fn dial(trial: &'a Trial, order: &pb::Supervise, step: &pb::LaunchStep) -> Result<Self> {
        let link = Link::dial(order, step)?;
        let socket = TcpStream::from_std(link.channel.as_fd().try_clone_to_owned()?.into())?;
        Ok(Self { trial, link, socket })
    }

    async fn run(mut self) -> Result<()> {
        let ToNode::Launch(launch) = self.hear().await? else { bail!("srun did not begin with the launch") };
        self.trial.finish(0).await;
        let world = launch.world.context("the launch has no world")?;
        let size = layout::size(&world.layout).context("the layout has no size")?;
        let own = launch.tasks.iter().map(|task| task.rank).collect();
        let ranks = Ranks { world, own, size, node_index: launch.node_index };
        match self.trial.program {
            Program::NoMpi => {}
            Program::Neighbours | Program::Leaders => self.speak_pmi(&ranks).await?,
            Program::PmixNeighbours => self.speak_pmix(&ranks).await?,
        }
        let stage = if self.trial.program == Program::NoMpi { RankStage::Silent } else { RankStage::Finalised };
        for rank in ranks.own {
            self.tell(ToSrun::Exit(pb::TaskExit { rank, stage: stage.into(), ..Default::default() }));
        }
        self.tell(ToSrun::Done(StepEnd::Exited.into()));
        match self.hear().await {
            Ok(message) => bail!("srun did not close the connection, but sent {message:?}"),
            Err(_) => Ok(()),
        }
    }

    async fn speak_pmi(&mut self, ranks: &Ranks) -> Result<()> {
        let program = self.trial.program;
        let card_bytes = if program == Program::Leaders { LEADERS_CARD_BYTES } else { CARD_BYTES };
        let mut server = Programs::new(&ranks.world, &ranks.own, MAX_FRAME_BYTES);
        let members = (0..ranks.own.len()).map(|task| server.join(task, &mut Vec::new()));
        let members: Vec<Member> = members.collect::<Option<_>>().context("a rank could not join")?;
        let all_say = |line: &str| members.iter().map(|&member| (member, line.to_owned())).collect();

        self.ask(&mut server, all_say("cmd=init pmi_version=1\n")).await?;
        self.ask(&mut server, all_say("cmd=get key=PMI_process_mapping\n")).await?;
        let publishers = members.iter().zip(&ranks.own).take(if program == Program::Leaders { 1 } else { usize::MAX });
        let put = |(&member, &rank)| (member, format!("cmd=put key=card-{rank} value={}\n", card(rank, card_bytes)));
        self.ask(&mut server, publishers.map(put).collect()).await?;
        self.ask(&mut server, all_say("cmd=barrier_in\n")).await?;
        self.trial.finish(1).await;

        let peers: Vec<Vec<u32>> = (0..members.len()).map(|task| ranks.peers(program, task)).collect();
        for turn in 0..peers.iter().map(Vec::len).max().unwrap_or(0) {
            let get =
                |&member: &Member| Some((member, format!("cmd=get key=card-{}\n", peers[member.task].get(turn)?)));
            for (member, answer) in self.ask(&mut server, members.iter().filter_map(get).collect()).await? {
                let value = answer.strip_prefix(b"cmd=get_result rc=0 value=").map(<[u8]>::trim_ascii_end);
                ensure!(value == Some(card(peers[member.task][turn], card_bytes).as_bytes()), "a card is wrong");
            }
        }
        self.trial.note(2);
        self.ask(&mut server, all_say("cmd=barrier_in\n")).await?;
        self.ask(&mut server, all_say("cmd=finalize\n")).await.map(drop)
    }

    /// These ranks make one request each, and wait for the answers.
    async fn ask(&mut self, server: &mut Programs, requests: Vec<(Member, String)>) -> Result<Vec<(Member, Vec<u8>)>> {
        let count = requests.len();
        let mut messages = Vec::new();
        for (member, line) in requests {
            ensure!(server.receive(member, &mut line.into(), &mut messages), "a request was refused: {messages:?}");
        }
        for message in messages {
            self.tell(message);
        }
        while server.answers.len() < count {
            match self.hear().await? {
                ToNode::Fence(fence) => server.fence_done(&fence).map_err(anyhow::Error::msg)?,
                ToNode::Lookup(lookup) => server.lookup_done(&lookup).map_err(anyhow::Error::msg)?,
                other => bail!("srun sent {other:?}"),
            }
        }
        Ok(std::mem::take(&mut server.answers))
    }

    async fn speak_pmix(&mut self, ranks: &Ranks) -> Result<()> {
        self.tell(ToSrun::Joined(pb::Empty {}));
        let data = ranks.own.iter().map(|&rank| card(rank, CARD_BYTES)).collect::<String>().into();
        self.tell(ToSrun::Fence(pb::Fence { pmix: true, data, ..Default::default() }));
        let ToNode::Fence(fence) = self.hear_while_serving().await? else { bail!("the fence did not complete") };
        ensure!(fence.withheld, "the fence was sent to all");
        self.trial.finish(1).await;

        let mut wanted: Vec<u32> =
            (0..ranks.own.len()).flat_map(|task| ranks.peers(Program::Neighbours, task)).collect();
        wanted.sort_unstable();
        wanted.dedup();
        wanted.retain(|rank| !ranks.own.contains(rank));
        for &rank in &wanted {
            self.tell(ToSrun::Fetch(pb::Fetch { asker: ranks.node_index, rank, ..Default::default() }));
        }
        for _ in wanted {
            let ToNode::Fetch(answer) = self.hear_while_serving().await? else { bail!("a fetch was not answered") };
            ensure!(answer.data == card(answer.rank, CARD_BYTES).as_bytes(), "a card is wrong");
        }
        self.trial.note(2);
        self.tell(ToSrun::Fence(pb::Fence { pmix: true, ..Default::default() }));
        self.hear_while_serving().await.map(drop)
    }

    /// Answers other nodes' fetches meanwhile.
    async fn hear_while_serving(&mut self) -> Result<ToNode> {
        loop {
            match self.hear().await? {
                ToNode::Fetch(fetch) if fetch.status.is_none() => {
                    let data = card(fetch.rank, CARD_BYTES).into();
                    self.tell(ToSrun::Fetch(pb::Fetch { status: Some(0), data, ..fetch }));
                }
                message => return Ok(message),
            }
        }
    }

    fn tell(&mut self, message: ToSrun) {
        self.trial.bytes_to_srun.fetch_add((message.encoded_len() + FRAMING_BYTES) as u64, Relaxed);
        self.link.send(message);
    }

    /// Sends what has been told while it waits. Input is taken at once.
    async fn hear(&mut self) -> Result<ToNode> {
        loop {
            let Some(message) = self.link.next(MAX_FRAME_BYTES)? else {
                self.exchange().await?;
                continue;
            };
            self.trial.bytes_to_nodes.fetch_add((message.encoded_len() + FRAMING_BYTES) as u64, Relaxed);
            match message {
                ToNode::Input(_) => self.tell(ToSrun::InputTaken(pb::Empty {})),
                message => return Ok(message),
            }
        }
    }

    /// Sends all that has been told, and waits for more to arrive.
    async fn exchange(&mut self) -> std::io::Result<()> {
        let channel = &mut self.link.channel;
        while !channel.outbox.is_empty() {
            let send = || {
                let unsent = channel.unsent_bytes();
                channel.flush()?;
                if channel.unsent_bytes() < unsent { Ok(()) } else { Err(WouldBlock.into()) }
            };
            self.socket.async_io(Interest::WRITABLE, send).await?;
        }
        let receive = || {
            let arrived = channel.inbox.buffer().len();
            channel.fill()?;
            if channel.inbox.buffer().len() > arrived { Ok(()) } else { Err(WouldBlock.into()) }
        };
        self.socket.async_io(Interest::READABLE, receive).await
    }
}
