//! Reading a dump of Muster's or of Slurm's, or a file in that format that was written by hand.

use muster_model::limits::MAX_TEXT_BYTES;
use muster_proto::pb;
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result};

use super::book::{AssociationKey, Book, ROOT};
use super::change;
use super::query::Entity;
use crate::view::select;

/// After a key, it says that the value is a string of JSON.
pub const ESCAPED: &str = "Escaped";
const KINDS: [&str; 6] = ["cluster", "parent", "account", "project", "user", "qos"];
const UNCLOSED: &str = "a quote is not closed before a colon or the end of the line";
/// Of Slurm's, for a QOS. Muster has none of them.
const LACKING_FLAGS: &str = "EnforceUsageThreshold NoReserve OverPartQOS PartitionMaxNodes PartitionMinNodes \
    PartitionTimeLimit Relative RequiresReservation UsageFactorSafe";
const LACKING_PREEMPT_MODES: &str = "gang suspend within priority";

pub struct Dump {
    origin: String,
    /// Each with the number of its line.
    entries: Vec<(usize, Entry)>,
}

impl Dump {
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let mut dump = Self { origin: origin.into(), entries: Vec::new() };
        let mut parent = ROOT.to_owned();
        let mut lines = (1..).zip(text.lines()).peekable();
        while let Some((number, line)) = lines.next() {
            if line.trim().is_empty() || line.trim_start().starts_with('#') {
                continue;
            }
            let mut line = line.to_owned();
            let mut entry = parse_line(&mut parent, line.trim());
            // Slurm writes a line break in a description as it is.
            while entry.as_ref().is_err_and(|failure| failure.message == UNCLOSED && line.len() < MAX_TEXT_BYTES)
                && let Some((_, rest)) = lines.next_if(|(_, next)| !begins_entry(next))
            {
                line = format!("{line}\n{rest}");
                entry = parse_line(&mut parent, line.trim());
            }
            let entry = entry.map_err(|failure| dump.placed(number, failure))?;
            dump.entries.extend(entry.map(|entry| (number, entry)));
        }
        if dump.entries.is_empty() {
            return Err(Failure::new(format!("{origin} has no Cluster, Account, User or QOS line; dump it again")));
        }
        let mut clusters = dump.entries.iter().filter(|(_, entry)| entry.entity == Entity::Cluster);
        if let Some((_, first)) = clusters.next()
            && let Some((number, _)) = clusters.find(|(_, other)| other.name != first.name)
        {
            return Err(dump.placed(*number, Failure::new("a file is of one cluster; take the others out")));
        }
        Ok(dump)
    }

    fn placed(&self, number: usize, failure: Failure) -> Failure {
        failure.within(format_args!("{}:{number}", self.origin))
    }

    pub fn has_qos(&self) -> bool {
        self.entries.iter().any(|(_, entry)| entry.entity == Entity::Qos)
    }

    pub fn add_qos(&mut self, name: &str, settings: Vec<Assignment>) {
        let at = AssociationKey::default();
        self.entries.push((0, Entry { entity: Entity::Qos, name: name.into(), at, settings, coordinated: Vec::new() }));
    }

    /// Returns a line for each setting that was left out, because Muster lacks it.
    pub fn add_to(&self, book: &mut Book) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for (number, entry) in &self.entries {
            entry.add_to(book, &mut notes).map_err(|failure| self.placed(*number, failure))?;
        }
        // A user may come before the accounts that they coordinate.
        for (number, entry) in &self.entries {
            for account in &entry.coordinated {
                change::add_coordinator(book, account, &entry.name).map_err(|failure| self.placed(*number, failure))?;
            }
        }
        Ok(notes)
    }

    /// Unsets all that the dump's lines could set, and everybody's rights: a dump says nothing of what has been taken away.
    pub fn clear_in(&self, book: &mut Book) {
        for user in book.users.values_mut().filter(|user| user.name != ROOT) {
            user.set_admin(pb::AdminLevel::None);
        }
        for (_, Entry { entity, name, at, .. }) in &self.entries {
            if *entity == Entity::Qos {
                let qos = change::ensure_qos(book, &name.to_lowercase());
                *qos = pb::Qos { name: qos.name.clone(), description: qos.name.clone(), ..Default::default() };
            } else if let Some(association) = book.associations.get_mut(at) {
                *association = at.association();
            }
            if let Some(account) = book.accounts.get_mut(&at.account).filter(|_| at.user.is_empty()) {
                account.coordinators.clear();
            }
        }
    }
}

