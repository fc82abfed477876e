//! What each address serves.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use muster_frontend::view::select;
use muster_proto::pb;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::cache::{Cache, Rest};
use crate::hosts::Hosts;
use crate::jobs::ended::Searcher;
use crate::jobs::search::Search;
use crate::source::{Snapshot, Source};
use crate::{Metrics, page, views};

const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'self'";
const JSON: &str = "application/json";
const DETAILS: Rest = Rest { least: Duration::from_secs(1), factor: 3, most: Duration::from_secs(30) };
const REPORTS: Rest = Rest { least: Duration::from_secs(3), factor: 20, most: Duration::from_secs(300) };
const USERS: Rest = Rest { least: Duration::from_secs(30), ..REPORTS };

type Answer = Result<Response, (StatusCode, String)>;

struct Site {
    source: Arc<Source>,
    /// For what has just ended, which must not wait for searches of all history.
    watcher: Searcher,
    searcher: Searcher,
    /// Jobs, nodes and explanations. Reports take far longer, and must not keep those waiting.
    details: Arc<Cache<String>>,
    reports: Arc<Cache<String>>,
    users: Arc<Cache<HashSet<String>>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Parameters {
    q: String,
    from: i64,
    until: i64,
}

pub fn router(source: Arc<Source>, metrics: Metrics, hosts: Hosts) -> Router {
    let site = Site {
        source,
        watcher: Searcher::default(),
        searcher: Searcher::default(),
        details: Cache::new(DETAILS),
        reports: Cache::new(REPORTS),
        users: Cache::new(USERS),
    };
    let mut router = Router::new();
    for &(path, kind, text) in page::FILES {
        router = router.route(path, get(async move || typed(kind, text)));
    }
    for (path, way_to_root) in
        [("/", "./"), ("/nodes", "./"), ("/usage", "./"), ("/job/{id}", "../"), ("/node/{name}", "../")]
    {
        router = router.route(path, get(async move || typed(page::HTML, page::document(way_to_root))));
    }
    router
        .route("/status.json", get(status))
        .route("/controllers.json", get(controllers))
        .route("/data/ended", get(ended))
        .route("/data/job/{id}", get(job))
        .route("/data/why/{id}", get(why))
        .route("/data/node/{name}", get(node))
        .route("/data/usage/{period}", get(usage))
        .route("/metrics", get(move |State(site): State<Arc<Site>>| scrape(site.source.clone(), metrics.clone())))
        .layer(middleware::from_fn_with_state(Arc::new(hosts), guard))
        .with_state(Arc::new(site))
}

fn typed(kind: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

fn unavailable(status: Status) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, status.message().into())
}

