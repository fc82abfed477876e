//! The host process's link to its supervisor, and the library's calls that wait for an answer from there.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

use muster_proto::pb;
use muster_proto::pb::pmix_message::Message;
use muster_proto::step::frame;

/// Answers a call of the library's, with a status and data.
pub type Reply = Box<dyn FnOnce(i32, Vec<u8>) + Send>;

/// The library's calls carry no context, so what they need is global.
static STATE: Mutex<State> =
    Mutex::new(State { link: None, node_index: 0, fences: Vec::new(), fetches: BTreeMap::new(), last_fetch: 0 });

struct State {
    link: Option<UnixStream>,
    node_index: u32,
    /// Under way, oldest first, with the ranks that take part.
    fences: Vec<(Vec<u32>, Reply)>,
    fetches: BTreeMap<u64, Reply>,
    last_fetch: u64,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn open(link: UnixStream, node_index: u32) {
    let mut state = state();
    state.link = Some(link);
    state.node_index = node_index;
}

pub fn send(message: Message) {
    if let Some(link) = &mut state().link {
        let _ = frame::write(link, &pb::PmixMessage { message: Some(message) });
    }
}

pub fn fence(ranks: Vec<u32>, data: Vec<u8>, reply: Reply) {
    state().fences.push((ranks.clone(), reply));
    send(Message::Fence(pb::Fence { pmix: true, ranks, data, ..Default::default() }));
}

pub fn take_fence(ranks: &[u32]) -> Option<Reply> {
    let mut state = state();
    let oldest = state.fences.iter().position(|(waiting, _)| waiting == ranks)?;
    Some(state.fences.remove(oldest).1)
}

pub fn fetch(rank: u32, reply: Reply) {
    let mut state = state();
    state.last_fetch += 1;
    let request = pb::Fetch { asker: state.node_index, id: state.last_fetch, rank, ..Default::default() };
    state.fetches.insert(request.id, reply);
    drop(state);
    send(Message::Fetch(request));
}

pub fn take_fetch(id: u64) -> Option<Reply> {
    state().fetches.remove(&id)
}
