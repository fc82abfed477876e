//! One request, from its head to its reply: who is calling, their turn, the route, and a thread to work on.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, header};
use muster_frontend::json::documents::Client;
use muster_frontend::names;
use muster_proto::pb;
use muster_slurm::errors;
use nix::unistd::User;
use tokio::runtime::Handle;
use tonic::Code;

use crate::admission::{Admission, Payer, Turn};
use crate::call::{Call, Caller};
use crate::heading::Heading;
use crate::problem::{Problem, Result};
use crate::reply::{self, Outlet, ReplyBody};
use crate::routes::{self, Found};
use crate::server::{Connection, InUse};
use crate::tokens::{Bearer, Verifier};
use crate::{Controller, input, openapi};

const TOKEN_HEADER: &str = "x-slurm-user-token";
const USER_HEADER: &str = "x-slurm-user-name";

pub struct Api {
    controller: Arc<Controller>,
    verifier: Verifier,
    admission: Admission,
}

/// A request with a good token, whose turn it is.
struct Admitted {
    caller: Caller,
    _turn: Turn,
    _in_use: InUse,
}

impl Api {
    pub fn new(controller: Controller, verifier: Verifier, requests_per_second: u32) -> Self {
        Self { controller: Arc::new(controller), verifier, admission: Admission::new(requests_per_second) }
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: SocketAddr,
        connection: Arc<Connection>,
    ) -> Response<ReplyBody> {
        let (head, body) = request.into_parts();
        let found = routes::find(&head.method, head.uri.path());
        let mut heading = Heading::new(Client { source: peer.to_string(), ..Client::default() });
        if let Found::Route { route, version, .. } = found {
            heading = Heading {
                version,
                is_accounting: route.family() == "slurmdb",
                blank_reply: route.blank_reply,
                ..heading
            };
        }
        let outcome = match self.admit(&head.headers, connection, &mut heading).await {
            Ok(admitted) => self.work(found, head, body, admitted, heading.clone()).await,
            Err(problem) => Err(problem),
        };
        outcome.unwrap_or_else(|problem| reply::refusal(&heading, problem, Vec::new()))
    }

    async fn admit(&self, headers: &HeaderMap, connection: Arc<Connection>, heading: &mut Heading) -> Result<Admitted> {
        let bearer = self.verifier.verify(token_in(headers)?).await?;
        let in_use = connection.begin_use();
        let token = Payer::Token { user: bearer.user.clone(), issued_at: bearer.issued_at };
        let checking = self.admission.turn_on_credit(token.clone()).await?;
        let (user, cluster) = self.check(bearer, headers).await.inspect_err(|_| self.admission.charge(token))?;
        drop(checking);
        heading.cluster = cluster;
        heading.client.user.clone_from(&user.name);
        // A portal's requests for its users count against each of those.
        let turn = self.admission.turn(Payer::User(user.uid.as_raw())).await?;
        Ok(Admitted { caller: Caller::new(self.controller.clone(), user), _turn: turn, _in_use: in_use })
    }

    /// Returns the user to act as, and the cluster's name.
    async fn check(&self, bearer: Bearer, headers: &HeaderMap) -> Result<(User, String)> {
        let named = headers.get(USER_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()).trim().to_owned());
        let other = named.filter(|name| !name.is_empty() && *name != bearer.user);
        let owner = look_up(bearer.user).await?;
        let user = match other {
            Some(name) => look_up(name).await?,
            None => owner.clone(),
        };
        if bearer.is_from_provider && (owner.uid.is_root() || user.uid.is_root()) {
            return Err(Problem::bad_token("an identity provider cannot vouch for root; use `scontrol token`"));
        }
        let check = pb::CheckTokenRequest { issued_at: bearer.issued_at, acts_as: user.uid.as_raw() };
        let caller = Caller::new(self.controller.clone(), owner);
        match caller.call(&check, async |mut control, check| control.check_token(check).await).await {
            Ok(cluster) => Ok((user, cluster.name)),
            Err(status) if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                Err(Problem::bad_token(status.message()))
            }
            Err(status) => Err(status.into()),
        }
    }

    async fn work(
        &self,
        found: Found,
        head: Parts,
        body: Incoming,
        admitted: Admitted,
        mut heading: Heading,
    ) -> Result<Response<ReplyBody>> {
        let (route, name) = match found {
            Found::Route { route, name, .. } => (route, name),
            Found::Description => {
                let document = tokio::task::spawn_blocking(openapi::document).await.map_err(stopping)?;
                return Ok(reply::whole(StatusCode::OK, document));
            }
            Found::OtherMethods(methods) => return Ok(reply::wrong_method(&heading, &methods)),
            Found::Nothing => {
                let cause = "there is no such route; /openapi/v3 lists them, in the versions v0.0.42 to v0.0.45";
                return Err(Problem::new(StatusCode::NOT_FOUND, errors::INVALID_QUERY, cause));
            }
        };
        let body = input::read_body(body).await?;
        let (outlet, response) = Outlet::new(Handle::current());
        // It goes on if the client hangs up, and keeps its turn until it is done.
        tokio::task::spawn_blocking(move || {
            let Admitted { caller, _turn, _in_use } = admitted;
            heading.client.group = names::group(caller.user.gid.as_raw()).into();
            let mut call = Call::new(caller, heading, name);
            let read = call.read_input((route.query, head.uri.query().unwrap_or_default()), (route.body, body));
            match read
                .and_then(|()| if route.method == Method::DELETE { call.refuse_what_was_not_read() } else { Ok(()) })
            {
                Ok(()) => route.answer(&call, outlet),
                Err(problem) => outlet.refuse(&call, problem),
            }
        });
        response.await.map_err(stopping)
    }
}

fn stopping<E>(_: E) -> Problem {
    Problem::unavailable("the controller is stopping")
}

fn token_in(headers: &HeaderMap) -> Result<&str> {
    let texts = |name: &str| headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"));
    let bearers = texts(header::AUTHORIZATION.as_str()).filter_map(|value| {
        value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token)
    });
    let mut tokens = texts(TOKEN_HEADER).chain(bearers).map(str::trim).filter(|token| !token.is_empty());
    let unauthorized = |cause| Problem::new(StatusCode::UNAUTHORIZED, errors::AUTHENTICATION, cause);
    match (tokens.next(), tokens.next()) {
        (Some(token), None) => Ok(token),
        (Some(_), Some(_)) => Err(unauthorized("the request has two tokens; give one")),
        (None, _) => Err(unauthorized("the request has no token; put one from `scontrol token` in X-SLURM-USER-TOKEN")),
    }
}

/// A directory service may be slow.
async fn look_up(name: String) -> Result<User> {
    let looking = move || match User::from_name(&name) {
        Ok(Some(user)) => Ok(user),
        _ => Err(Problem::bad_token(format!("this controller's host does not know the user {name:?}"))),
    };
    tokio::task::spawn_blocking(looking).await.map_err(stopping)?
}
