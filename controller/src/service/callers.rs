//! Who is calling, and how much of the controller they may take up.
//!
//! On the Unix socket the kernel says who, and in the REST API a token. On the TLS port an agent or a standby shows its certificate, and says
//! what its own kernel told it. A launched node is believed only of the users who have a job on it.

use std::collections::HashMap;
use std::ffi::CString;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use muster_core::domain::{Certificate, NodeId, Owner};
use muster_core::verbs::{Caller, Vouched, check_serial};
use muster_engine::Revocations;
use muster_engine::requests::By;
use muster_engine::requests::hosts::Vouch;
use muster_model::{Gid, Uid};
use muster_proto::relay::{GID_HEADER, UID_HEADER};
use muster_proto::tls::{Identity, peer_identity, peer_node};
use muster_rest::TokenUser;
use muster_wire::{certificates, status};
use nix::unistd;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Extensions, Request, Status};

use super::Head;
use super::allowance::Payer;
use crate::runner::Handle;

/// A standby that passes a call on gives its name, and the address at which other hosts reach it.
pub const STANDBY_HEADER: &str = "muster-standby";
pub const ADDRESS_HEADER: &str = "muster-address";

const NAMES_LAST: Duration = Duration::from_secs(30);
/// So many of one user's calls are served at a time, and others' calls get in between.
const TURNS: usize = 16;
/// So many more may wait for a turn, or for a job.
pub const OPEN_CALLS: usize = 16_384;
/// So many listings of one user's may be under way; each holds a page or two.
const LISTINGS: usize = 8;
/// So many of one user's submissions may be with the site's hook at a time.
const HOOK_RUNS: u32 = 4;
/// So many calls from launched nodes are checked at a time, since that takes the engine.
const LAUNCHED_TURNS: usize = 256;

/// A user, as this host's directory has them.
#[derive(Clone)]
struct LookedUp {
    at: Instant,
    caller: Arc<Caller>,
    /// The gid that they called with is one of their own.
    is_own_group: bool,
}

pub struct Callers {
    engine: Handle,
    revocations: Revocations,
    names: Mutex<HashMap<(Uid, Gid), LookedUp>>,
    quotas: Mutex<HashMap<(Uid, Option<NodeId>), Quota>>,
    launched_turns: Semaphore,
}

/// Who a call says that it is from, and who vouches for that.
struct Claim {
    uid: Uid,
    gid: Gid,
    /// A node's name and certificate. `None` is the kernel of a controller's host.
    node: Option<(String, Certificate)>,
    origin: Origin,
}

/// The way by which a call came.
pub enum Origin {
    /// Or this controller's REST API.
    OwnSocket,
    Standby {
        name: String,
        address: Option<IpAddr>,
    },
    Agent(Option<IpAddr>),
}

impl Origin {
    /// Of the caller's host. `None` is the host that has all controllers.
    pub fn address(&self, head: Head) -> Option<IpAddr> {
        match self {
            Self::OwnSocket => head.own_address(),
            Self::Standby { address, .. } => *address,
            Self::Agent(address) => address.map(|address| head.name_loopback(address)),
        }
    }
}

#[derive(Clone)]
struct Quota {
    open: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    listings: Arc<Semaphore>,
    hook_runs: Arc<Semaphore>,
}

/// One call of one user.
pub struct Call {
    pub caller: Arc<Caller>,
    pub origin: Origin,
    quota: Quota,
    turn: Option<OwnedSemaphorePermit>,
    hook_runs: Option<OwnedSemaphorePermit>,
    _open: OwnedSemaphorePermit,
}

impl Call {
    pub fn asks<T>(&self, request: T) -> By<T> {
        By(self.caller.clone(), request)
    }

    /// Before waiting for something other than the controller.
    pub fn yield_turn(&mut self) {
        self.turn = None;
    }

    pub async fn begin_listing(&mut self) {
        self.yield_turn();
        self.turn = self.quota.listings.clone().acquire_owned().await.ok();
    }

    /// Until the call ends.
    pub async fn share_hook(&mut self) {
        self.take_hook_runs(1).await;
    }

    /// No other call of this user's makes or changes a job between the hook's look at it and the end of this call.
    pub async fn reserve_hook(&mut self) {
        self.take_hook_runs(HOOK_RUNS).await;
    }

    async fn take_hook_runs(&mut self, count: u32) {
        self.yield_turn();
        self.hook_runs = None;
        self.hook_runs = self.quota.hook_runs.clone().acquire_many_owned(count).await.ok();
    }
}

/// The user of a call that has come through this controller's socket or its REST API.
pub fn local_caller(extensions: &Extensions) -> Option<(Uid, Gid)> {
    if let Some(user) = extensions.get::<TokenUser>() {
        return Some((Uid(user.uid), Gid(user.gid)));
    }
    let peer = extensions.get::<UdsConnectInfo>()?.peer_cred?;
    Some((Uid(peer.uid()), Gid(peer.gid())))
}

fn claim_of<T>(request: &Request<T>) -> Result<Claim, Status> {
    let unknown = || Status::unauthenticated("commands must come through the daemon of their own host");
    if let Some((uid, gid)) = local_caller(request.extensions()) {
        return Ok(Claim { uid, gid, node: None, origin: Origin::OwnSocket });
    }
    let header = |name: &str| request.metadata().get(name)?.to_str().ok();
    let number = |name: &str| header(name)?.parse().ok();
    let (node, origin) = match peer_node(request) {
        Some(shown) => {
            let address = request.remote_addr().map(|address| address.ip().to_canonical());
            (Some((shown.name.clone(), certificates::certificate(&shown)?)), Origin::Agent(address))
        }
        None if peer_identity(request) == Some(Identity::Controller) => {
            let name = header(STANDBY_HEADER).ok_or_else(unknown)?.into();
            (None, Origin::Standby { name, address: header(ADDRESS_HEADER).and_then(|address| address.parse().ok()) })
        }
        None => return Err(unknown()),
    };
    let uid = Uid(number(UID_HEADER).ok_or_else(unknown)?);
    Ok(Claim { uid, gid: Gid(number(GID_HEADER).ok_or_else(unknown)?), node, origin })
}

