//! `scrontab`: installs, shows, edits and removes a user's table of recurring jobs.

mod table;

use std::ffi::OsString;
use std::io::{IsTerminal, Read, Write};
use std::process::Command;

use muster_model::limits::MAX_CRONTAB_BYTES;
use muster_proto::pb;
use muster_slurm::option::{Opt, help, no_effect, set, usage, version};
use muster_slurm::{Failure, Result};
use nix::unistd::{Uid, User};

use crate::rpc::Controller;
use crate::syntax::Syntax;
use crate::{files, names, output};

const FIRST_TABLE: &str = "\
# Each entry is a job: minute, hour, day of the month, month, day of the week, and a command.
# Lines that begin with #SCRON give sbatch's options to the next entry. For example:
#
# #SCRON --time=30 --output=nightly.log --open-mode=append
# 30 2 * * * ./nightly
";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Edit,
    List,
    Remove,
}

#[derive(Default)]
pub struct Options {
    mode: Option<Mode>,
    uid: Option<u32>,
}

impl Options {
    fn choose(&mut self, mode: Mode) -> Result {
        if *self.mode.get_or_insert(mode) == mode { Ok(()) } else { Err(Failure::new("give one of -e, -l and -r")) }
    }
}

type Row = Opt<Options>;

const OPTIONS: &[Row] = &[
    Row::works("-e, --edit", "edit the table with $VISUAL or $EDITOR; the default", |o, _| o.choose(Mode::Edit)),
    Row::works("-l, --list", "print it", |o, _| o.choose(Mode::List)),
    Row::works("-r, --remove", "remove it; jobs that are running go on to their end", |o, _| o.choose(Mode::Remove)),
    Row::works("-u, --user=USER", "with -l or -r, another user's (administrators)", |o, v| {
        set(&mut o.uid, names::uid_of(v)?)
    }),
    no_effect("-v, --verbose", "there is nothing more to say"),
    help("-h, --help"),
    usage(),
    version(),
];

pub static SYNTAX: Syntax<Options> =
    Syntax::new("scrontab", "[FILE|-]", "Install, show, edit or remove a table of recurring jobs.", &[OPTIONS]);

pub fn run(args: &[OsString]) -> Result {
    let mut options = Options::default();
    let operands = SYNTAX.parse(&mut options, args)?;
    let uid = options.uid.unwrap_or_else(names::own_uid);
    let controller = Controller::connect()?;
    match (options.mode, &operands[..]) {
        (Some(Mode::List), []) => list(&controller, uid),
        (Some(Mode::Remove), []) => install(&controller, uid, String::new()),
        (Some(Mode::Edit), []) => edit(&controller, uid),
        (None, []) if std::io::stdin().is_terminal() => edit(&controller, uid),
        (None, []) => Err(SYNTAX.misuse("name a file, or - for standard input".into())),
        (None, [file]) if file == "-" => install(&controller, uid, read_standard_input()?),
        (None, [file]) => install(&controller, uid, files::read_exact_text(file)?),
        _ => Err(SYNTAX.misuse("give one file, or else one of -e, -l and -r".into())),
    }
}

fn read_standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    let reading = std::io::stdin().take(4 * MAX_CRONTAB_BYTES as u64).read_to_end(&mut bytes);
    reading.map_err(|cause| Failure::new(format!("cannot read the table: {cause}")))?;
    files::exact_text(&bytes, "the table")
}

fn fetch(controller: &Controller, uid: u32) -> Result<String> {
    let request = pb::GetCrontabRequest { uid };
    let table = controller.call(&request, async |mut control, request| control.get_crontab(request).await)?;
    Ok(String::from_utf8_lossy(&table.text).into())
}

fn list(controller: &Controller, uid: u32) -> Result {
    let text = fetch(controller, uid)?;
    if text.is_empty() {
        output::say(format_args!("no crontab for {}", names::user(uid)));
        return Err(Failure::silent(1));
    }
    // One's own table must come back as it is, since it is piped through editors. Another's is not for the terminal.
    if uid == names::own_uid() {
        output::write_bytes(text.as_bytes());
    } else {
        text.lines().for_each(|line| output::say(output::clean(line)));
    }
    Ok(())
}

fn install(controller: &Controller, uid: u32, text: String) -> Result {
    if text.len() > MAX_CRONTAB_BYTES {
        return Err(Failure::new(format!("a table may have {} KiB; call scripts from it", MAX_CRONTAB_BYTES >> 10)));
    }
    if !text.is_empty() {
        go_home()?;
    }
    let request = pb::SetCrontabRequest { uid, entries: table::read(&text)?, text };
    let reply = controller.call(&request, async |mut control, request| control.set_crontab(request).await)?;
    for warning in reply.warnings {
        output::warn(warning);
    }
    Ok(())
}

/// As in cron, that is where an entry runs, and what its paths start from.
fn go_home() -> Result {
    let user = User::from_uid(Uid::current()).ok().flatten();
    let home = user.map(|user| user.dir).ok_or_else(|| Failure::new("you have no entry in passwd, and so no home"))?;
    std::env::set_current_dir(&home).map_err(|cause| Failure::new(format!("cannot enter {}: {cause}", home.display())))
}

fn edit(controller: &Controller, uid: u32) -> Result {
    if uid != names::own_uid() {
        return Err(Failure::new("only its owner may edit a table; use sudo -u"));
    }
    let before = Some(fetch(controller, uid)?).filter(|text| !text.is_empty()).unwrap_or(FIRST_TABLE.into());
    let cannot = |cause: std::io::Error| Failure::new(format!("cannot edit the table: {cause}"));
    let mut file = tempfile::Builder::new().prefix("scrontab.").tempfile().map_err(cannot)?;
    file.write_all(before.as_bytes()).map_err(cannot)?;
    // The variable may have options in it.
    let mut editor = Command::new("/bin/sh");
    editor.args(["-c", r#"eval "${VISUAL:-${EDITOR:-vi}}" '"$1"'"#, "scrontab"]).arg(file.path());
    if !editor.status().map_err(cannot)?.success() {
        return Err(Failure::new("the editor failed, so the table stays as it was"));
    }
    let installed = files::read_exact_text(file.path()).and_then(|after| {
        if after != before {
            return install(controller, uid, after);
        }
        output::note("no changes were made");
        Ok(())
    });
    if installed.is_err()
        && let Ok((_, path)) = file.keep()
    {
        output::note(format_args!("the table stays as it was, and your edits are in {}", path.display()));
    }
    installed
}
