//! The cluster on which a workload is replayed.

use muster_conf::{Config, Group, Partition, Policy};
use muster_core::Core;
use muster_core::domain::{Accounts, Ask, GPU, Name};
use muster_core::verbs::Caller;
use muster_model::{Memory, Span, Timestamp, Uid};
use muster_proto::pb::{self, account_edit::Edit};

use super::failures::Failures;
use super::leaves::Leaves;

/// For a node whose memory is not declared: more than any job asks for.
const PLENTY: Memory = Memory(1 << 30);
/// Stand-in nodes send no heartbeats.
const FOR_EVER: Span = Span::from_days(365_000);

#[derive(Debug, Clone)]
pub struct Site {
    config: Config,
    accounts: Option<pb::Accounts>,
    pub(super) failures: Option<Failures>,
    heeds_topology: bool,
}

impl Site {
    /// One pool of cores.
    pub fn pool(cpus: u32) -> Self {
        let mut config = Config::default();
        let group = Group { nodes: Some("pool".into()), cpus: Some(cpus), memory: Some(PLENTY), ..Group::default() };
        config.groups.insert("pool".into(), group);
        config
            .partitions
            .insert("pool".into(), Partition { groups: vec!["pool".into()], default: true, ..Partition::default() });
        config.jobs.schedule_memory = false;
        Self::of(config)
    }

    fn of(config: Config) -> Self {
        Self { config, accounts: None, failures: None, heeds_topology: true }
    }

    /// What a group does not declare is taken from the running cluster, or else its nodes get `cpus` cores.
    pub fn new(mut config: Config, live: Option<&pb::Cluster>, cpus: Option<u32>) -> Result<Self, String> {
        for (name, group) in &mut config.groups {
            let seen = live.and_then(|live| live.nodes.iter().find(|node| node.group == *name && node.cpus > 0));
            let unknown = || {
                format!("group {name} does not say how many cores its nodes have; declare cpus there, or give --cpus")
            };
            group.cpus = Some(group.cpus.or(seen.map(|node| node.cpus)).or(cpus).ok_or_else(unknown)?);
            group.memory = Some(group.memory.or(seen.map(|node| Memory(node.memory))).unwrap_or(PLENTY));
            group.arch = group.arch.or_else(|| seen?.arch.parse().ok());
            if let Some(node) = seen.filter(|_| !group.gres.iter().any(|gres| gres.name == GPU)) {
                let declared = |gres: &pb::GresInfo| muster_conf::Gres {
                    name: gres.name.clone(),
                    kind: Some(gres.r#type.clone()).filter(|kind| !kind.is_empty()),
                    count: gres.count,
                    ..Default::default()
                };
                group.gres.extend(node.gres.iter().filter(|gres| gres.name == GPU).map(declared));
            }
        }
        Ok(Self::of(config))
    }

    /// Without accounts there are no QOS and no limits but the partitions' own.
    pub fn with_accounts(self, accounts: pb::Accounts) -> Self {
        Self { accounts: Some(accounts), ..self }
    }

    pub fn with_policy(mut self, policy: Policy) -> Self {
        self.config.scheduling.policy = policy;
        self
    }

    pub fn with_failures(self, failures: Option<Failures>) -> Self {
        Self { failures, ..self }
    }

    /// Jobs are placed as if no node had a known place in the network. The switches that they span are still counted.
    pub fn ignoring_topology(self) -> Self {
        Self { heeds_topology: false, ..self }
    }

    pub(super) fn leaves(&self) -> Option<Leaves> {
        Leaves::of(Core::recover(self.config.clone().into(), [], Uid::ROOT, Timestamp::default()).state())
    }

    pub fn policy(&self) -> Policy {
        self.config.scheduling.policy
    }

    pub(super) fn start(&self, now: Timestamp) -> Result<Core, String> {
        let mut config = self.config.clone();
        (config.node_timeout, config.trust_declared, config.jobs.keep_ended) = (FOR_EVER, true, Span::ZERO);
        config.accounting.require_account = false;
        if !self.heeds_topology {
            config.topology = Default::default();
            config.groups.values_mut().for_each(|group| group.topology = None);
        }
        for partition in config.partitions.values_mut() {
            partition.allow_groups.clear();
            if self.accounts.is_none() {
                (partition.qos, partition.allow_qos, partition.allow_accounts) = Default::default();
            }
        }
        let mut core = Core::recover(config.into(), [], Uid::ROOT, now);
        if let Some(all) = self.accounts.clone() {
            let edits = (all.qos.into_iter().map(Edit::PutQos))
                .chain(all.accounts.into_iter().map(Edit::PutAccount))
                .chain(all.users.into_iter().map(Edit::PutUser))
                .chain(all.associations.into_iter().map(Edit::PutAssociation));
            let edits = edits.map(|edit| muster_wire::accounts::edit(pb::AccountEdit { edit: Some(edit) }));
            let edited = edits.collect::<Result<_, _>>().and_then(|edits| core.edit_accounts(&root(), edits));
            edited.map_err(|refusal| format!("the accounts cannot be set up: {refusal}"))?;
        }
        Ok(core)
    }

    /// A partition, QOS or share that this site does not have gives way to the default, as does an account or a QOS that
    /// the user has lost.
    pub(super) fn adapt(&self, ask: &Ask, user: &str, accounts: &Accounts) -> Ask {
        let may_use = |name: &Name| accounts.user(user).is_none() || accounts.belongs_to(&name.to_lowercase(), user);
        let has_partition = |names: &Name| names.split(',').all(|name| self.config.partitions.contains_key(name));
        let has_qos = |name: &Name| self.accounts.iter().flat_map(|all| &all.qos).any(|qos| *qos.name == **name);
        let partition = ask.partition.clone().filter(has_partition);
        let account = ask.account.clone().filter(may_use);
        let is_allowed = |qos: &Name| {
            accounts.user(user).is_none_or(|own| {
                let account = account.as_ref().unwrap_or(&own.default_account).to_lowercase();
                let mut partitions = partition.as_deref().unwrap_or_default().split(',');
                partitions.any(|partition| accounts.allowed_qos(&account, user, partition).contains(qos))
            })
        };
        Ask {
            qos: ask.qos.clone().filter(has_qos).filter(is_allowed),
            partition,
            account,
            share: ask.share.clone().filter(|name| self.config.shares.contains_key(&**name)),
            ..ask.clone()
        }
    }
}

pub(super) fn root() -> Caller {
    caller(&("root".into(), Uid::ROOT))
}

pub(super) fn caller((name, uid): &(Name, Uid)) -> Caller {
    Caller {
        user: muster_core::domain::Owner { uid: *uid, gid: Default::default(), name: name.clone() },
        groups: Vec::new(),
        launched_node: None,
    }
}
