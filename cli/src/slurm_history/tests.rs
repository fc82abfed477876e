use proptest::prelude::*;

use super::parsable::Format;
use super::{Record, json};

fn read_json(text: &[u8]) -> Result<Vec<Record>, String> {
    let mut records = Vec::new();
    let read = json::read(text, |record| {
        records.push(record);
        Ok(())
    });
    read.map(|_| records).map_err(|failure| failure.message)
}

/// Longer than the buffers in which it is read, so that jobs and ids lie across their ends.
#[test]
fn a_long_list_has_every_job_and_its_last_id() {
    let job = |id: u32| {
        format!(r#"{{"name": "\"job_id\": 999999 {}", "job_id" : {id}, "time": {{}}}}"#, "x".repeat(id as usize % 97))
    };
    let text = format!(r#"{{"jobs": [{}]}}"#, (1..=40_000).map(job).collect::<Vec<_>>().join(",\n"));
    assert!(read_json(text.as_bytes()).unwrap().iter().map(|record| record.info.id).eq(1..=40_000));
    assert_eq!(json::last_id(text.as_bytes()).unwrap(), 40_000);
    let spoilt = text.replace("\"job_id\" : 39000", "\"job_id\" : x");
    assert!(read_json(spoilt.as_bytes()).err().unwrap().starts_with("line 39000:"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_cut_of_a_document_is_refused(cut in 0usize..95) {
        let text = r#"{"meta": {"a": [1]}, "jobs": [{"job_id": 1, "time": {"end": {"set": true, "number": 5}}}], "errors": []}"#;
        prop_assert!(read_json(&text.as_bytes()[..cut]).is_err());
    }

    #[test]
    fn any_name_is_read_back_from_parsable_output(name in "[a-c|\n<>.]{0,12}", comment in "[a-c|\n]{0,5}") {
        let format = Format::new("JobID JobIDRaw JobName Comment");
        let end = format.arguments()[3].replace("--delimiter=", "");
        let text = format!("7{end}7{end}{name}{end}{comment}{end}\n7.0{end}7.0{end}{name}{end}{end}\n");
        let mut records = Vec::new();
        format.read(text.as_bytes(), |record| { records.push(record); Ok(()) }).unwrap();
        let [record] = &records[..] else { panic!("{} jobs", records.len()) };
        prop_assert_eq!((record.request.name(), record.request.comment()), (name.as_str(), comment.as_str()));
        prop_assert_eq!(&record.run.steps[0].name, &name);
    }
}
