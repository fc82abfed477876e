//! SSH logins: putting `[ssh]` into force, and leading each session to its job's supervisor.

use std::collections::HashMap;

use muster_agent_logic::Input;
use muster_model::{RunKey, StepId};
use muster_pam::messages::{Answer, Entrance, Request};
use muster_pam::policy::Policy;
use muster_proto::pb;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::Agent;
use crate::ssh::{self, Candidate, setup};

#[derive(Default)]
pub(super) struct Logins {
    is_listening: bool,
    /// For the entrance to each run.
    waiting: HashMap<RunKey, Vec<oneshot::Sender<Answer>>>,
}

impl Agent {
    /// A failure leaves logins as they were, and `muster doctor` reports it.
    pub(super) fn configure_ssh(&mut self) {
        let Some(exempt) = self.jobs.settings.ssh.clone() else { return self.open_ssh_to_all() };
        self.listen_for_logins();
        if !self.logins.is_listening {
            return;
        }
        match setup::install(&Policy { socket: self.login_socket(), users: exempt.users, groups: exempt.groups }) {
            Ok(true) => info!("SSH logins now need a job on this node"),
            Ok(false) => {}
            Err(error) => warn!("ssh.require_job is not in force: {error:#}"),
        }
    }

    pub(super) fn open_ssh_to_all(&self) {
        if self.jobs.startup.trial {
            return;
        }
        match setup::remove(&self.login_socket()) {
            Ok(true) => info!("SSH logins no longer need a job on this node"),
            Ok(false) => {}
            Err(error) => warn!("cannot take Muster out of sshd's PAM configuration: {error:#}"),
        }
    }

    pub(super) fn listen_for_logins(&mut self) {
        if self.jobs.settings.ssh.is_some() && !self.logins.is_listening {
            let socket = self.login_socket();
            let served = ssh::serve(socket.as_ref(), self.jobs.events.clone());
            self.logins.is_listening = served.inspect_err(|error| warn!("cannot listen at {socket}: {error}")).is_ok();
        }
    }

    fn login_socket(&self) -> String {
        let startup = &self.jobs.startup;
        startup.run_dir.join(format!("{}.logins", startup.node)).to_string_lossy().into()
    }

    pub(super) fn on_login(&mut self, request: &Request, reply: oneshot::Sender<Answer>) {
        let own = self.node.jobs().filter(|(_, job)| job.uid == request.uid);
        let all = own.filter_map(|(run, job)| Some(Candidate { run, job, reception: self.node.reception(run)? }));
        let run = match ssh::choose(all, &request.origin, &self.jobs.startup.node) {
            Ok(run) if request.enters => run,
            choice => return drop(reply.send(choice.err().unwrap_or(Answer::Allowed))),
        };
        self.logins.waiting.entry(run).or_default().push(reply);
        self.feed(Input::Login(run));
        if !self.supervisors.steps().any(|step| step == (run, StepId::SESSIONS)) {
            self.on_sessions_ended(run, None);
        }
    }

    pub(super) fn on_entrance(&mut self, run: RunKey, entrance: pb::Entrance) {
        let pb::Entrance { cgroup, namespace, root, cpus, variables } = entrance;
        let welcome = format!("This session is part of job {}, and ends with it.", run.job);
        self.answer_logins(run, &Answer::Enter(Entrance { welcome, cgroup, namespace, root, cpus, variables }.into()));
    }

    /// With a fault if their supervisor has died, or could not begin.
    pub(super) fn on_sessions_ended(&mut self, run: RunKey, fault: Option<&pb::Fault>) {
        if let Some(cgroups) = self.jobs.cgroups.as_ref().filter(|_| fault.is_some()) {
            cgroups.kill_sessions(run);
        }
        let cause = fault.map_or("it is ending, or the node has a fault", |fault| &fault.message);
        self.answer_logins(run, &Answer::Refused(format!("job {} cannot take a session: {cause}.", run.job)));
    }

    fn answer_logins(&mut self, run: RunKey, answer: &Answer) {
        for reply in self.logins.waiting.remove(&run).unwrap_or_default() {
            let _ = reply.send(answer.clone());
        }
    }
}
