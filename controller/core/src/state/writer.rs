//! The core's hold on its state: anyone may read it, and only an event changes it.

use std::ops::Deref;

use muster_model::{JobId, Uid};

use super::{Changes, Event, JobChange, LinkChange, Record, SiteChange, State};
use crate::domain::{GroupId, GroupRecord, NodeId, NodeRecord, Rental};

pub struct StateWriter {
    state: State,
    /// Every event so far, where a test has asked for them.
    log: Option<Vec<Event>>,
}

impl Deref for StateWriter {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl StateWriter {
    pub fn recover(records: impl IntoIterator<Item = Record>, controller_uid: Uid) -> Self {
        let mut state = State { controller_uid, ..State::default() };
        for record in records {
            state.apply(Event::Restored(record));
        }
        state.apply(Event::Recounted);
        Self { state, log: None }
    }

    pub fn emit(&mut self, event: Event) {
        if let Some(log) = &mut self.log {
            log.push(event.clone());
        }
        self.state.apply(event);
    }

    pub fn change(&mut self, job: JobId, change: JobChange) {
        self.emit(Event::Job(job, change));
    }

    pub fn change_link(&mut self, node: NodeId, change: LinkChange) {
        self.emit(Event::Link(node, change));
    }

    pub fn change_site(&mut self, change: SiteChange) {
        self.emit(Event::Site(change));
    }

    // Each of these edits a copy, and emits it if it differs.

    pub fn edit_node(&mut self, id: NodeId, edit: impl FnOnce(&mut NodeRecord)) {
        let mut record = self.node(id).record.clone();
        edit(&mut record);
        if record != self.node(id).record {
            self.emit(Event::NodePut(id, Box::new(record)));
        }
    }

    pub fn edit_group(&mut self, id: GroupId, edit: impl FnOnce(&mut GroupRecord)) {
        let mut record = self.group(id).record.clone();
        edit(&mut record);
        if record != self.group(id).record {
            self.emit(Event::GroupPut(id, Box::new(record)));
        }
    }

    /// Of a node that has none, nothing changes.
    pub fn edit_rental(&mut self, id: NodeId, edit: impl FnOnce(&mut Rental)) {
        self.edit_node(id, |record| {
            if let Some(rental) = &mut record.rental {
                edit(rental);
            }
        });
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.state.changes)
    }

    pub fn take_bugs(&mut self) -> Vec<String> {
        std::mem::take(&mut self.state.bugs.0)
    }

    pub fn keep_events(&mut self) {
        self.log = Some(Vec::new());
    }

    pub fn events(&self) -> &[Event] {
        self.log.as_deref().unwrap_or_default()
    }
}
