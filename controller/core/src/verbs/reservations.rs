//! Making, changing and ending reservations.

use muster_model::{Span, Timestamp};

use super::partitions::{is_like_path_or_option, is_plain_name};
use super::volatile::Volatile;
use super::{Caller, Change, Right};
use crate::domain::{BAD_PARTITION, Name, Node, NodeId, Reservation, items};
use crate::state::StateWriter;
use crate::{Core, Refusal, State};

const INVALID: &str = "Requested reservation is invalid";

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
    pub accounts: Option<String>,
    pub flags: Option<String>,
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
            (Change::Create, None) => {
                let new = Reservation {
                    name: reservation_name(&self.state, update)?,
                    start: self.now,
                    ..Reservation::default()
                };
                amended(&self.state, self.now, new, update)?
            }
            (Change::Create, Some(_)) => return Err(Refusal::invalid("Duplicate reservation name", &update.name)),
            (_, None) => return Err(Refusal::invalid(INVALID, format!("there is none named {:?}", update.name))),
            (Change::Update, Some(old)) => amended(&self.state, self.now, old.clone(), update)?,
            (Change::Delete, Some(old)) => {
                let mut active = self.state.index.active.iter().filter_map(|&id| self.state.job(id));
                if let Some(job) = active
                    .find(|job| job.life().alive().is_some() && job.shape.ask.reservation.as_ref() == Some(&old.name))
                {
                    return Err(Refusal::wrong_state(format!("Requested reservation is in use: job {job} runs in it")));
                }
                old.clone()
            }
        };
        let name = reservation.name.clone();
        self.state.edit_site(|site| {
            if change == Change::Delete {
                site.reservations.remove(&name);
            } else {
                site.reservations.insert(name.clone(), reservation);
            }
        });
        self.schedule.withdraw_promises();
        self.volatile.sweep_by(self.now);
        Ok(name)
    }
}

fn reservation_name(state: &State, update: &ReservationUpdate) -> Result<Name, Refusal> {
    let mut name = update.name.clone();
    if name.is_empty() {
        let mut whom = update.accounts.iter().chain(&update.users).flat_map(|list| items(list));
        let stem = whom.next().unwrap_or("resv").trim_start_matches('-');
        let mut numbered = (1..).map(|number| format!("{stem}_{number}"));
        name = numbered.find(|name| !state.site.reservations.contains_key(name.as_str())).unwrap_or_default();
    }
    if !is_plain_name(&name) || is_like_path_or_option(&name) {
        let rule = "its name must be letters, digits, '-', '_' and '.', and not begin with '.' or '-'";
        return Err(Refusal::invalid(INVALID, rule));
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
    if new.users.is_empty() && new.accounts.is_empty() {
        return Err(Refusal::invalid(INVALID, "say whom it is for, with Users= or Accounts="));
    }
    if let Some(flags) = &update.flags {
        set_flags(&mut new, flags)?;
    }
    new.partition = update.partition.as_deref().map(Name::from).or(new.partition).filter(|name| !name.is_empty());
    let offered = match &new.partition {
        Some(name) => state.partition(name).ok_or_else(|| Refusal::invalid(BAD_PARTITION, name))?.nodes.clone(),
        None => state.nodes_in("ALL")?,
    };
    new.nodes = match (update.nodes.as_deref(), update.node_count) {
        (Some(list), None) if list.eq_ignore_ascii_case("all") => offered,
        (Some(list), None) => state.nodes_in(list)?,
        (Some(list), Some(count)) => free_nodes(state, now, &new, state.nodes_in(list)?, count)?,
        (None, Some(count)) => free_nodes(state, now, &new, offered, count)?,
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

fn free_nodes(
    state: &State,
    now: Timestamp,
    reservation: &Reservation,
    mut offered: Vec<NodeId>,
    count: u32,
) -> Result<Vec<NodeId>, Refusal> {
    offered.retain(|&id| state.node(id).in_service() && check_free(state, now, reservation, state.node(id)).is_ok());
    offered.sort_by_key(|&id| !reservation.covers(id));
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
    let name = node.name();
    let may_overlap = |reservation: &Reservation| reservation.overlap || reservation.maintenance;
    let meets = |a: &Reservation, b: &Reservation| a.occurrence_after(b.start).is_some_and(|(start, _)| start < b.end);
    for other in state.site.reservations.values().filter(|other| other.name != new.name && other.covers(node.id)) {
        if !may_overlap(new) && !may_overlap(other) && (meets(other, new) || meets(new, other)) {
            let phrase = "Requested reservation overlaps with another reservation";
            return Err(Refusal::wrong_state(format!("{phrase}: {} has node {name}", other.name)));
        }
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

/// A reservation that has ended goes, or comes again.
pub(super) fn expire_reservations(state: &mut StateWriter, volatile: &mut Volatile, now: Timestamp) {
    if state.site.reservations.values().any(|reservation| reservation.end <= now) {
        let renew = |reservation: &mut Reservation| {
            let Some(next) = reservation.occurrence_after(now) else { return false };
            (reservation.start, reservation.end) = next;
            true
        };
        state.edit_site(|site| site.reservations.retain(|_, reservation| renew(reservation)));
    }
    if let Some(end) = state.site.reservations.values().map(|reservation| reservation.end).min() {
        volatile.sweep_by(end);
    }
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
