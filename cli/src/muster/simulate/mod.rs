//! `muster simulate`: tries policies and configurations on a workload, with no cluster.

mod html;
mod sacct;
mod summary;

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::files;
use muster_conf::Policy;
use muster_model::{ParseError, Span, Timestamp};
use muster_proto::pb;
use muster_sim::replay::{Failures, Figures, Replay, Site, Workload, replay, swf};
use muster_slurm::moment::Leaning;
use muster_slurm::{Failure, Result};

use crate::exit::conclude;
use crate::progress::Progress;
use crate::rpc::Controller;
use crate::view::pages::History;
use crate::{moment, output};

/// Above the largest machine in the Parallel Workloads Archive.
const MAX_CPUS: u32 = 1 << 20;
/// Each failure takes a pass, and more of them would keep a long replay from ending.
const LEAST_MTBF: Span = Span::from_mins(60);
const LONGEST_TIME: Span = Span::from_days(36_500);
const POLICIES: [(&str, Policy); 5] = [
    ("fcfs", Policy::Fcfs),
    ("easy", Policy::Easy),
    ("easy-sjbf", Policy::EasySjbf),
    ("deep", Policy::Deep),
    ("responsive", Policy::Responsive),
];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("workload").required(true))]
pub struct Options {
    /// Replay a file in the Standard Workload Format, plain or gzip
    #[arg(long, value_name = "FILE", group = "workload")]
    swf: Option<PathBuf>,
    /// Replay the output of Slurm's `sacct -P`, plain or gzip
    #[arg(long, value_name = "FILE", group = "workload")]
    sacct: Option<PathBuf>,
    /// Replay the running cluster's own jobs since this time
    #[arg(long, value_name = "SINCE", num_args = 0..=1, default_missing_value = "now-30days", group = "workload")]
    history: Option<String>,
    /// The cores of one pool; with --config, those of each node whose group does not declare them
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CPUS)))]
    cpus: Option<u32>,
    /// A muster.toml to replay against; repeat it to compare
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// In place of the configuration's; several, with commas, to compare
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = POLICIES.map(|(name, _)| name))]
    policy: Vec<String>,
    /// Have each node fail at random, this long apart on average, such as 90d
    #[arg(long, value_name = "TIME", value_parser = within(LEAST_MTBF))]
    node_mtbf: Option<Span>,
    /// How long a failed node is down
    #[arg(long, value_name = "TIME", default_value = "4h", requires = "node_mtbf", value_parser = within(Span::ZERO))]
    repair_time: Span,
    /// Another seed gives other failures
    #[arg(long, default_value_t = 0, requires = "node_mtbf")]
    seed: u64,
    /// Have a requeued job go on from its last checkpoint, where it would begin again
    #[arg(long, value_name = "TIME", value_parser = within(Span::from_secs(1)))]
    checkpoint_every: Option<Span>,
    /// Place jobs as if no topology were declared, and still count the switches that they span
    #[arg(long)]
    ignore_topology: bool,
    /// Print JSON: one object, or {"runs": [...]} for a comparison
    #[arg(long)]
    json: bool,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "simulation.html")]
    html: Option<PathBuf>,
}

fn within(least: Span) -> impl Fn(&str) -> std::result::Result<Span, ParseError> + Clone {
    move |text| match text.parse()? {
        span if (least..=LONGEST_TIME).contains(&span) => Ok(span),
        _ => Err(ParseError(format!("give a time from {least} to {LONGEST_TIME}"))),
    }
}

/// One column of the comparison.
struct Run {
    label: String,
    policy: &'static str,
    config: Option<String>,
    replay: Replay,
    figures: Figures,
}

/// What the running cluster says of itself.
struct Live {
    cluster: pb::Cluster,
    accounts: pb::Accounts,
    config: String,
}

pub fn main(options: &Options) -> ExitCode {
    conclude(run(options))
}

fn run(options: &Options) -> Result {
    let (mut workload, pool, live) = match (&options.swf, &options.sacct, &options.history) {
        (Some(path), ..) => {
            // Against a configuration, it is the core that refuses what is too wide.
            let trace = swf::read(open(path)?, if options.config.is_empty() { options.cpus } else { Some(u32::MAX) });
            let trace = trace.map_err(|cause| Failure::from(cause).within(path.display()))?;
            (trace.workload, trace.cpus, None)
        }
        (_, Some(path), _) => {
            (sacct::read(open(path)?).map_err(|failure| failure.within(path.display()))?, options.cpus, None)
        }
        (.., since) => {
            let (workload, live) = own_history(since.as_deref().unwrap_or_default())?;
            (workload, None, Some(live))
        }
    };
    if workload.is_empty() {
        return Err(Failure::new(format!("there is no job to replay; {} records were dropped", workload.dropped)));
    }
    workload.checkpoint_interval = options.checkpoint_every;
    output::note(format_args!("replaying {} jobs; {} records were dropped", workload.len(), workload.dropped));
    let runs = replay_all(&workload, options.variants(options.sites(pool, live)?))?;
    for run in &runs {
        for (reason, count) in &run.replay.refusals {
            let jobs = if *count == 1 { "job was" } else { "jobs were" };
            output::warn(format_args!("{}: {count} {jobs} refused: {reason}", run.label));
        }
    }
    if options.ignore_topology && runs.iter().all(|run| run.figures.mean_switches.is_none()) {
        output::warn("--ignore-topology has no effect: no job ran on several nodes of a cluster with a topology");
    }
    if let Some(path) = &options.html {
        let written = std::fs::write(path, html::page(&runs));
        written.map_err(|cause| Failure::new(format!("cannot write {}: {cause}", path.display())))?;
        output::note(format_args!("the plots are in {}", path.display()));
    }
    if options.json {
        summary::print_json(&runs, workload.dropped)
    } else {
        summary::print_table(&runs)
    }
    Ok(())
}

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    let text = files::open(path).and_then(files::stream_text);
    text.map_err(|cause| Failure::new(format!("cannot read {}: {cause}", path.display())))
}

