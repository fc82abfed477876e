//! A command fetches only a part of the book, and does with that just what it would do with the whole.

use muster_core::domain::{Accounts, Association, Qos};
use muster_core::verbs::{AccountEdit, Caller};
use muster_model::{Timestamp, Uid};
use proptest::prelude::*;
use proptest::sample::select;

use super::fields::Line;
use super::show;
use muster_frontend::accounts::book::Book;
use muster_frontend::accounts::change;
use muster_frontend::accounts::part::{Verb, needed};
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::json::accounts::Memberships;
use muster_proto::pb::AccountsFilter;

fn accounts() -> Accounts {
    let mut edits = Vec::new();
    for (name, preempt) in [("low", vec![]), ("high", vec!["low".into()])] {
        edits.push(AccountEdit::PutQos(Qos { name: name.into(), preempt, ..Qos::default() }));
    }
    let level = |qos: &str| Association { qos: qos.split_whitespace().map(Into::into).collect(), ..Default::default() };
    for (name, parent, qos) in [("a", "root", "low"), ("b", "a", ""), ("c", "b", "high low"), ("d", "root", "high")] {
        let (description, organization) = Default::default();
        edits.push(AccountEdit::PutAccount {
            name: name.into(),
            description,
            organization,
            parent: Some(parent.into()),
        });
        edits.push(AccountEdit::PutAssociation {
            account: name.into(),
            user: None,
            partition: None,
            association: level(qos),
        });
    }
    for (user, account, qos) in
        [("ann", "a", ""), ("ann", "c", "low"), ("ann", "d", ""), ("Ann", "b", ""), ("bo", "c", ""), ("cy", "d", "")]
    {
        let association = level(qos);
        edits.push(AccountEdit::PutAssociation {
            account: account.into(),
            user: Some(user.into()),
            partition: None,
            association,
        });
    }
    let mut core = muster_core::Core::recover(Default::default(), [], Uid::ROOT, Timestamp(0));
    let user = muster_core::domain::Owner { uid: Uid::ROOT, gid: Default::default(), name: "root".into() };
    core.edit_accounts(&Caller { user, groups: Vec::new(), launched_node: None }, edits).unwrap();
    core.state().site.accounts.clone()
}

/// What the command would print and send.
fn outcome(all: &Accounts, filter: &AccountsFilter, verb: Verb, query: &Query) -> String {
    let before = Book::new(muster_wire::accounts::accounts("lab", all, filter).remove(0));
    let mut after = before.clone();
    let found = match verb {
        Verb::Add => change::add(&mut after, query),
        Verb::Modify => change::modify(&mut after, query),
        Verb::Delete => change::delete(&mut after, query),
        Verb::Show => {
            let listed = if query.entity == Entity::User {
                Memberships::of_users(&before)
            } else {
                Memberships::of_accounts(&before)
            };
            // In JSON an account or a user has all its associations, whatever the conditions.
            let owners = |line: &Line| {
                let name = line.user.as_ref().map(|user| &user.name).or(line.account.as_ref().map(|one| &one.name));
                serde_json::to_string(&listed.of(name.filter(|_| line.association.is_none())?)).ok()
            };
            let in_json = show::lines(&before, query, false).map(|lines| lines.iter().map(owners).collect::<Vec<_>>());
            return format!("{:?} {in_json:?}", show::lines(&before, query, true));
        }
    };
    let edits = after.edits_since(&before);
    format!("{found:?} {edits:?} {:?}", edits.iter().map(|edit| before.describe(edit)).collect::<Vec<_>>())
}

const NAMES: &[&str] = &["", "", "a", "b", "c,d", "new", "root", "ann", "Ann", "bo,cy", "low", "high,new", "lab"];
const TERMS: &[&str] = &[
    "account=a",
    "acct=c,d",
    "account=",
    "user=ann",
    "user=BO",
    "user=",
    "parent=a",
    "parent=d",
    "qos=low",
    "defaultaccount=d",
    "WithSubAccounts",
    "OnlyDefaults",
];
const SETTINGS: &[&str] = &["parent=d", "qos+=high", "qos-=low", "maxjobs=3", "defaultaccount=c", "priority=2"];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_command_does_with_its_part_what_it_would_with_the_whole(
        verb in select(&[Verb::Show, Verb::Add, Verb::Modify, Verb::Delete][..]),
        entity in select(&["account", "account", "user", "user", "assoc", "qos", "cluster"][..]),
        names in select(NAMES),
        terms in prop::collection::vec(select(TERMS), 0..3),
        settings in prop::collection::vec(select(SETTINGS), 0..3),
    ) {
        static ALL: std::sync::LazyLock<Accounts> = std::sync::LazyLock::new(accounts);
        let line = format!("{entity} {names} {} set {}", terms.join(" "), settings.join(" "));
        let words: Vec<String> = line.split_whitespace().map(String::from).collect();
        let Ok(query) = Query::parse(&words) else { return Ok(()) };
        let whole = outcome(&ALL, &AccountsFilter::default(), verb, &query);
        prop_assert_eq!(outcome(&ALL, &needed(verb, &query), verb, &query), whole, "{:?} {}", verb, line);
    }
}

#[test]
fn a_command_on_one_thing_fetches_only_that_and_what_is_above_it() {
    let all = accounts();
    for (verb, line, expected) in [
        (Verb::Add, "account new", "root:"),
        (Verb::Add, "user ann account=b", "a: b: root: b:Ann"),
        (Verb::Modify, "account d set maxjobs=1", "d: root:"),
        (Verb::Modify, "user ann where account=d set maxjobs=1", "d: root: d:ann"),
        (Verb::Delete, "user cy", "d: root: d:cy"),
        (Verb::Show, "qos low", "root:"),
    ] {
        let query = Query::parse(&line.split(' ').map(String::from).collect::<Vec<_>>()).unwrap();
        let page = muster_wire::accounts::accounts("lab", &all, &needed(verb, &query)).remove(0);
        let found: Vec<_> = page.associations.iter().map(|one| format!("{}:{}", one.account, one.user)).collect();
        assert_eq!(found.join(" "), expected, "{line}");
    }
}

#[test]
fn a_line_that_could_be_read_in_two_ways_is_refused() {
    let load = |text: &str| {
        let mut book = super::Book::new(Default::default());
        muster_frontend::accounts::change::ensure(
            &mut book,
            &muster_frontend::accounts::book::AssociationKey::of_account("root"),
        )
        .ok();
        super::load::add_text(&mut book, "file", text)
            .map(|()| super::dump::text(&book))
            .map_err(|failure| failure.message)
    };
    for line in [
        "Account - x:Description=Bob's lab:MaxJobs=3:Organization=Al's",
        "Account - 'x':Description='Bob's lab':MaxJobs=3",
    ] {
        let dump = load(line).unwrap();
        assert!(dump.contains(r#"Description='Bob'"'"'s lab'"#) && dump.contains("MaxJobs=3"), "{dump}");
    }
    for (text, cause) in [
        ("Account - x:Description='it:MaxJobs=3", "not closed"),
        ("Account - x:Description=lab:MaxJobs 3", "not KEY=VALUE"),
        ("Account - x\nParent - x:MaxJobs=3", "only a name"),
        ("Account - x\nAccount - y:Parent=x", "below Parent - x"),
        ("Cluster - a\nCluster - b", "one cluster"),
        ("Account - x:QOS=normal\nAccount - x:QOS=-normal", "no QOS"),
    ] {
        assert!(load(text).unwrap_err().contains(cause), "{text}");
    }
}
