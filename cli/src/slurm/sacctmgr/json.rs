//! `sacctmgr --json show`.

use muster_frontend::accounts::book::Book;
use muster_frontend::accounts::query::{Entity, Query};
use muster_frontend::json::Tres;
use muster_frontend::json::accounts::{self as json, Memberships};
use muster_frontend::json::documents::{Accounts, Associations, Clusters, QosList, TresList, Users};
use muster_slurm::Result;

use super::fields::Line;
use crate::rpc::Controller;
use crate::table::json::Notation;

pub fn print(notation: Notation, book: &Book, query: &Query, lines: &[Line]) -> Result {
    let cluster = &book.cluster;
    let lines = lines.iter();
    let with_coordinators = query.has("WithCoord");
    match query.entity {
        Entity::Account => {
            let memberships = Memberships::of_accounts(book);
            let all = lines.filter_map(|line| line.account.as_ref());
            let describe = |account: &muster_proto::pb::Account| {
                let coordinators =
                    if with_coordinators { book.coordinators_of(&account.name) } else { Default::default() };
                json::account(account, memberships.of(&account.name), &coordinators)
            };
            notation.print(cluster, Accounts::of(all.map(describe)));
        }
        Entity::User => {
            let memberships = Memberships::of_users(book);
            let coordinated = if with_coordinators { book.coordinated_accounts() } else { Default::default() };
            let all = lines.filter_map(|line| line.user.as_ref());
            notation.print(
                cluster,
                Users::of(all.map(|user| {
                    json::user(user, memberships.of(&user.name), coordinated.get(user.name.as_str()), notation.version)
                })),
            );
        }
        Entity::Association | Entity::Coordinator => {
            let all = lines.filter_map(|line| line.association.as_ref());
            notation.print(cluster, Associations::of(all.map(|association| json::association(book, association))));
        }
        Entity::Cluster => {
            let whole = Controller::connect()?.cluster()?;
            notation.print(cluster, Clusters::of(lines.map(|_| json::cluster(&whole, notation.version))));
        }
        Entity::Qos => notation.print(cluster, QosList::of(lines.filter_map(|line| line.qos.as_ref()).map(json::qos))),
        Entity::Tres => {
            let all = lines.filter_map(|line| line.tres.as_deref());
            notation.print(cluster, TresList::of(all.map(|name| Tres::new(name, 0))));
        }
    }
    Ok(())
}
