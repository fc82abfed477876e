use muster_proto::pb;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::step::layout::compress;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message as _;

use super::mapping::process_mapping;
use super::programs::{Member, Programs};
use super::server::Server;
use super::wire::{MAX_MESSAGE_BYTES, Message, Version, parse};

fn server(ranks: &[u32]) -> Server {
    Server::new(&pb::World { name: "7.0.secret".into(), layout: compress(&[0, 0, 1]), ..Default::default() }, ranks, 0)
}

/// Returns the messages for srun, and the answers as text.
fn say(server: &mut Server, task: usize, text: &str) -> (Vec<ToSrun>, String) {
    let mut messages = Vec::new();
    server.receive(task, &mut text.into(), &mut messages);
    (messages, server.answers.drain(..).map(|(_, answer)| String::from_utf8(answer).unwrap()).collect())
}

#[test]
fn a_fence_carries_what_was_put_to_the_other_node() {
    let mut first = server(&[0, 1]);
    let mut second = server(&[2]);
    let enter = "cmd=init pmi_version=1\ncmd=put kvsname=7.0 key=k value=two words\ncmd=barrier_in\n";
    assert_eq!(say(&mut first, 0, enter).0, [ToSrun::Waiting(pb::Empty {})]);
    let (messages, _) = say(&mut first, 1, "cmd=init pmi_version=1\ncmd=barrier_in\n");
    let [ToSrun::Fence(fence)] = &messages[..] else { panic!("{messages:?}") };

    say(&mut second, 0, "cmd=init pmi_version=1\ncmd=barrier_in\n");
    assert!(second.fence_done(fence, 1000).is_ok());
    let (_, answers) = say(&mut second, 0, "cmd=get key=k\ncmd=get key=missing\n");
    assert_eq!(
        answers,
        "cmd=barrier_out rc=0\ncmd=get_result rc=0 value=two words\ncmd=get_result rc=1 msg=not_available\n"
    );
}

/// Both ranks have put a key and left a withheld fence.
fn after_a_withheld_fence() -> Server {
    let mut server = server(&[0, 1]);
    for task in [0, 1] {
        say(&mut server, task, &format!("cmd=init pmi_version=1\ncmd=put key=own{task} value=v\ncmd=barrier_in\n"));
    }
    assert!(server.fence_done(&pb::Fence { withheld: true, ..Default::default() }, 1000).is_ok());
    server.answers.clear();
    server
}

fn lookup(key: &str) -> pb::Lookup {
    pb::Lookup { key: key.into(), ..Default::default() }
}

#[test]
fn a_node_looks_a_key_up_once_and_again_after_the_next_withheld_fence() {
    let mut server = after_a_withheld_fence();
    let got = |value: &str| format!("cmd=get_result rc=0 value={value}\n");
    // Another node may have put it too.
    assert_eq!(say(&mut server, 0, "cmd=get key=own1\n"), (vec![ToSrun::Lookup(lookup("own1"))], "".into()));
    assert!(server.lookup_done(&pb::Lookup { value: Some("w".into()), ..lookup("own1") }, 1000).is_ok());
    assert_eq!(say(&mut server, 1, "cmd=get key=own1\n"), (vec![], got("w").repeat(2)));
    for value in ["old", "new"] {
        assert_eq!(say(&mut server, 0, "cmd=get key=k\n"), (vec![ToSrun::Lookup(lookup("k"))], "".into()));
        assert_eq!(say(&mut server, 1, "cmd=get key=k\n"), (vec![], "".into()));
        assert!(server.lookup_done(&pb::Lookup { value: Some(value.into()), ..lookup("k") }, 1000).is_ok());
        assert_eq!(say(&mut server, 0, "cmd=get key=k\n"), (vec![], got(value).repeat(3)));
        for task in [0, 1] {
            say(&mut server, task, "cmd=barrier_in\n");
        }
        assert!(server.fence_done(&pb::Fence { withheld: true, ..Default::default() }, 1000).is_ok());
        server.answers.clear();
    }
}

#[test]
fn everything_answers_all_lookups_and_keeps_what_was_put_since() {
    let mut server = after_a_withheld_fence();
    say(&mut server, 0, "cmd=put key=own0 value=newer\ncmd=get key=k\n");
    say(&mut server, 1, "cmd=get key=missing\n");
    let pairs = ["own0", "k"].map(|key| pb::PmiPair { key: key.into(), value: "v".into() }).into();
    let everything = Some(pb::PmiPairs { pairs }.encode_to_vec());
    assert!(server.lookup_done(&pb::Lookup { everything, ..Default::default() }, 1000).is_ok());
    server.answers.sort();
    let (messages, answers) = say(&mut server, 0, "cmd=get key=own0\ncmd=get key=other\n");
    let refusal = "rc=1 msg=not_available";
    let expected =
        ["rc=0 value=v", refusal, "rc=0 value=newer", refusal].map(|rest| format!("cmd=get_result {rest}\n"));
    assert_eq!((messages, answers), (vec![], expected.concat()));
}

