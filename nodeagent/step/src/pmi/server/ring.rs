//! PMI-2's ring, in which each rank learns its two neighbours' values. It is a put, a fence and two gets.

use muster_proto::pb::to_srun::Message as ToSrun;

use super::{Server, field};
use crate::pmi::wire::{Message, Version};

const LEFT: &str = "ring-left";
const RIGHT: &str = "ring-right";

impl Server {
    pub(super) fn enter_ring(
        &mut self,
        task: usize,
        request: &Message,
        done: Message,
        messages: &mut Vec<ToSrun>,
    ) -> Result<(), String> {
        self.clients[task].rings_begun += 1;
        self.clients[task].in_ring = Some(0);
        for side in [LEFT, RIGHT] {
            let pair = self.admit(&self.ring_key(task, side, self.rank(task)), field(request, side)?)?;
            self.store.put(pair);
        }
        self.enter_fence(task, done, messages)
    }

    /// After the fence, and again after each lookup.
    pub(super) fn close_ring(&mut self, task: usize, done: Message) {
        let rank = self.rank(task);
        let before = rank.checked_sub(1).unwrap_or(self.size.saturating_sub(1));
        let after = if rank.saturating_add(1) < self.size { rank + 1 } else { 0 };
        let keys = [self.ring_key(task, RIGHT, before), self.ring_key(task, LEFT, after)];
        let sought = self.clients[task].in_ring.take().unwrap_or(0);
        if let Some(next) =
            (sought..keys.len()).find(|&at| self.store.is_partial() && self.store.get(&keys[at]).is_none())
        {
            self.clients[task].in_ring = Some(next + 1);
            let mut questions = std::mem::take(&mut self.questions);
            self.look_up(task, &keys[next], done, &mut questions);
            self.questions = questions;
            return;
        }
        let [left, right] = keys.map(|key| self.store.get(&key).unwrap_or_default());
        let answer = done.with("ring-count", rank.to_string()).with(LEFT, left).with(RIGHT, right);
        self.answers.push((task, answer.encode(Version::Two)));
    }

    /// No key that a C program puts has a zero in it.
    fn ring_key(&self, task: usize, side: &str, rank: u32) -> Vec<u8> {
        format!("\0{}{side}{rank}", self.clients[task].rings_begun).into()
    }
}
