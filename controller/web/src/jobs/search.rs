//! What a visitor types into the search box. A job must match every word.

use std::collections::HashSet;

use muster_frontend::names;
use muster_frontend::view::select;
use muster_model::{Indices, hostlist};
use muster_proto::pb::{self, JobState};
use muster_slurm::state::{self, has_ended};

use super::row::{Member, Row};
use super::words;
use crate::source::Snapshot;

const MAX_WORDS: usize = 12;
const MAX_BYTES: usize = 4096;
/// By one word, unless the cluster has more.
const MAX_HOSTS_NAMED: usize = 1024;
const MAX_NODES_SHOWN: usize = 40;

#[derive(Default)]
pub struct Search(Vec<Term>);

enum Term {
    States(Vec<JobState>),
    /// With the tasks that it names.
    Job(pb::JobSelector, Option<Indices>),
    /// With the list as it was typed.
    Nodes(HashSet<String>, String),
    User(String),
    Partition(String),
    Account(String),
    /// These two are in lower case. `Text` is a part of a name, or the whole of a user, a partition or an account.
    Name(String),
    Text(String),
}

impl Search {
    /// An error is for the visitor. `has_usage` says whether a name is that of one of the cluster's users.
    pub fn parse(text: &str, snapshot: &Snapshot, has_usage: impl Fn(&str) -> bool) -> Result<Self, String> {
        if text.len() > MAX_BYTES || text.split_whitespace().count() > MAX_WORDS {
            return Err(format!("A search has at most {MAX_WORDS} words and {MAX_BYTES} bytes."));
        }
        // Some states are shown as several words.
        let mut text = text.to_owned();
        for (state, phrase) in words::STATES.iter().filter(|(_, phrase)| phrase.contains(' ')) {
            if let Some(at) = text.to_ascii_lowercase().find(phrase) {
                text.replace_range(at..at + phrase.len(), state::name(*state));
            }
        }
        let is_user = |word: &str| snapshot.queue.users.contains(word) || has_usage(word);
        text.split_whitespace().map(|word| Term::parse(word, snapshot, &is_user)).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, row: &Row) -> bool {
        self.0.iter().all(|term| term.matches(row))
    }

    /// The job that it names, which can be looked up without a search.
    pub fn job(&self) -> Option<&pb::JobSelector> {
        self.0.iter().find_map(|term| if let Term::Job(job, _) = term { Some(job) } else { None })
    }

    /// Its user's, by which history has an index.
    pub fn uid(&self) -> Option<u32> {
        self.0.iter().find_map(|term| if let Term::User(name) = term { names::uid_of(name).ok() } else { None })
    }

    pub fn may_find_ended(&self) -> bool {
        self.0.iter().all(|term| !matches!(term, Term::States(states) if !states.iter().copied().any(has_ended)))
    }

    /// Those of the cluster's that it names, up to a limit.
    pub fn nodes<'a>(&'a self, cluster: &'a pb::Cluster) -> impl Iterator<Item = &'a str> {
        let is_named =
            |name: &&str| self.0.iter().any(|term| matches!(term, Term::Nodes(nodes, _) if nodes.contains(*name)));
        cluster.nodes.iter().map(|node| node.name.as_str()).filter(is_named).take(MAX_NODES_SHOWN)
    }

    /// How each word was understood.
    pub fn meaning(&self) -> Vec<String> {
        self.0.iter().map(Term::meaning).collect()
    }
}

fn states(word: &str) -> Option<Vec<JobState>> {
    let all = || words::STATES.iter().map(|(state, _)| *state);
    let named: Vec<JobState> = match word.to_lowercase().as_str() {
        "waiting" | "queued" => vec![JobState::Pending],
        "done" => vec![JobState::Completed],
        "canceled" => vec![JobState::Cancelled],
        "failed" => all().filter(|&state| words::is_failure(state)).collect(),
        "ended" => all().filter(|&state| has_ended(state)).collect(),
        "oom" => vec![JobState::OutOfMemory],
        word => all().filter(|&state| state::name(state).eq_ignore_ascii_case(word)).collect(),
    };
    Some(named).filter(|states| !states.is_empty())
}

fn job(word: &str) -> Option<Term> {
    let selector = select::job(word).ok()?;
    let tasks = selector.indices.as_ref().and_then(|indices| indices.parse().ok());
    Some(Term::Job(pb::JobSelector { step: None, ..selector }, tasks))
}

