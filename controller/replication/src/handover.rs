//! Passing the lead to another controller, without the wait for an election.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::Shared;
use crate::raft::{Instance, Metrics};

/// For the engine's last turn, and then for the successor.
const PATIENCE: Duration = Duration::from_secs(3);

/// To `wanted`, or else to the first that is ready. It returns when that one leads.
pub(crate) async fn hand_over(shared: Arc<Shared>, wanted: Option<String>) -> Result<(), String> {
    let _turn = shared.handovers.lock().await;
    let view = shared.view.borrow().clone();
    let Some(instance) = shared.instance().filter(|_| view.is_elected) else {
        return Err("this controller does not lead".into());
    };
    let is_wanted = |(name, _): &(String, u64)| wanted.as_ref().is_none_or(|wanted| wanted == name);
    let ready: Vec<(String, u64)> = view.successors().into_iter().filter(is_wanted).collect();
    let Some((last, _)) = ready.last() else {
        let who = wanted.map_or("no other controller is ready".into(), |name| format!("{name} is not ready"));
        return Err(format!("{who} to lead; `muster controllers` shows why"));
    };

    shared.view.send_modify(|view| view.is_handing_over = true);
    // An engine that hangs on its disk is left behind, and its commit fails.
    let _serving = timeout(PATIENCE, shared.serving.lock()).await;
    let mut has_moved = false;
    // One of them may have died since it was last asked.
    for (name, id) in &ready {
        tracing::info!("handing over to controller {name}");
        let mut views = shared.view.subscribe();
        has_moved = tokio::select! {
            has_moved = transfer(&shared, &instance, name, *id) => has_moved,
            _ = views.wait_for(|view| view.others.get(name).is_some_and(Result::is_err)) => false,
        };
        if has_moved || !shared.view.borrow().is_elected {
            break;
        }
    }
    shared.view.send_modify(|view| view.is_handing_over = false);
    if has_moved { Ok(()) } else { Err(format!("{last} has not taken over; `muster controllers` shows who leads")) }
}

async fn transfer(shared: &Shared, instance: &Instance, name: &str, id: u64) -> bool {
    let has_all = |metrics: &Metrics| {
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
        matched.map(|matched| matched.index) == metrics.last_log_index
    };
    let _ = instance.raft.wait(Some(PATIENCE)).metrics(has_all, "the successor to catch up").await;
    let _ = instance.raft.trigger().transfer_leader(id).await;
    let mut leadership = shared.leadership.subscribe();
    timeout(PATIENCE, leadership.wait_for(|now| now.leader == name)).await.is_ok()
}
