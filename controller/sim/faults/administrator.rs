//! An administrator who changes accounts, charges, licences, partitions and reservations, and imports history. No job is
//! held up for long by that.

use muster_core::domain::{Association, Limit, LimitScope, Limited, NORMAL_QOS, Name, Qos, ROOT, UsageFactor};
use muster_core::verbs::{AccountEdit, Change, ReservationUpdate, UsageOf};
use muster_engine::requests::admin::SetLicenseTotal;
use muster_engine::requests::import::ImportHistory;
use muster_model::{JobId, Span, Uid};
use muster_proto::pb;

use crate::users::by_root;
use crate::world::{TROUBLE, World};

/// Of accounts, QOS, partitions and reservations. Some jobs name the first as their account.
const NAMES: [&str; 3] = ["a", "b", "c"];

impl World {
    pub fn plan_administration(&mut self) {
        for _ in 0..self.dice.below(12) {
            self.within(TROUBLE.0, |world| match world.dice.below(10) {
                0 => {
                    let total = world.dice.between(1, 9);
                    world.command(by_root(SetLicenseTotal { name: "tool".into(), total }), |_, _| {});
                }
                1 => world.change_partition(),
                2 | 3 => world.change_reservation(),
                4 => world.change_charges(),
                5 => world.import_history(),
                _ => world.edit_accounts(),
            });
        }
    }

    fn some_name(&mut self) -> Name {
        self.dice.pick(&NAMES).unwrap_or_default().into()
    }

    fn edit_accounts(&mut self) {
        let name = self.some_name();
        let other = self.some_name();
        let account = |name: &Name, parent: Option<&Name>| AccountEdit::PutAccount {
            name: name.clone(),
            description: String::new(),
            organization: String::new(),
            parent: parent.cloned(),
        };
        let qos = AccountEdit::PutQos(Qos { name: other.clone(), ..Qos::default() });
        let association =
            Association { shares: self.dice.between(1, 9), qos: vec![other.clone()], ..Default::default() };
        let guest = AccountEdit::PutAssociation {
            account: name.clone(),
            user: Some("guest".into()),
            partition: self.dice.one_in(3).then(|| "both".into()),
            association,
        };
        let edits = match self.dice.below(9) {
            0 | 1 => vec![qos, account(&name, None), guest],
            2 | 3 => vec![account(&other, None), account(&name, Some(&other))],
            4 => vec![AccountEdit::DeleteAccount(name)],
            5 => vec![AccountEdit::DeleteQos(name)],
            6 => vec![AccountEdit::AddCoordinator { account: name, user: "guest".into() }],
            7 => vec![AccountEdit::RemoveCoordinator { account: name, user: "guest".into() }],
            _ => vec![AccountEdit::DeleteUser("guest".into())],
        };
        self.command(by_root(edits), |_, _| {});
    }

    /// A job that has no time limit gets under no budget that is set aside in advance.
    fn change_charges(&mut self) {
        let budget = Limit { scope: LimitScope::Quota, resource: Limited::Billing, value: 1 << 30 };
        let qos = Qos {
            name: NORMAL_QOS.into(),
            usage_factor: UsageFactor(self.dice.below(3_000_000)),
            no_decay: self.dice.one_in(2),
            limits: self.config.accounting.stop_jobs_over_budget.then_some(budget).into_iter().collect(),
            ..Qos::default()
        };
        match self.dice.below(3) {
            0 => self.command(by_root(vec![AccountEdit::PutQos(qos)]), |_, _| {}),
            1 => self.command(by_root(vec![AccountEdit::ResetUsage(UsageOf::Account(ROOT.into()))]), |_, _| {}),
            _ => {
                let weights = format!("CPU=0.5,Mem=1G,GRES/gpu={}", self.dice.below(9)).try_into().ok();
                self.reload(|config| config.partitions["both"].billing_weights = weights);
            }
        }
    }

    /// A job that has failed, under an id that one of the cluster's own may have or get, and on a node that may be gone.
    /// It comes twice, the first time with no uid.
    fn import_history(&mut self) {
        let now = self.clock_of(self.leader().map(|leader| leader.controller).unwrap_or_default());
        let run = pb::RunInfo {
            nodes: self.dice.pick(&["n1", "gone[1-2]"]).unwrap_or_default().into(),
            allocated: Some(pb::Tres { cpus: 4, ..Default::default() }),
            ..Default::default()
        };
        let info = pb::JobInfo {
            id: self.dice.between(1, 9),
            state: pb::JobState::Failed.into(),
            start_time: now.secs() - 100,
            end_time: now.secs(),
            run: Some(Box::new(run)),
            ..Default::default()
        };
        for uid in [Uid::UNKNOWN, Uid::ROOT] {
            let spec = pb::JobSpec { uid: uid.0, user_name: "guest".into(), ..Default::default() };
            let job = pb::ImportedJob { spec: Some(spec), info: Some(info.clone()), ..Default::default() };
            let jobs = muster_wire::import::read(vec![job], now);
            self.command(by_root(ImportHistory { jobs, last_id: JobId(0) }), |_, _| {});
        }
    }

    fn change_partition(&mut self) {
        let change = self.dice.pick(&[pb::Change::Create, pb::Change::Create, pb::Change::Update, pb::Change::Delete]);
        let request = pb::UpdatePartitionRequest {
            change: change.unwrap_or_default().into(),
            name: self.some_name().to_string(),
            nodes: Some("n1".into()),
            tier: Some(self.dice.between(1, 3)),
            ..Default::default()
        };
        self.command(by_root(request), |_, _| {});
    }

    /// Either it is over in seconds, or it repeats from a time that even a job without a limit does not reach.
    fn change_reservation(&mut self) {
        let is_near = !self.dice.one_in(3);
        let delay = if is_near { Span(self.dice.below(5000)) } else { Span::from_days(20_000) };
        let update = ReservationUpdate {
            name: self.some_name().to_string(),
            start: Some(self.clock_of(self.leader().map(|leader| leader.controller).unwrap_or_default()) + delay),
            duration: Some(Span(1 + self.dice.below(5000))),
            nodes: self.dice.pick(&["n1", "ALL"]).map(String::from),
            users: Some("root".into()),
            flags: Some(if is_near { "IGNORE_JOBS" } else { "DAILY" }.into()),
            ..ReservationUpdate::default()
        };
        let change = self.dice.pick(&[Change::Create, Change::Create, Change::Update, Change::Delete]);
        self.command(by_root((change.unwrap_or(Change::Create), update)), |_, _| {});
    }
}
