//! One seed's cluster, its clock and its agenda.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use muster_conf::Config;
use muster_model::{Span, Timestamp};

use crate::cloud::Cloud;
use crate::configuration;
use crate::controller::{Controller, MAX_CONTROLLERS};
use crate::disk::Disk;
use crate::host::{Host, HostId};
use crate::leadership_checks::Speaker;
use crate::links::Cuts;
use crate::log::{Log, Plant};
use crate::scenario::{Scenario, Trouble};
use crate::truth::Truth;
use crate::turn::Ambush;
use crate::users::Users;
use crate::waiters::Waiters;
use muster_sim::dice::Dice;

pub const START: Timestamp = Timestamp::from_secs(1_800_000_000);
pub const TROUBLE: Span = Span::from_secs(40);
/// Everything must have come right this long after the last fault.
const RECOVERY: Span = Span::from_mins(20);
const HISTORY: usize = 100;
/// More turns than this in one instant is a loop.
const MAX_TURNS_AT_ONCE: u32 = 10_000;

/// What a seed that passed went through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Summary {
    pub jobs: u64,
    pub faults: u64,
    pub crashes: u64,
    pub freezes: u64,
    pub elections: u64,
    pub handovers: u64,
    /// Turns of an engine whose successor had begun.
    pub superseded_turns: u64,
    /// Write sets of unknown fate that the next leader had.
    pub late_commits: u64,
    /// And those that it did not have.
    pub lost_commits: u64,
    pub reruns: u64,
    pub launches: u64,
    /// Steps that a node killed because it was cut off.
    pub fenced_steps: u64,
    /// Times that the controller could not tell whether a silent node's jobs were dead.
    pub doubts: u64,
    /// Nodes that died with jobs, which had to be given up with nobody's help.
    pub dead_nodes: u64,
    /// Gangs that started again after a node had failed under them.
    pub replacements: u64,
    pub sick_nodes: u64,
    pub spares_used: u64,
    /// Jobs that ended on fewer nodes than they began on.
    pub nodes_dropped: u64,
    pub gangs_placed: u64,
    pub restores: u64,
    pub failed_commits: u64,
    pub migrations: u64,
    /// Ends that `sbatch --wait` was told of as they came.
    pub ends_watched: u64,
    /// Times that a dependency needed history.
    pub lookups: u64,
    /// Commands that took several turns.
    pub long_commands: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub seed: u64,
    pub broken: String,
    /// What led up to it.
    pub history: Vec<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.history.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        write!(f, "seed {}: {}", self.seed, self.broken)
    }
}

pub type Deed = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Timestamp,
    pub dice: Dice,
    agenda: BTreeMap<(Timestamp, u64), Deed>,
    pub serial: u64,
    pub scenario: Scenario,
    pub is_calm: bool,
    pub cuts: Cuts,
    pub plant: Option<Plant>,
    pub config: Arc<Config>,
    pub controllers: Vec<Controller>,
    pub disk: Disk,
    /// `None` where one controller runs alone.
    pub log: Option<Log>,
    /// How many have begun.
    pub terms: u64,
    pub commits: u64,
    pub ambush: Option<Ambush>,
    pub speaker: Option<Speaker>,
    pub hosts: BTreeMap<HostId, Host>,
    pub cloud: Cloud,
    pub users: Users,
    pub waiters: Waiters,
    pub truth: Truth,
    pub summary: Summary,
    history: VecDeque<(Timestamp, String)>,
    broken: Option<String>,
}

/// The same seed always gives the same result.
pub fn run(seed: u64, plant: Option<Plant>) -> Result<Summary, Failure> {
    let mut dice = Dice::new(seed);
    let scenario = Scenario::new(&mut dice);
    let mut world = World {
        now: START,
        plant,
        config: Arc::new(configuration::invent(scenario, &mut dice)),
        controllers: Controller::all(scenario, &mut dice),
        disk: Disk::new(),
        log: None,
        terms: 0,
        commits: 0,
        ambush: None,
        speaker: None,
        cloud: Cloud::new(&mut dice),
        dice,
        agenda: BTreeMap::new(),
        // The lower ones are the controllers' machines.
        serial: MAX_CONTROLLERS as u64,
        scenario,
        is_calm: false,
        cuts: Cuts::default(),
        hosts: BTreeMap::new(),
        users: Users::default(),
        waiters: Waiters::default(),
        truth: Truth::default(),
        summary: Summary::default(),
        history: VecDeque::new(),
        broken: None,
    };
    world.note(format!("{scenario:?}"));
    world.use_disk(Disk::new());
    world.start_controllers();
    world.hold_rounds();
    world.power_on_fixed_hosts();
    world.plan_users();
    if !scenario.is_quiet() {
        world.plan_administration();
        world.plan_bulk_work();
    }
    world.plan_mischief();
    world.plan_restores();
    world.live();
    let line = |(at, what): &(Timestamp, String)| format!("{:8.3} {what}", (*at - START).secs_f64());
    world.broken.map_or(Ok(world.summary), |broken| {
        Err(Failure { seed, broken, history: world.history.iter().map(line).collect() })
    })
}

