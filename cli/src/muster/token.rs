//! `muster token`, on a host that has the cluster's key.

use anyhow::{Context, ensure};
use muster_model::Span;

use crate::console::{print, tell};
use crate::setup::join_line::{self, USUAL_VALIDITY};
use crate::setup::load_with_key;

const CONTROLLER_VALIDITY: Span = Span::from_mins(10);
const LONGEST_CONTROLLER_VALIDITY: Span = Span::from_mins(60);

#[derive(clap::Args)]
pub struct Options {
    /// For how long hosts can join with it [default: 1h, and 10m for a controller]
    #[arg(long, value_name = "TIME")]
    valid: Option<Span>,
    /// Make a token that is good once, and gives the cluster's key to this host of `controller`
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let path = muster_conf::default_path();
    let (config, key) = load_with_key(&path)?;
    let Some(wanted) = &options.controller else {
        return print(join_line::command(&config, &key, options.valid.unwrap_or(USUAL_VALIDITY)));
    };
    let named = config.controller.iter().find(|name| name.eq_ignore_ascii_case(wanted.trim()));
    let name = named.filter(|_| config.controller.are_several()).with_context(|| {
        format!(
            "{wanted:?} is not one of several controllers: {} has {}. If that file is out of date (see `muster check`), run this \
             where it is not. List three or five in `controller`, and run `scontrol reconfigure` first",
            path.display(),
            config.controller
        )
    })?;
    let valid = options.valid.unwrap_or(CONTROLLER_VALIDITY);
    ensure!(valid <= LONGEST_CONTROLLER_VALIDITY, "a controller's token lasts {LONGEST_CONTROLLER_VALIDITY} at most");
    tell(format_args!("for {name} only, once, within {valid}; whoever runs this line gets the cluster's key"));
    print(join_line::controller_command(&config, &key, name, valid))
}
