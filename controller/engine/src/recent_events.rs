//! The recent events, and those who follow them.

use std::collections::VecDeque;

use muster_proto::pb::ClusterEvent;
use tokio::sync::broadcast;

const RECENT_EVENTS: usize = 1000;

pub struct RecentEvents {
    recent: VecDeque<ClusterEvent>,
    followers: broadcast::Sender<ClusterEvent>,
}

impl RecentEvents {
    pub fn new() -> Self {
        Self { recent: VecDeque::new(), followers: broadcast::channel(4 * RECENT_EVENTS).0 }
    }

    pub fn next_sequence(&self) -> u64 {
        self.recent.back().map_or(1, |last| last.sequence + 1)
    }

    pub fn add(&mut self, event: ClusterEvent) {
        if self.followers.receiver_count() > 0 {
            let _ = self.followers.send(event.clone());
        }
        if self.recent.len() == RECENT_EVENTS {
            self.recent.pop_front();
        }
        self.recent.push_back(event);
    }

    /// The recent events, and where the later ones will come.
    pub fn follow(&self) -> (VecDeque<ClusterEvent>, broadcast::Receiver<ClusterEvent>) {
        (self.recent.clone(), self.followers.subscribe())
    }
}
