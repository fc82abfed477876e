//! What a route is, and how a request finds its own. `table` lists them.

mod accounts;
mod associations;
mod book;
mod controllers;
mod description;
mod history;
mod job_control;
mod nodes;
mod partitions;
mod qos;
mod queue;
mod reservations;
mod submit;
mod table;
mod users;

use hyper::Method;
use muster_frontend::json::Version;
use muster_frontend::json::documents::Document;
use muster_frontend::{moment, objects};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub use self::table::ROUTES;
use crate::call::Call;
use crate::input::{Field, Kind, Table};
use crate::problem::Result;
use crate::reply::Outlet;
use crate::schema;

const DESCRIPTIONS: [&str; 3] = ["openapi", "openapi.json", "openapi/v3"];

objects! {
    /// The reply has only its envelope.
    Done {}
}

type Answer = Box<dyn Fn(&Call, Outlet) + Send + Sync>;

pub struct Route {
    pub method: Method,
    /// Without the version, which follows its first part.
    path: &'static str,
    /// Slurm's name for it, from which generated clients take theirs.
    pub operation: &'static str,
    pub summary: &'static str,
    pub since: Version,
    pub query: Table,
    pub body: Table,
    pub reply_name: String,
    answer: Answer,
    pub blank_reply: fn() -> Value,
    pub reply_schema: fn() -> Value,
}

impl Route {
    fn new<T: Serialize + JsonSchema + Default + 'static>(
        (method, path): (Method, &'static str),
        operation: &'static str,
        summary: &'static str,
        handler: fn(&Call) -> Result<T>,
    ) -> Self {
        Self {
            method,
            path,
            operation,
            summary,
            since: Version::ALL[0],
            query: &[],
            body: &[],
            reply_name: T::schema_name().into(),
            answer: Box::new(move |call, outlet| match handler(call) {
                Ok(subject) => outlet.send(call, subject),
                Err(problem) => outlet.refuse(call, problem),
            }),
            blank_reply: || serde_json::to_value(T::default()).unwrap_or_default(),
            reply_schema: schema::of_type::<Document<T>>,
        }
    }

    fn since(self, version: u8) -> Self {
        Self { since: Version(version), ..self }
    }

    fn query(self, query: Table) -> Self {
        Self { query, ..self }
    }

    fn body(self, body: Table) -> Self {
        Self { body, ..self }
    }

    pub fn answer(&self, call: &Call, outlet: Outlet) {
        (self.answer)(call, outlet);
    }

    /// `slurm` or `slurmdb`.
    pub fn family(&self) -> &'static str {
        self.path.split('/').next().unwrap_or_default()
    }

    pub fn path_in(&self, version: Version) -> String {
        format!("/{}", self.path.replacen('/', &format!("/{version}/"), 1))
    }

    pub fn parameter(&self) -> Option<&'static str> {
        self.path.split(['{', '}']).nth(1)
    }

    /// If the parts are this route's, what stands for its parameter.
    fn fit(&self, parts: &[&str]) -> Option<String> {
        let own: Vec<&str> = self.path.split_terminator('/').collect();
        let mut name = String::new();
        for (own, part) in own.iter().zip(parts) {
            if own.starts_with('{') {
                name = percent_decode_str(part).decode_utf8_lossy().into();
            } else if own != part {
                return None;
            }
        }
        (own.len() == parts.len()).then_some(name)
    }
}

pub enum Found {
    Route {
        route: &'static Route,
        version: Version,
        name: String,
    },
    /// The OpenAPI document.
    Description,
    OtherMethods(Vec<Method>),
    Nothing,
}

/// As in Slurm, a `/` too many makes no difference.
pub fn find(method: &Method, path: &str) -> Found {
    let mut parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    if DESCRIPTIONS.contains(&parts.join("/").as_str()) {
        return if method == Method::GET { Found::Description } else { Found::OtherMethods(vec![Method::GET]) };
    }
    let Some(version) = parts.get(1).and_then(|part| Version::named(part)) else { return Found::Nothing };
    parts.remove(1);
    let served = ROUTES.iter().filter(|route| route.since <= version);
    let mut fitting: Vec<_> = served.filter_map(|route| Some((route, route.fit(&parts)?))).collect();
    // `job/submit` is no job's id.
    if fitting.iter().any(|(route, _)| route.parameter().is_none()) {
        fitting.retain(|(route, _)| route.parameter().is_none());
    }
    let methods: Vec<Method> = fitting.iter().map(|(route, _)| route.method.clone()).collect();
    match fitting.into_iter().find(|(route, _)| route.method == method) {
        Some((route, name)) => Found::Route { route, version, name },
        None if methods.is_empty() => Found::Nothing,
        None => Found::OtherMethods(methods),
    }
}

const UPDATE_TIME: Field = Kind::Signed.at("update_time");
/// The parameters of a listing of jobs, nodes or partitions.
const LISTING: Table = &[&[UPDATE_TIME, Kind::List.at("flags")]];

/// Slurm leaves a listing empty if nothing has changed since `update_time`. Here that is certain only of a time to come.
fn is_unchanged(call: &Call) -> bool {
    call.query.number("update_time").is_some_and(|time| time > moment::now())
}

/// Details are always given, and there is one cluster.
fn warn_of_listing_flags(call: &Call) {
    let is_met = |flag: &&String| {
        ["ALL", "DETAIL", "MIXED", "LOCAL", "FUTURE"].iter().any(|name| flag.eq_ignore_ascii_case(name))
    };
    for flag in call.query.words("flags").iter().filter(|flag| !is_met(flag)) {
        call.warn("flags", format_args!("the flag {flag} has no effect"));
    }
}

/// Whether what is in hidden partitions is wanted too.
fn wants_hidden(call: &Call) -> bool {
    warn_of_listing_flags(call);
    call.caller.user.uid.is_root() || call.query.words("flags").iter().any(|flag| flag.eq_ignore_ascii_case("ALL"))
}