#[test]
fn an_abort_keeps_its_code_and_never_becomes_a_success() {
    for (code, status) in [(7, 7), (256, 1), (-1, 255)] {
        let (messages, _) = say(&mut server(&[2]), 0, &format!("cmd=abort exitcode={code} message=no \x1b[2J\n"));
        let cause = format!("called MPI_Abort with code {code}: \"no \\x1b[2J\"");
        assert_eq!(messages, [ToSrun::Abort(pb::RankAbort { rank: 2, code: status, cause, called: true })]);
    }
}

fn programs(layout: &[u32], ranks: &[u32]) -> Programs {
    let world = pb::World { name: "7.0.secret".into(), layout: compress(layout), ..Default::default() };
    Programs::new(&world, ranks, 1 << 20)
}

/// Begins the task's next program with these lines. Returns the messages for srun, and the last answer.
fn begin(programs: &mut Programs, task: usize, lines: &str) -> (Option<Member>, Vec<ToSrun>, String) {
    let mut messages = Vec::new();
    let member = programs.join(task, &mut messages);
    if let Some(member) = member {
        programs.receive(member, &mut format!("cmd=init pmi_version=1\n{lines}").into(), &mut messages);
    }
    let answer = programs.answers.drain(..).next_back().map(|(_, answer)| String::from_utf8(answer).unwrap());
    (member, messages, answer.unwrap_or_default())
}

#[test]
fn a_program_reads_nothing_of_the_one_before_it() {
    let mut programs = programs(&[0, 0], &[0, 1]);
    let (first, ..) = begin(&mut programs, 0, "cmd=put key=k value=old\ncmd=finalize\n");
    programs.leave(first.unwrap());
    assert!(begin(&mut programs, 0, "cmd=get key=k\n").2.contains("rc=1"));
    assert!(begin(&mut programs, 1, "cmd=get key=k\n").2.contains("value=old"));
}

#[test]
fn only_a_task_that_is_alone_may_run_two_programs_at_once() {
    let mut alone = programs(&[0], &[0]);
    for _ in 0..2 {
        let (_, messages, answer) = begin(&mut alone, 0, "cmd=barrier_in\n");
        assert_eq!((messages, &*answer), (Vec::new(), "cmd=barrier_out rc=0\n"));
    }
    let mut pair = programs(&[0, 1], &[1]);
    begin(&mut pair, 0, "");
    let (member, messages, _) = begin(&mut pair, 0, "");
    assert!(member.is_none() && matches!(&messages[..], [ToSrun::Abort(abort)] if abort.cause.ends_with("--mpi=none")));
}

#[test]
fn a_program_that_has_only_greeted_is_overlapped_by_the_next() {
    for greeting in ["cmd=init", "cmd=initack pmiid=1\n"] {
        for earlier_programs in [0, 1] {
            let mut pair = programs(&[0, 1], &[1]);
            for _ in 0..earlier_programs {
                begin(&mut pair, 0, "cmd=finalize\n");
            }
            let first = pair.join(0, &mut Vec::new()).unwrap();
            assert!(pair.receive(first, &mut greeting.into(), &mut Vec::new()));
            let (second, messages, _) = begin(&mut pair, 0, "");
            assert_eq!((second, messages), (None, vec![super::overlapped(1)]));
        }
    }
}

#[test]
fn finished_programs_count_against_no_limit() {
    let mut programs = programs(&[0, 0], &[0, 1]);
    let puts: String = (0..50).map(|key| format!("cmd=put key={key} value={}\n", "v".repeat(4000))).collect();
    for task in [0, 1].repeat(100) {
        let (member, messages, _) = begin(&mut programs, task, &format!("{puts}cmd=finalize\n"));
        assert_eq!(messages, []);
        programs.leave(member.unwrap());
    }
}

fn pairs(count: usize, value_bytes: usize) -> Vec<u8> {
    pb::PmiPairs { pairs: vec![pb::PmiPair { key: Vec::new(), value: vec![b'v'; value_bytes] }; count] }.encode_to_vec()
}

#[test]
fn fences_bring_no_more_than_the_steps_nodes_can_have_put() {
    let mut programs = programs(&[0, 1], &[0]);
    let fence = |programs: &mut Programs, data: &[u8]| {
        begin(programs, 0, "cmd=barrier_in\ncmd=finalize\n");
        programs.fence_done(&pb::Fence { data: data.into(), ..Default::default() })
    };
    assert!(fence(&mut programs, &pairs(1, 5000)).unwrap_err().contains("no rank can have put"));
    // Even an empty pair has a cost, and all programs share the limit.
    assert_eq!(fence(&mut programs, &pairs(5000, 0)), Ok(()));
    assert!(fence(&mut programs, &pairs(5000, 0)).unwrap_err().contains("more than 1 MiB"));
}

