//! Edits of accounts, which check only what they touch, and the pruning of usage.

use muster_core::domain::*;
use muster_core::state::{Consumer, Scope};
use muster_core::verbs::AccountEdit;
use muster_model::Span;
use proptest::prelude::*;
use proptest::sample::select;

use crate::bench::*;

fn account(name: &str, parent: &str) -> AccountEdit {
    let (description, organization) = Default::default();
    AccountEdit::PutAccount { name: name.into(), description, organization, parent: Some(parent.into()) }
}

fn member(account: &str, user: &str) -> AccountEdit {
    AccountEdit::PutAssociation {
        account: account.into(),
        user: Some(user.into()),
        partition: None,
        association: Default::default(),
    }
}

fn edit(bench: &mut Bench, edits: Vec<AccountEdit>) -> Result<(), String> {
    let result = bench.core.edit_accounts(&user(0), edits).map_err(|refusal| refusal.to_string());
    bench.settle();
    result
}

fn any_edit() -> impl Strategy<Value = AccountEdit> {
    let account_name = || select(&["root", "a", "a", "b", "b", "c", "c"][..]);
    let user = || select(&["ann", "Ann", "bo", "root"][..]).prop_map(Name::from);
    let qos = || select(&["normal", "low", "low", "high", "high"][..]).prop_map(Name::from);
    let partition = || prop::option::weighted(0.2, select(&["short", "long"][..]).prop_map(Name::from));
    let some_qos = move || prop::collection::vec(qos(), 0..2);
    let association = (some_qos(), prop::option::weighted(0.1, qos())).prop_map(|(qos, default_qos)| Association {
        qos,
        default_qos,
        ..Association::default()
    });
    prop_oneof![
        4 => (account_name(), account_name()).prop_map(|(name, parent)| account(name, parent)),
        1 => account_name().prop_map(|name| AccountEdit::DeleteAccount(name.into())),
        1 => (user(), account_name())
            .prop_map(|(name, default)| AccountEdit::PutUser(name, User { default_account: default.into(), role: Role::User })),
        1 => user().prop_map(AccountEdit::DeleteUser),
        4 => (account_name(), prop::option::of(user()), partition(), association)
            .prop_map(|(account, user, partition, association)| AccountEdit::PutAssociation { account: account.into(), user, partition, association }),
        1 => (account_name(), user(), partition())
            .prop_map(|(account, user, partition)| AccountEdit::DeleteAssociation(Membership { account: account.into(), user, partition })),
        3 => (qos(), some_qos(), 0..3u32)
            .prop_map(|(name, preempt, priority)| AccountEdit::PutQos(Qos { name, preempt, priority, ..Qos::default() })),
        1 => qos().prop_map(AccountEdit::DeleteQos),
    ]
}

/// All the rules, by looking at every row.
fn assert_in_order(all: &Accounts) {
    let is_member = |account: &str, user: &str| {
        all.rows().any(
            |row| matches!(row, AccountRow::Member(member, _) if *member.account == *account && *member.user == *user),
        )
    };
    assert!(is_member(ROOT, ROOT) && all.qos(NORMAL_QOS).is_some());
    for row in all.rows() {
        assert!(row.named_qos().all(|name| all.all_qos().any(|qos| qos.name == *name)), "{row:?}");
        match &row {
            AccountRow::Account(name, _) => assert!(all.lineage(name).any(|(above, _)| &**above == ROOT), "{row:?}"),
            AccountRow::Member(Membership { account, user, .. }, _) => {
                assert!(all.account(account).and(all.user(user)).is_some(), "{row:?}")
            }
            AccountRow::User(name, user) => {
                assert!(is_member(&user.as_ref().unwrap().default_account, name))
            }
            AccountRow::Qos(_, qos) => assert_eq!(all.qos(&qos.as_ref().unwrap().name), qos.as_ref()),
        }
    }
    assert_eq!(Some(all.highest_qos_priority()), all.all_qos().map(|qos| qos.priority).max());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn edits_keep_every_rule_or_change_nothing(requests in prop::collection::vec(prop::collection::vec(any_edit(), 1..4), 40)) {
        let mut bench = Bench::new(FOUR_NODES);
        // A user without associations may name accounts that do not exist yet.
        for account in ["a", "b", "b"] {
            bench.submit(Ask { account: Some(account.into()), ..nodes(1, 10) });
        }
        for edits in requests {
            let before = bench.core.state().site.accounts.clone();
            let result = edit(&mut bench, edits);
            let state = bench.core.state();
            let all = &state.site.accounts;
            prop_assert!(result.is_ok() || *all == before);
            assert_in_order(all);
            for name in ["a", "b", "c"] {
                let is_below = |job: &&Job| all.lineage(job.shape.account()).skip(1).any(|(above, _)| &**above == name);
                prop_assert_eq!(state.index.tally(&Scope::Below(name.into())).jobs, state.jobs().filter(is_below).count() as u64);
            }
        }
    }
}

