//! Making, changing and ending reservations.

use muster_model::{Span, Timestamp};

use super::partitions::{is_like_path_or_option, is_plain_name};
use super::{Caller, Change, Right};
use crate::domain::{BAD_PARTITION, Name, Node, NodeId, Reservation, items};
use crate::state::{Scope, SiteChange};
use crate::{Core, Refusal, State};

const INVALID: &str = "Requested reservation is invalid";
/// Storing so many of a reservation's nodes costs as much as looking at a job.
const NODES_PER_LOOK: usize = 50;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ReservationUpdate {
    /// Empty for a new one means that a name is made up.
    pub name: String,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub duration: Option<Span>,
    pub nodes: Option<String>,
    pub node_count: Option<u32>,
    pub partition: Option<String>,
    pub users: Option<String>,
    pub groups: Option<String>,
    pub accounts: Option<String>,
    pub flags: Option<String>,
    /// A creation that is repeated with the same key gives the same reservation. 0 is none.
    pub key: u64,
}

impl Core {
    pub fn update_reservation(
        &mut self,
        caller: &Caller,
        change: Change,
        update: &ReservationUpdate,
    ) -> Result<Name, Refusal> {
        self.authorize(caller, Right::Operate)?;
        let reservation = match (change, self.state.site.reservations.get(update.name.as_str())) {
            (Change::Create, _) => {
                if let Some(name) = self.state.site.reservations.created_with(update.key) {
                    return Ok(name.clone());
                }
                let new = Reservation {
                    name: reservation_name(&self.state, update)?,
                    start: self.now,
                    key: update.key,
                    ..Reservation::default()
                };
                amended(&self.state, self.now, new, update)?
            }
            (_, None) => return Err(Refusal::invalid(INVALID, format!("there is none named {:?}", update.name))),
            (Change::Update, Some(old)) => amended(&self.state, self.now, old.clone(), update)?,
            (Change::Delete, Some(old)) => {
                check_unused(&self.state, &old.name)?;
                old.clone()
            }
        };
        let name = reservation.name.clone();
        self.volatile.sweep_by(reservation.end);
        let kept = (change != Change::Delete).then(|| Box::new(reservation));
        self.state.change_site(SiteChange::Reservation(name.clone(), kept));
        self.schedule.withdraw_promises();
        Ok(name)
    }

    /// A reservation that has ended goes, or comes again. Those that one turn has no room for are left to the next.
    pub(super) fn expire_reservations(&mut self) {
        let mut budget = self.budget();
        while let Some(first) = self.state.site.reservations.first_to_end() {
            if first.end > self.now || budget.is_spent() {
                return self.volatile.sweep_by(first.end.max(self.now));
            }
            budget.change_job();
            budget.look_at(first.nodes.len() / NODES_PER_LOOK);
            let next = first.occurrence_after(self.now).filter(|&(_, end)| end > self.now);
            let next = next.map(|(start, end)| Box::new(Reservation { start, end, ..first.clone() }));
            self.state.change_site(SiteChange::Reservation(first.name.clone(), next));
        }
    }
}

fn check_unused(state: &State, name: &Name) -> Result<(), Refusal> {
    if state.index.tally(&Scope::Reservation(name.clone())).jobs == 0 {
        return Ok(());
    }
    let mut active = state.index.active.iter().filter_map(|&id| state.job(id));
    match active.find(|job| job.life().alive().is_some() && job.shape.ask.reservation.as_ref() == Some(name)) {
        Some(job) => Err(Refusal::wrong_state(format!("Requested reservation is in use: job {job} runs in it"))),
        None => Ok(()),
    }
}

/// The stem with a number that is free, and is 1 or follows one that is taken. Bisection finds one among any number.
fn free_name(state: &State, stem: &str) -> String {
    let numbered = |number: u64| format!("{stem}_{number}");
    let is_taken = |number: u64| state.site.reservations.get(&numbered(number)).is_some();
    let mut taken = 0;
    let mut free = 1;
    while free < u64::MAX && is_taken(free) {
        taken = free;
        free = free.saturating_mul(2);
    }
    while taken + 1 < free {
        let middle = taken.midpoint(free);
        if is_taken(middle) { taken = middle } else { free = middle }
    }
    numbered(free)
}

fn reservation_name(state: &State, update: &ReservationUpdate) -> Result<Name, Refusal> {
    let mut name = update.name.clone();
    if name.is_empty() {
        let mut whom = update.accounts.iter().chain(&update.users).chain(&update.groups).flat_map(|list| items(list));
        let stem = whom.next().unwrap_or("resv").trim_start_matches('-');
        name = free_name(state, stem);
    }
    if !is_plain_name(&name) || is_like_path_or_option(&name) {
        let rule = "its name must be letters, digits, '-', '_' and '.', and not begin with '.' or '-'";
        return Err(Refusal::invalid(INVALID, rule));
    }
    if state.site.reservations.get(&name).is_some() {
        return Err(Refusal::invalid("Duplicate reservation name", &name));
    }
    Ok(name.into())
}

