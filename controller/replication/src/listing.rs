//! The controllers as people are shown them, and why none leads.

use muster_proto::pb::{self, ControllerRole};

use crate::membership::voters;
use crate::view::View;

impl View {
    pub fn list(&self) -> pb::ControllerList {
        let leader = self.leadership().leader;
        let informed = self.leading().map_or(&self.own, |(_, status)| status);
        let members = informed.membership.iter().flat_map(|all| &all.members).map(|member| &member.name);
        let mut names = self.roster.controllers.clone();
        for name in members {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        let controllers: Vec<_> = names.into_iter().map(|name| self.describe(name, &leader, informed)).collect();
        let why_no_leader = if leader.is_empty() { self.why_no_leader(&controllers) } else { String::new() };
        pb::ControllerList { controllers, seen_from: self.own.name.clone(), why_no_leader }
    }

    /// `informed` is the leader's status, or else the best that there is.
    fn describe(&self, name: String, leader: &str, informed: &pb::ReplicaStatus) -> pb::ControllerInfo {
        let mut info = pb::ControllerInfo { never_leads: self.roster.never_leads(&name), ..Default::default() };
        let status = match self.others.get(&name) {
            _ if name == self.own.name => &self.own,
            Some(Ok(status)) => status,
            _ if name == leader => return pb::ControllerInfo { name, role: ControllerRole::Leader.into(), ..info },
            Some(Err(problem)) => return pb::ControllerInfo { name, problem: problem.clone(), ..info },
            None => return pb::ControllerInfo { name, problem: "it has not been asked yet".into(), ..info },
        };
        let known = if informed.has_data { informed } else { status };
        let is_leaving =
            || !self.roster.has(&name) && known.membership.as_ref().is_some_and(|all| voters(all).contains(&status.id));
        let has_vote = known.settled_voters.contains(&status.id) || is_leaving();
        info.set_role(match has_vote {
            _ if name == leader => ControllerRole::Leader,
            true => ControllerRole::Standby,
            false => ControllerRole::Joining,
        });
        let misfit = if name == self.own.name { None } else { self.misfit(status) };
        let file_differs = !status.file_digest.is_empty() && status.file_digest != self.roster.digest;
        pb::ControllerInfo {
            name,
            commits_behind: informed.lags.iter().find(|lag| lag.id == status.id).map_or(0, |lag| lag.commits),
            file_differs,
            problem: misfit.unwrap_or_else(|| status.problem.clone()),
            version: status.version.clone(),
            ..info
        }
    }

    fn why_no_leader(&self, controllers: &[pb::ControllerInfo]) -> String {
        let is_new = self.is_forming || !self.own.has_data && self.answering().all(|(_, other)| !other.has_data);
        let trouble = |info: &pb::ControllerInfo| match info.role() {
            ControllerRole::Down => Some(format!("{} is down ({})", info.name, info.problem)),
            _ if !info.problem.is_empty() => Some(format!("{}: {}", info.name, info.problem)),
            ControllerRole::Joining if !is_new => Some(format!("{} has no vote yet", info.name)),
            _ if is_new
                && self.others.get(&info.name).is_some_and(|answer| {
                    answer.as_ref().is_ok_and(|other| other.controllers != self.roster.controllers)
                }) =>
            {
                Some(format!("the file of {} has another `controller`", info.name))
            }
            _ => None,
        };
        let troubles: Vec<String> = controllers.iter().filter_map(trouble).collect();
        let count = controllers.len();
        let can_lead = |info: &pb::ControllerInfo| !info.never_leads && trouble(info).is_none();
        let rule = if is_new && !troubles.is_empty() {
            format!("an empty controller starts a new cluster only when all {count} answer and are empty")
        } else if 2 * troubles.len() >= count {
            format!("it takes a majority, {} of the {count}", count / 2 + 1)
        } else if !controllers.iter().any(can_lead) {
            "those that are well are all in `never_lead`".into()
        } else {
            return "the controllers are electing a leader".into();
        };
        format!("no controller leads, because {rule}: {}", troubles.join("; "))
    }
}