impl World {
    /// While no controller runs.
    pub fn use_disk(&mut self, disk: Disk) {
        self.log = (self.controllers.len() > 1).then(|| Log::new(disk.open_store().unwrap(), self.plant));
        self.disk = disk;
    }

    fn live(&mut self) {
        let mut turns = 0;
        let mut next_look = START + TROUBLE;
        while self.broken.is_none() {
            let planned = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let host = self.hosts.iter().filter_map(|(&id, host)| Some((host.next_wake()?, id))).min();
            let engine = self.controllers.iter().filter_map(Controller::next_wake).min();
            let next = [planned, host.map(|(at, _)| at), engine.map(|(at, _)| at)]
                .into_iter()
                .flatten()
                .fold(next_look, Timestamp::min);
            turns = if next > self.now { 0 } else { turns + 1 };
            self.require(turns < MAX_TURNS_AT_ONCE, || "time has stopped".into());
            self.now = self.now.max(next);
            if let Some((_, id)) = host.filter(|&(at, _)| at <= self.now) {
                self.wake_host(id);
            } else if let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.now) {
                entry.remove()(self);
            } else if next_look <= self.now {
                next_look = self.now + Span::from_secs(2);
                let Some(unsettled) = self.unsettled() else { return self.check_outcomes() };
                self.require(self.now < START + TROUBLE + RECOVERY, || {
                    format!("long after the last fault, {unsettled}")
                });
            } else if let Some((_, term)) = engine {
                self.wake_engine(term);
            }
        }
    }

    pub fn after(&mut self, delay: Span, deed: impl FnOnce(&mut Self) + 'static) {
        self.serial += 1;
        self.agenda.insert((self.now + delay, self.serial), Box::new(deed));
    }

    /// At some time within so many milliseconds.
    pub fn within(&mut self, millis: u64, deed: impl FnOnce(&mut Self) + 'static) {
        let delay = Span(self.dice.below(millis));
        self.after(delay, deed);
    }

    /// Never once the faults have stopped, or where the scenario has none but its own.
    pub fn goes_wrong(&mut self, one_in: u64) -> bool {
        !self.is_calm && self.scenario.trouble == Trouble::Anything && self.dice.one_in(one_in)
    }

    pub fn note(&mut self, what: String) {
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        if self.broken.is_none() {
            self.history.push_back((self.now, what));
        }
    }

    pub fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds && self.broken.is_none() {
            self.note("a promise is broken".into());
            self.broken = Some(otherwise());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_set_of_seeds_keeps_every_promise() {
        let summaries: Vec<_> =
            (0..480).map(|seed| run(seed, None).unwrap_or_else(|failure| panic!("{failure}"))).collect();
        let total = |count: fn(&Summary) -> u64| summaries.iter().map(count).sum::<u64>();
        // Or the seeds would prove little.
        assert!(total(|summary| summary.crashes) > 100);
        assert!(total(|summary| summary.freezes) > 50);
        assert!(total(|summary| summary.elections) > 200);
        assert!(total(|summary| summary.handovers) > 10);
        assert!(total(|summary| summary.superseded_turns) > 30);
        assert!(total(|summary| summary.late_commits) > 10);
        assert!(total(|summary| summary.lost_commits) > 10);
        assert!(total(|summary| summary.reruns) > 100);
        assert!(total(|summary| summary.launches) > 100);
        assert!(total(|summary| summary.fenced_steps) > 10);
        assert!(total(|summary| summary.restores) > 30);
        assert!(total(|summary| summary.doubts) > 10);
        assert!(total(|summary| summary.failed_commits) > 30);
        assert!(total(|summary| summary.migrations) > 30);
        assert!(total(|summary| summary.ends_watched) > 100);
        assert!(total(|summary| summary.lookups) > 10);
        assert!(total(|summary| summary.long_commands) > 30);
        assert!(total(|summary| summary.dead_nodes) > 10);
        assert!(total(|summary| summary.replacements) > 20);
        assert!(total(|summary| summary.sick_nodes) > 5);
        assert!(total(|summary| summary.spares_used) > 0);
        assert!(total(|summary| summary.nodes_dropped) > 0);
        assert!(total(|summary| summary.gangs_placed) > 100);
    }

    #[test]
    fn a_leader_that_answers_heartbeats_without_a_majority_has_a_job_run_twice_at_once() {
        let may_show_it = |&seed: &u64| scenario_of(seed).trouble == Trouble::StrandedLeader;
        let mut failures =
            (0..3000).filter(may_show_it).filter_map(|seed| run(seed, Some(Plant::UnconfirmedReads)).err());
        let failure = failures.find(|failure| failure.broken.ends_with("is still running")).expect("no seed shows it");
        assert_eq!(run(failure.seed, None).err(), None);
    }

    fn scenario_of(seed: u64) -> Scenario {
        Scenario::new(&mut Dice::new(seed))
    }

    fn first_seed_with(controllers: usize) -> u64 {
        let suits = |scenario: Scenario| scenario.controllers == controllers && scenario.trouble == Trouble::Anything;
        (0..).find(|&seed| suits(scenario_of(seed))).unwrap()
    }

    #[test]
    fn a_seed_replays_exactly() {
        for seed in [first_seed_with(1), first_seed_with(MAX_CONTROLLERS)] {
            assert_eq!(run(seed, None), run(seed, None));
        }
    }
}
