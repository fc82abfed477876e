//! Notices as mail. The subjects and the variables are Slurm's, because sites' mail programs parse them.

use muster_core::domain::{Array, EndState, ExitStatus, IdleWarning, Job, MailType, Member, Outcome, items};
use muster_core::{Core, Notice};
use muster_model::{JobId, Span, clock};

use crate::job_variables::{of_exit, of_job, state_name};

/// The subject and the variables are one line each, so that a job's name cannot add headers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mail {
    pub subject: String,
    pub to: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
}

/// An array sends one mail of a kind for all its tasks, unless it asks for `ARRAY_TASKS`.
pub fn of(core: &Core, notice: &Notice) -> Vec<Mail> {
    if let Notice::GpusIdle { job, warning } = notice {
        return idle_gpus(core, *job, warning).into_iter().collect();
    }
    let (Notice::JobStarted { job: id, .. }
    | Notice::JobEnded(id)
    | Notice::JobRequeued { job: id, .. }
    | Notice::TimeUsed { job: id, .. }
    | Notice::DependencyFailed(id)) = notice
    else {
        return Vec::new();
    };
    let Some(job) = core.state().job(*id).filter(|job| job.labels.mail_type.is_some()) else { return Vec::new() };
    // The parts of a heterogeneous job start and end together, so the first that asks for this mail speaks for all.
    let asks_the_same =
        |part: &Job| part.labels.mail_type == job.labels.mail_type && part.labels.mail_user == job.labels.mail_user;
    let is_shared = !matches!(notice, Notice::TimeUsed { .. } | Notice::DependencyFailed(_));
    if is_shared && core.state().parts_of(job).any(|part| part.id < job.id && asks_the_same(part)) {
        return Vec::new();
    }
    let array = job.array().and_then(|array| core.state().array(array));
    let writer = Writer { core, job, summary_of: array.filter(|_| !job.wants_mail(MailType::ArrayTasks)) };
    let drafts = match notice {
        Notice::JobStarted { waited, .. } if job.wants_mail(MailType::Begin) && writer.is_beginning() => {
            vec![writer.draft("Began").with_time("Queued", "SLURM_JOB_QUEUED_TIME", *waited)]
        }
        Notice::TimeUsed { percent, .. } if writer.is_first() => {
            vec![writer.draft_with_run_time(&format!("Reached {percent}% of time limit"))]
        }
        Notice::JobRequeued { ran_for, .. } if job.wants_mail(MailType::Requeue) => {
            vec![writer.draft("Requeued").with_time("Run", "SLURM_JOB_RUN_TIME", *ran_for)]
        }
        Notice::DependencyFailed(_) if job.wants_mail(MailType::InvalidDependency) => {
            vec![writer.draft("Invalid dependency")]
        }
        Notice::JobEnded(_) => writer.drafts_at_end(),
        _ => Vec::new(),
    };
    drafts.into_iter().filter_map(|draft| writer.finish(draft)).collect()
}

/// The partition asks for this one, so it goes whatever `--mail-type` says.
fn idle_gpus(core: &Core, id: JobId, warning: &IdleWarning) -> Option<Mail> {
    let writer = Writer { core, job: core.state().job(id).filter(|_| warning.is_for_owner)?, summary_of: None };
    let mut draft = writer.draft("Idle GPUs").with_time("Idle", "MUSTER_JOB_GPU_IDLE_TIME", warning.idle_for);
    if let Some(notice) = warning.notice {
        draft.text += &format!(", will be cancelled in {}", clock::long(notice.secs()));
    }
    writer.finish(draft)
}

/// What one mail says beyond which job it is about.
struct Draft {
    /// The end of the subject.
    text: String,
    variables: Vec<(&'static str, String)>,
    is_summary: bool,
}

impl Draft {
    /// One task's time says nothing of a whole array, so its subject has none.
    fn with_time(mut self, label: &str, variable: &'static str, time: Span) -> Self {
        let time = clock::long(time.secs());
        if !self.is_summary {
            self.text += &format!(", {label} time {time}");
        }
        self.variables.push((variable, time));
        self
    }
}

struct Writer<'a> {
    core: &'a Core,
    job: &'a Job,
    /// The array, if the mail speaks for all of it.
    summary_of: Option<&'a Array>,
}

