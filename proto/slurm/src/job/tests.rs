use muster_proto::pb;
use proptest::prelude::*;

use super::*;
use crate::keys::Assignment;

struct Nobody;

impl Submitter for Nobody {
    fn read_text(&self, _: &str) -> Result<String> {
        Ok("n1*2 # twice\nn2\n".into())
    }

    fn variable(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    fn now(&self) -> Zoned {
        jiff::civil::date(2030, 6, 15).to_zoned(jiff::tz::TimeZone::UTC).unwrap()
    }

    fn warn(&self, _: &str) {}
}

fn rows() -> impl Iterator<Item = &'static Opt<JobOptions>> {
    OPTIONS.iter().copied().flatten()
}

fn read(options: &[(&str, &str, Source)]) -> Result<JobOptions> {
    let mut read = JobOptions::new(&Nobody);
    for &(name, text, source) in options {
        let opt = rows().find(|opt| opt.name() == name).unwrap();
        read.apply(&Given { opt, source, text: text.into() })?;
    }
    read.reconcile()?;
    Ok(read)
}

#[test]
fn a_weaker_source_gives_way_whatever_the_order() {
    let given = [("ntasks", "4", Source::CommandLine), ("ntasks", "2", Source::Directive)];
    assert_eq!(read(&given).unwrap().request.ask.tasks, Some(4));
    let given = [("mem", "1G", Source::CommandLine), ("mem-per-cpu", "5", Source::Environment)];
    assert_eq!(read(&given).unwrap().request.ask.memory, Some(MemoryNeed::PerNode(muster_model::Memory(1024))));
}

#[test]
fn an_arbitrary_distribution_has_a_task_for_each_host_of_the_file() {
    let given = [("nodefile", "hosts", Source::CommandLine), ("distribution", "ARBITRARY", Source::CommandLine)];
    assert_eq!(read(&given).unwrap().request.ask.tasks, Some(3));
}

#[test]
fn a_distribution_is_read_into_its_levels() {
    for (text, nodes, sockets, pack) in [
        ("block", NodeOrder::Block, SocketOrder::Cyclic, false),
        ("cyclic:block", NodeOrder::Cyclic, SocketOrder::Block, false),
        ("plane=3:fcyclic,pack", NodeOrder::Plane(3), SocketOrder::FullCyclic, true),
        ("*,nopack", NodeOrder::Block, SocketOrder::Cyclic, false),
        ("arbitrary", NodeOrder::Arbitrary, SocketOrder::Cyclic, false),
        ("plane=0", NodeOrder::Plane(1), SocketOrder::Cyclic, false),
    ] {
        let read = Distribution::from(text);
        assert_eq!((read.nodes, read.sockets, read.pack), (nodes, sockets, pack), "{text}");
    }
}

#[test]
fn an_abbreviated_key_keeps_its_meaning() {
    for (word, first_name) in [("J", "JobId"), ("N", "JobName"), ("MinMem", "MinMemoryNode"), ("Time", "TimeLimit")] {
        let key = crate::keys::find(&KEYS, |key| key.names, word).unwrap();
        assert_eq!(key.names.split(' ').next(), Some(first_name));
    }
}

#[test]
fn empty_text_in_an_update_clears_the_field() {
    let mut change = JobChange::new(&Nobody);
    Key::apply(&KEYS, &mut change, &Assignment::new("Features", "")).unwrap();
    let received = JobRequest::decode(change.request.encode()).unwrap();
    let before = Ask { constraint: Some("a".into()), tasks: Some(2), ..Ask::default() };
    assert_eq!(before.patched(&received.ask), Ask { tasks: Some(2), ..Ask::default() });
}

#[test]
fn an_update_takes_back_the_least_time_and_the_mail() {
    let mut change = JobChange::new(&Nobody);
    for (key, value) in [("TimeMin", "0"), ("MailType", "")] {
        Key::apply(&KEYS, &mut change, &Assignment::new(key, value)).unwrap();
    }
    let patch = JobRequest::decode(change.request.encode()).unwrap();
    let before = read(&[("time-min", "5", Source::CommandLine), ("mail-type", "END", Source::CommandLine)]).unwrap();
    assert_eq!(before.request.ask.patched(&patch.ask), Ask::default());
    assert_eq!(before.request.labels.patched(&patch.labels), Labels::default());
}

#[test]
fn a_time_limit_changes_by_whole_minutes_and_never_by_no_limit() {
    let change_of = |value| {
        let mut change = JobChange::new(&Nobody);
        Key::apply(&KEYS, &mut change, &Assignment::new("TimeLimit", value)).map(|()| change.time_limit_change)
    };
    assert_eq!(change_of("-1:01"), Ok(Some(-120)));
    assert!(change_of("+UNLIMITED").unwrap_err().message.contains("is not a length of time"));
}

#[test]
fn all_stands_for_the_mail_about_a_jobs_state_and_no_other() {
    let types = MailTypes::parse("time_limit_50, All").unwrap();
    assert_eq!(types.to_string(), "TIME_LIMIT_50,ALL");
    assert_eq!(types.expanded().to_string(), "TIME_LIMIT_50,INVALID_DEPEND,BEGIN,END,FAIL,REQUEUE,STAGE_OUT");
    let kinds = [MailType::Fail, MailType::TimeLimit50, MailType::TimeLimit, MailType::ArrayTasks];
    assert_eq!(kinds.map(|kind| types.includes(kind)), [true, true, false, false]);
}

#[test]
fn only_an_operator_sets_a_priority_that_is_no_hold() {
    for (priority, who) in [(0, Who::OwnerOrOperator), (1, Who::Operator)] {
        let request = JobRequest::decode(pb::JobRequest { priority: Some(priority), ..Default::default() }).unwrap();
        assert_eq!(request.changed_fields(), [("priority", who)]);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_distribution_keeps_its_text(text in "(arbitrary|plane=|cyclic|pack|[:,*0-9é ])*") {
        let distribution = Distribution::from(text.as_str());
        prop_assert_eq!(&**distribution.text(), text);
    }

    #[test]
    fn what_any_option_stores_crosses_the_wire_unchanged(text in "|[1-9][0-9]{0,2}[kG]?|[0-9:a-z@,=+/-]{0,6}|all|any|user|END") {
        for opt in rows() {
            let mut options = JobOptions::new(&Nobody);
            if options.apply(&Given { opt, source: Source::CommandLine, text: text.clone() }).is_ok() {
                prop_assert_eq!(JobRequest::decode(options.request.encode()), Ok(options.request), "{}", opt.spec);
            }
        }
    }
}
