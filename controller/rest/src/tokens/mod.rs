//! JSON web tokens: the cluster's own, under HS256, and those of a site's identity provider, under RS256.
//!
//! No message has any part of a token.

mod provider;
mod signing_key;

use std::time::Duration;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Algorithm, Validation};
use muster_conf::Rest;
use serde_json::{Map, Value};
use tokio::sync::watch;

use self::provider::Provider;
pub use self::signing_key::{KeyState, SigningKey};
use crate::problem::Problem;

/// A controller that has just started may still be getting the key from another.
const WAIT_FOR_KEY: Duration = Duration::from_secs(5);
/// The claims in which Slurm looks for the user.
const USER_CLAIMS: [&str; 2] = ["sun", "username"];

type Claims = Map<String, Value>;

/// What a token with a good signature says.
pub struct Bearer {
    pub user: String,
    /// 0 if it does not say.
    pub issued_at: i64,
    pub is_from_provider: bool,
}

pub struct Verifier {
    key: watch::Receiver<KeyState>,
    provider: Option<Provider>,
    user_claim: Option<String>,
}

impl Verifier {
    pub fn new(config: &Rest, key: watch::Receiver<KeyState>) -> anyhow::Result<Self> {
        Ok(Self { key, provider: Provider::new(config)?, user_claim: config.user_claim.clone() })
    }

    /// The algorithm chooses the kind of key, so that a public key is never taken for a secret.
    pub async fn verify(&self, token: &str) -> Result<Bearer, Problem> {
        let header = jsonwebtoken::decode_header(token).map_err(refusal)?;
        let claims = match (header.alg, &self.provider) {
            (Algorithm::HS256, _) => self.own_key().await?.verify(token).map_err(refusal)?,
            (Algorithm::RS256, Some(provider)) => provider.verify(token, header.kid.as_deref())?,
            (Algorithm::RS256, None) => return Err(Problem::bad_token("a token under RS256 takes rest.jwks_file")),
            _ => return Err(Problem::bad_token("the token is signed with neither HS256 nor RS256")),
        };
        let is_from_provider = header.alg == Algorithm::RS256;
        // A provider's users may be able to choose what its other claims say.
        let names = match &self.user_claim {
            Some(own) if is_from_provider => vec![own.as_str()],
            own => USER_CLAIMS.into_iter().chain(own.as_deref()).collect(),
        };
        let user = names.iter().find_map(|name| claims.get(*name)?.as_str());
        let unnamed = || Problem::bad_token(format!("the token names no user in {}", names.join(" or ")));
        let issued_at = claims.get("iat").and_then(Value::as_f64).unwrap_or(0.0) as i64;
        Ok(Bearer { user: user.ok_or_else(unnamed)?.into(), issued_at, is_from_provider })
    }

    async fn own_key(&self) -> Result<SigningKey, Problem> {
        let key = KeyState::wait(self.key.clone(), WAIT_FOR_KEY).await;
        key.map_err(|_| Problem::unavailable("this controller has no key for tokens; its log says why"))
    }
}

/// A token must expire, and does so on the second.
fn validation(algorithm: Algorithm) -> Validation {
    let mut validation = Validation::new(algorithm);
    validation.leeway = 0;
    validation.validate_nbf = true;
    validation
}

fn refusal(error: Error) -> Problem {
    Problem::bad_token(match error.kind() {
        ErrorKind::ExpiredSignature => "the token has expired; `scontrol token` gives another".into(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
        ErrorKind::InvalidSignature => "the token is not signed with this controller's key".into(),
        ErrorKind::InvalidAudience => "the token's audience is not that of rest.audience".into(),
        ErrorKind::InvalidIssuer => "the token's issuer is not that of rest.issuer".into(),
        ErrorKind::MissingRequiredClaim(claim) => format!("the token lacks the claim {claim}"),
        _ => "this is not a token; give what follows SLURM_JWT= in the output of `scontrol token`".to_owned(),
    })
}
