//! `scontrol show`, for everything but jobs, steps and the topology.

use std::collections::HashMap;

use muster_frontend::json;
use muster_frontend::json::config::Config;
use muster_frontend::json::documents::{Licenses, Nodes, Partitions, Reservations};
use muster_model::{TimeLimit, clock, hostlist};
use muster_proto::pb;
use muster_slurm::job::values;
use muster_slurm::{Failure, Result, keys};

use super::record::{Record, also, or, put, yes_no};
use super::{Session, controllers, show_associations, show_job, show_topology};
use crate::job_options::ThisProcess;
use crate::output::{self, Out};
use crate::table::FieldList;
use crate::table::json::Notation;
use crate::view::{NULL, joined, node, or_null, select, tres};
use crate::{moment, names};

type Shower = fn(&Session, Option<&str>) -> Result;

const SUBJECTS: &[(&str, Shower)] = &[
    ("jobs jobid", show_job::jobs),
    ("steps stepid", show_job::steps),
    ("nodes nodename", nodes),
    ("partitions partitionname", partitions),
    ("reservations reservationname", reservations),
    ("licenses licensename", licenses),
    ("config", config),
    ("topology", show_topology::topology),
    ("hostnames", |_, list| {
        let own = ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|name| std::env::var(name).ok());
        let list = list
            .or(own.as_deref())
            .ok_or_else(|| Failure::new("host list is empty; give one, or run this in a job"))?;
        let mut out = Out::default();
        for name in hostlist::expand(list)? {
            out.line(name);
        }
        Ok(())
    }),
    ("hostlist", |_, list| super::say(&hostlist::compress(typed_hosts(list)?))),
    ("hostlistsorted", |_, list| super::say(&hostlist::compress_sorted(typed_hosts(list)?))),
];

/// It takes several words, where the others take a name.
const ASSOCIATION_MANAGER: &str = "assoc_mgr cache";

pub fn subjects() -> FieldList {
    let names = SUBJECTS.iter().map(|(names, _)| *names).chain([ASSOCIATION_MANAGER]);
    FieldList { title: "Subjects of show", fields: names.map(|names| (names, None)).collect() }
}

pub fn run(session: &Session, words: &[String]) -> Result {
    if let Some((subject, rest)) = words.split_first()
        && ASSOCIATION_MANAGER.split(' ').any(|name| keys::abbreviates(subject, name, 2))
    {
        return show_associations::run(session, rest);
    }
    let (subject, name) = match words {
        [word] => word.split_once('=').map_or((word.as_str(), None), |(subject, name)| (subject, Some(name))),
        [subject, name] => (subject.as_str(), Some(name.as_str())),
        [] => return Err(Failure::new("too few arguments for keyword:show")),
        _ => return Err(Failure::new("too many arguments for keyword:show; put commas between names")),
    };
    let known = || SUBJECTS.iter().filter_map(|(names, _)| names.split(' ').next()).collect::<Vec<_>>().join(", ");
    let (_, show) = keys::find(SUBJECTS, |(names, _)| names, subject).ok_or_else(|| {
        Failure::new(format!("invalid entity:{subject} for keyword:show; there are {}, assoc_mgr", known()))
    })?;
    show(session, name.filter(|name| !name.is_empty()))
}

/// A list, a file of them if it starts with `/`, or standard input for `-`.
fn typed_hosts(list: Option<&str>) -> Result<Vec<String>> {
    let list = list.ok_or_else(|| Failure::new("too few arguments for keyword:show; give the hosts"))?;
    let file = if list == "-" { "/dev/stdin" } else { list };
    Ok(hostlist::expand(&if file.starts_with('/') { values::host_file(file, &ThisProcess)? } else { list.into() })?)
}

/// The things of one kind, and how each is shown.
struct Kind<'a, T> {
    /// `Node`, for messages.
    noun: &'static str,
    all: &'a [T],
    name: fn(&T) -> &str,
    record: &'a dyn Fn(&T) -> Record,
    print_json: &'a dyn Fn(Notation, &[&T]),
}

