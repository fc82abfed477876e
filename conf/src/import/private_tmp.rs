//! The plugins that give each job its own `/tmp`, with `job_container.conf` or `namespace.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::nodes::Node;
use super::{Draft, Setting, Settings, lexer};
use crate::{Error, source};

/// What one of the files says of some nodes, or of all.
struct Entry {
    hosts: Option<Vec<String>>,
    settings: Settings,
}

pub(super) fn carry(
    slurm_conf: &Path,
    general: &mut Settings,
    nodes: &mut IndexMap<String, Node>,
    draft: &mut Draft,
) -> Result<(), Error> {
    let plugins = ["jobcontainertype", "namespacetype"].map(|key| general.take(key));
    let Some(plugin) = plugins.into_iter().flatten().rfind(|plugin| kind_of(plugin) != "none") else { return Ok(()) };
    let file = match kind_of(&plugin).as_str() {
        "tmpfs" => "job_container.conf",
        "linux" => "namespace.yaml",
        _ => {
            draft.leave_out(&plugin, "of these plugins, only tmpfs and linux have a counterpart, jobs.private_tmp");
            return Ok(());
        }
    };
    draft.config.jobs.private_tmp = true;
    let path = slurm_conf.with_file_name(file);
    if !path.is_file() {
        draft.note(&plugin, format!("there is no {file} beside this file, so jobs' files stay under the node's /tmp"));
        return Ok(());
    }
    let mut entries = if file.ends_with(".yaml") { read_yaml(&path, draft)? } else { read_conf(&path, draft)? };
    // A node's own line beats the general ones, wherever it stands.
    entries.sort_by_key(|entry| entry.hosts.is_some());
    let mut has_dirs = false;
    for Entry { hosts, mut settings } in entries {
        if let Some(base) = settings.take("basepath") {
            let folder = scratch_dir(&base, draft)?;
            let indices: Vec<usize> = match hosts {
                Some(hosts) => hosts.iter().filter_map(|host| nodes.get_index_of(host)).collect(),
                None => (0..nodes.len()).collect(),
            };
            for index in indices {
                nodes[index].group.private_tmp = folder.is_none().then_some(false);
                nodes[index].group.scratch_dir = folder.clone();
            }
        }
        if let Some(list) = settings.take("dirs") {
            let dirs = list.words().map(|word| Setting { value: word.into(), ..list.clone() }.path());
            let dirs = dirs.collect::<Result<Vec<_>, _>>()?;
            if !std::mem::replace(&mut has_dirs, true) {
                draft.config.jobs.private_dirs = dirs;
            } else if dirs != draft.config.jobs.private_dirs {
                draft.leave_out(&list, "jobs.private_dirs is the same for all nodes, and has the first list");
            }
        }
        report(settings, draft);
    }
    Ok(())
}

/// `tmpfs`, of `job_container/tmpfs`.
fn kind_of(plugin: &Setting) -> String {
    plugin.value.rsplit('/').next().unwrap_or_default().to_ascii_lowercase()
}

/// `None` turns the plugin off for the node.
fn scratch_dir(base: &Setting, draft: &mut Draft) -> Result<Option<PathBuf>, Error> {
    if base.is("none") {
        return Ok(None);
    }
    if base.value.contains("%h") {
        draft.note(base, "%h becomes %n, the node's name");
    }
    Setting { value: base.value.replace("%h", "%n"), ..base.clone() }.path().map(Some)
}

fn report(settings: Settings, draft: &mut Draft) {
    for (key, setting) in settings.rest() {
        let why = match key.as_str() {
            "autobasepath" => "a missing scratch_dir is always made",
            "shared" => "what is mounted on the node later always appears in its jobs",
            "entirestepinns" => "all of a job's processes see its own folders",
            "initscript" | "clonensscript" | "clonensepilog" | "clonensscriptwait" | "clonensepilogwait" => {
                "use the prolog and epilog, which find the job's /tmp in $MUSTER_JOB_TMP"
            }
            "clonensflags" => "a job gets no user or PID namespace; see containers",
            _ => "Muster has no such setting",
        };
        draft.leave_out(&setting, why);
    }
}

fn read_conf(path: &Path, draft: &mut Draft) -> Result<Vec<Entry>, Error> {
    let entry = |line: lexer::Line| {
        let mut settings = Settings::default().under(&line.0);
        Ok(Entry { hosts: settings.read("nodename", Setting::hosts)?, settings })
    };
    lexer::read(path, draft)?.into_iter().map(entry).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Yaml {
    defaults: Options,
    node_confs: Vec<NodeConf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeConf {
    nodes: Words,
    #[serde(default)]
    options: Options,
}

#[derive(Default, Deserialize)]
struct Options {
    base_path: Option<String>,
    dirs: Option<Words>,
    #[serde(flatten)]
    other_keys: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a text or a list of texts")]
enum Words {
    Joined(String),
    List(Vec<String>),
}

impl Words {
    fn joined(self) -> String {
        match self {
            Self::Joined(text) => text,
            Self::List(words) => words.join(","),
        }
    }
}

fn read_yaml(path: &Path, draft: &mut Draft) -> Result<Vec<Entry>, Error> {
    let origin: Rc<str> = path.display().to_string().into();
    let text = source::read(path).map_err(|why| Error::in_file(&origin, why))?;
    let (text, oddity) = source::clean(&text, &origin)?;
    draft.notes.extend(oddity.map(|note| (origin.clone(), 0, note)));
    let yaml: Yaml =
        serde_saphyr::from_str(&text).map_err(|error| Error::in_file(&origin, error.without_snippet().to_string()))?;
    // For messages: the first line that has the key.
    let setting = |key: &str, value: String| {
        let line = text.lines().position(|line| line.contains(&format!("{key}:"))).map_or(1, |index| index + 1);
        Setting { key: key.into(), value, origin: origin.clone(), line }
    };
    let settings = |options: Options| {
        let known = [("base_path", options.base_path), ("dirs", options.dirs.map(Words::joined))];
        let known = known.into_iter().filter_map(|(key, value)| Some(setting(key, value?)));
        let all = known.chain(options.other_keys.keys().map(|key| setting(key, String::new())));
        // Without their underscores, the keys are those of job_container.conf.
        let all: Vec<Setting> = all.map(|own| Setting { key: own.key.replace('_', ""), ..own }).collect();
        Settings::default().under(&all)
    };
    let mut entries = vec![Entry { hosts: None, settings: settings(yaml.defaults) }];
    for NodeConf { nodes, options } in yaml.node_confs {
        entries.push(Entry { hosts: Some(setting("nodes", nodes.joined()).hosts()?), settings: settings(options) });
    }
    Ok(entries)
}
