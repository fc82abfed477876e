//! What follows a verb of `sacctmgr`: an entity, names, conditions, settings and a format.

use std::collections::BTreeSet;

use muster_proto::pb;
use muster_slurm::keys::{self, Assignment};
use muster_slurm::{Failure, Result};

use super::book::Book;
use crate::view::select;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entity {
    Account,
    Association,
    Cluster,
    Coordinator,
    Qos,
    Tres,
    User,
}

const ENTITIES: [(&str, Entity); 7] = [
    ("accounts acct", Entity::Account),
    ("associations", Entity::Association),
    ("clusters", Entity::Cluster),
    ("coordinators", Entity::Coordinator),
    ("qos", Entity::Qos),
    ("tres", Entity::Tres),
    ("users", Entity::User),
];

/// The words that are not names, each with the fewest letters by which it may be called. The last four ask for
/// things that do not exist here, and so add nothing.
const FLAGS: [(&str, usize); 10] = [
    ("WithAssoc", 5),
    ("WithSubAccounts", 5),
    ("Tree", 4),
    ("OnlyDefaults", 5),
    ("WithCoord", 5),
    ("WOPLimits", 4),
    ("WOLimits", 3),
    ("WOPInfo", 4),
    ("WithDeleted", 5),
    ("WithRawQOSLevel", 5),
];

pub struct Query {
    pub entity: Entity,
    pub names: Vec<String>,
    /// Before `set`: the conditions, or for `add` the settings.
    pub terms: Vec<Assignment>,
    pub settings: Vec<Assignment>,
    pub format: Vec<String>,
    flags: Vec<&'static str>,
}

impl Query {
    pub fn new(entity: Entity) -> Self {
        Self {
            entity,
            names: Vec::new(),
            terms: Vec::new(),
            settings: Vec::new(),
            format: Vec::new(),
            flags: Vec::new(),
        }
    }

    pub fn parse(words: &[String]) -> Result<Self> {
        let word = words.first().map_or("", String::as_str);
        let (own_names, entity) = keys::find(&ENTITIES, |(names, _)| names, word).ok_or_else(|| {
            Failure::new(format!(
                "No valid entity {word:?}: there are account, association, user, coordinator, qos, cluster, tres and event"
            ))
        })?;
        let mut query = Self::new(*entity);
        let mut setting = false;
        for word in &words[1..] {
            let is = |key: &str, names: &str| names.split(' ').any(|name| keys::abbreviates(key, name, 3));
            match Assignment::parse(word) {
                Some(given) if is(&given.key, "Format") => query.format.push(given.value),
                Some(given) if setting => query.settings.push(given),
                Some(given)
                    if is(&given.key, "Names")
                        || (is(&given.key, own_names) && *entity != Entity::Association)
                        || (is(&given.key, "Users") && *entity == Entity::Coordinator) =>
                {
                    query.add_names(&given.value)?;
                }
                Some(given) => query.terms.push(given),
                None if word.eq_ignore_ascii_case("set") => setting = true,
                None if word.eq_ignore_ascii_case("where") => setting = false,
                None => match FLAGS.iter().find(|(flag, least)| keys::abbreviates(word, flag, *least)) {
                    Some((flag, _)) => query.flags.push(flag),
                    None if setting => {
                        return Err(Failure::new(format!("Unknown option: {word}; write KEY=VALUE after set")));
                    }
                    None => query.add_names(word)?,
                },
            }
        }
        let mut columns = query.format.iter().flat_map(|format| format.split([',', '%']));
        if columns.any(|column| keys::abbreviates(column.trim(), "Coordinators", 3)) {
            query.ask_for_coordinators();
        }
        Ok(query)
    }

    pub fn ask_for_coordinators(&mut self) {
        self.flags.push("WithCoord");
    }