fn amended(
    state: &State,
    now: Timestamp,
    mut new: Reservation,
    update: &ReservationUpdate,
) -> Result<Reservation, Refusal> {
    let length = update.duration.unwrap_or(new.end - new.start);
    new.start = update.start.unwrap_or(new.start);
    new.end = update.end.unwrap_or(new.start + length);
    if new.end <= new.start.max(now) {
        return Err(Refusal::invalid(
            "Invalid time specified",
            "a reservation needs a Duration or an EndTime that is ahead",
        ));
    }
    let names = |list: &Option<String>, old: Vec<String>| {
        list.as_deref().map_or(old, |list| items(list).map(String::from).collect())
    };
    new.users = names(&update.users, new.users);
    new.accounts = names(&update.accounts, new.accounts);
    new.groups = names(&update.groups, new.groups);
    if new.users.is_empty() && new.groups.is_empty() && new.accounts.is_empty() {
        return Err(Refusal::invalid(INVALID, "say whom it is for, with Users=, Groups= or Accounts="));
    }
    if !new.users.is_empty() && !new.groups.is_empty() {
        return Err(Refusal::invalid("Users and Groups are mutually exclusive", "give one of them an empty value"));
    }
    if let Some(flags) = &update.flags {
        set_flags(&mut new, flags)?;
    }
    new.partition = update.partition.as_deref().map(Name::from).or(new.partition).filter(|name| !name.is_empty());
    let partition = |name: &Name| state.partition(name).ok_or_else(|| Refusal::invalid(BAD_PARTITION, name));
    let partition = new.partition.as_ref().map(partition).transpose()?;
    let offered = || partition.map_or_else(|| state.nodes_in("ALL"), |partition| Ok(partition.nodes.clone()));
    new.nodes = match (update.nodes.as_deref(), update.node_count) {
        (Some(list), None) if list.eq_ignore_ascii_case("all") => offered()?,
        (Some(list), None) => state.nodes_in(list)?,
        (Some(list), Some(count)) => free_nodes(state, now, &new, state.nodes_in(list)?, count)?,
        (None, Some(count)) => free_nodes(state, now, &new, offered()?, count)?,
        (None, None) => std::mem::take(&mut new.nodes),
    };
    new.nodes.sort_unstable();
    if new.nodes.is_empty() {
        return Err(Refusal::invalid(INVALID, "give it nodes, with Nodes= or NodeCnt="));
    }
    for &id in &new.nodes {
        check_free(state, now, &new, state.node(id))?;
    }
    Ok(new)
}

/// Its times lie within the old ones, and its flags are the same.
fn takes_no_more(new: &Reservation, old: &Reservation) -> bool {
    let flags = |own: &Reservation| (own.period, own.overlap, own.maintenance, own.ignore_jobs);
    old.start <= new.start && new.end <= old.end && flags(new) == flags(old)
}

fn free_nodes(
    state: &State,
    now: Timestamp,
    reservation: &Reservation,
    mut offered: Vec<NodeId>,
    count: u32,
) -> Result<Vec<NodeId>, Refusal> {
    offered.retain(|&id| state.node(id).in_service() && check_free(state, now, reservation, state.node(id)).is_ok());
    offered.sort_by_key(|&id| (!reservation.covers(id), state.node(id).is_spare()));
    if offered.len() < count as usize {
        return Err(Refusal::wrong_state(format!(
            "Requested nodes are busy: only {} are free at that time",
            offered.len()
        )));
    }
    offered.truncate(count as usize);
    Ok(offered)
}

/// No other reservation and no job is in the way on this node.
fn check_free(state: &State, now: Timestamp, new: &Reservation, node: &Node) -> Result<(), Refusal> {
    // What has been granted is not judged again.
    if state.site.reservations.get(&new.name).is_some_and(|old| old.covers(node.id) && takes_no_more(new, old)) {
        return Ok(());
    }
    let name = node.name();
    if let Some(other) = clash(state, new, node.id) {
        let phrase = "Requested reservation overlaps with another reservation";
        return Err(Refusal::wrong_state(format!("{phrase}: {} has node {name}", other.name)));
    }
    let staying = node.occupants.iter().filter(|occupant| occupant.until > new.start.max(now));
    for job in staying.filter_map(|occupant| state.job(occupant.job)) {
        if !new.ignore_jobs && job.shape.ask.reservation.as_ref() != Some(&new.name) {
            let cause = format!("job {job} may still be on {name}; Flags=IGNORE_JOBS allows that");
            return Err(Refusal::wrong_state(format!("Requested nodes are busy: {cause}")));
        }
    }
    Ok(())
}

/// Another reservation that has the node at the same time.
fn clash<'a>(state: &'a State, new: &Reservation, node: NodeId) -> Option<&'a Reservation> {
    let may_overlap = |reservation: &Reservation| reservation.overlap || reservation.maintenance;
    if may_overlap(new) {
        return None;
    }
    let counts = |other: &&Reservation| other.name != new.name && !may_overlap(other);
    let all = &state.site.reservations;
    if new.period.is_none() {
        return all.overlapping(node, new.start..new.end).find(counts);
    }
    all.on(node).filter(counts).find(|other| new.ever_meets(other))
}

fn set_flags(reservation: &mut Reservation, flags: &str) -> Result<(), Refusal> {
    reservation.maintenance = false;
    reservation.ignore_jobs = false;
    reservation.overlap = false;
    reservation.period = None;
    for flag in items(flags) {
        match flag.to_ascii_uppercase().as_str() {
            "MAINT" | "MAINTENANCE" => reservation.maintenance = true,
            "IGNORE_JOBS" => reservation.ignore_jobs = true,
            "OVERLAP" => reservation.overlap = true,
            "HOURLY" => reservation.period = Some(Span::from_mins(60)),
            "DAILY" => reservation.period = Some(Span::from_days(1)),
            "WEEKLY" => reservation.period = Some(Span::from_days(7)),
            // Its nodes never change anyway.
            "SPEC_NODES" | "STATIC_ALLOC" | "ALL_NODES" => {}
            _ => {
                return Err(Refusal::invalid(
                    INVALID,
                    format!("of the flags, {flag} is not one of MAINT, IGNORE_JOBS, OVERLAP, HOURLY, DAILY and WEEKLY"),
                ));
            }
        }
    }
    Ok(())
}
