//! The site's rules. Defaults and settings come first, then caps, then refusals, so that no rule undoes a cap or
//! leads a job past a refusal.

use muster_conf::{Caps, Conditions, Names, Omission, Rule, Template};
use muster_model::{Count, Memory, TimeLimit, Timestamp};

use super::Applicant;
use super::facts::Facts;
use crate::domain::*;
use crate::{Refusal, State};

pub const AGAINST_POLICY: &str = "Job violates site policy";

/// Returns the request as the rules leave it, and adds a line to `told` for each change.
pub(super) fn apply_rules(
    state: &State,
    now: Timestamp,
    who: &Applicant,
    ask: Ask,
    told: &mut Vec<String>,
) -> Result<Ask, Refusal> {
    if state.config.rules.is_empty() || who.makes_exception(state) {
        return Ok(ask);
    }
    let mut review = Review::new(state, now, who)?;
    let mut facts = review.settle(ask, told)?;
    // A cap gives a job a time limit that its owner has still not given.
    let uncapped = facts.given.clone();
    facts = review.cap(facts, told)?;
    let ask = std::mem::replace(&mut facts.given, uncapped);
    for (rule, &has_applied) in state.config.rules.values().zip(&review.have_applied) {
        let only_speaks = rule.default.is_none() && rule.set.is_none() && rule.cap.is_none();
        if has_applied || only_speaks && review.applies(rule, &facts) {
            if let Some(cause) = &rule.refuse {
                return Err(Refusal::invalid(AGAINST_POLICY, cause));
            }
            told.extend(rule.message.clone().filter(|message| !told.contains(message)));
        }
    }
    Ok(ask)
}

/// The same without the refusals.
pub(in crate::verbs) fn apply_changes(
    state: &State,
    now: Timestamp,
    who: &Applicant,
    ask: Ask,
) -> Result<Facts, Refusal> {
    let mut review = Review::new(state, now, who)?;
    let facts = review.settle(ask, &mut Vec::new())?;
    review.cap(facts, &mut Vec::new())
}

/// One request on its way through the rules.
struct Review<'a> {
    state: &'a State,
    now: Timestamp,
    who: &'a Applicant<'a>,
    /// Of the job before an update.
    before: Option<Facts>,
    /// A rule that has changed the job may no longer match it, and its caps and message still count.
    have_applied: Vec<bool>,
}

impl<'a> Review<'a> {
    fn new(state: &'a State, now: Timestamp, who: &'a Applicant<'a>) -> Result<Self, Refusal> {
        let before = who.earlier.map(|earlier| Facts::of(state, now, who, earlier.clone())).transpose()?;
        Ok(Self { state, now, who, before, have_applied: vec![false; state.config.rules.len()] })
    }

    fn count(&self, ask: Ask) -> Result<Facts, Refusal> {
        Facts::of(self.state, self.now, self.who, ask)
    }

    fn applies(&self, rule: &Rule, facts: &Facts) -> bool {
        matches(rule, self.who, facts) && self.before.as_ref().is_none_or(|before| sees_change(rule, before, facts))
    }

    fn settle(&mut self, ask: Ask, told: &mut Vec<String>) -> Result<Facts, Refusal> {
        let mut facts = self.count(ask)?;
        for (at, (name, rule)) in self.state.config.rules.iter().enumerate() {
            if (rule.default.is_some() || rule.set.is_some()) && self.applies(rule, &facts) {
                self.have_applied[at] = true;
                let (ask, changes) = with_settings(rule, &facts);
                tell(told, name, changes);
                facts = self.count(ask)?;
            }
        }
        Ok(facts)
    }

    /// Memory comes last, since it may follow from the CPUs and nodes.
    fn cap(&mut self, mut facts: Facts, told: &mut Vec<String>) -> Result<Facts, Refusal> {
        let rounds: [fn(Caps) -> Caps; 2] =
            [|caps| Caps { mem: None, ..caps }, |caps| Caps { mem: caps.mem, ..Caps::default() }];
        for round in rounds {
            for (at, (name, rule)) in self.state.config.rules.iter().enumerate() {
                if let Some(caps) = rule.cap.filter(|_| self.have_applied[at] || self.applies(rule, &facts)) {
                    let (ask, changes) = capped(round(caps), &facts);
                    self.have_applied[at] |= !changes.is_empty();
                    tell(told, name, changes);
                    facts = self.count(ask)?;
                }
            }
        }
        Ok(facts)
    }
}

fn tell(told: &mut Vec<String>, rule: &str, changes: Vec<String>) {
    if !changes.is_empty() {
        told.push(format!("the site's rule {rule} has {}", changes.join(" and ")));
    }
}

/// A job of several partitions matches if it would in any of them, or naming one more would be a way round a rule.
fn matches(rule: &Rule, who: &Applicant, facts: &Facts) -> bool {
    let matches_in = |partition: &str| {
        let hold = |conditions: &Conditions| all_hold(conditions, who, facts, partition);
        rule.when.as_ref().is_none_or(hold) && !rule.unless.as_ref().is_some_and(hold)
    };
    if facts.partitions().next().is_none() { matches_in("") } else { facts.partitions().any(matches_in) }
}

