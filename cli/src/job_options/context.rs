//! What a job inherits from the command that submits it: variables, soft limits and the umask.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use muster_proto::pb;
use muster_proto::step::PATH_PREFIX_VARIABLE;
use muster_slurm::Result;
use muster_slurm::job::{JobOptions, id};
use muster_slurm::rlimits::LIMITS;
use muster_slurm::variables::{DEFAULT_PATH, Environment, container, step_defaults};
use nix::sys::resource::getrlimit;
use nix::sys::stat::{Mode, umask};

use crate::{beside_slurm, enclosing, files, output};

type Variables = BTreeMap<Vec<u8>, Vec<u8>>;

/// What the tasks of `srun` inherit.
pub fn for_step(options: &JobOptions) -> Result<pb::UserContext> {
    let mut variables = exported(options, &own_environment())?;
    // As in Slurm. Inside a job the list is usually `sbatch`'s, which must not undo what the script has set since.
    if exports_all(options) {
        for (name, listed) in split_list(export_list(options)).filter_map(|item| split_assignment(item.as_bytes())) {
            let Some(own) = std::env::var_os(OsStr::from_bytes(&name)) else { continue };
            if own.as_bytes() != listed && options.is_on_command_line(id::EXPORT) {
                let shown = String::from_utf8_lossy(&name);
                output::warn(format_args!(
                    "--export has no effect on {shown}, which is set already; put {shown}=VALUE before srun"
                ));
            }
            variables.insert(name, own.into_vec());
        }
    }
    Ok(context(options, variables))
}

/// A context as large as that of [`for_step`], made without warnings.
pub fn for_size_check(options: &JobOptions) -> Result<pb::UserContext> {
    Ok(context(options, exported(options, &own_environment())?))
}

/// What a batch script inherits. It runs in the container of the job's first part.
pub fn for_batch(options: &JobOptions, container: &pb::ContainerOptions) -> Result<pb::UserContext> {
    let mut own = own_environment();
    own.leave_job_and_its_bindings();
    let mut variables = exported(options, &own)?;
    variables.extend(step_defaults(options).map(|(name, value)| (name.into(), value.into())));
    if options.request.labels.has_container() {
        variables.remove(container::USERS_SAVE.as_bytes());
    }
    variables.extend(container::for_inner_steps(container).map(|(name, value)| (name.into(), value.into())));
    let complete = |list: &str| split_list(list).any(|item| is_word(item, "ALL") || is_word(item, "NIL"));
    let login_environment = options.login_environment || options.export.as_deref().is_some_and(|list| !complete(list));
    if let Some(names) = beside_slurm::names_in_use() {
        keep_on_path(&mut variables, names.as_os_str().as_bytes(), login_environment);
    }
    Ok(pb::UserContext {
        login_environment,
        container: (*container != Default::default()).then(|| container.clone().into()),
        arguments: options.command.iter().skip(1).map(|argument| argument.clone().into_vec()).collect(),
        ..context(options, variables)
    })
}

/// What a job of `scrontab` gets: its owner's login environment, the variables by which commands find the cluster, and
/// those of its table.
pub fn for_cron(options: &JobOptions, of_table: &[(String, String)]) -> pb::UserContext {
    let own = own_environment();
    let kept = own.pairs().filter(|(name, _)| ["MUSTER_CONF", "MUSTER_SOCKET"].iter().any(|kept| name == kept));
    let mut variables: Variables =
        kept.map(|(name, value)| (name.as_bytes().into(), value.as_bytes().into())).collect();
    variables.extend(step_defaults(options).map(|(name, value)| (name.into(), value.into())));
    variables.extend(container::for_inner_steps(&options.container).map(|(name, value)| (name.into(), value.into())));
    variables.extend(of_table.iter().map(|(name, value)| (name.as_bytes().into(), value.as_bytes().into())));
    if let Some(names) = beside_slurm::names_in_use() {
        keep_on_path(&mut variables, names.as_os_str().as_bytes(), true);
    }
    pb::UserContext {
        login_environment: true,
        container: (options.container != Default::default()).then(|| options.container.clone().into()),
        ..context(options, variables)
    }
}

