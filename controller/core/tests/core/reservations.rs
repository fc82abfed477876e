//! Reservations: their index against a plain scan, and what they cost.

use muster_core::domain::*;
use muster_core::state::Reservations;
use muster_core::verbs::{Change, ReservationUpdate};
use muster_model::{Span, TimeLimit, Timestamp};
use proptest::prelude::*;

use crate::bench::*;

const HOUR: u64 = 60;
const DAY: u64 = 24 * HOUR;

fn at(minute: u64) -> Timestamp {
    START + Span::from_mins(minute)
}

fn update(name: &str, nodes: &str, start: u64, length: u64, flags: &str) -> ReservationUpdate {
    ReservationUpdate {
        name: name.into(),
        start: Some(at(start)),
        duration: Some(Span::from_mins(length)),
        nodes: Some(nodes.into()),
        users: Some("user2".into()),
        flags: Some(flags.into()),
        ..ReservationUpdate::default()
    }
}

fn create(bench: &mut Bench, update: &ReservationUpdate) -> Result<Name, String> {
    bench.core.update_reservation(&user(0), Change::Create, update).map_err(|refusal| refusal.to_string())
}

fn expected_start(bench: &mut Bench, ask: Ask) -> Option<Timestamp> {
    let job = bench.submit(ask);
    bench.job(job).life().start().or(bench.core.expected_start(bench.job(job)))
}

/// Occurrence by occurrence.
fn meets(reservation: &Reservation, start: Timestamp, end: Timestamp) -> bool {
    let next = |&(from, to): &(Timestamp, Timestamp)| reservation.period.map(|period| (from + period, to + period));
    let all = std::iter::successors(Some((reservation.start, reservation.end)), next);
    all.take_while(|&(from, _)| from < end).any(|(_, to)| to > start)
}