impl Writer<'_> {
    /// The task that started first stands for its array.
    fn is_first(&self) -> bool {
        self.summary_of.is_none_or(|array| array.first_started.is_some_and(|run| run.job == self.job.id))
    }

    /// An array begins once, however often its first task is requeued.
    fn is_beginning(&self) -> bool {
        self.summary_of.is_none_or(|array| array.first_started == Some(self.job.run_key()))
    }

    fn draft(&self, kind: &str) -> Draft {
        let variables = vec![("SLURM_JOB_MAIL_TYPE", kind.into())];
        Draft { text: kind.into(), variables, is_summary: self.summary_of.is_some() }
    }

    fn draft_with_run_time(&self, kind: &str) -> Draft {
        self.draft(kind).with_time("Run", "SLURM_JOB_RUN_TIME", self.job.life().elapsed(self.core.now()))
    }

    fn drafts_at_end(&self) -> Vec<Draft> {
        let Some(outcome) = self.job.life().ended() else { return Vec::new() };
        let (has_failed, has_timed_out) = match self.summary_of {
            // Several tasks may have ended in one turn, and only the last speaks.
            Some(array) if array.ended < array.count || array.last_ended != Some(self.job.id) => return Vec::new(),
            Some(array) => (array.failed > 0, array.has_timed_out),
            None => (
                !matches!(outcome.state, EndState::Completed | EndState::Cancelled),
                outcome.state == EndState::Timeout,
            ),
        };
        let mut drafts = Vec::new();
        if has_timed_out && self.job.wants_mail(MailType::TimeLimit) {
            drafts.push(self.draft_with_run_time("Reached time limit"));
        }
        if has_failed && self.job.wants_mail(MailType::Fail) {
            drafts.push(self.draft_with_result("Failed", outcome));
        } else if self.job.wants_mail(MailType::End) {
            drafts.push(self.draft_with_result("Ended", outcome));
        }
        drafts
    }

    fn draft_with_result(&self, kind: &str, outcome: &Outcome) -> Draft {
        let mut draft = self.draft_with_run_time(kind);
        let code = outcome.exit.code;
        draft.variables.extend(of_exit(outcome.exit));
        let Some(array) = self.summary_of else {
            draft.text += &format!(", {}, ExitCode {code}", state_name(self.core, self.job));
            draft.variables.push(("SLURM_JOB_EXIT_CODE_MAX", code.to_string()));
            return draft;
        };
        // A task that failed may have been requeued and completed since.
        let highest = if array.failed == 0 { ExitStatus::default() } else { array.highest_exit };
        let lowest = array.lowest_exit.filter(|_| array.failed == array.count).unwrap_or_default();
        let state =
            if array.failed == 0 || array.failed == array.count { state_name(self.core, self.job) } else { "Mixed" };
        if highest.signal > 0 {
            draft.text += &format!(", {state}, MaxSignal [{}]", highest.signal);
            draft.variables.push(("SLURM_JOB_TERM_SIGNAL_MAX", highest.signal.to_string()));
        } else {
            draft.text += &format!(", {state}, ExitCode [{}-{}]", lowest.code, highest.code);
        }
        draft.variables.push(("SLURM_JOB_EXIT_CODE_MIN", lowest.code.to_string()));
        draft.variables.push(("SLURM_JOB_EXIT_CODE_MAX", highest.code.to_string()));
        draft
    }

    /// `None` if there is nobody to send it to.
    fn finish(&self, draft: Draft) -> Option<Mail> {
        let job = self.job;
        // Anything else could be an option, a file or a command to a mail program.
        let is_address = |address: &&str| {
            !address.starts_with(['-', '+', '.'])
                && address.chars().all(|c| c.is_alphanumeric() || "@._+-=".contains(c))
        };
        let addresses = items(job.labels.mail_user.as_deref().unwrap_or(&job.shape.owner.name));
        let to: Vec<String> = addresses.filter(is_address).map(String::from).collect();
        if to.is_empty() {
            return None;
        }
        let which = match (self.summary_of, &job.status.member) {
            (Some(array), _) => format!("Array Summary Job_id={0}_* ({0})", array.id),
            (None, Member::Task { .. } | Member::Waiting { .. }) => format!("Array Task Job_id={job} ({})", job.id),
            (None, Member::Alone | Member::Part { .. }) => format!("Job_id={}", job.id),
        };
        let one_line = |text: String| text.replace(char::is_control, " ");
        let variables =
            of_job(self.core, job, self.summary_of.map_or(job.id, |array| array.id)).into_iter().chain(draft.variables);
        Some(Mail {
            subject: one_line(format!("Slurm {which} Name={} {}", job.name(), draft.text)),
            to,
            variables: variables.map(|(name, value)| (name, one_line(value))).collect(),
        })
    }
}
