//! Who may have a token for the REST API, and which tokens still count. Signatures are not the engine's concern.

use muster_core::Refusal;
use muster_core::verbs::{Caller, Right};
use muster_model::Uid;
use muster_proto::pb;
use muster_store::Document;
use muster_wire::status;
use tonic::Status;

use super::{By, Command, Query};
use crate::Engine;

impl Engine {
    /// Returns whether the caller is an administrator.
    fn authorize_for_tokens(&self, caller: &Caller, owner: Uid) -> Result<bool, Status> {
        // A token would outlive the job for which such a node is believed.
        if caller.launched_node.is_some() {
            return Err(status(Refusal::denied("tokens are not dealt with on a launched node")));
        }
        let is_administrator = self.core.authorize(caller, Right::Administer).is_ok();
        if owner != caller.user.uid && !is_administrator {
            return Err(Status::permission_denied("Invalid user id: only an administrator may name another user"));
        }
        // An administrator of the cluster need not be one of its hosts.
        if owner == Uid::ROOT && ![Uid::ROOT, self.setup.own_uid].contains(&caller.user.uid) {
            return Err(Status::permission_denied("Invalid user id: only root may name root"));
        }
        Ok(is_administrator)
    }

    /// In seconds since 1970. A user who has never had any revoked has none.
    fn first_valid_second(&self, owner: Uid) -> Result<Option<i64>, Status> {
        let body = self
            .store
            .document(&Document::RevokedTokens(owner))
            .map_err(|error| Status::internal(error.to_string()))?;
        Ok(body.map(|digits| String::from_utf8_lossy(&digits).parse().unwrap_or(self.core.now().secs())))
    }
}

pub struct AuthorizeToken(pub Uid);

pub struct TokenGrant {
    pub issued_at: i64,
    pub is_by_administrator: bool,
}

impl Query for By<AuthorizeToken> {
    type Answer = TokenGrant;

    fn answer(self, engine: &mut Engine) -> Result<TokenGrant, Status> {
        let By(caller, AuthorizeToken(owner)) = self;
        let is_by_administrator = engine.authorize_for_tokens(&caller, owner)?;
        let issued_at = engine.core.now().secs();
        if let Some(first) = engine.first_valid_second(owner)?.filter(|&first| issued_at < first) {
            // The command tries again by itself.
            return Err(Status::unavailable(format!(
                "this user's tokens are revoked for another {} s",
                first - issued_at
            )));
        }
        Ok(TokenGrant { issued_at, is_by_administrator })
    }
}

pub struct RevokeTokens(pub Uid);

impl Command for By<RevokeTokens> {
    type Answer = ();

    fn act(self, engine: &mut Engine) -> Result<(), Status> {
        let By(caller, RevokeTokens(owner)) = self;
        engine.authorize_for_tokens(&caller, owner)?;
        engine.check_writable()?;
        let first = (engine.core.now().secs() + 1).max(engine.first_valid_second(owner)?.unwrap_or(0));
        engine.unsaved_documents.push((Document::RevokedTokens(owner), first.to_string().into()));
        Ok(())
    }
}

impl Query for By<pb::CheckTokenRequest> {
    /// The cluster's name.
    type Answer = String;

    fn answer(self, engine: &mut Engine) -> Result<String, Status> {
        let By(caller, pb::CheckTokenRequest { issued_at, acts_as }) = self;
        engine.authorize_for_tokens(&caller, Uid(acts_as))?;
        if engine.first_valid_second(caller.user.uid)?.is_some_and(|first| issued_at < first) {
            return Err(Status::unauthenticated(
                "the token has been revoked, or has no claim iat; `scontrol token` gives another",
            ));
        }
        Ok(engine.setup.config.cluster.clone())
    }
}