fn any_reservation() -> impl Strategy<Value = Reservation> {
    let nodes = prop_oneof![
        prop::collection::btree_set(0..20u32, 1..6),
        (0..10u32, 1..10u32).prop_map(|(first, count)| (first..first + count).collect())
    ];
    let length = prop_oneof![1..10u64, 1..2 * DAY];
    let period = prop::sample::select(&[None, None, None, Some(HOUR), Some(DAY), Some(7 * DAY)][..]);
    (0..12, nodes, 0..10 * DAY, length, period).prop_map(|(name, nodes, start, length, period)| Reservation {
        name: format!("r{name}").into(),
        start: at(start),
        end: at(start + length),
        nodes: nodes.into_iter().map(NodeId).collect(),
        period: period.map(Span::from_mins),
        ..Reservation::default()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Names come again, so reservations are replaced too.
    #[test]
    fn the_index_finds_what_a_scan_finds(
        added in prop::collection::vec(any_reservation(), 1..25),
        questions in prop::collection::vec((0..20u32, 0..20 * DAY, prop_oneof![1..5u64, 1..30 * DAY]), 40),
    ) {
        let mut all = Reservations::default();
        for reservation in added {
            all.insert(reservation);
        }
        let names = |found: &mut dyn Iterator<Item = &Reservation>| {
            let mut names: Vec<Name> = found.map(|reservation| reservation.name.clone()).collect();
            names.sort();
            names
        };
        for (node, start, length) in questions {
            let (node, start, end) = (NodeId(node), at(start), at(start + length));
            let on_node = || all.iter().filter(|reservation| reservation.covers(node));
            prop_assert_eq!(names(&mut all.on(node)), names(&mut on_node()));
            let scanned = names(&mut on_node().filter(|reservation| meets(reservation, start, end)));
            prop_assert_eq!(all.last_overlapping(node, start..end).next().is_none(), scanned.is_empty());
            prop_assert_eq!(names(&mut all.overlapping(node, start..end)), scanned);
            let changes = all.iter().flat_map(|reservation| [reservation.start, reservation.end]);
            prop_assert_eq!(all.next_change(start), changes.filter(|&time| time > start).min());
        }
    }

    #[test]
    fn two_reservations_meet_if_any_of_their_occurrences_do(one in any_reservation(), other in any_reservation()) {
        let next = |&(from, to): &(Timestamp, Timestamp)| one.period.map(|period| (from + period, to + period));
        let occurrences = std::iter::successors(Some((one.start, one.end)), next);
        let mut occurrences = occurrences.take_while(|&(from, _)| from < at(30 * DAY));
        prop_assert_eq!(one.ever_meets(&other), occurrences.any(|(from, to)| meets(&other, from, to)));
    }

    /// Everything is in whole hours, so every hour can be tried.
    #[test]
    fn a_job_is_promised_the_first_time_at_which_it_fits(
        reserved in prop::collection::vec((prop::sample::select(&["n1", "n2", "n3", "n4", "n[1-2]", "n[2-4]", "ALL"][..]),
            0..100u64, 1..9u64, prop::sample::select(&["", "", "", "", "", "", ",DAILY"][..])), 0..25),
        running in prop::collection::vec(1..60u64, 0..4),
        count in 1..=4u32,
        hours in prop_oneof![(1..30u64).prop_map(Some), Just(None)],
    ) {
        let mut bench = Bench::new(FOUR_NODES);
        let mut busy_until = [0; 4];
        for (node, &hours) in running.iter().enumerate() {
            bench.submit(nodes(1, hours * HOUR));
            busy_until[node] = hours;
        }
        for (nodes, start, length, repeats) in reserved {
            let flags = format!("OVERLAP,IGNORE_JOBS{repeats}");
            create(&mut bench, &update("", nodes, start * HOUR, length * HOUR, &flags)).unwrap();
        }
        let all = bench.core.state().site.reservations.clone();
        let is_free = |node: u32, hour: u64| {
            let (start, end) = (at(hour * HOUR), at((hour + hours.unwrap_or(1000)) * HOUR));
            busy_until[node as usize] <= hour && !all.iter().any(|own| own.covers(NodeId(node)) && meets(own, start, end))
        };
        let first = (0..160).find(|&hour| (0..4).filter(|&node| is_free(node, hour)).count() as u32 >= count);
        let time_limit = hours.map_or(Some(TimeLimit::Unlimited), |hours| minutes(hours * HOUR));
        let promised = expected_start(&mut bench, Ask { time_limit, ..nodes(count, 1) });
        prop_assert_eq!(promised, first.map(|hour| at(hour * HOUR)));
    }
}

#[test]
fn repeating_reservations_that_would_meet_only_later_are_refused() {
    let mut bench = Bench::new(FOUR_NODES);
    create(&mut bench, &update("weekly", "n1", 10 * HOUR, HOUR, "WEEKLY")).unwrap();
    let refusal = create(&mut bench, &update("daily", "n[1-2]", DAY + 10 * HOUR, HOUR, "DAILY")).unwrap_err();
    assert!(refusal.contains("weekly has node n1"), "{refusal}");
    create(&mut bench, &update("daily", "n[1-2]", DAY + 11 * HOUR, HOUR, "DAILY")).unwrap();
}

#[test]
fn repeats_on_one_node_hide_no_gap_on_the_others() {
    let mut bench = Bench::new(FOUR_NODES);
    create(&mut bench, &update("hourly", "n1", 5, 10, "HOURLY")).unwrap();
    create(&mut bench, &update("repair", "n[2-4]", 0, 11 * DAY, "MAINT")).unwrap();
    create(&mut bench, &update("daily", "n[2-4]", 2 * DAY, HOUR, "DAILY")).unwrap();
    assert_eq!(expected_start(&mut bench, nodes(3, 30)), Some(at(11 * DAY + HOUR)));
}

#[test]
fn a_reservation_that_meets_another_may_still_shrink_or_change_its_users() {
    let mut bench = Bench::new(FOUR_NODES);
    create(&mut bench, &update("plain", "n1", HOUR, HOUR, "")).unwrap();
    create(&mut bench, &update("other", "n1", HOUR, HOUR, "OVERLAP")).unwrap();
    // As in a store of the last release, which let repeating ones meet after their first time.
    let mut records = bench.core.state().records();
    for record in &mut records {
        if let muster_core::Record::Site(site) = record {
            let other = Reservation { overlap: false, ..site.reservations.get("other").unwrap().clone() };
            site.reservations.insert(other);
        }
    }
    bench.core = muster_core::Core::recover(config(FOUR_NODES), records, muster_model::Uid::ROOT, START);
    let mut change = |length| {
        let users = Some("user3".into());
        bench.core.update_reservation(
            &user(0),
            Change::Update,
            &ReservationUpdate { users, ..update("plain", "n1", HOUR, length, "") },
        )
    };
    assert!(change(HOUR).is_ok() && change(45).is_ok() && change(HOUR).is_err());
}

#[test]
fn names_are_made_up_in_order_and_never_twice() {
    let mut bench = Bench::new(FOUR_NODES);
    let unnamed = update("", "n1", HOUR, HOUR, "OVERLAP");
    for number in 1..=20 {
        assert_eq!(*create(&mut bench, &unnamed).unwrap(), *format!("user2_{number}"));
    }
    let refusal = create(&mut bench, &update("user2_7", "n1", HOUR, HOUR, "OVERLAP")).unwrap_err();
    assert!(refusal.contains("Duplicate reservation name"), "{refusal}");
}

#[test]
fn many_that_end_together_go_or_come_again_over_several_turns() {
    let mut bench = Bench::new(FOUR_NODES);
    bench.core.set_jobs_per_turn(5);
    for flags in ["OVERLAP", "OVERLAP,DAILY"].repeat(20) {
        create(&mut bench, &update("", "n1", HOUR, HOUR, flags)).unwrap();
    }
    bench.longest_turn = 0;
    bench.wait(Span::from_mins(3 * HOUR));
    assert_eq!(bench.longest_turn, 5);
    let starts: Vec<Timestamp> = bench.core.state().site.reservations.iter().map(|left| left.start).collect();
    assert_eq!(starts, [at(DAY + HOUR); 20]);
}

#[test]
fn a_job_in_a_reservation_is_promised_its_start_and_keeps_it_from_being_deleted() {
    let mut bench = Bench::new(FOUR_NODES);
    let class = update("class", "n[1-2]", HOUR, HOUR, "");
    create(&mut bench, &class).unwrap();
    let job = bench.try_submit(2, asking(Ask { reservation: Some("class".into()), ..nodes(2, 30) })).unwrap();
    bench.wait(Span::from_mins(HOUR));
    assert_eq!(bench.job(job).life().start(), Some(at(HOUR)));
    let refusal = bench.core.update_reservation(&user(0), Change::Delete, &class).unwrap_err();
    assert!(refusal.to_string().contains("is in use"), "{refusal}");
    bench.exit(job, 0);
    bench.core.update_reservation(&user(0), Change::Delete, &class).unwrap();
    assert_eq!(expected_start(&mut bench, nodes(4, 30)), Some(at(HOUR)));
}

#[test]
fn a_creation_that_is_sent_again_gives_the_same_reservation() {
    let mut bench = Bench::new(FOUR_NODES);
    let unnamed = ReservationUpdate { key: 7, ..update("", "n1", HOUR, HOUR, "OVERLAP") };
    let named = ReservationUpdate { key: 8, ..update("course", "n1", HOUR, HOUR, "") };
    for _ in 0..2 {
        assert_eq!(create(&mut bench, &unnamed), Ok("user2_1".into()));
        assert_eq!(create(&mut bench, &named), Ok("course".into()));
    }
    assert_eq!(create(&mut bench, &ReservationUpdate { key: 9, ..unnamed }), Ok("user2_2".into()));
    bench.core.update_reservation(&user(0), Change::Delete, &named).unwrap();
    assert_eq!(bench.core.state().site.reservations.created_with(8), None);
}
