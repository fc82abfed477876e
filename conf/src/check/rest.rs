//! `[rest]`.

use muster_model::TimeLimit;

use super::{Outcome, Scope};
use crate::Config;

pub(super) fn check(config: &Config) -> Outcome {
    let Some(rest) = &config.rest else { return Ok(()) };
    let scope = Scope("rest.".into());
    let port = rest.listen.port();
    scope.require(port != 0, "listen", "write a port above 0, like \"127.0.0.1:6820\"")?;
    scope.require(port != config.port, "listen", "this is the controller's own port; choose another")?;
    let is_of_page = config.web.as_ref().is_some_and(|web| web.listen == rest.listen);
    scope.require(!is_of_page, "listen", "the status page is there; choose another port")?;

    scope.absolute(&rest.tls_certificate, "tls_certificate")?;
    scope.absolute(&rest.tls_key, "tls_key")?;
    let has_tls = rest.tls_certificate.is_some();
    scope.require(!has_tls || rest.tls_key.is_some(), "tls_certificate", "give its tls_key too")?;
    scope.require(has_tls || rest.tls_key.is_none(), "tls_key", "give its tls_certificate too")?;
    scope.require(
        has_tls || rest.behind_tls_proxy || rest.listen.ip().to_canonical().is_loopback(),
        "listen",
        "on this address tokens would cross the network as they are; give tls_certificate and tls_key, or write \
         `behind_tls_proxy = true` if a proxy does that",
    )?;
    scope.positive(rest.requests_per_second, "requests_per_second")?;

    scope.absolute(&rest.key_file, "key_file")?;
    let is_clusters = rest.key_file.is_some() && rest.key_file == config.key_file;
    scope.require(
        !is_clusters,
        "key_file",
        "this is the cluster's key; name another file, which is made if it is missing",
    )?;
    let is_too_short = matches!(rest.max_token_lifespan, TimeLimit::Finite(span) if span.secs() == 0);
    scope.require(!is_too_short, "max_token_lifespan", "is too short; write \"1s\" or more")?;
    scope.require(
        rest.user_claim.as_deref() != Some(""),
        "user_claim",
        "is empty; name a claim, like \"preferred_username\"",
    )?;
    scope.absolute(&rest.jwks_file, "jwks_file")?;
    for (key, value) in [("issuer", &rest.issuer), ("audience", &rest.audience)] {
        scope.require(
            value.is_none() || rest.jwks_file.is_some(),
            key,
            "is only for an identity provider; give jwks_file",
        )?;
    }
    Ok(())
}
