//! Requests of operators and administrators.

use std::sync::Arc;

use muster_conf::Config;
use muster_core::verbs::{AccountEdit, Change, NodeUpdate, ReservationUpdate, Right};
use muster_core::{Core, Refusal};
use muster_model::Timestamp;
use muster_proto::pb;
use muster_store::Document;
use muster_wire::{admin, status};
use tonic::Status;

use super::{By, Command, Query};
use crate::Engine;
use crate::links::administrators_for_ssh;

impl Engine {
    /// A verb that needs a store which can be written.
    pub(super) fn change<T>(&mut self, verb: impl FnOnce(&mut Core) -> Result<T, Refusal>) -> Result<T, Status> {
        self.check_writable()?;
        verb(&mut self.core).map_err(status)
    }
}

impl Command for By<NodeUpdate> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, update) = self;
        engine.change(|core| core.update_nodes(&caller, &update))
    }
}

impl Command for By<pb::UpdatePartitionRequest> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, request) = self;
        engine.change(|core| {
            let edits = admin::partition_edits(core, &request)?;
            core.update_partition(&caller, admin::change(request.change()), &request.name, edits)
        })
    }
}

impl Command for By<(Change, ReservationUpdate)> {
    /// The reservation's name.
    type Answer = String;

    fn act(self, engine: &mut Engine) -> Result<String, Status> {
        let By(caller, (change, update)) = self;
        Ok(engine.change(|core| core.update_reservation(&caller, change, &update))?.to_string())
    }
}

pub struct SetLicenseTotal {
    pub name: String,
    pub total: u32,
}

impl Command for By<SetLicenseTotal> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, SetLicenseTotal { name, total }) = self;
        engine.change(|core| core.set_license_total(&caller, &name, total))
    }
}

impl Command for By<Vec<AccountEdit>> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, edits) = self;
        let administrators = administrators_for_ssh(engine.core.state(), &engine.setup);
        engine.change(|core| core.edit_accounts(&caller, edits))?;
        if administrators != administrators_for_ssh(engine.core.state(), &engine.setup) {
            engine.links.reconfigure(engine.core.state(), &engine.setup);
        }
        Ok(())
    }
}

/// Before work that is done off the engine. The answer is the controller's time.
pub struct RequireAdministrator;

impl Query for By<RequireAdministrator> {
    type Answer = Timestamp;

    fn answer(self, engine: &mut Engine) -> Result<Timestamp, Status> {
        engine.core.authorize(&self.0, Right::Administer).map_err(status)?;
        Ok(engine.core.now())
    }
}

/// A configuration that has been checked, and the text that it was read from.
pub struct Configure {
    pub config: Arc<Config>,
    pub text: String,
}

impl Command for Configure {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        engine.check_writable()?;
        engine.core.configure(self.config.clone());
        if self.config.accounting != engine.setup.config.accounting {
            engine.purging.begin_again(engine.core.now());
        }
        engine.setup.config = self.config;
        engine.setup.text = self.text;
        engine.unsaved_documents.push((Document::Configuration, engine.setup.text.clone().into()));
        engine.links.reconfigure(engine.core.state(), &engine.setup);
        tracing::info!("the configuration was reloaded");
        Ok(())
    }
}
