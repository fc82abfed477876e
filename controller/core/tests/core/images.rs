//! The digests that jobs have for their images' names.

use muster_core::domain::*;
use muster_model::JobId;
use muster_model::limits::MAX_JOB_IMAGES;

use crate::bench::*;

fn pin(bench: &mut Bench, job: JobId, image: &str, proposed: Option<&str>) -> Option<String> {
    let digest = bench.core.pin_image(&user(1), job, &image.into(), proposed.map(Name::from)).unwrap();
    bench.settle();
    digest.as_deref().map(String::from)
}

#[test]
fn the_first_proposal_stands_for_all_parts_of_a_job_and_for_no_other_job() {
    let mut bench = Bench::new(FOUR_NODES);
    let leader = bench.submit_parts(1, vec![JobRequest::default(); 2]).unwrap().job;
    let other = bench.submit(Ask::default());
    assert_eq!(pin(&mut bench, leader, "a", None), None);
    assert_eq!(pin(&mut bench, JobId(leader.0 + 1), "a", Some("one")).as_deref(), Some("one"));
    assert_eq!(pin(&mut bench, leader, "a", Some("two")).as_deref(), Some("one"));
    assert_eq!(bench.job(leader).status.images.len(), 1);
    assert_eq!(pin(&mut bench, other, "a", Some("two")).as_deref(), Some("two"));
}

#[test]
fn an_array_keeps_its_first_images_and_a_task_a_bounded_number() {
    let mut bench = Bench::new(FOUR_NODES);
    let array = bench.try_submit(1, JobRequest { array: Some("1-2".into()), ..JobRequest::default() }).unwrap();
    let task = bench.core.select_one(&tasks(array, "1")).unwrap().id;
    for number in 0..MAX_JOB_IMAGES {
        pin(&mut bench, task, &number.to_string(), Some("one"));
    }
    assert!(bench.core.pin_image(&user(1), task, &"more".into(), None).is_err());
    bench.exit(task, 0);
    assert_eq!(pin(&mut bench, array, &(Array::MAX_IMAGES - 1).to_string(), None).as_deref(), Some("one"));
    assert_eq!(pin(&mut bench, array, &Array::MAX_IMAGES.to_string(), None), None);
}
