//! The public keys of a site's identity provider, from a JWKS file.

use std::path::Path;

use anyhow::{Context, ensure};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use muster_conf::Rest;
use serde::Deserialize;
use tokio::sync::watch;

use super::{Claims, refusal, validation};
use crate::problem::Problem;
use crate::{input, watched};

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Listed>,
}

/// Providers list keys of other kinds and for other uses too.
#[derive(Deserialize)]
struct Listed {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    n: Option<String>,
    e: Option<String>,
}

struct PublicKey {
    id: Option<String>,
    key: DecodingKey,
}

pub struct Provider {
    keys: watch::Receiver<Option<Vec<PublicKey>>>,
    validation: Validation,
}

impl Provider {
    pub fn new(config: &Rest) -> anyhow::Result<Option<Self>> {
        let Some(file) = config.jwks_file.clone() else { return Ok(None) };
        // With no audience set, a token that has one is refused: it was made for some other service.
        let mut validation = validation(Algorithm::RS256);
        if let Some(audience) = &config.audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        if let Some(issuer) = &config.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        let files = vec![file.clone()];
        let load = move || read(&file).with_context(|| format!("cannot use rest.jwks_file, {}", file.display()));
        Ok(Some(Self { keys: watched::read(files, load)?, validation }))
    }

    pub fn verify(&self, token: &str, key_id: Option<&str>) -> Result<Claims, Problem> {
        let keys = self.keys.borrow();
        let keys = keys
            .as_ref()
            .ok_or_else(|| Problem::unavailable("rest.jwks_file cannot be used; the controller's log says why"))?;
        for PublicKey { key, .. } in keys.iter().filter(|key| key_id.is_none() || key.id.as_deref() == key_id) {
            match jsonwebtoken::decode(token, key, &self.validation) {
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => {}
                outcome => return outcome.map(|token| token.claims).map_err(refusal),
            }
        }
        Err(Problem::bad_token("the token is not signed with a key of rest.jwks_file"))
    }
}

fn read(file: &Path) -> anyhow::Result<Vec<PublicKey>> {
    let bytes = std::fs::read(file)?;
    let set: KeySet = serde_json::from_slice(input::without_bom(&bytes))
        .context("it must be JSON in UTF-8 with a list of `keys`, as at the provider's jwks_uri")?;
    let mut keys = Vec::new();
    for Listed { kty, kid, alg, r#use, n, e } in set.keys {
        if kty == "RSA" && alg.is_none_or(|alg| alg == "RS256") && r#use.is_none_or(|purpose| purpose == "sig") {
            let key =
                n.zip(e).and_then(|(modulus, exponent)| DecodingKey::from_rsa_components(&modulus, &exponent).ok());
            keys.push(PublicKey { key: key.context("an RSA key lacks `n` or `e` in base64url")?, id: kid });
        }
    }
    ensure!(!keys.is_empty(), "it has no key for RS256");
    Ok(keys)
}
