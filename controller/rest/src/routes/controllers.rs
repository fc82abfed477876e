//! The controllers, and the cluster as a whole.

use std::time::Instant;

use muster_frontend::json::accounts;
use muster_frontend::json::config::Config;
use muster_frontend::json::controllers::{self, AccountingPing, Diagnostics, Ping};
use muster_frontend::json::documents::{AccountingPings, Clusters, Pings};
use muster_proto::pb;

use super::Done;
use crate::call::Call;
use crate::problem::Result;

/// The latency is the leader's.
fn pings(call: &Call) -> Result<Vec<Ping>> {
    let began = Instant::now();
    call.rpc(&pb::Empty {}, async |mut control, empty| control.ping(empty).await)?;
    let latency = began.elapsed().as_micros() as u64;
    Ok(controllers::pings(&call.controllers()).map(|ping| Ping { latency, ..ping }).collect())
}

pub fn ping(call: &Call) -> Result<Pings<'static>> {
    let version = call.version();
    Ok(Pings::of(pings(call)?.into_iter().map(move |ping| version.of(ping))))
}

pub fn ping_accounting(call: &Call) -> Result<AccountingPings<'static>> {
    let version = call.version();
    Ok(AccountingPings::of(pings(call)?.into_iter().map(move |ping| version.of(AccountingPing::from(ping)))))
}

pub fn diagnose(call: &Call) -> Result<Diagnostics> {
    Ok(call.rpc(&pb::Empty {}, async |mut control, empty| control.get_statistics(empty).await)?.into())
}

pub fn settings(call: &Call) -> Result<Config> {
    Ok(Config::new(&call.rpc(&pb::Empty {}, async |mut control, empty| control.get_settings(empty).await)?.settings))
}

pub fn reconfigure(call: &Call) -> Result<Done> {
    call.rpc(&pb::Empty {}, async |mut control, empty| control.reconfigure(empty).await)?;
    Ok(Done {})
}

pub fn clusters(call: &Call) -> Result<Clusters<'static>> {
    let cluster = call.cluster(&pb::ClusterFilter { nodes: None, ..pb::ClusterFilter::nothing() })?;
    Ok(Clusters::of([accounts::cluster(&cluster, call.version())]))
}

pub fn cluster(call: &Call) -> Result<Clusters<'static>> {
    if call.name.eq_ignore_ascii_case(call.cluster_name()) {
        return clusters(call);
    }
    call.warn("cluster_name", format_args!("the only cluster is {}", call.cluster_name()));
    Ok(Clusters::default())
}
