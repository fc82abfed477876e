//! Accounts, users, QOS and their limits.

use muster_frontend::accounts::book::{AssociationKey, Book, ROOT};
use muster_frontend::accounts::dump::Dump;
use muster_frontend::accounts::{change, limits};
use muster_proto::pb;
use muster_slurm::keys::Assignment;
use muster_slurm::{Failure, Result};

use super::Section;
use super::slurm::Slurm;
use crate::output;
use crate::rpc::Controller;

const TITLE: &str = "Accounts";
const ORIGIN: &str = "Slurm's `sacctmgr dump`";

/// `None` for a Slurm that has no database.
pub struct Accounts(Option<Dump>);

impl Accounts {
    pub fn read(slurm: &Slurm) -> Result<Self> {
        if !slurm.has_accounting() {
            return Ok(Self(None));
        }
        let failed = |cause: std::io::Error| Failure::new(format!("cannot keep {ORIGIN} in a temporary file: {cause}"));
        let file = tempfile::NamedTempFile::new().map_err(failed)?;
        slurm.output("sacctmgr", ["dump", slurm.cluster(), &format!("file={}", file.path().display())])?;
        let text = std::fs::read(file.path()).map_err(failed)?;
        let mut dump = Dump::parse(ORIGIN, &String::from_utf8_lossy(&text)).map_err(|failure| match file.keep() {
            Ok((_, path)) => {
                Failure::new(format!("{failure}. The dump is in {}; mend that entry in Slurm", path.display()))
            }
            Err(_) => failure,
        })?;
        if !dump.has_qos() {
            add_qos(slurm, &mut dump)?;
        }
        Ok(Self(Some(dump)))
    }

    pub fn section(&self, controller: Option<&Controller>) -> Result<Section> {
        let Some(dump) = &self.0 else {
            return Ok(Section {
                title: TITLE,
                summary: "none, since Slurm has no slurmdbd.".into(),
                notes: Vec::new(),
            });
        };
        let mut slurm = Book::new(pb::Accounts::default());
        change::ensure(&mut slurm, &AssociationKey::of_account(ROOT))?;
        let mut notes = dump.add_to(&mut slurm)?;
        let mut summary = format!(
            "{} accounts, {} users and {} QOS, with their limits and shares.",
            slurm.accounts.len(),
            slurm.users.len(),
            slurm.qos.len()
        );
        if let Some(controller) = controller {
            let (own, edits) = edits(dump, controller)?;
            summary += &format!(" That makes {} changes here.", edits.len());
            // In a new cluster all is added, and nothing is lost.
            let changed = edits.iter().map(|edit| own.describe(edit)).filter(|line| !line.starts_with(" Adding"));
            notes.extend(changed.map(|line| format!("to be as in Slurm: {}", line.trim())));
            let associations =
                own.associations.keys().filter(|key| !slurm.associations.contains_key(key)).map(describe);
            let qos = own.qos.iter().filter(|qos| !slurm.qos.iter().any(|theirs| theirs.name == qos.name));
            let own_only = associations.chain(qos.map(|qos| format!("the QOS {}", qos.name)));
            notes.extend(
                own_only.map(|what| format!("{what} is not in Slurm, and stays; `muster sacctmgr delete` removes it")),
            );
        }
        Ok(Section { title: TITLE, summary, notes })
    }

    pub fn carry_over(&self, controller: &Controller) -> Result {
        let Some(dump) = &self.0 else { return Ok(()) };
        let (_, edits) = edits(dump, controller)?;
        if !edits.is_empty() {
            controller.edit_accounts(&edits)?;
        }
        output::say(format_args!("Made {} changes to accounts, users and QOS.", edits.len()));
        limits::warnings(&edits, &controller.cluster()?).into_iter().for_each(output::warn);
        Ok(())
    }
}

fn describe(AssociationKey { account, user, partition }: &AssociationKey) -> String {
    match (user.as_str(), partition.as_str()) {
        ("", _) => format!("the account {account}"),
        (_, "") => format!("{user} in the account {account}"),
        _ => format!("{user} in the account {account}, for the partition {partition},"),
    }
}

/// The controller's book, and what makes all that Slurm has in it as Slurm has it.
fn edits(dump: &Dump, controller: &Controller) -> Result<(Book, Vec<pb::account_edit::Edit>)> {
    let before = controller.book(&pb::AccountsFilter::default())?;
    let mut after = before.clone();
    dump.clear_in(&mut after);
    dump.add_to(&mut after)?;
    let edits = after.edits_since(&before);
    Ok((before, edits))
}

/// The dump of 22.05 and earlier releases has none.
fn add_qos(slurm: &Slurm, dump: &mut Dump) -> Result {
    let usual = slurm.output("sacctmgr", ["--parsable2", "show", "qos"])?;
    // These are shown only when asked for.
    let factor = if slurm.setting("SLURM_VERSION") < "21" { "" } else { ",LimitFactor" };
    let format = format!("format=MaxJobsAccruePU,MaxJobsAccruePA,GrpJobsAccrue{factor}");
    let others = slurm.output("sacctmgr", ["--parsable2", "show", "qos", &format])?;
    let mut rows = usual.lines().zip(others.lines()).map(|(usual, others)| usual.split('|').chain(others.split('|')));
    let keys: Vec<&str> = rows.next().into_iter().flatten().collect();
    for mut cells in rows {
        let Some(name) = cells.next() else { continue };
        let set = keys.iter().skip(1).zip(cells).filter(|(_, value)| !value.is_empty());
        let mut settings: Vec<Assignment> = set.map(|(key, value)| Assignment::new(key, value)).collect();
        // By itself, since it may have any character.
        let only = format!("name={name}");
        let text =
            slurm.output("sacctmgr", ["--parsable2", "--noheader", "show", "qos", &only, "format=Description"])?;
        settings.push(Assignment::new("Description", text.strip_suffix('\n').unwrap_or(&text)));
        dump.add_qos(name, settings);
    }
    Ok(())
}
