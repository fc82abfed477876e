//! What PMI requests mean. It has no I/O: bytes come in, and answers and messages for srun go out.

mod ring;

use std::cell::OnceCell;
use std::collections::HashMap;

use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::pb::{self, RankStage};
use muster_proto::step::layout;
use muster_proto::step::pairs::{MAX_VALUE_BYTES, counted_bytes};

use super::MAX_NODE_BYTES;
use super::mapping::process_mapping;
use super::store::{Store, Untaken};
use super::wire::{self, Message, Version, quoted};

/// What one burst of requests may be answered with. A real client waits for each answer.
const MAX_ANSWER_BYTES: usize = 128 << 10;
const MAPPING: &[u8] = b"PMI_process_mapping";

pub struct Server {
    name: String,
    program: u64,
    layout: Vec<pb::RankRun>,
    mapping: OnceCell<Option<String>>,
    size: u32,
    application: u32,
    clients: Vec<Client>,
    clients_in_fence: usize,
    store: Store,
    node_store: HashMap<Vec<u8>, Vec<u8>>,
    /// The keys that srun has been asked for, and the tasks that wait for each.
    lookups: HashMap<Vec<u8>, Vec<usize>>,
    put_bytes: usize,
    /// For the task at each position.
    pub answers: Vec<(usize, Vec<u8>)>,
    /// Lookups for srun that no request has brought about at once.
    pub questions: Vec<ToSrun>,
}

struct Client {
    rank: u32,
    version: Version,
    stage: RankStage,
    /// The answer that it gets when the fence is complete.
    in_fence: Option<Message>,
    /// A node attribute that it waits for, and the start of its answer.
    awaits: Option<(Vec<u8>, Message)>,
    /// The start of the answer to a get that is with srun. Its later requests wait, to be answered in order.
    in_lookup: Option<Message>,
    rings_begun: u64,
    /// While it is in a ring: how many of its two neighbours' values have been sought.
    in_ring: Option<usize>,
}

impl Server {
    pub fn new(world: &pb::World, ranks: &[u32], program: u64) -> Self {
        let client = |&rank| Client {
            rank,
            version: Version::One,
            stage: RankStage::Silent,
            in_fence: None,
            awaits: None,
            in_lookup: None,
            rings_begun: 0,
            in_ring: None,
        };
        Self {
            name: match program {
                0 => public_name(world).into(),
                later => format!("{}.{later}", public_name(world)),
            },
            program,
            layout: world.layout.clone(),
            mapping: OnceCell::new(),
            size: layout::size(&world.layout).unwrap_or(0),
            application: world.application,
            clients: ranks.iter().map(client).collect(),
            clients_in_fence: 0,
            store: Store::default(),
            node_store: HashMap::new(),
            lookups: HashMap::new(),
            put_bytes: 0,
            answers: Vec::new(),
            questions: Vec::new(),
        }
    }

    pub fn put_bytes(&self) -> usize {
        self.put_bytes
    }

    pub fn received_bytes(&self) -> usize {
        self.store.received_bytes()
    }

    pub fn is_in_lookup(&self, task: usize) -> bool {
        self.clients[task].in_lookup.is_some()
    }

    fn size(&self) -> usize {
        self.size as usize
    }

    fn rank(&self, task: usize) -> u32 {
        self.clients[task].rank
    }

    pub fn stage(&self, task: usize) -> RankStage {
        self.clients[task].stage
    }