/// A user whom this host does not know goes by their number.
fn look_up(uid: Uid, gid: Gid) -> LookedUp {
    let user = unistd::User::from_uid(uid.0.into()).ok().flatten();
    let mut gids = Vec::new();
    if let Some(user) = &user
        && let Ok(name) = CString::new(user.name.as_str())
    {
        gids = unistd::getgrouplist(&name, user.gid).unwrap_or_default();
    }
    let is_own_group = gids.contains(&gid.0.into());
    if !is_own_group {
        gids.push(gid.0.into());
    }
    let groups = gids.into_iter().filter_map(|gid| Some(unistd::Group::from_gid(gid).ok()??.name.into())).collect();
    let name = user.map_or_else(|| uid.to_string(), |user| user.name);
    let caller = Caller { user: Owner { uid, gid, name: name.into() }, groups, launched_node: None };
    LookedUp { at: Instant::now(), caller: Arc::new(caller), is_own_group }
}

impl Callers {
    pub fn new(engine: Handle, revocations: Revocations) -> Self {
        Self {
            engine,
            revocations,
            names: Mutex::default(),
            quotas: Mutex::default(),
            launched_turns: Semaphore::new(LAUNCHED_TURNS),
        }
    }

    /// Whose allowance a call is charged to, from its head alone.
    pub fn payers(&self, request: &Request<()>) -> Result<Vec<Payer>, Status> {
        let Claim { uid, node, .. } = claim_of(request)?;
        match node {
            Some((name, Certificate::Launched { .. })) => {
                return Ok(vec![Payer::UserOnLaunchedNode(uid, name.clone()), Payer::LaunchedNode(name)]);
            }
            Some((name, Certificate::Joined { serial, .. })) => {
                check_serial(&name, serial, self.revocations.least_serial(&name)).map_err(status)?;
            }
            Some((_, Certificate::SelfMade)) | None => {}
        }
        Ok(vec![Payer::User(uid)])
    }

    pub async fn admit<T>(&self, request: Request<T>) -> Result<(Call, T), Status> {
        let Claim { uid, gid, node, origin } = claim_of(&request)?;
        let vouched = match node {
            Some((name, certificate)) => self.check_node(name, certificate, uid).await?,
            None => None,
        };
        let fresh = || {
            let [open, turns, listings] =
                [OPEN_CALLS, TURNS, LISTINGS].map(|permits| Arc::new(Semaphore::new(permits)));
            Quota { open, turns, listings, hook_runs: Arc::new(Semaphore::new(HOOK_RUNS as usize)) }
        };
        // A launched node's root must not use up the real root's turns.
        let account = (uid, vouched.as_ref().filter(|_| uid == Uid::ROOT).map(|vouched| vouched.node));
        let quota = {
            let mut quotas = self.quotas.lock().unwrap_or_else(PoisonError::into_inner);
            if !quotas.contains_key(&account) {
                // Each call holds a copy of its user's quota.
                quotas.retain(|_, quota| Arc::strong_count(&quota.open) > 1);
            }
            quotas.entry(account).or_insert_with(fresh).clone()
        };
        let too_many = |_| {
            Status::resource_exhausted(format!(
                "you have {OPEN_CALLS} calls to the controller open, the most for one user"
            ))
        };
        let open = quota.open.clone().try_acquire_owned().map_err(too_many)?;
        let turn = quota.turns.clone().acquire_owned().await.ok();
        let LookedUp { mut caller, is_own_group, .. } = self.look_up(uid, gid).await?;
        if let Some(vouched) = vouched {
            caller = Arc::new(vouched.caller(&caller, is_own_group).map_err(status)?);
        }
        Ok((Call { caller, origin, quota, turn, hook_runs: None, _open: open }, request.into_inner()))
    }

    /// Whether this host may speak for this user. For a launched node, also how far.
    async fn check_node(&self, name: String, certificate: Certificate, uid: Uid) -> Result<Option<Vouched>, Status> {
        match certificate {
            Certificate::SelfMade => Ok(None),
            Certificate::Joined { serial, .. } => {
                check_serial(&name, serial, self.revocations.least_serial(&name)).map_err(status)?;
                Ok(None)
            }
            Certificate::Launched { launch, key } => {
                let _turn = self.launched_turns.acquire().await;
                self.engine.query(Vouch { node: name, launch, key, uid }).await.map(Some)
            }
        }
    }

    async fn look_up(&self, uid: Uid, gid: Gid) -> Result<LookedUp, Status> {
        let names = || self.names.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = names().get(&(uid, gid)).filter(|found| found.at.elapsed() < NAMES_LAST) {
            return Ok(found.clone());
        }
        // A directory service may be slow.
        let found = tokio::task::spawn_blocking(move || look_up(uid, gid)).await;
        let found = found.map_err(|_| Status::unavailable("the controller is stopping"))?;
        let mut names = names();
        names.retain(|_, found| found.at.elapsed() < NAMES_LAST);
        names.insert((uid, gid), found.clone());
        Ok(found)
    }
}