fn begins_entry(line: &str) -> bool {
    let is_kind = |kind: &str| KINDS.contains(&kind.trim().to_lowercase().as_str());
    line.split_once('-')
        .is_some_and(|(kind, name)| is_kind(kind) && (kind.ends_with(' ') || name.starts_with([' ', '\'', '"'])))
}

/// A QOS's flags or mode of preemption without the words that Muster lacks, and those words.
fn split_lacking_words(given: &Assignment) -> (Assignment, Vec<&str>) {
    let lacking = match given.key.to_lowercase().as_str() {
        "flags" => LACKING_FLAGS,
        "preemptmode" => LACKING_PREEMPT_MODES,
        _ => return (given.clone(), Vec::new()),
    };
    let is_lacking = |word: &&str| lacking.split_whitespace().any(|own| own.eq_ignore_ascii_case(word.trim()));
    let (lacking, kept): (Vec<&str>, Vec<&str>) = given.value.split(',').partition(is_lacking);
    // A job that would have been suspended must not be ended instead.
    let is_suspended = lacking.iter().any(|word| word.trim().eq_ignore_ascii_case("suspend"));
    (Assignment { value: if is_suspended { "off".into() } else { kept.join(",") }, ..given.clone() }, lacking)
}

/// A line about a cluster, an account, a user or a QOS.
struct Entry {
    entity: Entity,
    name: String,
    at: AssociationKey,
    settings: Vec<Assignment>,
    coordinated: Vec<String>,
}

impl Entry {
    fn add_to(&self, book: &mut Book, notes: &mut Vec<String>) -> Result {
        let Self { entity, name, at, settings, .. } = self;
        let (settings, lacking): (Vec<_>, Vec<_>) =
            settings.iter().partition(|given| change::is_supported(*entity, &given.key));
        let mut leave_out =
            |key: &str, value: &str| notes.push(format!("{key}={value} of {name} is left out: it is not supported"));
        lacking.into_iter().for_each(|given| leave_out(&given.key, &given.value));
        if *entity == Entity::Qos {
            let qos = change::ensure_qos(book, &name.to_lowercase());
            settings.into_iter().map(split_lacking_words).try_for_each(|(given, lacking)| {
                lacking.into_iter().for_each(|word| leave_out(&given.key, word));
                change::set_on_qos(qos, &given)
            })
        } else if change::ensure(book, at)? {
            change::set_on_new(book, at, settings)
        } else {
            settings.into_iter().try_for_each(|given| change::set_on(book, at, given))
        }
    }
}

fn wrong_line() -> Failure {
    Failure::new("a line is Cluster, Parent, Account, User or QOS, then \" - \" and a name")
}