    /// Takes the whole messages out of `bytes`. Returns false if the task has aborted or broken the protocol.
    pub fn receive(&mut self, task: usize, bytes: &mut Vec<u8>, messages: &mut Vec<ToSrun>) -> bool {
        let rank = self.rank(task);
        let mut taken = 0;
        let mut answered_bytes = 0;
        let broke = |cause| super::abort(rank, format!("broke the PMI protocol: {cause}"));
        let failure = loop {
            let earlier_answers = self.answers.len();
            let unread = if self.is_in_lookup(task) { &[] } else { &bytes[taken..] };
            match wire::parse(unread, self.clients[task].version) {
                Ok(None) => {
                    bytes.drain(..taken);
                    return true;
                }
                Ok(Some((request, _))) if request.get("cmd") == Some(b"abort") => break abort(rank, &request),
                Ok(Some((request, length))) => match self.serve(task, &request, messages) {
                    Ok(()) => taken += length,
                    Err(cause) => break broke(cause),
                },
                Err(cause) => break broke(cause),
            }
            let own = self.answers[earlier_answers..].iter().filter(|(asker, _)| *asker == task);
            answered_bytes += own.map(|(_, answer)| answer.len()).sum::<usize>();
            if answered_bytes > MAX_ANSWER_BYTES {
                break broke(format!("it asked for more than {} KiB without reading", MAX_ANSWER_BYTES >> 10));
            }
        };
        messages.push(failure);
        false
    }

    fn serve(&mut self, task: usize, request: &Message, messages: &mut Vec<ToSrun>) -> Result<(), String> {
        if request.get("mcmd").is_some() {
            return Err("it asked to spawn processes, which srun does not do; use mpiexec, or --mpi=none".into());
        }
        let command = request.get("cmd").ok_or("a message has no cmd")?;
        let client = &mut self.clients[task];
        let version = client.version;
        let answer = match (command, version) {
            (b"init", Version::One) => {
                let two = request.get("pmi_version") == Some(b"2");
                client.version = if two { Version::Two } else { Version::One };
                client.stage = RankStage::Initialised;
                let (major, minor) = if two { ("2", "0") } else { ("1", "1") };
                Some(
                    Message::new("response_to_init")
                        .with("rc", "0")
                        .with("pmi_version", major)
                        .with("pmi_subversion", minor),
                )
            }
            (b"initack", Version::One) => {
                let facts = [("size", self.size), ("rank", client.rank), ("debug", 0)];
                let facts = facts.map(|(key, value)| Message::new("set").with(key, value.to_string()));
                let lines = [Message::new("initack")].into_iter().chain(facts);
                self.answers.push((task, lines.flat_map(|line| line.encode(version)).collect()));
                None
            }
            _ if client.stage != RankStage::Initialised => return Err(format!("{} came before init", quoted(command))),
            (_, Version::One) => self.serve_one(task, command, request, messages)?,
            (_, Version::Two) => self.serve_two(task, command, request, messages)?,
        };
        if let Some(answer) = answer {
            self.answers.push((task, answer.encode(version)));
        }
        Ok(())
    }

    fn serve_one(
        &mut self,
        task: usize,
        command: &[u8],
        request: &Message,
        messages: &mut Vec<ToSrun>,
    ) -> Result<Option<Message>, String> {
        let done = |name| Message::new(name).with("rc", "0");
        Ok(Some(match command {
            b"get_maxes" => {
                done("maxes").with("kvsname_max", "256").with("keylen_max", "64").with("vallen_max", "1024")
            }
            b"get_appnum" => done("appnum").with("appnum", self.application.to_string()),
            b"get_universe_size" => done("universe_size").with("size", self.size().to_string()),
            b"get_my_kvsname" => done("my_kvsname").with("kvsname", &self.name),
            b"put" => self.put(request).map(|()| done("put_result"))?,
            b"get" => return Ok(self.get(task, field(request, "key")?, done("get_result"), messages)),
            b"barrier_in" => return self.enter_fence(task, done("barrier_out"), messages).map(|()| None),
            b"finalize" => self.finalise(task, done("finalize_ack")),
            b"publish_name" => refused("publish_result"),
            b"unpublish_name" => refused("unpublish_result"),
            b"lookup_name" => refused("lookup_result"),
            _ => return Err(format!("{} is not a command of PMI-1", quoted(command))),
        }))
    }