fn all_hold(conditions: &Conditions, who: &Applicant, facts: &Facts, own_partition: &str) -> bool {
    let Conditions { partition, user, account, qos, interactive, gpus, cpus, nodes, time, mem, missing } = conditions;
    let lists =
        |names: &Option<Names>, own: &str| names.as_ref().is_none_or(|names| names.iter().any(|name| name == own));
    let lists_in_any_case = |names: &Option<Names>, own: &Option<Name>| {
        let own = own.as_deref().unwrap_or_default().to_lowercase();
        names.as_ref().is_none_or(|names| names.iter().any(|name| name.to_lowercase() == own))
    };
    let counts = [(gpus, facts.gpus), (cpus, facts.cpus), (nodes, facts.nodes)];
    lists(partition, own_partition)
        && lists(user, &who.owner.name)
        && account
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| facts.accounts.iter().any(|own| **own == name.to_lowercase())))
        && lists_in_any_case(qos, &facts.with_defaults.qos)
        && interactive.is_none_or(|wanted| wanted == (who.kind != JobKind::Batch))
        && counts.iter().all(|(bounds, count)| bounds.as_ref().is_none_or(|bounds| bounds.contain(Count(*count))))
        && time.as_ref().is_none_or(|bounds| bounds.contain(facts.time_limit()))
        && mem.as_ref().is_none_or(|bounds| bounds.contain(facts.memory_per_node))
        && missing.is_none_or(|omission| omits(&facts.given, omission))
}

/// `--time=0` is no time limit either.
fn omits(ask: &Ask, omission: Omission) -> bool {
    match omission {
        Omission::Time => ask.time_limit.and_then(TimeLimit::finite).is_none(),
        Omission::Mem => ask.memory.is_none(),
        Omission::Partition => ask.partition.is_none(),
        Omission::Account => ask.account.is_none(),
    }
}

/// Whether an update changes anything that the rule tests or sets. If not, an operator's exception stands.
fn sees_change(rule: &Rule, before: &Facts, after: &Facts) -> bool {
    let (old, new) = (&before.with_defaults, &after.with_defaults);
    let in_conditions = |tested: &Conditions| {
        tested.partition.is_some() && old.partition != new.partition
            || tested.account.is_some() && old.account != new.account
            || tested.qos.is_some() && old.qos != new.qos
            || tested.gpus.is_some() && before.gpus != after.gpus
            || tested.cpus.is_some() && before.cpus != after.cpus
            || tested.nodes.is_some() && before.nodes != after.nodes
            || tested.time.is_some() && old.time_limit != new.time_limit
            || tested.mem.is_some() && before.memory_per_node != after.memory_per_node
            || tested.missing.is_some_and(|omission| omits(&before.given, omission) != omits(&after.given, omission))
    };
    let in_caps = |caps: Caps| {
        caps.time.is_some() && old.time_limit != new.time_limit
            || caps.mem.is_some() && before.memory_per_node != after.memory_per_node
            || caps.nodes.is_some() && before.nodes != after.nodes
            || caps.cpus_per_task.is_some() && old.cpus_per_task != new.cpus_per_task
    };
    let mut settings = [&rule.default, &rule.set].into_iter().flatten().flat_map(Template::settings);
    [&rule.when, &rule.unless].into_iter().flatten().any(in_conditions)
        || rule.cap.is_some_and(in_caps)
        || settings.any(|setting| setting.ask.sets_a_difference(&before.given, &after.given))
}

/// The request with the rule's `default` and `set`, and what that changes.
fn with_settings(rule: &Rule, facts: &Facts) -> (Ask, Vec<String>) {
    let mut ask = facts.given.clone();
    let mut changed = Vec::new();
    for setting in rule.default.iter().flat_map(Template::settings) {
        let lacks_time = setting.ask.time_limit.is_some() && omits(&ask, Omission::Time);
        if lacks_time || !setting.ask.sets_a_difference(&ask, &Ask::default()) {
            ask = ask.patched(&setting.ask);
            changed.extend(facts.would_change(&setting.ask).then_some(setting.text));
        }
    }
    for setting in rule.set.iter().flat_map(Template::settings) {
        ask = ask.patched(&setting.ask);
        changed.extend(facts.would_change(&setting.ask).then_some(setting.text));
    }
    (ask, changed.into_iter().map(|setting| format!("set {setting}")).collect())
}

/// The request within the caps, and what that changes.
fn capped(caps: Caps, facts: &Facts) -> (Ask, Vec<String>) {
    let mut ask = facts.given.clone();
    let mut changes = Vec::new();
    if let Some(most) = caps.time.filter(|&most| facts.time_limit() > most) {
        ask.time_limit = Some(most);
        ask.time_min = ask.time_min.min(most.finite());
        changes.push(format!("lowered the time limit from {} to {most}", facts.time_limit()));
    }
    if let Some(most) = caps.mem.filter(|&most| facts.memory_per_node > most) {
        let scaled = |each: Memory| {
            Memory((u128::from(each.0) * u128::from(most.0) / u128::from(facts.memory_per_node.0)).max(1) as u64)
        };
        ask.memory = Some(match facts.with_defaults.memory {
            Some(MemoryNeed::PerCpu(each)) => MemoryNeed::PerCpu(scaled(each)),
            Some(MemoryNeed::PerGpu(each)) => MemoryNeed::PerGpu(scaled(each)),
            _ => MemoryNeed::PerNode(most),
        });
        changes.push(format!("lowered the memory on a node from {} to {most}", facts.memory_per_node));
    }
    if let Some(most) = caps.nodes.filter(|&most| facts.nodes > most.into()) {
        ask.min_nodes = Some(ask.min_nodes.map_or(most, |least| least.min(most)));
        ask.max_nodes = Some(most);
        changes.push(format!("lowered the nodes from {} to {most}", facts.nodes));
    }
    if let Some((asked, most)) = ask.cpus_per_task.zip(caps.cpus_per_task).filter(|(asked, most)| asked > most) {
        ask.cpus_per_task = Some(most);
        changes.push(format!("lowered the CPUs for each task from {asked} to {most}"));
    }
    (ask, changes)
}
