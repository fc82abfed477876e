//! `AuthAltTypes=auth/jwt`, without which Slurm has no REST API.

use muster_model::TimeLimit;

use super::{Draft, Setting, Settings};
use crate::{Error, Rest};

pub(super) fn carry(settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    let parameters = settings.take("authaltparameters");
    let Some(types) = settings.take("authalttypes") else {
        if let Some(parameters) = &parameters {
            draft.leave_out(parameters, "it has no effect without AuthAltTypes=auth/jwt");
        }
        return Ok(());
    };
    if !types.has("auth/jwt") && !types.has("jwt") {
        draft.leave_out(&types, "the only other way to log in is auth/jwt, for the REST API");
        return Ok(());
    }
    let mut rest = Rest::default();
    for (whole, word) in parameters.iter().flat_map(|whole| whole.words().map(move |word| (whole, word))) {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let part = Setting { value: value.trim().into(), ..whole.clone() };
        match name.trim().to_ascii_lowercase().as_str() {
            "jwt_key" => rest.key_file = Some(part.path()?),
            "jwks" => rest.jwks_file = Some(part.path()?),
            "userclaimfield" => rest.user_claim = Some(part.value),
            "disable_token_creation" => rest.user_tokens = false,
            "max_token_lifespan" if part.number()? == 0 => {
                draft.note(whole, "max_token_lifespan=0 is taken for no limit")
            }
            "max_token_lifespan" => rest.max_token_lifespan = TimeLimit::from_secs(part.seconds()?.secs()),
            _ => draft.note(whole, format!("{name} is left out: [rest] has nothing like it")),
        }
    }
    if let Some(whole) = parameters.as_ref().filter(|_| rest.jwks_file.is_some()) {
        draft.note(whole, "if the provider's tokens name an audience, put that in rest.audience, or they are refused");
    }
    if rest.key_file.is_none() {
        draft
            .note(&types, "tokens get a new key; if a portal signs with Slurm's, name a copy of that in rest.key_file");
    }
    draft.comment(
        "rest",
        "The controller serves Slurm's REST API itself, at 127.0.0.1:6820 unless `listen` says otherwise.",
    );
    draft.config.rest = Some(rest);
    Ok(())
}
