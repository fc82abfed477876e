//! What the engine is told and need not answer.

use muster_core::domain::{GroupId, Instance};
use muster_core::verbs::LaunchError;
use muster_core::{LaunchCall, Listing};
use muster_model::RunKey;
use muster_proto::pb::report::Report;
use muster_store::Purge;

use crate::{Engine, Generation, LinkId, PurgeId, WatcherId};

pub enum Input {
    Report(LinkId, Report),
    /// An agent's stream has ended.
    Detached(LinkId),
    /// A command has stopped watching its job.
    Unwatched(WatcherId),
    /// To a call that was made in this generation.
    Provider(Generation, ProviderAnswer),
    /// The controller's prolog has ended. An error says how it failed.
    Prolog(Generation, RunKey, Result<(), String>),
    PurgePlanned(PurgeId, Result<Purge, String>),
}

pub enum ProviderAnswer {
    Launched(LaunchCall, Result<Vec<Instance>, LaunchError>),
    Released(GroupId, Vec<Instance>, Result<(), String>),
    Listed(Listing, Result<Vec<ListedInstance>, String>),
}

pub struct ListedInstance {
    pub instance: Instance,
    /// Why it has stopped or died, if it has.
    pub failure: Option<String>,
    /// Its launch bears another cluster's mark.
    pub is_marked_foreign: bool,
}

impl Engine {
    pub fn take(&mut self, input: Input) {
        match input {
            Input::Report(link, report) => self.on_report(link, report),
            Input::Detached(link) => self.detach(link),
            Input::Unwatched(watcher) => self.unwatch(watcher),
            Input::PurgePlanned(order, planned) => self.on_purge_planned(order, planned),
            Input::Prolog(generation, run, result) => {
                if generation == self.generation && self.is_writable() {
                    self.core.on_prolog(run, result);
                }
            }
            Input::Provider(generation, answer) => {
                if generation == self.generation && self.is_writable() {
                    self.on_provider_answer(answer);
                }
            }
        }
    }

    fn on_provider_answer(&mut self, answer: ProviderAnswer) {
        match answer {
            ProviderAnswer::Launched(call, result) => self.core.on_launched(&call, result),
            ProviderAnswer::Released(group, instances, result) => self.core.on_released(group, &instances, result),
            ProviderAnswer::Listed(listing, Err(error)) => self.core.on_listed(&listing, Err(error)),
            ProviderAnswer::Listed(listing, Ok(listed)) => {
                let mut live = Vec::new();
                let mut failed = Vec::new();
                for ListedInstance { instance, failure, is_marked_foreign } in listed {
                    // One that is on record is this cluster's, even from before its key was replaced.
                    if is_marked_foreign && !self.is_on_record(&instance) {
                        continue;
                    }
                    match failure {
                        Some(cause) => failed.push((instance, cause)),
                        None => live.push(instance),
                    }
                }
                self.core.on_instances_failed(listing.group, failed);
                self.core.on_listed(&listing, Ok(live));
            }
        }
    }

    fn is_on_record(&self, instance: &Instance) -> bool {
        let rental = self.core.state().node_named(&instance.node).and_then(|node| node.record.rental.as_ref());
        rental.is_some_and(|rental| rental.instance.as_ref() == Some(&instance.id))
    }
}