/// A `Parent` line only changes `parent`.
fn parse_line(parent: &mut String, line: &str) -> Result<Option<Entry>> {
    let (kind, rest) = line.split_once('-').ok_or_else(wrong_line)?;
    let items = split_items(rest.trim_start())?;
    let (name, items) = items.split_first().ok_or_else(wrong_line)?;
    let name = name.trim();
    let mut settings = parse_settings(items)?;
    let mut take = |key: &str| -> Vec<String> {
        let given = settings.extract_if(.., |given| abbreviates(&given.key, key, 4));
        given.flat_map(|given| select::lower_words(&given.value)).map(|word| word.trim().into()).collect()
    };
    let mut coordinated = Vec::new();
    let (entity, at) = match kind.trim().to_lowercase().as_str() {
        "parent" if !items.is_empty() => {
            return Err(Failure::new("a Parent line has only a name; put the settings on that account's own line"));
        }
        "parent" => {
            *parent = name.to_lowercase();
            return Ok(None);
        }
        "cluster" => (Entity::Cluster, AssociationKey::of_account(ROOT)),
        "account" | "project" => {
            if let Some(other) = take("Parent").iter().find(|named| *named != parent) {
                return Err(Failure::new(format!("this is below Parent - {parent}; put it below Parent - {other}")));
            }
            settings.push(Assignment::new("Parent", parent));
            (Entity::Account, AssociationKey::new(name, "", ""))
        }
        "user" => {
            coordinated = take("Coordinators");
            let partitions = take("Partition");
            if partitions.len() > 1 {
                return Err(Failure::new("a User line is for one partition; write a line for each"));
            }
            (Entity::User, AssociationKey::new(parent, name, &partitions.concat()))
        }
        "qos" => (Entity::Qos, AssociationKey::default()),
        _ => return Err(wrong_line()),
    };
    Ok(Some(Entry { entity, name: name.into(), at, settings, coordinated }))
}

/// Splits at the colons outside quotes. Slurm writes an apostrophe as it is, so a quote counts only round a whole value,
/// or next to another.
fn split_items(text: &str) -> Result<Vec<String>> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut quote = None;
    let mut may_open = true;
    for (at, c) in text.char_indices() {
        let rest = &text[at + c.len_utf8()..];
        let ends_item = || rest.trim_start().chars().next().is_none_or(|next| next == ':');
        match (quote, c) {
            (Some(open), _) if c == open && (rest.starts_with(['\'', '"']) || ends_item()) => {
                (quote, may_open) = (None, true)
            }
            (Some(_), _) => item.push(c),
            (None, '\'' | '"') if may_open => quote = Some(c),
            (None, ':') => {
                items.push(std::mem::take(&mut item));
                may_open = true;
            }
            (None, _) if may_open && c.is_whitespace() => {}
            (None, _) => {
                may_open = c == '=' && !item.contains('=');
                item.push(c);
            }
        }
    }
    if quote.is_some() {
        return Err(Failure::new(UNCLOSED));
    }
    items.push(item);
    items.retain(|item| !item.trim().is_empty());
    Ok(items)
}

/// `items` have lost their quotes.
fn parse_settings(items: &[String]) -> Result<Vec<Assignment>> {
    let mut settings: Vec<Assignment> = Vec::new();
    for item in items {
        match (item.split_once('='), settings.last_mut()) {
            // The colon of a time or of a type of GPU that has no quotes.
            (None, Some(last)) if item.trim().bytes().all(|byte| byte.is_ascii_digit()) => {
                last.value = format!("{}:{item}", last.value)
            }
            (_, Some(last)) if ends_in_a_resource(last) => last.value = format!("{}:{item}", last.value),
            (Some((key, value)), _) => {
                let given = Assignment::parse(&format!("{}=", key.trim())).ok_or_else(wrong_line)?;
                settings.push(Assignment { value: value.into(), ..given });
            }
            (None, _) => {
                return Err(Failure::new(format!("{item:?} is not KEY=VALUE; put a value that has a colon in quotes")));
            }
        }
    }
    for given in &mut settings {
        if let Some(key) = given.key.strip_suffix(ESCAPED) {
            let text: String = serde_json::from_str(&given.value).map_err(|_| given.wrong("a string of JSON"))?;
            *given = Assignment::new(key, &text);
        } else if !["Description", "Organization"].iter().any(|text| abbreviates(&given.key, text, 3)) {
            given.value = given.value.trim().into();
        }
    }
    Ok(settings)
}

/// As `GrpTRES=cpu=8,gres/gpu` does, whose type and count have yet to come.
fn ends_in_a_resource(given: &Assignment) -> bool {
    let last = given.value.rsplit(',').next().unwrap_or_default();
    let is_list = given.key.to_uppercase().contains("TRES");
    is_list && last.starts_with("gres/") && !last.contains('=')
}