    fn serve_two(
        &mut self,
        task: usize,
        command: &[u8],
        request: &Message,
        messages: &mut Vec<ToSrun>,
    ) -> Result<Option<Message>, String> {
        let mut head = Message::default().with("cmd", [command, b"-response"].concat());
        if let Some(thread) = request.get("thrid") {
            head = head.with("thrid", thread);
        }
        let done = head.clone().with("rc", "0");
        Ok(Some(match command {
            b"fullinit" => {
                let numbers = [("rank", self.rank(task)), ("size", self.size() as u32), ("appnum", self.application)];
                let done = done.with("pmi-version", "2").with("pmi-subversion", "0");
                let done = numbers.into_iter().fold(done, |done, (key, number)| done.with(key, number.to_string()));
                done.with("debugged", "FALSE").with("pmiverbose", "FALSE")
            }
            b"job-getid" => done.with("jobid", &self.name),
            b"kvs-put" => self.put(request).map(|()| done)?,
            b"kvs-get" => return Ok(self.get(task, field(request, "key")?, done, messages)),
            b"kvs-fence" => return self.enter_fence(task, done, messages).map(|()| None),
            b"info-getjobattr" => match field(request, "key")? {
                b"universeSize" => found(done, Some(self.size().to_string().as_bytes())),
                key => found(done, self.value(key).filter(|_| key == MAPPING)),
            },
            b"info-putnodeattr" => self.put_on_node(request).map(|()| done)?,
            b"info-getnodeattr" => {
                let key = field(request, "key")?;
                let value = self.node_store.get(key).map(Vec::as_slice);
                if value.is_none() && request.get("wait").is_some_and(|wait| wait.eq_ignore_ascii_case(b"TRUE")) {
                    self.clients[task].awaits = Some((key.into(), done));
                    return Ok(None);
                }
                found(done, value)
            }
            b"finalize" => self.finalise(task, done),
            b"ring" => return self.enter_ring(task, request, done, messages).map(|()| None),
            b"spawn" | b"job-connect" | b"job-disconnect" | b"name-publish" | b"name-unpublish" | b"name-lookup" => {
                head.with("rc", "1").with("errmsg", "srun does not offer this")
            }
            _ => return Err(format!("{} is not a command of PMI-2", quoted(command))),
        }))
    }

    fn value(&self, key: &[u8]) -> Option<&[u8]> {
        match self.store.get(key) {
            None if key == MAPPING => {
                self.mapping.get_or_init(|| process_mapping(&self.layout)).as_deref().map(str::as_bytes)
            }
            value => value,
        }
    }

    /// `None` if the answer has to come from srun.
    fn get(&mut self, task: usize, key: &[u8], done: Message, messages: &mut Vec<ToSrun>) -> Option<Message> {
        let value = self.value(key);
        if value.is_some() || !self.store.is_partial() {
            return Some(got(self.clients[task].version, done, value));
        }
        self.look_up(task, key, done, messages);
        None
    }

    fn look_up(&mut self, task: usize, key: &[u8], done: Message, messages: &mut Vec<ToSrun>) {
        self.clients[task].in_lookup = Some(done);
        let waiting = self.lookups.entry(key.into()).or_default();
        if waiting.is_empty() {
            messages.push(ToSrun::Lookup(pb::Lookup { program: self.program, key: key.into(), ..Default::default() }));
        }
        waiting.push(task);
    }

