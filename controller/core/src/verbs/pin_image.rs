//! A job's nodes agree on the digest that an image's name stands for.

use muster_model::JobId;
use muster_model::limits::MAX_JOB_IMAGES;

use super::authorize::Right;
use crate::domain::*;
use crate::state::{Event, JobChange};
use crate::{Core, Refusal};

impl Core {
    /// Returns the digest that the job has for the image: its own, that of another part or task, or else the proposed one.
    pub fn pin_image(
        &mut self,
        caller: &Caller,
        id: JobId,
        image: &Name,
        proposed: Option<Name>,
    ) -> Result<Option<Name>, Refusal> {
        let job = self.state.job(id).ok_or_else(Refusal::no_such_job)?;
        self.authorize_job(caller, job, Right::Enter)?;
        if job.life().alive().is_none() {
            return Err(Refusal::wrong_state("the job is not running"));
        }
        let find = |pins: &[ImagePin]| pins.iter().find(|pin| pin.image == *image).map(|pin| pin.digest.clone());
        if let Some(digest) = find(&job.status.images) {
            return Ok(Some(digest));
        }
        if job.status.images.len() >= MAX_JOB_IMAGES {
            let cause = format!("one job uses at most {MAX_JOB_IMAGES} images from registries");
            return Err(Refusal::invalid("Invalid container image", cause));
        }
        let array = job.array().and_then(|array| self.state.array(array));
        let of_array = array.and_then(|array| find(&array.images));
        let of_part = self.state.parts_of(job).find_map(|part| find(&part.status.images));
        let Some(digest) = of_array.clone().or(of_part).or(proposed) else { return Ok(None) };

        let pin = ImagePin { image: image.clone(), digest: digest.clone() };
        if let Some(mut array) =
            array.filter(|array| of_array.is_none() && array.images.len() < Array::MAX_IMAGES).cloned()
        {
            array.images.push(pin.clone());
            self.state.emit(Event::ArrayPut(array));
        }
        self.state.change(id, JobChange::ImagePinned(pin));
        Ok(Some(digest))
    }
}
