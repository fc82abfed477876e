//! Fair share over the account tree, by the Fair Tree ranking: at each level, whoever has used least for
//! their shares goes first, with all who are below them.
//!
//! With `Fairshare=parent`, a user has no level of their own and goes first in their account. An account that has it
//! is passed over: its users and accounts compete with those of the account above.

use muster_model::{PARENT_SHARES, Span, Timestamp};
use rustc_hash::FxHashMap;

use crate::State;
use crate::domain::{Accounts, Membership, Name, ROOT};
use crate::state::Consumer;

/// An account, or with `user` one of its members.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub account: Name,
    pub user: Option<Name>,
    /// Of a member's association that is for one.
    pub partition: Option<Name>,
    pub depth: u32,
    pub shares: u32,
    /// Its part of its siblings' shares, and of their usage.
    pub normal_shares: f64,
    pub effective_usage: f64,
    pub core_seconds: f64,
    /// For a member, from 0 to 1.
    pub factor: f64,
    children: Vec<Row>,
}

impl Row {
    fn new(account: &Name, user: Option<&Name>, depth: u32, shares: u32, core_seconds: f64) -> Self {
        Self {
            account: account.clone(),
            user: user.cloned(),
            partition: None,
            depth,
            shares,
            normal_shares: 0.0,
            effective_usage: 1.0,
            core_seconds,
            factor: 0.0,
            children: Vec::new(),
        }
    }

    /// `None` for an account.
    pub fn membership(&self) -> Option<Membership> {
        Some(Membership { account: self.account.clone(), user: self.user.clone()?, partition: self.partition.clone() })
    }

    pub fn level(&self) -> f64 {
        match self.shares {
            0 => 0.0,
            PARENT_SHARES => f64::INFINITY,
            _ => self.normal_shares / self.effective_usage,
        }
    }

    /// The rows that compete for this account's part.
    fn competitors(&mut self) -> Vec<&mut Self> {
        let mut rows = Vec::new();
        for child in &mut self.children {
            if child.user.is_none() && child.shares == PARENT_SHARES {
                rows.extend(child.competitors());
            } else {
                rows.push(child);
            }
        }
        rows
    }

    /// Works out the figures of all that is below this account.
    fn divide(&mut self) {
        let all_usage = self.core_seconds;
        let mut competitors = self.competitors();
        competitors.retain(|row| row.shares != PARENT_SHARES);
        let all_shares: f64 = competitors.iter().map(|row| f64::from(row.shares)).sum();
        for row in competitors {
            row.normal_shares = f64::from(row.shares) / all_shares.max(1.0);
            row.effective_usage = if all_usage > 0.0 { row.core_seconds / all_usage } else { 0.0 };
            row.divide();
        }
        self.hand_down_figures();
    }

    /// A row with `Fairshare=parent` shows the figures of the account whose share it uses.
    fn hand_down_figures(&mut self) {
        for child in self.children.iter_mut().filter(|child| child.shares == PARENT_SHARES) {
            child.normal_shares = self.normal_shares;
            child.effective_usage = self.effective_usage;
            child.hand_down_figures();
        }
    }

    fn members(&self) -> usize {
        usize::from(self.user.is_some()) + self.children.iter().map(Self::members).sum::<usize>()
    }

    /// `rank` is how many members are not ranked yet. Members who tie with the one before share its factor.
    fn rank(&mut self, rank: &mut usize, total: usize) {
        let mut order = self.competitors();
        order.sort_by(|a, b| b.level().total_cmp(&a.level()));
        let mut previous = None;
        for child in order {
            if child.user.is_none() {
                child.rank(rank, total);
                continue;
            }
            let tied = previous.filter(|&(level, _)| level == child.level());
            child.factor = tied.map_or(*rank as f64 / total as f64, |(_, factor)| factor);
            previous = Some((child.level(), child.factor));
            *rank -= 1;
        }
    }

    fn flatten(mut self, rows: &mut Vec<Self>) {
        let children = std::mem::take(&mut self.children);
        rows.push(self);
        for child in children {
            child.flatten(rows);
        }
    }
}

/// All that the rows follow from. It is quick to take, and the rows can then be worked out off the engine.
pub struct Inputs {
    accounts: Accounts,
    /// Core-seconds, in order of consumer.
    usage: Vec<(Consumer, f64)>,
}

impl Inputs {
    pub fn of(state: &State, now: Timestamp) -> Self {
        let half_life = state.config.scheduling.half_life;
        let members = state
            .consumption
            .iter()
            .filter(|(key, _)| matches!(key, Consumer::Member(..) | Consumer::PartitionMember(..)));
        let usage = members.map(|(member, used)| (member.clone(), used.core_seconds(now, half_life)));
        Self { accounts: state.site.accounts.clone(), usage: usage.collect() }
    }

    /// Depth first. Users who run under no account count as members of the root with one share each.
    pub fn rows(&self) -> Vec<Row> {
        let mut root = self.account_row(&ROOT.into(), 0);
        root.divide();
        let total = root.members();
        root.rank(&mut { total }, total);
        let mut rows = Vec::new();
        root.flatten(&mut rows);
        rows
    }

    fn account_row(&self, name: &Name, depth: u32) -> Row {
        let mut children = Vec::new();
        for (membership, own) in self.accounts.members_of(name) {
            let member = Consumer::from(membership.clone());
            let used = self.usage.binary_search_by(|(other, _)| other.cmp(&member)).map_or(0.0, |at| self.usage[at].1);
            let row = Row::new(name, Some(&membership.user), depth + 1, own.shares, used);
            children.push(Row { partition: membership.partition, ..row });
        }
        if depth == 0 {
            children.extend(self.usage.iter().map_while(|(member, used)| match member {
                Consumer::Member(none, user) if none.is_empty() => Some(Row::new(none, Some(user), 1, 1, *used)),
                _ => None,
            }));
        }
        children.extend(self.accounts.children_of(name).map(|child| self.account_row(child, depth + 1)));
        let all_usage = children.iter().fold(0.0, |sum, child| sum + child.core_seconds);
        let shares = self.accounts.account(name).map_or(0, |account| account.own.shares);
        Row { children, ..Row::new(name, None, depth, shares, all_usage) }
    }
}

/// The members' factors, worked out again when they have grown old.
#[derive(Debug, Default)]
pub struct Cache {
    at: Timestamp,
    factors: FxHashMap<Consumer, f64>,
}

impl Cache {
    const LEAST_LIFETIME: Span = Span::from_secs(1);
    /// A larger tree is worked out more seldom, so that it takes no larger a part of the engine's time.
    const MILLIS_PER_MEMBER: u64 = 1;

    pub fn refresh(&mut self, state: &State, now: Timestamp) {
        let lifetime = Self::LEAST_LIFETIME.max(Span(self.factors.len() as u64 * Self::MILLIS_PER_MEMBER));
        let is_fresh = !self.factors.is_empty() && (self.at..self.at + lifetime).contains(&now);
        if state.config.scheduling.weights.fair_share > 0 && !is_fresh {
            let factor = |row: Row| Some((row.membership()?.into(), row.factor));
            *self = Self { at: now, factors: Inputs::of(state, now).rows().into_iter().filter_map(factor).collect() };
        }
    }

    /// Someone who has never run anything has the best.
    pub fn factor(&self, member: &Consumer) -> f64 {
        self.factors.get(member).copied().unwrap_or(1.0)
    }
}