/// What every view gets. `data` is JSON, and was read at `read_at`, by the controller's clock.
fn envelope(pong: &pb::Pong, read_at: i64, data: impl Display) -> Answer {
    let head = json!({ "cluster": pong.cluster, "version": pong.version, "time": pong.time_millis / 1000, "read_at": read_at });
    Ok(typed(JSON, format!(r#"{{"head":{head},"data":{data}}}"#)))
}

impl Site {
    /// `data` is null while the first answer is being read, and says what is missing if there is no such thing.
    async fn cached(
        &self,
        cache: &Arc<Cache<String>>,
        key: String,
        read: impl Future<Output = Result<Value, Status>> + Send + 'static,
    ) -> Answer {
        let pong = self.source.ping().await.map_err(unavailable)?;
        let now = pong.time_millis / 1000;
        let Some(answer) = cache.get(key, async { Ok(read.await?.to_string()) }).await else {
            return envelope(&pong, now, Value::Null);
        };
        let read_at = now - answer.read_at.elapsed().as_secs() as i64;
        match &answer.value {
            Ok(data) => envelope(&pong, read_at, data),
            Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => {
                envelope(&pong, read_at, json!({ "missing": status.message() }))
            }
            Err(status) => Err(unavailable(status.clone())),
        }
    }

    async fn detail(&self, key: String, read: impl Future<Output = Result<Value, Status>> + Send + 'static) -> Answer {
        self.cached(&self.details, key, read).await
    }

    async fn search(&self, text: &str, snapshot: &Snapshot) -> Result<Search, String> {
        if text.trim().is_empty() {
            return Ok(Search::default());
        }
        let answer = self.users.get(String::new(), views::usage::users(self.source.control())).await;
        let users = answer.as_ref().and_then(|answer| answer.value.as_ref().ok());
        Search::parse(text, snapshot, |name| users.is_some_and(|users| users.contains(name)))
    }
}

fn selector(id: &str) -> Result<pb::JobSelector, Status> {
    let selector =
        select::job(id).map_err(|_| Status::not_found(format!("“{id}” is not a job's id, like 12, 12_3 or 12+1.")))?;
    Ok(pb::JobSelector { step: None, ..selector })
}

async fn status(State(site): State<Arc<Site>>, Query(Parameters { q, .. }): Query<Parameters>) -> Answer {
    let (pong, snapshot) = site.source.ping_and_snapshot().await.map_err(unavailable)?;
    envelope(&pong, snapshot.time, views::overview::document(&snapshot, site.search(&q, &snapshot).await))
}

async fn controllers(State(site): State<Arc<Site>>) -> Answer {
    Ok(typed(JSON, views::controllers::document(&site.source.controllers().await.map_err(unavailable)?).to_string()))
}

async fn ended(State(site): State<Arc<Site>>, Query(Parameters { q, from, until }): Query<Parameters>) -> Answer {
    let (pong, snapshot) = site.source.ping_and_snapshot().await.map_err(unavailable)?;
    let found = match site.search(&q, &snapshot).await {
        Ok(search) => {
            let searcher = if from > 0 || search.is_empty() { &site.watcher } else { &site.searcher };
            searcher.find(site.source.control(), &search, from, until).await.map_err(unavailable)?
        }
        Err(_) => Default::default(),
    };
    envelope(&pong, pong.time_millis / 1000, json!(found))
}

async fn job(State(site): State<Arc<Site>>, Path(id): Path<String>) -> Answer {
    let (control, job) = (site.source.control(), selector(&id));
    site.detail(format!("job {}", job.as_ref().map_or(id, select::label)), async move {
        views::job::read(control, job?).await
    })
    .await
}

async fn why(State(site): State<Arc<Site>>, Path(id): Path<String>) -> Answer {
    let (control, job) = (site.source.control(), selector(&id));
    site.detail(format!("why {}", job.as_ref().map_or(id, select::label)), async move {
        views::why::read(control, job?).await
    })
    .await
}

async fn node(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Answer {
    site.detail(format!("node {name}"), views::node::read(site.source.clone(), name)).await
}

async fn usage(State(site): State<Arc<Site>>, Path(period): Path<String>) -> Answer {
    let length = views::usage::length_of(&period)
        .ok_or((StatusCode::NOT_FOUND, "The periods are day, week and month.".into()))?;
    site.cached(&site.reports, period, views::usage::read(site.source.clone(), length)).await
}

/// The series of several controllers are most wanted when the cluster's cannot be had.
async fn scrape(source: Arc<Source>, metrics: Metrics) -> Answer {
    let snapshot = source.snapshot().await;
    let list = source.controllers().await.map_err(unavailable)?;
    let snapshot = if list.controllers.len() > 1 { snapshot.ok() } else { Some(snapshot.map_err(unavailable)?) };
    Ok(typed("application/openmetrics-text; version=1.0.0; charset=utf-8", metrics.encode(&list, snapshot.as_deref())))
}

/// A request with no `Host` is not a browser's.
async fn guard(State(hosts): State<Arc<Hosts>>, request: Request, next: Next) -> Response {
    if !request.headers().get_all(header::HOST).iter().all(|host| hosts.admit(host.as_bytes())) {
        let text = "This page does not answer to that host name. Use the host's own name or its address, or add the \
                    name to web.hosts in muster.toml and restart musterctld.\n";
        return (StatusCode::MISDIRECTED_REQUEST, text).into_response();
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
