//! How a controller begins as one of several: under which name, and whether it founds the cluster or waits for it.

use std::collections::BTreeMap;

use muster_proto::pb;

use crate::lineage::{self, Stored};
use crate::peers::{Answer, OTHER_KEY};
use crate::raft::LogFile;
use crate::{Roster, Shared};

/// Makes the files ready for openraft, and returns this controller's name. `text` is that of its own configuration.
pub async fn begin(shared: &Shared, roster: &Roster, text: &str) -> anyhow::Result<String> {
    let stored =
        shared.on_files(|state_dir| lineage::examine_and_remove_stale_log(state_dir, &state_dir.open()?)).await?;
    let name = own_name(shared, roster, &stored).await.map_err(anyhow::Error::msg)?;
    if is_founder(shared, roster, &name, stored).await.map_err(anyhow::Error::msg)? {
        let name = name.clone();
        let text = text.to_owned();
        shared.on_files(move |state_dir| lineage::become_founder(state_dir, &name, &text, false)).await?;
        tracing::info!("this controller goes on alone until the others have caught up");
    } else {
        lineage::unmark_as_first(&shared.state_dir);
    }
    Ok(name)
}

async fn own_name(shared: &Shared, roster: &Roster, stored: &Stored) -> Result<String, String> {
    // A member's file may be out of date, or DNS away, so the name in its log comes first.
    if matches!(stored, Stored::Replicated)
        && let Ok(kept) = shared.on_files(|state_dir| Ok(LogFile::open(state_dir.path(), "")?.head()?.name)).await
        && !kept.is_empty()
    {
        return Ok(kept);
    }
    shared.own_name(roster).await
}

async fn is_founder(shared: &Shared, roster: &Roster, name: &str, stored: Stored) -> Result<bool, String> {
    let others = roster.controllers.iter().filter(|other| *other != name);
    match stored {
        Stored::Nothing | Stored::Replicated => Ok(false),
        Stored::First => {
            let answers = shared.dialler.ask_all(others).await;
            match answers.iter().find(|(_, answer)| answer.as_ref().is_err_and(|cause| cause == OTHER_KEY)) {
                Some((other, _)) => Err(format!(
                    "{other} is a controller with another key, so this one starts no new cluster. To rejoin that \
                     cluster, remove this host's muster.toml, muster.key and state_dir, and run the line that `muster \
                     token --controller {name}` prints on {other}"
                )),
                None => Ok(check_no_rival(None, &answers).is_ok()),
            }
        }
        // One that has been running alone checked this at its reload, and must not stop now.
        Stored::Alone(_) if !shared.view.borrow().own.name.is_empty() => Ok(true),
        Stored::Alone(lineage) => check_no_rival(lineage, &shared.dialler.ask_all(others).await).map(|()| true),
    }
}

/// Fails if one of the controllers has a store that this one's must not be set against.
pub fn check_no_rival(own: Option<pb::Lineage>, answers: &BTreeMap<String, Answer>) -> Result<(), String> {
    for (name, status) in answers.iter().filter_map(|(name, answer)| Some((name, answer.as_ref().ok()?))) {
        let is_superseded = own.zip(status.lineage).is_some_and(|(own, theirs)| own.supersedes(&theirs));
        if status.has_data && status.problem.is_empty() && !is_superseded {
            return Err(format!(
                "controller {name} and this one have stores with different histories. Stop the one whose store is not \
                 wanted, move its state_dir aside, and start it again: it then catches up"
            ));
        }
    }
    Ok(())
}
