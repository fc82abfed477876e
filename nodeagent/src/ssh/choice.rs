//! Which of a user's jobs on this node a login joins.

use std::net::IpAddr;

use muster_agent_logic::Reception;
use muster_model::{RunKey, hostlist};
use muster_pam::messages::Answer;
use muster_proto::{addresses, pb};

pub struct Candidate<'a> {
    pub run: RunKey,
    pub job: &'a pb::Prepare,
    pub reception: Reception,
}

/// A job that also has the node from which the user comes, since that is how its launcher would call. Otherwise the one
/// that started last. The error is the refusal.
pub fn choose<'a>(all: impl Iterator<Item = Candidate<'a>>, origin: &str, node: &str) -> Result<RunKey, Answer> {
    let rank = |candidate: &Candidate<'_>| {
        let is_caller = candidate.reception != Reception::Suspended && has_host(candidate.job, origin, node);
        (is_caller, candidate.reception, candidate.run)
    };
    let Some(Candidate { run, reception, .. }) = all.max_by_key(rank) else {
        let line =
            format!("you have no running job on {node}. Start one, as with `salloc -w {node}`, and log in again.");
        return Err(Answer::Refused(line));
    };
    match reception {
        Reception::Open(_) => Ok(run),
        Reception::Starting => Err(Answer::NotYet(format!("your job {} has not started on {node} yet.", run.job))),
        Reception::Suspended => Err(Answer::Refused(format!("your job {} on {node} is suspended.", run.job))),
    }
}

/// `origin` is an address, or a name where sshd looks those up. It counts only if it is not this node.
fn has_host(job: &pb::Prepare, origin: &str, node: &str) -> bool {
    let address = origin.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    job.hosts.iter().any(|list| {
        let hosts =
            hostlist::expand(&list.names).unwrap_or_default().into_iter().zip(addresses::unpack(&list.addresses));
        let mut others = hosts.filter(|(name, _)| name != node);
        others.any(|(name, own)| address.map_or(origin.split('.').next() == Some(&name), |address| address == own))
    })
}

#[cfg(test)]
mod tests {
    use muster_model::{Attempt, JobId, Timestamp};

    use super::*;

    /// Jobs 1, 2 and so on, of which the first also has n2.
    fn chosen(receptions: &[Reception], origin: &str) -> Result<u32, Answer> {
        let addresses = addresses::pack(["10.0.0.1", "10.0.0.2"].map(|text| text.parse().unwrap()));
        let hosts = vec![pb::HostList { names: "n[1-2]".into(), addresses, launched: false }];
        let jobs = [pb::Prepare { hosts, ..Default::default() }, pb::Prepare::default()];
        let all = receptions.iter().zip(1..).map(|(&reception, id)| Candidate {
            run: RunKey { job: JobId(id), attempt: Attempt(0) },
            job: &jobs[usize::from(id > 1)],
            reception,
        });
        choose(all, origin, "n1").map(|run| run.job.0)
    }

    #[test]
    fn a_login_joins_the_job_of_its_origin_and_otherwise_the_newest() {
        let [early, middle, late] = [1, 2, 3].map(|at| Reception::Open(Timestamp(at)));
        for (origin, job) in [("10.0.0.9", 2), ("10.0.0.1", 2), ("10.0.0.2", 1), ("::ffff:10.0.0.2", 1), ("n2.lab", 1)]
        {
            assert_eq!(chosen(&[early, late, middle, Reception::Starting], origin), Ok(job), "{origin}");
        }
        assert_eq!(chosen(&[Reception::Suspended, early], "10.0.0.2"), Ok(2));
        assert!(matches!(chosen(&[Reception::Starting, early], "10.0.0.2"), Err(Answer::NotYet(_))));
        assert!(
            matches!(chosen(&[Reception::Suspended], ""), Err(Answer::Refused(line)) if line.contains("suspended"))
        );
    }
}
