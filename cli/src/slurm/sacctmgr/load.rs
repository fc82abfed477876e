//! `sacctmgr load`: a dump of Muster's or of Slurm's, or a file in that format that was written by hand.

use muster_frontend::accounts::book::{AssociationKey, Book, ROOT};
use muster_frontend::accounts::change;
use muster_frontend::accounts::query::Entity;
use muster_slurm::keys::{Assignment, abbreviates};
use muster_slurm::{Failure, Result};

use crate::view::select;
use crate::{files, output};

/// After a key, it says that the value is a string of JSON.
pub const ESCAPED: &str = "Escaped";

/// The value of `File=`, and the words that are not that.
pub fn split_words(words: &[String]) -> (Option<String>, Vec<&String>) {
    let file = |word: &String| Assignment::parse(word).filter(|given| abbreviates(&given.key, "File", 1));
    (words.iter().find_map(file).map(|given| given.value), words.iter().filter(|word| file(word).is_none()).collect())
}

pub fn run(book: &mut Book, words: &[String]) -> Result<bool> {
    let path = match split_words(words) {
        (Some(path), rest) if rest.is_empty() => path,
        (None, rest) if rest.len() == 1 => rest[0].clone(),
        _ => return Err(Failure::new("load takes one file, and only ever adds to what there is")),
    };
    add_text(book, &path, &files::read_exact_text(&path)?)?;
    Ok(true)
}

/// Adds what the file has to the book. What Muster lacks is left out, with a warning.
pub fn add_text(book: &mut Book, path: &str, text: &str) -> Result {
    let placed = |number: usize, failure: Failure| failure.within(format_args!("{path}:{number}"));
    let mut parent = ROOT.to_owned();
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            let entry = parse_line(&mut parent, line).map_err(|failure| placed(number, failure))?;
            entries.extend(entry.map(|entry| (number, entry)));
        }
    }
    if entries.is_empty() {
        return Err(Failure::new(format!("{path} has no Cluster, Account, User or QOS line; dump it again")));
    }
    let mut clusters = entries.iter().filter(|(_, entry)| entry.entity == Entity::Cluster);
    if let Some((_, first)) = clusters.next()
        && let Some((number, _)) = clusters.find(|(_, other)| other.name != first.name)
    {
        return Err(placed(*number, Failure::new("a file is of one cluster; take the others out")));
    }
    for (number, entry) in &entries {
        entry.add_to(book).map_err(|failure| placed(*number, failure))?;
    }
    // A user may come before the accounts that they coordinate.
    for (number, entry) in &entries {
        for account in &entry.coordinated {
            change::add_coordinator(book, account, &entry.name).map_err(|failure| placed(*number, failure))?;
        }
    }
    Ok(())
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
    fn add_to(&self, book: &mut Book) -> Result {
        let Self { entity, name, at, settings, .. } = self;
        let (settings, lacking): (Vec<_>, Vec<_>) =
            settings.iter().partition(|given| change::is_supported(*entity, &given.key));
        for given in lacking {
            output::warn(format_args!("{}={} of {name} is left out: it is not supported", given.key, given.value));
        }
        if *entity == Entity::Qos {
            let qos = change::ensure_qos(book, &name.to_lowercase());
            settings.into_iter().try_for_each(|given| change::set_on_qos(qos, given))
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
        return Err(Failure::new("a quote is not closed before a colon or the end of the line"));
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
