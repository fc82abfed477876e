//! One engine after another on the same store, as under a change of leader.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use muster_core::domain::{Certificate, Owner};
use muster_core::verbs::Caller;
use muster_engine::requests::By;
use muster_engine::requests::Command;
use muster_engine::requests::hosts::Attach;
use muster_engine::requests::jobs::Submit;
use muster_engine::requests::ledgers::{ReadLedger, WriteLedger};
use muster_engine::requests::lookups::WithHistory;
use muster_engine::{Connection, Deposed, Engine, Input, Setup, SharedLog};
use muster_model::{Arch, Gid, Span, Timestamp, Uid};
use muster_proto::pb;
use muster_proto::pb::report::Report;
use muster_proto::tls::ClusterKey;
use muster_store::{Store, WriteSet};
use tonic::{Code, Status};

const CONFIG: &str =
    "node_timeout = '40s'\n[groups.cpu]\nnodes = 'n1'\n[partitions.p]\ngroups = ['cpu']\ndefault = true";
const START: Timestamp = Timestamp::from_secs(1_800_000_000);

struct Cluster {
    folder: tempfile::TempDir,
    store: Mutex<Store>,
    latest_term: AtomicU64,
}

struct Term(Arc<Cluster>, u64);

impl SharedLog for Term {
    fn commit(&mut self, write_set: &WriteSet) -> Result<(), Deposed> {
        let Self(cluster, number) = self;
        if cluster.latest_term.load(Ordering::Relaxed) != *number {
            return Err(Deposed);
        }
        cluster.store.lock().unwrap().apply(&WriteSet::decode(&write_set.encode().unwrap()).unwrap()).unwrap();
        Ok(())
    }
}

fn cluster() -> Arc<Cluster> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap().into();
    Arc::new(Cluster { folder, store, latest_term: 0.into() })
}

fn elect(cluster: &Arc<Cluster>, own_arch: Arch) -> Engine {
    let setup = Setup {
        config: muster_conf::parse(CONFIG, "the test").unwrap().config.into(),
        text: CONFIG.into(),
        key: ClusterKey::from_secret(b"the test's").into(),
        own_uid: Uid::ROOT,
        own_arch,
        jobs_per_turn: 10,
        time_zone: muster_engine::TimeZone::UTC,
        host: "head".into(),
        term: None,
        log: Some(Box::new(Term(cluster.clone(), cluster.latest_term.fetch_add(1, Ordering::Relaxed) + 1))),
    };
    let store = Store::open_reader(&muster_store::path_in(cluster.folder.path())).unwrap();
    let mut engine = Engine::new(store, setup, START).unwrap();
    turn(&mut engine);
    engine
}

fn turn(engine: &mut Engine) {
    engine.run_timers();
    engine.run_pass();
    engine.run_sweep();
    let commit = engine.commit();
    engine.release(commit).unwrap();
    engine.tidy().unwrap();
}

fn command<C: Command>(engine: &mut Engine, command: C) -> Result<C::Answer, Status> {
    let (reply, answer) = mpsc::channel();
    engine.command(command, move |done| _ = reply.send(done));
    turn(engine);
    answer.try_recv().unwrap()
}

fn write(engine: &mut Engine, body: &'static str) -> Result<(), Status> {
    command(engine, WriteLedger { name: "slurm-power/a".into(), body: body.into() })
}

fn takes_job_for(engine: &mut Engine, arch: Arch) -> bool {
    let user = Owner { uid: Uid::ROOT, gid: Gid(0), name: "root".into() };
    let caller = Caller { user, groups: Vec::new(), launched_node: None };
    let parts = vec![pb::JobRequest { arch: Some(arch.to_string()), ..Default::default() }];
    let request = pb::SubmitRequest { parts, script: "#!/bin/sh".into(), ..Default::default() };
    let refusal = command(engine, By(caller.into(), WithHistory::new(Submit::new(request).unwrap()))).err();
    assert!(refusal.iter().all(|status| status.message().contains(&format!("no node is {arch}"))), "{refusal:?}");
    refusal.is_none()
}

fn read(engine: &mut Engine) -> Result<Option<bytes::Bytes>, Status> {
    let (reply, answer) = mpsc::channel();
    engine.query(ReadLedger("slurm-power/a".into()), move |body| _ = reply.send(body));
    turn(engine);
    answer.try_recv().unwrap()
}

#[test]
fn a_ledger_passes_to_the_next_leader_and_is_refused_to_the_last() {
    let cluster = cluster();
    let mut first = elect(&cluster, Arch::X86_64);
    assert_eq!(read(&mut first).unwrap(), None);
    write(&mut first, "on").unwrap();
    let mut second = elect(&cluster, Arch::X86_64);
    assert_eq!(write(&mut first, "off").unwrap_err().code(), Code::Unavailable);
    assert_eq!(read(&mut first).unwrap_err().code(), Code::Unavailable);
    assert_eq!(read(&mut second).unwrap(), Some("on".into()));
}

#[test]
fn a_node_that_has_never_been_up_has_the_first_controllers_architecture_under_every_leader() {
    for [first, second] in [[Arch::X86_64, Arch::Aarch64], [Arch::Aarch64, Arch::X86_64]] {
        let cluster = cluster();
        for own in [first, second, second] {
            let mut engine = elect(&cluster, own);
            assert_eq!([first, second].map(|arch| takes_job_for(&mut engine, arch)), [true, false]);
        }
    }
}

#[test]
fn a_controller_that_was_frozen_for_the_time_out_marks_no_node_down() {
    let mut engine = elect(&cluster(), Arch::X86_64);
    let (orders, _stream) = tokio::sync::mpsc::channel(100);
    let connection = Connection { orders, remote: None, local: None, is_on_head: false };
    let link = command(&mut engine, Attach { name: "n1".into(), certificate: Certificate::SelfMade, connection });
    engine.take(Input::Report(link.unwrap(), Report::Hello(Box::default())));
    turn(&mut engine);

    let mut is_down_at = |secs| {
        let now = START + Span::from_secs(secs);
        let late_by = now - engine.next_due();
        engine.set_time(now);
        engine.note_lateness(late_by);
        turn(&mut engine);
        engine.core().state().node_named("n1").unwrap().record.down.is_some()
    };
    assert_eq!([41, 51, 61, 71, 81].map(&mut is_down_at), [false, false, false, false, true]);
}