impl Term {
    fn parse(word: &str, Snapshot { cluster, .. }: &Snapshot, is_user: &dyn Fn(&str) -> bool) -> Result<Self, String> {
        let own_spelling = |name: String| {
            let node = cluster.nodes.iter().find(|node| node.name.eq_ignore_ascii_case(&name));
            node.map_or(name, |node| node.name.clone())
        };
        let hosts = |list: &str| {
            let names = hostlist::expand_at_most(list, cluster.nodes.len().max(MAX_HOSTS_NAMED))
                .map_err(|error| format!("{error}."))?;
            Ok::<HashSet<String>, String>(if names.len() == 1 {
                names.into_iter().map(own_spelling).collect()
            } else {
                names.into_iter().collect()
            })
        };
        let keyed =
            word.split_once(':').filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_lowercase(), value));
        match keyed.as_ref().map(|(key, value)| (key.as_str(), *value)) {
            Some(("state", value)) => return states(value).map(Self::States).ok_or(format!("No job is ever {value}.")),
            Some(("node", list)) => return hosts(list).map(|nodes| Self::Nodes(nodes, list.into())),
            Some(("user", name)) => return Ok(Self::User(name.into())),
            Some(("partition", name)) => return Ok(Self::Partition(name.into())),
            Some(("account", name)) => return Ok(Self::Account(name.into())),
            Some(("name", part)) => return Ok(Self::Name(part.to_lowercase())),
            _ => {}
        }
        let known_hosts =
            || hosts(word).ok().filter(|names| cluster.nodes.iter().any(|node| names.contains(&node.name)));
        let term = states(word)
            .map(Self::States)
            .or_else(|| job(word))
            .or_else(|| known_hosts().map(|nodes| Self::Nodes(nodes, word.into())));
        Ok(term
            .unwrap_or_else(|| if is_user(word) { Self::User(word.into()) } else { Self::Text(word.to_lowercase()) }))
    }

    fn matches(&self, row: &Row) -> bool {
        let is_in_partition = |name: &str| row.partition.split(',').any(|own| own.eq_ignore_ascii_case(name));
        let is_in_name = |part: &str| row.name.to_lowercase().contains(part);
        match self {
            Self::States(states) => states.contains(&row.state),
            Self::Job(job, tasks) => match (&row.member, tasks, job.het_offset) {
                (Member::Tasks(array, own), Some(tasks), _) => *array == job.id && !own.intersection(tasks).is_empty(),
                (Member::Part(leader, own), _, Some(offset)) => (*leader, *own) == (job.id, offset),
                (Member::Tasks(family, _) | Member::Part(family, _), None, None) => [*family, row.id].contains(&job.id),
                (Member::Alone, None, None) => row.id == job.id,
                _ => false,
            },
            Self::Nodes(nodes, _) => {
                hostlist::expand(&row.nodes).is_ok_and(|own| own.iter().any(|name| nodes.contains(name)))
            }
            Self::User(name) => row.user == name,
            Self::Partition(name) => is_in_partition(name),
            Self::Account(name) => row.account.eq_ignore_ascii_case(name),
            Self::Name(part) => is_in_name(part),
            Self::Text(word) => {
                is_in_name(word)
                    || is_in_partition(word)
                    || [row.user, &row.account].iter().any(|own| own.eq_ignore_ascii_case(word))
            }
        }
    }

    fn meaning(&self) -> String {
        match self {
            Self::States(states) if states.contains(&JobState::Requeued) && states.len() > 1 => {
                "that have ended".into()
            }
            Self::States(states) if states.len() > 1 => "that have failed in any way".into(),
            Self::States(states) => {
                format!("in the state “{}”", states.first().map_or("", |&state| words::state(state)))
            }
            Self::Job(job, _) => format!("with the id {}", select::label(job)),
            Self::Nodes(_, list) => format!("on {list}"),
            Self::User(name) => format!("of the user {name}"),
            Self::Partition(name) => format!("in the partition {name}"),
            Self::Account(name) => format!("in the account {name}"),
            Self::Name(part) => format!("with “{part}” in their name"),
            Self::Text(word) => format!("with “{word}” in their name, or as their user, partition or account"),
        }
    }
}