/// Each run of each job that has ended, arriving when it became eligible.
fn own_history(since: &str) -> Result<(Workload, Live)> {
    let from = moment::parse(since, Leaning::Past)?;
    let controller = Controller::connect()?;
    let request = pb::ListHistoryRequest {
        filter: Some(Default::default()),
        from,
        duplicates: true,
        skip_steps: true,
        ..Default::default()
    };
    let mut history = History::open(&controller, &request)?;
    let mut workload = Workload::default();
    for job in history.by_ref() {
        if job.run().is_none() || !job.has_ended() {
            workload.dropped += 1;
            continue;
        }
        let mut request = job.request().clone();
        // The nodes that it named are left out, and their number is not.
        request.min_nodes = request.min_nodes.or(request.nodelist.as_ref().map(|_| job.tres().nodes as u32));
        let at = Timestamp::from_secs(job.info.eligible_time.max(job.info.submit_time).min(job.info.start_time));
        workload.add(at, Span::from_secs(job.info.elapsed.max(1)), job.user(), request);
    }
    history.finish()?;
    let live = Live {
        cluster: controller.cluster()?,
        accounts: controller.call(&pb::AccountsFilter::default(), muster_proto::site::read_accounts)?,
        config: controller.call(&pb::Empty {}, async |mut control, request| control.get_settings(request).await)?.text,
    };
    Ok((workload, live))
}

/// A site, and the file that describes it.
type Named = (Option<String>, Site);

impl Options {
    fn sites(&self, pool: Option<u32>, live: Option<Live>) -> Result<Vec<Named>> {
        let site = |loaded: std::result::Result<muster_conf::Loaded, muster_conf::Error>| -> Result<Site> {
            let site =
                Site::new(loaded.map_err(Failure::new)?.config, live.as_ref().map(|live| &live.cluster), self.cpus);
            Ok(live.iter().fold(site.map_err(Failure::new)?, |site, live| site.with_accounts(live.accounts.clone())))
        };
        match (&live, self.cpus.or(pool)) {
            _ if !self.config.is_empty() => self
                .config
                .iter()
                .map(|path| Ok((Some(path.display().to_string()), site(muster_conf::load(path))?)))
                .collect(),
            (_, Some(cpus @ ..=MAX_CPUS)) => Ok(vec![(None, Site::pool(cpus))]),
            (Some(live), _) => Ok(vec![(None, site(muster_conf::parse(&live.config, "the running configuration"))?)]),
            (None, _) => Err(Failure::new("say what to replay the jobs on: --cpus N for one pool, or --config FILE")),
        }
    }

    /// Each site under each policy that was asked for.
    fn variants(&self, sites: Vec<Named>) -> Vec<Named> {
        let named = |word: &String| {
            POLICIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, policy)| *policy)
        };
        let failures = self.node_mtbf.map(|mtbf| Failures { mtbf, repair_time: self.repair_time, seed: self.seed });
        let under_each = |(config, site): Named| {
            let site = if self.ignore_topology { site.ignoring_topology() } else { site }.with_failures(failures);
            let policies = if self.policy.is_empty() {
                vec![site.policy()]
            } else {
                self.policy.iter().filter_map(named).collect()
            };
            policies.into_iter().map(move |policy| (config.clone(), site.clone().with_policy(policy)))
        };
        sites.into_iter().flat_map(under_each).collect()
    }
}

fn replay_all(workload: &Workload, variants: Vec<Named>) -> Result<Vec<Run>> {
    let progress = Progress::new(workload.len() * variants.len());
    let several_files = variants.iter().any(|(config, _)| *config != variants[0].0);
    let one = |(config, site): Named| -> Result<Run> {
        let replay = replay(&site, workload, &|| progress.step()).map_err(Failure::new)?;
        let policy = POLICIES.iter().find(|(_, policy)| *policy == site.policy()).map_or("", |(name, _)| name);
        let label = config
            .as_ref()
            .filter(|_| several_files)
            .map_or_else(|| policy.into(), |config| format!("{config} {policy}"));
        Ok(Run { label, policy, config, figures: replay.figures(), replay })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = variants.into_iter().map(|variant| scope.spawn(|| one(variant))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(Failure::new("a replay failed"))))
            .collect()
    })
}
