//! Who is calling, and how much of the controller they may take up.
//!
//! On the Unix socket the kernel says who. On the TLS port only an agent's certificate counts, and the agent says
//! what its own kernel told it.

use std::collections::HashMap;
use std::ffi::CString;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use muster_core::domain::Owner;
use muster_core::verbs::Caller;
use muster_model::{Gid, Uid};
use muster_proto::tls::{Identity, peer_identity};
use nix::unistd;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Status};

const NAMES_LAST: Duration = Duration::from_secs(30);
/// So many of one user's calls are served at a time, and others' calls get in between.
const TURNS: usize = 16;
/// So many more may wait for a turn, or for a job.
const OPEN_CALLS: usize = 16_384;
/// So many listings of one user's may be under way; each holds a page or two.
const LISTINGS: usize = 8;

type LookedUp = (Instant, Arc<Caller>);

#[derive(Default)]
pub struct Callers {
    names: Mutex<HashMap<(Uid, Gid), LookedUp>>,
    quotas: Mutex<HashMap<Uid, Quota>>,
}

#[derive(Clone)]
struct Quota {
    open: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    listings: Arc<Semaphore>,
}

/// One call of one user.
pub struct Visit {
    pub caller: Arc<Caller>,
    /// `None` is the controller's own.
    pub host: Option<IpAddr>,
    quota: Quota,
    turn: Option<OwnedSemaphorePermit>,
    _open: OwnedSemaphorePermit,
}

impl Visit {
    /// Before waiting for something other than the controller.
    pub fn yield_turn(&mut self) {
        self.turn = None;
    }

    pub async fn begin_listing(&mut self) {
        self.yield_turn();
        self.turn = self.quota.listings.clone().acquire_owned().await.ok();
    }
}

fn identify<T>(request: &Request<T>) -> Option<(Uid, Gid, Option<IpAddr>)> {
    if let Some(local) = request.extensions().get::<UdsConnectInfo>() {
        return local.peer_cred.map(|peer| (Uid(peer.uid()), Gid(peer.gid()), None));
    }
    let Identity::Node(_) = peer_identity(request)? else { return None };
    let number = |header: &str| request.metadata().get(header)?.to_str().ok()?.parse().ok();
    Some((
        Uid(number("muster-uid")?),
        Gid(number("muster-gid")?),
        request.remote_addr().map(|address| address.ip().to_canonical()),
    ))
}

/// A user whom this host does not know goes by their number.
fn look_up(uid: Uid, gid: Gid) -> Caller {
    let user = unistd::User::from_uid(uid.0.into()).ok().flatten();
    let name = user.map_or_else(|| uid.to_string(), |user| user.name);
    let gids = CString::new(name.as_str())
        .ok()
        .and_then(|name| unistd::getgrouplist(&name, gid.0.into()).ok())
        .unwrap_or_default();
    let groups = gids.into_iter().filter_map(|gid| Some(unistd::Group::from_gid(gid).ok()??.name.into())).collect();
    Caller { user: Owner { uid, gid, name: name.into() }, groups }
}

impl Callers {
    pub async fn admit<T>(&self, request: Request<T>) -> Result<(Visit, T), Status> {
        let (uid, gid, host) = identify(&request)
            .ok_or_else(|| Status::unauthenticated("commands must come through the daemon of their own host"))?;
        let fresh = || {
            let [open, turns, listings] =
                [OPEN_CALLS, TURNS, LISTINGS].map(|permits| Arc::new(Semaphore::new(permits)));
            Quota { open, turns, listings }
        };
        let quota = self.quotas.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(fresh).clone();
        let too_many = |_| {
            Status::resource_exhausted(format!(
                "you have {OPEN_CALLS} calls to the controller open, the most for one user"
            ))
        };
        let open = quota.open.clone().try_acquire_owned().map_err(too_many)?;
        let turn = quota.turns.clone().acquire_owned().await.ok();
        Ok((Visit { caller: self.caller(uid, gid).await?, host, quota, turn, _open: open }, request.into_inner()))
    }

    async fn caller(&self, uid: Uid, gid: Gid) -> Result<Arc<Caller>, Status> {
        let names = || self.names.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, caller)) = names().get(&(uid, gid)).filter(|(at, _)| at.elapsed() < NAMES_LAST) {
            return Ok(caller.clone());
        }
        // A directory service may be slow.
        let caller = tokio::task::spawn_blocking(move || Arc::new(look_up(uid, gid))).await;
        let caller = caller.map_err(|_| Status::unavailable("the controller is stopping"))?;
        names().insert((uid, gid), (Instant::now(), caller.clone()));
        Ok(caller)
    }
}