impl<T> Kind<'_, T> {
    fn show(&self, session: &Session, wanted: Option<Vec<String>>) -> Result {
        let by_name: HashMap<&str, &T> = self.all.iter().map(|item| ((self.name)(item), item)).collect();
        let chosen: Vec<&T> = match &wanted {
            Some(names) => names.iter().filter_map(|name| by_name.get(name.as_str()).copied()).collect(),
            None => self.all.iter().collect(),
        };
        let missing: Vec<_> = wanted.iter().flatten().filter(|name| !by_name.contains_key(name.as_str())).collect();
        let plural = format!("{}s", self.noun.to_lowercase());
        let mut out = Out::default();
        if let Some(notation) = session.notation {
            (self.print_json)(notation, &chosen);
            for name in &missing {
                output::error(format_args!("{} {name} not found", self.noun));
            }
        } else if self.all.is_empty() && wanted.is_none() {
            out.line(format_args!("No {plural} in the system"));
        } else {
            for item in chosen {
                (self.record)(item).print(session, &mut out);
            }
            for name in &missing {
                out.line(format_args!("{} {name} not found", self.noun));
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
    }
}

fn fetch_cluster(session: &Session, filter: pb::ClusterFilter, call: &str) -> Result<pb::Cluster> {
    session
        .controller()
        .and_then(|controller| controller.part_of_cluster(&filter))
        .map_err(|failure| failure.of_call(call))
}

fn nodes(session: &Session, list: Option<&str>) -> Result {
    let wanted = list.map(hostlist::expand).transpose()?;
    let nodes = wanted.as_ref().and_then(pb::Selection::of);
    let filter = pb::ClusterFilter { nodes, partitions: None, ..pb::ClusterFilter::nothing() };
    let cluster = fetch_cluster(session, filter, "slurm_load_node error")?;
    let names = cluster.nodes.iter().map(|node| node.name.as_str());
    let homes: HashMap<&str, Vec<String>> = names.zip(node::partitions_of_each(&cluster)).collect();
    let partitions = |node: &pb::NodeInfo| homes.get(node.name.as_str()).cloned().unwrap_or_default();
    let kind = Kind {
        noun: "Node",
        all: &cluster.nodes,
        name: |node| &node.name,
        record: &|node| node_record(node, &partitions(node), session.details),
        print_json: &|notation, chosen| {
            let each =
                chosen.iter().map(|node| json::nodes::node(node, partitions(node), &cluster.name, notation.version));
            notation.print(&cluster.name, Nodes::of(each));
        },
    };
    kind.show(session, wanted)
}

fn node_record(info: &pb::NodeInfo, partitions: &[String], details: bool) -> Record {
    let pb::NodeInfo { name, cpus, allocated_cpus, load, memory, allocated_memory, sockets, tmp_disk, weight, .. } =
        info;
    let features = joined(&info.features, NULL);
    let address = if info.address.is_empty() { name } else { &info.address };
    let free = or(info.responding.then_some(info.free_memory), "N/A");
    let mut r = Record::default();
    put!(r, "NodeName={name}{} CoresPerSocket={}", also("Arch", &info.arch), node::cores_per_socket(info));
    put!(r, "CPUAlloc={allocated_cpus} CPUEfctv={cpus} CPUTot={cpus} CPULoad={load:.2}");
    put!(r, "AvailableFeatures={features}");
    put!(r, "ActiveFeatures={features}");
    put!(r, "Gres={}", or_null(&node::gres(info)));
    if details {
        put!(r, "GresDrain=N/A");
        put!(r, "GresUsed={}", or_null(&node::gres_used(info)));
    }
    put!(r, "NodeAddr={address} NodeHostName={name}{}", also("Version", &info.version));
    r.optional("OS", &info.os);
    put!(r, "RealMemory={memory} AllocMem={allocated_memory} FreeMem={free} Sockets={sockets} Boards=1");
    put!(
        r,
        "State={} ThreadsPerCore=1 TmpDisk={tmp_disk} Weight={weight} Owner=N/A MCS_label=N/A",
        node::states(info).join("+")
    );
    r.optional("NextState", node::next_state(info).unwrap_or_default());
    r.optional("Partitions", partitions.join(","));
    put!(
        r,
        "BootTime={} SlurmdStartTime={}",
        moment::show_or(info.boot_time, "None"),
        moment::show_or(info.agent_start_time, "None")
    );
    put!(
        r,
        "LastBusyTime={} ResumeAfterTime={}",
        moment::show(info.last_busy_time),
        moment::show_or(info.resume_time, "None")
    );
    put!(r, "CfgTRES={}", tres::text(&pb::Tres { billing: info.billing, ..node::tres([info], false) }));
    put!(r, "AllocTRES={}", node::tres_in_use(info));
    put!(r, "CurrentWatts=0 AveWatts=0");
    let own = [
        ("SMT", info.smt.clone()),
        ("NotEnforced", info.not_enforced.join(",")),
        ("InstanceId", info.instance.clone()),
        ("Topology", info.topology.clone()),
        ("SpareOf", info.spare_of.join(",")),
        ("Failures", or(Some(info.failures).filter(|&count| count > 0), "")),
    ];
    let held_for = also("HeldForJob", or(Some(info.held_for).filter(|&job| job > 0), ""));
    put!(r, "NodeGroup={}{}{held_for}", info.group, own.map(|(key, value)| also(key, value)).concat());
    if !info.reason.is_empty() {
        put!(r, "Reason={} [{}@{}]", info.reason, names::user(info.reason_uid), moment::show(info.reason_time));
    }
    r.optional("Comment", &info.comment);
    r.optional("ReservationName", &info.reservation);
    r
}

fn partitions(session: &Session, list: Option<&str>) -> Result {
    let partitions = list.map(select::words).and_then(pb::Selection::of);
    let filter = pb::ClusterFilter { nodes: None, partitions, ..pb::ClusterFilter::nothing() };
    let mut cluster = fetch_cluster(session, filter, "slurm_load_partitions error")?;
    cluster.partitions.retain(|partition| !partition.hidden || session.all || list.is_some());
    let kind = Kind {
        noun: "Partition",
        all: &cluster.partitions,
        name: |partition| &partition.name,
        record: &|partition| partition_record(&cluster, partition),
        print_json: &|notation, chosen| {
            let each = chosen.iter().map(|info| json::partitions::partition(&cluster, info, notation.version));
            notation.print(&cluster.name, Partitions::of(each));
        },
    };
    kind.show(session, list.map(select::words))
}

fn partition_record(cluster: &pb::Cluster, info: &pb::PartitionInfo) -> Record {
    let limit = |seconds| clock::long_limit(TimeLimit::from_secs(seconds));
    let access = |what: &str, allowed: &[String], denied: &[String]| match denied {
        [] => format!("Allow{what}={}", joined(allowed, "ALL")),
        _ => format!("Allow{what}={} Deny{what}={}", joined(allowed, "ALL"), denied.join(",")),
    };
    let memory = |what: &str, per_cpu: Option<u64>, per_node: Option<u64>| match per_cpu {
        Some(amount) => format!("{what}MemPerCPU={amount}"),
        None => format!("{what}MemPerNode={}", or(per_node, "UNLIMITED")),
    };
    let total = pb::Tres {
        nodes: info.nodes.len() as u64,
        billing: info.billing,
        ..node::tres(node::members(cluster, info), false)
    };
    let accounts = access("Accounts", &info.allow_accounts, &info.deny_accounts);
    let qos = access("Qos", &info.allow_qos, &info.deny_qos);
    let pb::PartitionInfo { name, grace_time, min_nodes, priority_factor, tier, preempt_mode, .. } = info;
    let mut r = Record::default();
    put!(r, "PartitionName={name}");
    put!(r, "AllowGroups={} {accounts} {qos}", joined(&info.allow_groups, "ALL"));
    put!(
        r,
        "AllocNodes=ALL Default={} QoS={}",
        yes_no(info.default),
        if info.qos.is_empty() { "N/A" } else { &info.qos }
    );
    let default_time = or(info.default_time.map(limit), "NONE");
    put!(
        r,
        "DefaultTime={default_time} DisableRootJobs=NO ExclusiveUser=NO GraceTime={grace_time} Hidden={}",
        yes_no(info.hidden)
    );
    let max_nodes = or(info.max_nodes, "UNLIMITED");
    let max_time = limit(info.max_time);
    put!(r, "MaxNodes={max_nodes} MaxTime={max_time} MinNodes={min_nodes} LLN=NO MaxCPUsPerNode=UNLIMITED");
    put!(r, "Nodes={}", or_null(&node::names(node::members(cluster, info))));
    let sharing = if info.exclusive { "EXCLUSIVE" } else { "NO" };
    put!(r, "PriorityJobFactor={priority_factor} PriorityTier={tier} RootOnly=NO ReqResv=NO OverSubscribe={sharing}");
    put!(r, "OverTimeLimit=NONE PreemptMode={preempt_mode}");
    put!(
        r,
        "State={} TotalCPUs={} TotalNodes={} SelectTypeParameters=NONE",
        node::partition_state(info),
        total.cpus,
        total.nodes
    );
    put!(r, "JobDefaults=(null)");
    let default_memory = memory("Def", info.default_memory_per_cpu, info.default_memory_per_node);
    put!(r, "{default_memory} {}", memory("Max", info.max_memory_per_cpu, info.max_memory_per_node));
    put!(r, "TRES={}", tres::text(&total));
    if !info.billing_weights.is_empty() {
        put!(r, "TRESBillingWeights={}", info.billing_weights);
    }
    put!(r, "NodeGroups={}{}", joined(&info.groups, NULL), also("Acquire", &info.acquire));
    r
}

fn reservations(session: &Session, list: Option<&str>) -> Result {
    let reservations = list.map(select::words).and_then(pb::Selection::of);
    let filter = pb::ClusterFilter { reservations, ..pb::ClusterFilter::nothing() };
    let cluster = fetch_cluster(session, filter, "slurm_load_reservations error")?;
    let record = |info: &pb::ReservationInfo| {
        let pb::ReservationInfo { name, start_time, end_time, nodes, node_count, cpus, .. } = info;
        let duration = clock::long(end_time.abs_diff(*start_time));
        let partition = or_null(&info.partition);
        let flags = info.flags.join(",");
        let users = joined(&info.users, NULL);
        let groups = joined(&info.groups, NULL);
        let accounts = joined(&info.accounts, NULL);
        let state = if info.active { "ACTIVE" } else { "INACTIVE" };
        let mut r = Record::default();
        put!(
            r,
            "ReservationName={name} StartTime={} EndTime={} Duration={duration}",
            moment::show(*start_time),
            moment::show(*end_time)
        );
        put!(
            r,
            "Nodes={nodes} NodeCnt={node_count} CoreCnt={cpus} Features=(null) PartitionName={partition} Flags={flags}"
        );
        put!(r, "TRES=cpu={cpus}");
        put!(r, "Users={users} Groups={groups} Accounts={accounts} Licenses=(null) State={state} BurstBuffer=(null)");
        put!(r, "MaxStartDelay=(null)");
        r
    };
    let kind = Kind {
        noun: "Reservation",
        all: &cluster.reservations,
        name: |info| &info.name,
        record: &record,
        print_json: &|notation, chosen| {
            notation.print(
                &cluster.name,
                Reservations::of(chosen.iter().map(|info| json::reservations::reservation(info, notation.version))),
            );
        },
    };
    kind.show(session, list.map(select::words))
}

fn licenses(session: &Session, list: Option<&str>) -> Result {
    let licenses = list.map(select::words).and_then(pb::Selection::of);
    let filter = pb::ClusterFilter { licenses, ..pb::ClusterFilter::nothing() };
    let cluster = fetch_cluster(session, filter, "slurm_load_licenses error")?;
    let free = |info: &pb::LicenseInfo| info.total.saturating_sub(info.used);
    let record = |info: &pb::LicenseInfo| {
        let mut r = Record::default();
        put!(r, "LicenseName={}", info.name);
        let used_up = also("UsedUp", if info.used_up { "yes" } else { "" });
        put!(r, " Total={} Used={} Free={} Reserved=0 Remote=no{used_up}", info.total, info.used, free(info));
        r
    };
    let print_json = |notation: Notation, chosen: &[&pb::LicenseInfo]| {
        notation
            .print(&cluster.name, Licenses::of(chosen.iter().map(|info| json::nodes::license(info, notation.version))));
    };
    let kind = Kind {
        noun: "License",
        all: &cluster.licenses,
        name: |info| &info.name,
        record: &record,
        print_json: &print_json,
    };
    kind.show(session, list.map(select::words))
}

fn config(session: &Session, name: Option<&str>) -> Result {
    let controller = session.controller()?;
    let mut settings =
        controller.call(&pb::Empty {}, async |mut control, request| control.get_settings(request).await)?.settings;
    settings.retain(|setting| name.is_none_or(|name| setting.name.eq_ignore_ascii_case(name)));
    if let Some(notation) = session.notation {
        notation.print(controller.cluster_name()?, Config::new(&settings));
        return Ok(());
    }
    let list = controller.runtime.block_on(crate::view::controllers::list(&controller.client))?;
    let mut out = Out::default();
    out.line(format_args!("Configuration data as of {}", moment::show(moment::now())));
    for pb::Setting { name, value } in &settings {
        let time = value.parse().ok().filter(|_| name == "BOOT_TIME").map(moment::show);
        out.line(format_args!("{name:23} = {}", time.as_ref().unwrap_or(value)));
    }
    out.line("");
    for ping in controllers::pings(&list) {
        out.line(controllers::text(&ping));
    }
    Ok(())
}
