//! `scontrol token`.

use muster_proto::pb;
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result};

use super::Session;
use crate::output;

pub fn run(session: &Session, words: &[String]) -> Result {
    let revokes = words.first().is_some_and(|word| word.eq_ignore_ascii_case("revoke"));
    let mut request = pb::IssueTokenRequest::default();
    for word in &words[usize::from(revokes)..] {
        match Assignment::parse(word) {
            Some(given) if abbreviates(&given.key, "username", 1) && !given.value.is_empty() => {
                request.user = given.value
            }
            Some(given) if abbreviates(&given.key, "lifespan", 1) && !revokes => {
                request.lifespan = Some(lifespan(&given)?)
            }
            _ if revokes => {
                return Err(Failure::new(format!("Invalid option: {word}; revoke takes only username=USER")));
            }
            _ => return Err(Failure::new(format!("Invalid option: {word}; write lifespan=SECONDS or username=USER"))),
        }
    }
    let controller = session.controller()?;
    if revokes {
        let user = pb::Name { name: request.user };
        let name = controller.call(&user, async |mut control, user| control.revoke_tokens(user).await)?.name;
        if !session.quiet {
            output::say(format_args!("All tokens that {} has had until now have ended.", output::clean(&name)));
        }
        return Ok(());
    }
    let token = controller.call(&request, async |mut control, request| control.issue_token(request).await)?;
    output::say(format_args!("SLURM_JWT={}", token.text));
    Ok(())
}

/// On the wire, 0 is the longest that there is.
fn lifespan(given: &Assignment) -> Result<u64> {
    if ["infinite", "unlimited"].iter().any(|word| given.value.eq_ignore_ascii_case(word)) {
        return Ok(0);
    }
    given.number().ok().filter(|&seconds| seconds > 0).ok_or_else(|| given.wrong("a number of seconds, or infinite"))
}