    /// `most_bytes` is the limit on all that the program has from srun.
    pub fn lookup_done(&mut self, lookup: &pb::Lookup, most_bytes: usize) -> Result<(), Untaken> {
        let answered: Vec<(Vec<u8>, Vec<usize>)> = match lookup.everything {
            Some(_) => self.lookups.drain().collect(),
            None => self.lookups.remove_entry(&lookup.key).into_iter().collect(),
        };
        self.store.lookup_done(lookup, most_bytes)?;
        for (key, tasks) in answered {
            for task in tasks {
                let client = &mut self.clients[task];
                match client.in_lookup.take() {
                    Some(done) if client.in_ring.is_some() => self.close_ring(task, done),
                    Some(done) => self
                        .answers
                        .push((task, got(client.version, done, self.store.get(&key)).encode(client.version))),
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn put(&mut self, request: &Message) -> Result<(), String> {
        let pair = self.admit(field(request, "key")?, field(request, "value")?)?;
        self.store.put(pair);
        Ok(())
    }

    fn put_on_node(&mut self, request: &Message) -> Result<(), String> {
        let pair = self.admit(field(request, "key")?, field(request, "value")?)?;
        for (task, client) in self.clients.iter_mut().enumerate() {
            if let Some((_, answer)) = client.awaits.take_if(|(key, _)| *key == pair.key) {
                self.answers.push((task, found(answer, Some(&pair.value)).encode(Version::Two)));
            }
        }
        self.node_store.insert(pair.key, pair.value);
        Ok(())
    }

    fn admit(&mut self, key: &[u8], value: &[u8]) -> Result<pb::PmiPair, String> {
        let pair = pb::PmiPair { key: key.into(), value: value.into() };
        self.put_bytes += counted_bytes(&pair.key, &pair.value);
        if pair.value.len() > MAX_VALUE_BYTES {
            return Err(format!("a value is longer than {MAX_VALUE_BYTES} bytes"));
        }
        if self.put_bytes > MAX_NODE_BYTES {
            return Err(format!("the ranks of one node have put more than {} MiB", MAX_NODE_BYTES >> 20));
        }
        Ok(pair)
    }

    fn enter_fence(&mut self, task: usize, answer: Message, messages: &mut Vec<ToSrun>) -> Result<(), String> {
        if self.clients[task].in_fence.replace(answer).is_some() {
            return Err("it entered a fence twice".into());
        }
        self.clients_in_fence += 1;
        if self.clients_in_fence == self.clients.len() {
            let data = self.store.take_unsent();
            messages.push(ToSrun::Fence(pb::Fence { data, program: Some(self.program), ..Default::default() }));
        } else if self.clients_in_fence == 1 {
            messages.push(ToSrun::Waiting(pb::Empty {}));
        }
        Ok(())
    }

    /// `most_bytes` is the limit on all that the program has from srun.
    pub fn fence_done(&mut self, fence: &pb::Fence, most_bytes: usize) -> Result<(), Untaken> {
        self.store.fence_done(fence, most_bytes)?;
        self.leave_fence();
        Ok(())
    }

    pub fn leave_fence(&mut self) {
        self.clients_in_fence = 0;
        for task in 0..self.clients.len() {
            let client = &mut self.clients[task];
            match client.in_fence.take() {
                Some(answer) if client.in_ring.is_some() => self.close_ring(task, answer),
                Some(answer) => self.answers.push((task, answer.encode(client.version))),
                None => {}
            }
        }
    }

    /// The task may go on to run another MPI program.
    fn finalise(&mut self, task: usize, answer: Message) -> Message {
        self.clients[task].stage = RankStage::Finalised;
        self.clients[task].version = Version::One;
        answer
    }
}

/// Without its secret last part, since MPI libraries use this in file names.
pub fn public_name(world: &pb::World) -> &str {
    world.name.rsplit_once('.').map_or("", |(public, _)| public)
}

fn field<'a>(request: &'a Message, key: &str) -> Result<&'a [u8], String> {
    request.get(key).ok_or_else(|| format!("a message has no {key}"))
}

fn refused(command: &str) -> Message {
    Message::new(command).with("rc", "1").with("msg", "not_available")
}

/// The answer to a get. `done` is how that of a success begins.
fn got(version: Version, done: Message, value: Option<&[u8]>) -> Message {
    match (version, value) {
        (Version::One, Some(value)) => done.with("value", value),
        (Version::One, None) => refused("get_result"),
        (Version::Two, _) => found(done, value),
    }
}

fn found(answer: Message, value: Option<&[u8]>) -> Message {
    match value {
        Some(value) => answer.with("found", "TRUE").with("value", value),
        None => answer.with("found", "FALSE"),
    }
}

fn abort(rank: u32, request: &Message) -> ToSrun {
    let code = request.get("exitcode").and_then(|code| str::from_utf8(code).ok()?.parse::<i64>().ok()).unwrap_or(1);
    ToSrun::Abort(super::aborted(rank, code, request.get("message").or(request.get("msg")).unwrap_or_default()))
}
