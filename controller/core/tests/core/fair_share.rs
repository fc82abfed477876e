//! The fair-share tree.

use muster_core::domain::*;
use muster_core::sched::fair_tree::{self, Row};
use muster_core::verbs::AccountEdit;
use muster_model::{PARENT_SHARES, Span};

use crate::bench::*;

/// Accounts as (name, parent, shares), and their members as (uid, account, shares, minutes on one node).
fn tree(accounts: &[(&str, &str, u32)], members: &[(u32, &str, u32, u64)]) -> Vec<Row> {
    let mut bench = Bench::new(&format!("{FOUR_NODES}\nscheduling.half_life = \"36500d\""));
    let association = |account: &str, user: Option<Name>, shares| AccountEdit::PutAssociation {
        account: account.into(),
        user,
        partition: None,
        association: Association { shares, ..Association::default() },
    };
    let mut edits = Vec::new();
    for &(name, parent, shares) in accounts {
        let parent = Some(parent.into());
        edits.push(AccountEdit::PutAccount {
            name: name.into(),
            description: "".into(),
            organization: "".into(),
            parent,
        });
        edits.push(association(name, None, shares));
    }
    for &(uid, account, shares, _) in members {
        let name = user(uid).user.name;
        edits.push(AccountEdit::PutUser(name.clone(), User { default_account: account.into(), role: Role::User }));
        edits.push(association(account, Some(name), shares));
    }
    bench.core.edit_accounts(&user(0), edits).unwrap();
    for &(uid, _, _, used) in members {
        let job = bench.try_submit(uid, JobRequest { ask: nodes(1, 100), ..JobRequest::default() }).unwrap();
        bench.wait(Span::from_mins(used));
        bench.exit(job, 0);
    }
    fair_tree::Inputs::of(bench.core.state(), bench.core.now()).rows()
}

fn member(rows: &[Row], uid: u32) -> &Row {
    rows.iter().find(|row| row.user == Some(user(uid).user.name)).unwrap()
}

#[test]
fn users_with_their_parents_share_tie_and_take_none_from_the_others() {
    let members = [(1, "lab", PARENT_SHARES, 30), (2, "lab", PARENT_SHARES, 1), (3, "lab", 1, 5), (4, "lab", 3, 5)];
    let rows = tree(&[("lab", "root", 3)], &members);
    // Root's own member has used nothing, and is first of the five.
    assert_eq!([1, 2, 3, 4].map(|uid| member(&rows, uid).factor), [0.8, 0.8, 0.2, 0.4]);
    assert_eq!([1, 2, 3, 4].map(|uid| member(&rows, uid).normal_shares), [0.75, 0.75, 0.25, 0.75]);
}

#[test]
fn what_is_under_an_account_with_its_parents_share_competes_one_level_up() {
    let accounts = [("lab", "root", 1), ("project", "lab", PARENT_SHARES), ("inner", "project", PARENT_SHARES)];
    let rows = tree(&accounts, &[(1, "project", 1, 1), (2, "lab", 1, 5), (3, "inner", 2, 34)]);
    assert_eq!([1, 2, 3].map(|uid| member(&rows, uid).factor), [0.75, 0.5, 0.25]);
    assert_eq!([1, 2, 3].map(|uid| member(&rows, uid).normal_shares), [0.25, 0.25, 0.5]);
    assert!((member(&rows, 3).effective_usage - 0.85).abs() < 1e-3);
}
