//! Jobs in containers. Their image's tag moves all the time, and each must still be told one digest.

use muster_model::{JobId, RunKey, StepId};
use muster_proto::pb;

use crate::host::HostId;
use crate::users::{RETRY, by_root};
use crate::world::World;

impl World {
    /// As the keeper of the script's container does.
    pub fn pin_image(&mut self, host: HostId, run: RunKey) {
        if self.hosts.get(&host).is_none_or(|own| !own.steps.contains_key(&(run, StepId::BATCH))) {
            return;
        }
        let job = self.truth.job(run.job).and_then(|job| Some((job.family(), job.labels.container_image.clone()?)));
        let Some((family, image)) = job else { return };
        let digest = Some(format!("sha256:{:064x}", self.now.0));
        let request = pb::PinImageRequest { job: run.job.0, image: image.to_string(), digest };
        let to = self.supposed_leader();
        self.command_to(to, by_root(request), move |world, answer| match answer {
            Ok(reply) => world.check_digest(family, reply.digest),
            Err(_) => world.after(RETRY, move |world| world.pin_image(host, run)),
        });
    }

    fn check_digest(&mut self, family: JobId, digest: Option<String>) {
        // A backup may be older than the first answer, and tasks that are adopted after it may each have their own.
        if self.summary.restores > 0 {
            return;
        }
        let first = self.truth.digests.entry(family).or_insert_with(|| digest.clone()).clone();
        self.require(digest.is_some() && digest == first, || {
            format!("job {family} was told {first:?}, and then {digest:?}")
        });
    }
}
