//! `hooks.submit`: the site's own program, which may change or refuse a request before the engine gets it.

mod input;

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use muster_conf::Template;
use muster_core::Refusal;
use muster_core::domain::{Ask, JobRequest};
use muster_core::verbs::{AGAINST_POLICY, Caller, JobUpdate, Proposal, Submission};
use muster_engine::requests::proposals::{ProposeSubmission, ProposeUpdate};
use muster_model::text::shortened;
use muster_wire::request::Filter;
use muster_wire::status;
use serde::Deserialize;
use tokio::process::Command;
use tokio::time::Instant;
use tonic::Status;

use super::Shared;
use super::callers::Call;
use crate::program;

/// What the program prints. Nothing at all accepts the job as it is.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Verdict {
    set: Template,
    message: Option<String>,
    refuse: Option<String>,
}

pub struct SubmitHook {
    program: PathBuf,
    timeout: Duration,
}

impl SubmitHook {
    pub fn of(shared: &Shared) -> Option<Self> {
        let config = &shared.configuration.borrow().config;
        Some(Self { program: config.hooks.submit.clone()?, timeout: config.jobs.submit_hook_timeout.into() })
    }

    /// Returns what the submitter should be told.
    pub async fn review_submission(
        &self,
        shared: &Shared,
        call: &mut Call,
        submission: &mut Submission,
        script: &[u8],
    ) -> Result<Vec<String>, Status> {
        call.share_hook().await;
        let proposals = shared.engine.query(call.asks(ProposeSubmission(submission.clone()))).await?;
        let deadline = Instant::now() + self.timeout;
        let mut told = Vec::new();
        for (proposal, part) in proposals.iter().zip(&mut submission.parts) {
            let verdict = self.ask(&call.caller, proposal, part, script, deadline).await?;
            part.ask = changes(&verdict, proposal, &mut told).or(&part.ask);
        }
        Ok(told)
    }

    /// Returns what the caller should be told.
    pub async fn review_update(
        &self,
        shared: &Shared,
        call: &mut Call,
        filter: &Filter,
        update: &mut JobUpdate,
    ) -> Result<Vec<String>, Status> {
        call.reserve_hook().await;
        let mut search = ProposeUpdate::new(filter.clone(), update.clone());
        while !search.is_done {
            search = shared.engine.query(call.asks(search)).await?;
        }
        let deadline = Instant::now() + self.timeout;
        let mut told = Vec::new();
        let mut agreed = None;
        for proposal in &search.proposals {
            let verdict = self.ask(&call.caller, proposal, &update.request, &[], deadline).await?;
            let own = changes(&verdict, proposal, &mut told);
            if *agreed.get_or_insert_with(|| own.clone()) != own {
                return Err(refusal("the site changes these jobs in different ways; update them one at a time"));
            }
        }
        if let Some(patch) = agreed {
            update.time_change.take_if(|_| patch.time_limit.is_some());
            update.request.ask = patch.or(&update.request.ask);
        }
        Ok(told)
    }

    /// A verdict that does not refuse the job.
    async fn ask(
        &self,
        caller: &Caller,
        proposal: &Proposal,
        request: &JobRequest,
        script: &[u8],
        deadline: Instant,
    ) -> Result<Verdict, Status> {
        let input = format!("{}\n", input::describe(caller, proposal, request, script));
        let mut command = Command::new(&self.program);
        let limit = deadline.saturating_duration_since(Instant::now());
        let output = program::run(command.stdout(Stdio::piped()), input.as_bytes(), limit).await;
        let verdict = output.and_then(|output| read_verdict(&output)).map_err(|how| {
            let how = shortened(&how).escape_debug();
            tracing::warn!("{} {how}, so a job of {} is refused", self.program.display(), caller.user.name);
            refusal("the site's program that checks jobs has failed; tell an administrator, whose log says how")
        })?;
        match &verdict.refuse {
            Some(cause) => Err(refusal(shortened(cause))),
            None => Ok(verdict),
        }
    }
}

fn read_verdict(output: &[u8]) -> Result<Verdict, String> {
    if output.trim_ascii().is_empty() {
        return Ok(Verdict::default());
    }
    // Serde would take a list for the fields in their order.
    let verdict: Verdict = serde_json::from_slice(output)
        .and_then(|fields| serde_json::from_value(serde_json::Value::Object(fields)))
        .map_err(|error| format!("printed no object of set, message and refuse: {error}"))?;
    if verdict.set.container_image.is_some() {
        return Err("set container_image, which only a job or a template can".into());
    }
    if verdict.set.mem.is_some() && verdict.set.mem_per_cpu.is_some() {
        return Err("set both mem and mem_per_cpu".into());
    }
    Ok(verdict)
}

/// Only the settings that make a difference, since a running job can take few.
fn changes(verdict: &Verdict, proposal: &Proposal, told: &mut Vec<String>) -> Ask {
    let mut patch = Ask::default();
    let mut lines = Vec::new();
    for setting in verdict.set.settings() {
        let differs = proposal.facts.would_change(&setting.ask);
        if differs || proposal.job.is_none() {
            patch = setting.ask.or(&patch);
        }
        lines.extend(differs.then(|| format!("the site has set {}", setting.text)));
    }
    for line in lines.iter().chain(&verdict.message).map(|line| shortened(line).to_owned()) {
        if !told.contains(&line) {
            told.push(line);
        }
    }
    patch
}

fn refusal(cause: &str) -> Status {
    status(Refusal::invalid(AGAINST_POLICY, cause))
}
