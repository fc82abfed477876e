//! Where a squashfs file or a folder has its settings, as enroot writes them. Both functions need the image as their root.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::Config;
use crate::{read_text, tell};

/// Lines of `NAME=value`.
const ENVIRONMENT: &str = "/etc/environment";
/// A script that goes to the working directory, and runs the entrypoint with its own arguments.
const START_SCRIPT: &str = "/etc/rc";

pub fn read() -> Result<Config> {
    let text_of = |path: &str| read_text(Path::new(path)).with_context(|| format!("cannot read the image's {path}"));
    Ok(parse(&text_of(ENVIRONMENT)?.unwrap_or_default(), text_of(START_SCRIPT)?.as_deref()))
}

fn parse(environment: &str, script: Option<&str>) -> Config {
    let variable = |line: &str| {
        let line = line.trim_start();
        let (name, value) =
            line.strip_prefix("export ").unwrap_or(line).split_once('=').filter(|_| !line.starts_with('#'))?;
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.trim().strip_prefix(quote)?.strip_suffix(quote));
        Some(format!("{}={}", name.trim(), unquoted.unwrap_or(value)))
    };
    let changes_of_folder = script.into_iter().flat_map(str::lines).filter(|line| line.starts_with("cd "));
    Config {
        variables: environment.lines().filter_map(variable).collect(),
        work_dir: changes_of_folder.filter_map(|line| shlex::split(line)?.into_iter().nth(1)).next(),
        entrypoint: script.map(|_| vec!["/bin/sh".into(), START_SCRIPT.into()]).unwrap_or_default(),
    }
}

pub fn write(config: &Config) -> Result<()> {
    let (environment, script) = texts(config)?;
    fs::create_dir_all("/etc")?;
    for (path, text) in [(ENVIRONMENT, environment), (START_SCRIPT, script)] {
        let _ = fs::remove_file(path);
        fs::write(path, text).with_context(|| format!("cannot write its {path}"))?;
    }
    Ok(())
}

fn texts(config: &Config) -> Result<(String, String)> {
    let mut environment = String::new();
    for (name, value) in config.variables.iter().filter_map(|variable| variable.split_once('=')) {
        if value.contains(['\n', '\r']) {
            tell(format_args!("warning: the image's {name} has several lines, and is not saved"));
            continue;
        }
        let quote = if value.trim_start().starts_with(['"', '\'']) { "\"" } else { "" };
        environment += &format!("{name}={quote}{value}{quote}\n");
    }
    let folder = shlex::try_quote(config.work_dir.as_deref().unwrap_or("/"))?;
    let entrypoint = shlex::try_join(config.entrypoint.iter().map(String::as_str))?;
    let script = format!(
        "mkdir -p {folder} 2>/dev/null\ncd {folder} || exit 1\n[ ! -s /etc/rc.local ] || . /etc/rc.local\nexec {entrypoint} \"$@\"\n"
    );
    Ok((environment, script))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_distributions_own_file_is_read_too() {
        let config = parse(
            "# A=1\r\nPATH=\"/a:/b\" \r\n\r\n export B='x y'\r\n",
            Some("cd \"/a b\" && unset OLDPWD || exit 1\n"),
        );
        assert_eq!(config.variables, ["PATH=/a:/b", "B=x y"]);
        assert_eq!(config.work_dir.as_deref(), Some("/a b"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_saved_is_read_back(variable in "A=[a \"'=#$]{0,5}", folder in "/[a \"'$#;]{0,5}") {
            let config = Config { variables: vec![variable], work_dir: Some(folder), entrypoint: Vec::new() };
            let (environment, script) = texts(&config).unwrap();
            prop_assert_eq!(Config { entrypoint: Vec::new(), ..parse(&environment, Some(&script)) }, config);
        }
    }
}
