//! A controller's daemon and its host, which can die, freeze and lose the time.

use muster_model::{Span, Timestamp};
use muster_sim::dice::Dice;

use crate::elections::Standing;
use crate::host::HostId;
use crate::scenario::Scenario;
use crate::term::Term;
use crate::world::World;

pub const MAX_CONTROLLERS: usize = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ControllerId(pub usize);

impl ControllerId {
    /// A node may share it.
    pub fn machine(self) -> HostId {
        HostId(self.0 as u64)
    }
}

impl std::fmt::Display for ControllerId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "controller {}", self.0)
    }
}

#[derive(Default)]
pub struct Controller {
    /// Differs for each start. `None` while it is down.
    pub daemon: Option<u64>,
    pub frozen_since: Option<Timestamp>,
    /// Its host is down, and refuses no connection.
    pub is_dark: bool,
    pub down_until: Timestamp,
    /// Where there are several. It can then neither lead nor count towards a majority.
    pub has_full_disk: bool,
    /// How many milliseconds its clock is ahead.
    pub skew: i64,
    pub standing: Standing,
    pub term: Option<Term>,
}

impl Controller {
    /// Several have clocks that differ.
    pub fn all(scenario: Scenario, dice: &mut Dice) -> Vec<Self> {
        let furthest = if scenario.controllers > 1 { dice.pick(&[50, 3000, 60_000]).unwrap_or(0) } else { 0 };
        let one = |_| Self { skew: dice.below(2 * furthest) as i64 - furthest as i64, ..Self::default() };
        (0..scenario.controllers).map(one).collect()
    }

    pub fn is_awake(&self) -> bool {
        self.daemon.is_some() && self.frozen_since.is_none()
    }
}

impl World {
    pub fn controller_ids(&self) -> impl Iterator<Item = ControllerId> + use<> {
        (0..self.controllers.len()).map(ControllerId)
    }

    pub fn any_controller(&mut self) -> ControllerId {
        ControllerId(self.dice.below(self.controllers.len() as u64) as usize)
    }

    pub fn clock_of(&self, id: ControllerId) -> Timestamp {
        Timestamp(self.now.0 + self.controllers[id.0].skew)
    }

    pub fn start_controllers(&mut self) {
        for id in self.controller_ids() {
            self.start_controller(id);
        }
    }

    fn start_controller(&mut self, id: ControllerId) {
        let controller = &mut self.controllers[id.0];
        if controller.daemon.is_some() || controller.is_dark || controller.down_until > self.now {
            return;
        }
        self.serial += 1;
        controller.daemon = Some(self.serial);
        controller.standing.restart(self.now);
        self.note(format!("{id} starts"));
        if self.log.is_none() {
            self.begin_alone(id);
        }
    }

    pub fn kill_controller(&mut self, id: ControllerId, how: &str) {
        let controller = &mut self.controllers[id.0];
        if controller.daemon.take().is_none() {
            return;
        }
        controller.frozen_since = None;
        self.summary.crashes += 1;
        self.note(format!("{id} {how}"));
        self.end_term(id);
        let outage = self.dice.pick(&[100, 3000, 25_000]).unwrap_or(0);
        self.within(outage, move |world| world.start_controller(id));
    }

    pub fn cut_power_of_head(&mut self, id: ControllerId, downtime: Span) {
        if std::mem::replace(&mut self.controllers[id.0].is_dark, true) {
            return;
        }
        self.kill_controller(id, "loses power");
        self.after(downtime, move |world| {
            world.controllers[id.0].is_dark = false;
            world.start_controller(id);
        });
        for host in self.hosts_on(id) {
            self.switch_off(host, downtime);
        }
    }

    pub fn hosts_on(&self, id: ControllerId) -> Vec<HostId> {
        self.hosts.iter().filter(|(_, host)| host.head == Some(id)).map(|(&host, _)| host).collect()
    }

    /// As by SIGSTOP: its connections stay open, and what is sent to it waits.
    pub fn freeze(&mut self, id: ControllerId, length: Span) {
        let controller = &mut self.controllers[id.0];
        if !controller.is_awake() {
            return;
        }
        controller.frozen_since = Some(self.now);
        let daemon = controller.daemon;
        self.summary.freezes += 1;
        self.note(format!("{id} is frozen for {length}"));
        self.after(length, move |world| {
            let controller = &mut world.controllers[id.0];
            if controller.daemon == daemon {
                controller.frozen_since = None;
                world.note(format!("{id} thaws"));
                world.resume_after_freeze(id, length);
            }
        });
    }

    pub fn fill_disk(&mut self, id: ControllerId, length: Span) {
        self.note(format!("the disk of {id} is full for {length}"));
        self.set_disk_full(id, true);
        self.after(length, move |world| world.set_disk_full(id, false));
    }

    fn set_disk_full(&mut self, id: ControllerId, is_full: bool) {
        match self.log {
            Some(_) => self.controllers[id.0].has_full_disk = is_full,
            None => self.disk.set_full(is_full),
        }
    }

    pub fn move_clock(&mut self, id: ControllerId, by: i64) {
        self.note(format!("the clock of {id} leaps by {by} ms"));
        self.controllers[id.0].skew += by;
        self.truth.has_clock_leapt = true;
        if let Some(term) = self.term_of(id) {
            self.take_turn(term);
        }
    }
}