#[test]
fn a_rank_cannot_pile_up_answers() {
    let mut server = server(&[0]);
    say(&mut server, 0, &format!("cmd=init pmi_version=1\ncmd=put key=k value={}\n", "v".repeat(4000)));
    let (messages, answers) = say(&mut server, 0, &"cmd=get key=k\n".repeat(1000));
    assert!(
        matches!(&messages[..], [ToSrun::Abort(abort)] if abort.cause.ends_with("without reading")),
        "{messages:?}"
    );
    assert!(answers.len() < 140_000);
}

#[test]
fn a_line_without_an_end_is_refused() {
    assert!(parse(&vec![b'x'; MAX_MESSAGE_BYTES], Version::One).is_err());
    assert!(parse(b"999999", Version::Two).is_err());
}

fn expand(mapping: &str, ranks: usize) -> Vec<u32> {
    let numbers: Vec<u32> = mapping.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect();
    let round =
        numbers.chunks(3).flat_map(|run| (run[0]..run[0] + run[1]).flat_map(|node| vec![node; run[2] as usize]));
    round.cycle().take(ranks).collect()
}

#[test]
fn a_long_cyclic_layout_has_a_short_mapping() {
    assert_eq!(process_mapping(&compress(&[0, 0, 1, 1, 2])).unwrap(), "(vector,(0,2,2),(2,1,1))");
    assert_eq!(
        process_mapping(&compress(&(0..4000).map(|rank| rank % 16).collect::<Vec<_>>())).unwrap(),
        "(vector,(0,16,1))"
    );
}

fn message(value: &'static str) -> impl Strategy<Value = Message> {
    prop::collection::vec(("[a-k_-]{1,8}", value), 1..6)
        .prop_map(|pairs| pairs.iter().fold(Message::default(), |message, (key, value)| message.with(key, value)))
}

/// Requests that are nearly right get further than random bytes do.
fn chatter() -> impl Strategy<Value = Vec<u8>> {
    let command = "(init|put|get|barrier_in|finalize|fullinit|kvs-put|kvs-get|kvs-fence|info-(get|put)(node|job)attr)";
    let request = (command, "(key|value|wait|pmi_version|thrid)", "[12k;= ]{0,3}", any::<bool>()).prop_map(
        |(command, key, value, two)| {
            Message::new(&command).with(&key, value).with("key", "k").with("value", "v").encode(if two {
                Version::Two
            } else {
                Version::One
            })
        },
    );
    let start = "cmd=init pmi_version=[12]\n".prop_map(String::into_bytes);
    let rest = prop::collection::vec(prop_oneof![9 => request, 1 => any::<Vec<u8>>()], 0..8);
    (start, rest).prop_map(|(start, rest)| [start, rest.concat()].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn messages_come_back_as_they_were_sent(one in message("[!-~]{0,12}"), two in message("[ -~\n]{0,12}")) {
        for (message, version) in [(one, Version::One), (two, Version::Two)] {
            let bytes = message.encode(version);
            for cut in 0..bytes.len() {
                prop_assert_eq!(parse(&bytes[..cut], version), Ok(None));
            }
            prop_assert_eq!(parse(&[&bytes[..], b"more"].concat(), version), Ok(Some((message, bytes.len()))));
        }
    }

    #[test]
    fn how_bytes_are_cut_up_changes_nothing(bytes in chatter(), size in 1usize..40) {
        let run = |size: usize| {
            let mut server = server(&[0, 1]);
let mut pending = Vec::new();
let mut messages = Vec::new();
            let open = bytes.chunks(size).all(|piece| {
                pending.extend(piece);
                server.receive(0, &mut pending, &mut messages)
            });
            (open, messages, server.answers)
        };
        let (open, messages, answers) = run(bytes.len());
        prop_assert_eq!(open, !matches!(messages.last(), Some(ToSrun::Abort(pb::RankAbort { rank: 0, code: 1.., .. }))));
        prop_assert!(answers.iter().all(|(task, _)| *task == 0));
        prop_assert_eq!(run(size), (open, messages, answers));
    }

    #[test]
    fn a_mapping_puts_every_rank_on_its_node(round in prop::collection::vec(0u32..5, 1..30), ranks in 1usize..2000) {
        let layout: Vec<u32> = round.into_iter().cycle().take(ranks).collect();
        if let Some(mapping) = process_mapping(&compress(&layout)) {
            prop_assert!(mapping.len() < 1024);
            prop_assert_eq!(expand(&mapping, ranks), layout);
        } else {
            prop_assert!(ranks > 100);
        }
    }
}