fn context(options: &JobOptions, variables: Variables) -> pb::UserContext {
    // Unless it is asked for by name, locked memory stays at the node's own limit, which InfiniBand needs.
    let wanted = |name: &str| options.propagate.as_ref().map_or(name != "MEMLOCK", |names| names.contains(&name));
    let limits = LIMITS
        .iter()
        .filter(|(name, _)| wanted(name))
        .filter_map(|&(name, resource)| Some(pb::SoftLimit { name: name.into(), value: getrlimit(resource).ok()?.0 }));
    pb::UserContext {
        environment: variables.into_iter().map(|(name, value)| [name, value].join(&b'=').into()).collect(),
        umask: own_umask(),
        limits: limits.collect(),
        ..Default::default()
    }
}

fn export_list(options: &JobOptions) -> &str {
    options.export.as_deref().unwrap_or(if options.export_file.is_some() { "NONE" } else { "ALL" })
}

fn exports_all(options: &JobOptions) -> bool {
    split_list(export_list(options)).any(|item| is_word(item, "ALL"))
}

/// Applies `--export` and `--export-file`. `SLURM_*` variables always pass.
fn exported(options: &JobOptions, own: &Environment) -> Result<Variables> {
    let list = export_list(options);
    let all = exports_all(options);
    let named = |name: &[u8]| split_list(list).any(|item| item.as_bytes() == name);
    let mut variables: Variables =
        own.pairs().map(|(name, value)| (name.as_bytes().into(), value.as_bytes().into())).collect();
    variables.retain(|name, _| all || name.starts_with(b"SLURM_") || name.starts_with(b"MUSTER_") || named(name));
    if let Some(file) = &options.export_file {
        let path = if file.parse::<u32>().is_ok() { format!("/dev/fd/{file}") } else { file.clone() };
        variables.extend(files::read(&path)?.split(|&byte| byte == 0).filter_map(split_assignment));
    }
    variables.extend(split_list(list).filter_map(|item| split_assignment(item.as_bytes())));
    Ok(variables)
}

/// Whatever `--export` has made of the script's `PATH`, it has this folder.
fn keep_on_path(variables: &mut Variables, folder: &[u8], login_environment: bool) {
    let path = variables.get(&b"PATH"[..]).map(Vec::as_slice);
    if path.is_none() && login_environment {
        variables.insert(PATH_PREFIX_VARIABLE.into(), folder.into());
        return;
    }
    let path = path.unwrap_or(DEFAULT_PATH.as_bytes());
    if !path.split(|&byte| byte == b':').any(|own| own == folder) {
        variables.insert("PATH".into(), [folder, path].join(&b':'));
    }
}

fn own_environment() -> Environment {
    let mut environment = Environment::from_pairs(std::env::vars_os());
    enclosing::restore_variables(&mut environment);
    environment
}

fn own_umask() -> u32 {
    let named = std::env::var("SLURM_UMASK").ok().and_then(|digits| u32::from_str_radix(&digits, 8).ok());
    named.unwrap_or_else(|| {
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        mask.bits()
    }) & 0o777
}

fn is_word(item: &str, word: &str) -> bool {
    item.eq_ignore_ascii_case(word)
}

/// Splits at the commas outside quotes, and drops quotes round a whole item.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut open = None;
    let items = list.split(move |c: char| {
        if open == Some(c) {
            open = None;
        } else if open.is_none() && "'\"".contains(c) {
            open = Some(c);
        }
        open.is_none() && c == ','
    });
    items
        .map(|item| ['\'', '"'].iter().find_map(|&quote| item.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(item))
}

fn split_assignment(item: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let at = item.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    Some((item[..at].into(), item[at + 1..].into()))
}
