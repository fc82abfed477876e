//! What each address serves.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;

use crate::hosts::Hosts;
use crate::source::Source;
use crate::{Metrics, controllers, status};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/main.js", SCRIPT, include_str!("../page/main.js")),
    ("/common.js", SCRIPT, include_str!("../page/common.js")),
    ("/controllers.js", SCRIPT, include_str!("../page/controllers.js")),
    ("/nodes.js", SCRIPT, include_str!("../page/nodes.js")),
    ("/queue.js", SCRIPT, include_str!("../page/queue.js")),
    ("/charts.js", SCRIPT, include_str!("../page/charts.js")),
];
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

type Answer = Result<Response, (StatusCode, String)>;

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    find: String,
}

pub fn router(source: Arc<Source>, metrics: Metrics, hosts: Hosts) -> Router {
    let files = FILES
        .into_iter()
        .fold(Router::new(), |router, (path, kind, text)| router.route(path, get(async move || typed(kind, text))));
    files
        .route("/status.json", get(status))
        .route("/controllers.json", get(list_controllers))
        .route("/why/{job}", get(why))
        .route("/metrics", get(move |State(source): State<Arc<Source>>| scrape(source, metrics.clone())))
        .layer(middleware::from_fn_with_state(Arc::new(hosts), guard))
        .with_state(source)
}

fn typed(kind: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

fn unavailable(status: tonic::Status) -> (StatusCode, String) {
    let code =
        if status.code() == tonic::Code::NotFound { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, status.message().into())
}

async fn status(State(source): State<Arc<Source>>, Query(search): Query<Search>) -> Answer {
    let snapshot = source.snapshot().await.map_err(unavailable)?;
    Ok(typed("application/json", status::document(&snapshot, &source.history(), &search.find).to_string()))
}

async fn list_controllers(State(source): State<Arc<Source>>) -> Answer {
    Ok(typed("application/json", controllers::document(&source.controllers().await.map_err(unavailable)?).to_string()))
}

async fn why(State(source): State<Arc<Source>>, Path(job): Path<u32>) -> Answer {
    let causes = source.explain(job).await.map_err(unavailable)?;
    Ok(typed("application/json", serde_json::Value::from(causes).to_string()))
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