    /// An empty name is refused, since it would widen a change to everything.
    pub fn add_names(&mut self, list: &str) -> Result {
        let names = if matches!(self.entity, Entity::User | Entity::Coordinator) {
            select::words(list)
        } else {
            select::lower_words(list)
        };
        if names.is_empty() { Err(Failure::new("a name is empty")) } else { select::add(&mut self.names, names) }
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    pub fn names_include(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|named| named == name)
    }

    /// The values of which a row must have one under a condition. With none, that condition does not narrow the choice.
    pub fn wanted(&self, condition: &str) -> Vec<String> {
        let is_meant = |term: &&Assignment| {
            keys::find(CONDITIONS, |(names, _)| names, &term.key).is_some_and(|(names, _)| names.starts_with(condition))
        };
        self.terms.iter().find(is_meant).map(|term| select::lower_words(&term.value)).unwrap_or_default()
    }

    /// The associations that the names and conditions choose, with their depths, in the order of the tree.
    pub fn associations<'a>(&self, book: &'a Book) -> Result<Vec<(usize, &'a pb::Association)>> {
        let mut tests = Vec::new();
        for term in &self.terms {
            let condition = keys::find(CONDITIONS, |(names, _)| names, &term.key);
            let (_, values) =
                condition.ok_or_else(|| Failure::new(format!("Unknown condition: {}={}", term.key, term.value)))?;
            let wanted = select::lower_words(&term.value).into_iter().collect();
            tests.push((values, wanted, keys::abbreviates(&term.key, "Accounts", 1)));
        }
        let names: BTreeSet<&String> = self.names.iter().collect();
        let is_named = |name: &String| names.is_empty() || names.contains(name);
        let mut rows = book.tree();
        rows.retain(|(_, row)| {
            let named = match self.entity {
                Entity::User => !row.user.is_empty() && is_named(&row.user),
                Entity::Account | Entity::Association => is_named(&row.account),
                _ => is_named(&book.cluster),
            };
            let is_default = book.users.get(&row.user).is_some_and(|user| user.default_account == row.account);
            let passes = |(values, wanted, of_account): &(&Values, BTreeSet<String>, bool)| {
                let mut values = values(book, row);
                if *of_account && self.has("WithSubAccounts") {
                    values.extend(book.lineage(&row.account).map(|account| account.name.clone()));
                }
                values
                    .iter()
                    .any(|value| wanted.contains(&value.to_lowercase()) || (value.is_empty() && wanted.is_empty()))
            };
            named && (is_default || !self.has("OnlyDefaults")) && tests.iter().all(passes)
        });
        Ok(rows)
    }
}

/// What an association has under a condition's key.
type Values = fn(&Book, &pb::Association) -> Vec<String>;

const CONDITIONS: &[(&str, Values)] = &[
    ("Accounts Acct", |_, row| vec![row.account.clone()]),
    ("Users", |_, row| vec![row.user.clone()]),
    ("Clusters", |book, _| vec![book.cluster.clone()]),
    ("Parents", |book, row| {
        book.accounts.get(&row.account).map(|account| account.parent.clone()).into_iter().collect()
    }),
    ("Partitions", |_, row| vec![row.partition.clone()]),
    ("QOSLevel", |book, row| book.resolved(row).qos),
    ("DefaultAccount", |book, row| {
        book.users.get(&row.user).map(|user| user.default_account.clone()).into_iter().collect()
    }),
    ("DefaultQOS", |book, row| vec![book.resolved(row).default_qos]),
    ("Descriptions", |book, row| {
        book.accounts.get(&row.account).map(|account| account.description.clone()).into_iter().collect()
    }),
    ("Organizations", |book, row| {
        book.accounts.get(&row.account).map(|account| account.organization.clone()).into_iter().collect()
    }),
    ("AdminLevel", |book, row| {
        let level = book.users.get(&row.user).map(super::admin_level).unwrap_or_default();
        vec![level.into(), level.replace("istrator", "")]
    }),
];
