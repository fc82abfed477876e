//! What people type: host lists, times, sizes, array ranges, counts, file patterns and signals.

use std::collections::BTreeSet;

use muster_model::limits::{MAX_ARRAY_SIZE, MAX_HOSTS};
use muster_model::pattern::{self, Array, Fields};
use muster_model::{
    ArraySpec, Count, Indices, JobId, Memory, Span, StepId, TimeLimit, clock, counts, hostlist, signal,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn host_names() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("(n|gpu-|r[12]n|)(0{0,2}(9|10|11|99|100|[0-9])|)(|-ib)", 0..40)
        .prop_map(|names| names.into_iter().filter(|name| !name.is_empty()).collect())
}

fn range() -> impl Strategy<Value = (u32, u32, u32)> {
    (0..200u32, 0..60u32, 1..5u32).prop_map(|(first, length, step)| (first, first + length, step))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn a_compressed_host_list_expands_to_the_same_names_in_order(names in host_names()) {
        prop_assert_eq!(hostlist::expand(&hostlist::compress(&names)).unwrap(), names);
    }

    #[test]
    fn a_sorted_host_list_has_each_name_once_whatever_the_order(mut names in host_names()) {
        let list = hostlist::compress_sorted(&names);
        let expanded = hostlist::expand(&list).unwrap();
        prop_assert!(expanded.windows(2).all(|pair| hostlist::natural_cmp(&pair[0], &pair[1]).is_lt()));
        prop_assert_eq!(BTreeSet::from_iter(&expanded), BTreeSet::from_iter(&names));
        names.reverse();
        prop_assert_eq!(hostlist::compress_sorted(&names), list);
    }

    #[test]
    fn a_host_range_counts_and_pads_as_written((first, last, _) in range(), width in 0..5usize) {
        let expected: Vec<_> = (first..=last).map(|number| format!("n{number:0width$}-ib")).collect();
        prop_assert_eq!(hostlist::expand(&format!("n[{first:0width$}-{last:0width$}]-ib")).unwrap(), expected);
    }

    #[test]
    fn any_host_list_is_refused_or_survives_a_round_trip(text in r"[n0-9\[\], é-]{0,14}") {
        if let Ok(names) = hostlist::expand(&text) {
            prop_assert_eq!(hostlist::expand(&hostlist::compress(&names)).unwrap(), names);
        }
    }

    #[test]
    fn printed_lengths_of_time_read_back(seconds in 0..400_000_000u64) {
        prop_assert_eq!(clock::parse_seconds(&clock::short(seconds)), Ok(seconds));
        prop_assert_eq!(clock::parse_seconds(&clock::long(seconds)), Ok(seconds));
    }

    #[test]
    fn a_time_limit_rounds_up_to_whole_minutes(seconds in 1..4_000_000u64) {
        let limit = clock::parse_time_limit(&format!("0:{seconds}")).unwrap().secs_or_zero();
        prop_assert!(limit.is_multiple_of(60) && (seconds..seconds + 60).contains(&limit));
    }

    #[test]
    fn any_time_limit_is_refused_or_survives_a_round_trip(text in "[0-9:+ é-]{0,24}") {
        if let Ok(limit) = clock::parse_time_limit(&text) {
            prop_assert_eq!(clock::parse_time_limit(&clock::long_limit(limit)), Ok(limit));
        }
    }

    #[test]
    fn printed_spans_read_back(millis in any::<u64>()) {
        prop_assert_eq!(Span(millis).to_string().parse(), Ok(Span(millis)));
    }

    #[test]
    fn any_span_is_refused_or_survives_a_round_trip(text in "[0-9dhms é]{0,24}") {
        if let Ok(span) = text.parse::<Span>() {
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn printed_sizes_read_back(amount in 0..1u64 << 20, shift in 0..24u32) {
        prop_assert_eq!(Memory(amount << shift).to_string().parse(), Ok(Memory(amount << shift)));
    }

    #[test]
    fn every_spelling_of_a_unit_means_the_same(quarters in 0..4000u64, unit in "[gG]([bB]|i[bB])?") {
        prop_assert_eq!(format!("{}{unit}", quarters as f64 / 4.0).parse(), Ok(Memory(quarters * 256)));
    }

    #[test]
    fn any_size_is_refused_or_survives_a_round_trip(text in "[0-9.]{0,22}[kKmgTPbié]{0,3}") {
        if let Ok(memory) = text.parse::<Memory>() {
            prop_assert_eq!(memory.to_string().parse(), Ok(memory));
        }
    }

    #[test]
    fn array_ranges_mean_their_union(ranges in prop::collection::vec(range(), 1..6), throttle in 1..9u32, gone in 0..260u32) {
        let text: Vec<_> = ranges.iter().map(|(first, last, step)| format!("{first}-{last}:{step}")).collect();
        let mut expected: BTreeSet<u32> = ranges.iter().flat_map(|&(first, last, step)| (first..=last).step_by(step as usize)).collect();
        let ArraySpec { mut indices, throttle: read } = format!("{}%{throttle}", text.join(",")).parse().unwrap();
        prop_assert_eq!(read, Some(throttle));
        prop_assert_eq!(indices.remove(gone), expected.remove(&gone));
        prop_assert_eq!(indices.len() as usize, expected.len());
        prop_assert!(indices.iter().eq(expected.iter().copied()));
        prop_assert!(Indices::try_from(indices.to_string()).unwrap().iter().eq(expected));
    }

    #[test]
    fn array_sets_are_split_as_plain_sets_are(lists in [prop::collection::vec(range(), 1..4), prop::collection::vec(range(), 1..4)]) {
        let [one, other] = lists.map(|ranges| {
            let text: Vec<_> = ranges.iter().map(|(first, last, step)| format!("{first}-{last}:{step}")).collect();
            text.join(",").parse::<Indices>().unwrap()
        });
        let (common, rest): (Vec<u32>, Vec<u32>) = one.iter().partition(|&index| other.contains(index));
        let (inside, outside) = one.split(&other);
        let all: Vec<u32> = one.iter().chain(other.iter()).collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        let union = Indices::union([&one, &other]);
        for (found, expected) in [(inside, &common), (outside, &rest), (one.intersection(&other), &common), (union, &all)] {
            prop_assert_eq!(&found.iter().collect::<Vec<_>>(), expected);
            prop_assert_eq!(found.len() as usize, expected.len());
            prop_assert_eq!(Indices::try_from(found.to_string()).unwrap(), found);
        }
    }

    #[test]
    fn any_array_is_refused_or_within_the_limit(text in r"[0-9,:%\[\]é-]{0,16}") {
        if let Ok(array) = text.parse::<ArraySpec>() {
            prop_assert!(!array.indices.is_empty() && array.indices.last() < Some(MAX_ARRAY_SIZE));
        }
    }

    #[test]
    fn counts_for_each_node_read_back(list in prop::collection::vec(0..3u32, 0..30)) {
        prop_assert_eq!(counts::expand(&counts::compress(list.clone())), Ok(list));
    }

    #[test]
    fn a_pattern_with_nothing_known_stays_as_typed(text in "(%[0-9]{0,2}[jJAabNnstuxzé]|[a./]){0,8}%?") {
        prop_assert_eq!(pattern::expand(&text, &Fields::default()), text);
    }
}

#[test]
fn host_lists_in_slurms_forms() {
    assert_eq!(hostlist::expand("r[1-2]n[01-02] a,,b").unwrap(), ["r1n01", "r1n02", "r2n01", "r2n02", "a", "b"]);
    assert_eq!(hostlist::compress(["n3", "n1", "n2", "a09", "a10", "solo", "m5"]), "n[3,1-2],a[09-10],solo,m5");
    assert_eq!(hostlist::compress_sorted(["n10", "n9", "n1", "n9"]), "n[1,9-10]");
    assert_eq!(counts::compress([2, 2, 2, 1]), "2(x3),1");
}

#[test]
fn a_huge_host_list_is_refused_without_being_expanded() {
    assert_eq!(hostlist::expand(&format!("n[1-{MAX_HOSTS}]")).unwrap().len(), MAX_HOSTS);
    for list in ["n[0-999999999999999999]", "a[1-9999]b[1-9999]c[1-9999]d[1-9999]e[1-9999]", "a[1-100000],b[1-100000]"]
    {
        assert!(hostlist::expand(list).unwrap_err().0.contains("more than 131072 hosts"));
    }
    assert!(hostlist::expand(&"a[1]".repeat(100_000)).unwrap_err().0.contains("longer than"));
}

#[test]
fn time_limits_in_slurms_forms() {
    for (text, minutes) in
        [("5", 5), ("5:30", 6), ("00:90:00", 90), ("0-2", 120), ("1-2:30", 1590), ("2-03:04:00", 3064)]
    {
        assert_eq!(clock::parse_time_limit(text), Ok(TimeLimit::Finite(Span::from_mins(minutes))), "{text}");
    }
    for text in ["0", "-1", "UNLIMITED", "infinite"] {
        assert_eq!(clock::parse_time_limit(text), Ok(TimeLimit::Unlimited));
    }
    for text in ["", "2h", "1:2:3:4", "1-", "-5", "1.5", "99999999999"] {
        assert!(clock::parse_time_limit(text).is_err(), "{text}");
    }
}

#[test]
fn file_patterns() {
    let task = Fields {
        job: Some(JobId(20)),
        array: Some(Array::Task(JobId(12), Some(37))),
        step: Some(StepId(1)),
        node_name: Some("n2"),
        node_index: Some(3),
        task: Some(5),
        user: Some("ann"),
        job_name: Some("50%j"),
    };
    let expanded = pattern::expand("%j %J %A %a %b %N %n %s %t %u %x %% %4a %99t %z", &task);
    assert_eq!(expanded, "20 20.1 12 37 7 n2 3 1 5 ann 50%j % 0037 0000000005 %z");
    let batch = Fields { array: Some(Array::No), step: Some(StepId::BATCH), ..task };
    assert_eq!(pattern::expand("%J %s %A_%a", &batch), "20 batch 20_4294967294");
    assert_eq!(pattern::expand(r"a\%j", &task), "a%j");
    assert!(pattern::uses("out-%2t", "tn") && !pattern::uses("100%%t", "tn"));
}

#[test]
fn signals_by_name_and_number() {
    assert_eq!(["USR1", "sigusr2", "15", "Kill"].map(|text| signal::parse(text).unwrap()), [10, 12, 15, 9]);
    assert_eq!((signal::name(15), signal::name(0), signal::name(40)), (Some("TERM"), None, None));
    assert!(["NOPE", "0", "65", "SIG"].iter().all(|text| signal::parse(text).is_err()));
}

#[test]
fn counts_of_resources() {
    for (text, count) in [("2", 2), ("1K", 1024), ("800G", 800 << 30), ("8191P", 8191 << 50), ("1025", 1025)] {
        assert_eq!(text.parse(), Ok(Count(count)));
        assert_eq!(text.to_lowercase().parse(), Ok(Count(count)));
        assert_eq!(Count(count).to_string(), text);
    }
    for text in ["8192P", "99999999999999999999"] {
        assert!(Count::looks_like(text) && text.parse::<Count>().is_err(), "{text}");
    }
    for text in ["", "G", "-1", "+1", "1.5G", "2080ti", "a100", "1g.5gb"] {
        assert!(!Count::looks_like(text) && text.parse::<Count>().is_err(), "{text}");
    }
}