#[test]
fn an_edit_writes_only_the_rows_that_it_changes() {
    let mut bench = Bench::new(FOUR_NODES);
    let qos = |name: &str| AccountEdit::PutQos(Qos { name: name.into(), ..Qos::default() });
    edit(&mut bench, vec![account("lab", "root"), member("lab", "ann"), member("lab", "bo"), qos("a"), qos("b")])
        .unwrap();
    for (edit, rows) in [(member("lab", "cy"), 2), (member("lab", "cy"), 0), (AccountEdit::DeleteQos("a".into()), 1)] {
        bench.core.edit_accounts(&user(0), vec![edit]).unwrap();
        assert_eq!(bench.core.take_changes().site.len(), rows);
    }
}

#[test]
fn moving_an_account_must_not_take_those_below_it_too_deep() {
    let mut bench = Bench::new(FOUR_NODES);
    let chain = |stem: &str, length: u32| -> Vec<AccountEdit> {
        let name = |level: u32| if level == 0 { ROOT.into() } else { format!("{stem}{level}") };
        (1..=length).map(|level| account(&name(level), &name(level - 1))).collect()
    };
    edit(&mut bench, [chain("a", 20), chain("b", 12)].concat()).unwrap();
    let refusal = edit(&mut bench, vec![account("b1", "a20")]).unwrap_err();
    assert!(refusal.contains("'b12' would be below itself, or more than 32 levels down"), "{refusal}");
    edit(&mut bench, vec![account("b1", "a19")]).unwrap();
}

#[test]
fn an_account_and_its_parent_change_places_with_their_jobs() {
    let mut bench = Bench::new(FOUR_NODES);
    edit(&mut bench, vec![account("z", "root"), account("a", "z"), member("z", "user1")]).unwrap();
    bench.submit(nodes(1, 10));
    edit(&mut bench, vec![account("z", "a"), account("a", "root")]).unwrap();
    let below = |name: &str| bench.core.state().index.tally(&Scope::Below(name.into())).jobs;
    assert_eq!([below("a"), below("z")], [1, 0]);
}

/// Turns come only when something happens.
fn pass_days(bench: &mut Bench, days: u32) {
    for _ in 0..days {
        bench.wait(Span::from_days(1));
    }
}

fn has_usage(bench: &Bench, account: &str, user: &str) -> bool {
    bench.core.state().consumption.contains_key(&Consumer::Member(account.into(), user.into()))
}

fn run_a_minute(bench: &mut Bench, uid: u32, account: Option<&str>) {
    let job = bench.try_submit(uid, asking(Ask { account: account.map(Name::from), ..nodes(1, 10) })).unwrap();
    bench.wait(Span::from_mins(1));
    bench.exit(job, 0);
}

#[test]
fn the_usage_of_a_deleted_account_waits_thirty_days_for_it_to_come_back() {
    let mut bench = Bench::new(&format!("{FOUR_NODES}\nscheduling.half_life = \"0s\""));
    let add = || vec![account("lab", "root"), member("lab", "user1")];
    let delete = || vec![AccountEdit::DeleteAccount("lab".into())];
    edit(&mut bench, add()).unwrap();
    run_a_minute(&mut bench, 1, None);
    run_a_minute(&mut bench, 2, None);
    pass_days(&mut bench, 100);
    edit(&mut bench, delete()).unwrap();
    pass_days(&mut bench, 29);
    edit(&mut bench, add()).unwrap();
    pass_days(&mut bench, 5);
    edit(&mut bench, delete()).unwrap();
    pass_days(&mut bench, 29);
    assert!(has_usage(&bench, "lab", "user1"));
    pass_days(&mut bench, 3);
    assert!(!has_usage(&bench, "lab", "user1"));
    assert!(has_usage(&bench, "", "user2"), "what never fades still counts");
}

#[test]
fn usage_that_has_faded_goes_and_that_of_a_running_job_stays() {
    let mut bench = Bench::new(&format!("{FOUR_NODES}\nscheduling.half_life = \"1d\""));
    bench.core.set_jobs_per_turn(2);
    for uid in 1..=3 {
        run_a_minute(&mut bench, uid, Some("made-up").filter(|_| uid == 1));
    }
    bench.try_submit(4, asking(Ask { account: Some("made-up".into()), ..nodes(1, 1_000_000) })).unwrap();
    pass_days(&mut bench, 30);
    assert_eq!(bench.core.state().consumption.len(), 10);
    pass_days(&mut bench, 25);
    let left: Vec<&Consumer> = bench.core.state().consumption.keys().collect();
    let member = Consumer::Member("made-up".into(), "user4".into());
    assert_eq!(left, [&Consumer::Share("user4".into()), &member, &Consumer::Qos(NORMAL_QOS.into())]);
}
