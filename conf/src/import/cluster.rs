//! The settings of the cluster as a whole.

use indexmap::IndexMap;
use muster_model::limits::MAX_ARRAY_SIZE;
use muster_model::{Span, clock};

use super::lexer::Line;
use super::nodes::Node;
use super::{Draft, Setting, Settings, controllers};
use crate::{Error, License, Mpi, Order, Partition, Policy, Preempt, PreemptMode, Scrontab, Weights};

pub(super) fn gather(mut lines: Vec<Line>, draft: &mut Draft) -> Settings {
    let hosts = controllers::take_hosts(&mut lines);
    let mut settings = Settings::default();
    for setting in lines.into_iter().flat_map(|line| line.0) {
        if setting.value.is_empty() {
            draft.leave_out(&setting, "it has no value");
        } else if let Some(earlier) = settings.insert(setting.clone()) {
            draft.leave_out(&earlier, &format!("it is given again on line {}, and the last wins", setting.line));
        }
    }
    controllers::carry(&hosts, &mut settings, draft);
    settings
}

/// Returns what every partition starts from.
pub(super) fn carry(settings: &mut Settings, draft: &mut Draft) -> Result<Partition, Error> {
    identity(settings, draft)?;
    switch_wait(settings, draft)?;
    jobs(settings, draft)?;
    programs(settings, draft);
    prolog_flags(settings, draft);
    priority(settings, draft)?;
    accounting(settings, draft)?;
    let mut inherited = Partition { exclusive: selection(settings, draft), ..Partition::default() };
    settings.carry("defcpupergpu", Setting::count, &mut inherited.default_cpus_per_gpu)?;
    settings.carry("defmempergpu", Setting::memory, &mut inherited.default_memory_per_gpu)?;
    settings.carry("maxmempercpu", Setting::memory, &mut inherited.max_memory_per_cpu)?;
    settings.carry("maxmempernode", Setting::memory, &mut inherited.max_memory_per_node)?;
    Ok(inherited)
}

/// Takes a list of options, and reports all but those `wanted`.
pub(super) fn options(settings: &mut Settings, key: &str, wanted: &str, draft: &mut Draft) -> bool {
    let Some(setting) = settings.take(key) else { return false };
    let others: Vec<_> = setting.words().filter(|word| !word.eq_ignore_ascii_case(wanted)).collect();
    if !others.is_empty() {
        draft.leave_out(&setting, &format!("Muster has no such options as {}", others.join(", ")));
    }
    setting.has(wanted)
}

fn identity(settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    match settings.take("clustername") {
        Some(name) => draft.config.cluster = name.checked_name(&name.value)?.to_lowercase(),
        None => draft.comment("cluster", "slurm.conf had no ClusterName."),
    }

    let config = &mut draft.config;
    if let Some(seconds) = settings.read("slurmdtimeout", Setting::count)? {
        // Slurm's 0 is "never".
        config.node_timeout = seconds.map_or(Span::from_days(365), |seconds| Span::from_secs(seconds.into()));
    }
    config.srun_ports = settings.read("srunportrange", |range| {
        let ports =
            range.value.split_once('-').and_then(|(first, last)| Some((first.parse().ok()?, last.parse().ok()?)));
        ports.ok_or_else(|| range.error("write two ports, like 60001-63000"))
    })?;

    draft.config.trust_declared = options(settings, "slurmdparameters", "config_overrides", draft);
    match settings.take("fastschedule") {
        Some(fast) if fast.is("2") => draft.config.trust_declared = true,
        Some(fast) => draft.leave_out(&fast, "declared hardware is used, and checked against what each node has"),
        None => {}
    }
    if draft.config.trust_declared {
        draft.comment("trust_declared", "The hardware below is believed, whatever a node really has.");
    }
    Ok(())
}

/// Takes `max_switch_wait` out of `SchedulerParameters`, and leaves the rest.
fn switch_wait(settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    let Some(parameters) = settings.take("schedulerparameters") else { return Ok(()) };
    let mut others = Vec::new();
    for word in parameters.words() {
        match word.split_once('=').filter(|(name, _)| name.eq_ignore_ascii_case("max_switch_wait")) {
            Some((_, seconds)) => {
                draft.config.topology.max_switch_wait =
                    Setting { value: seconds.into(), ..parameters.clone() }.seconds()?
            }
            None => others.push(word),
        }
    }
    settings.insert(Setting { value: others.join(","), ..parameters.clone() });
    Ok(())
}

fn jobs(settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    let in_either =
        ["dependencyparameters", "schedulerparameters"].map(|key| options(settings, key, "kill_invalid_depend", draft));
    let jobs = &mut draft.config.jobs;
    jobs.kill_invalid_dependents = in_either.contains(&true);
    settings.carry("firstjobid", Setting::number, &mut jobs.first_id)?;
    settings.carry("maxarraysize", |size| Ok(size.number()?.min(MAX_ARRAY_SIZE)), &mut jobs.max_array_size)?;
    settings.carry("maxjobcount", Setting::number, &mut jobs.max_count)?;
    settings.carry("killwait", Setting::seconds, &mut jobs.kill_wait)?;
    settings.carry("jobrequeue", Setting::flag, &mut jobs.requeue)?;
    settings.carry("requeueexit", exit_codes, &mut jobs.requeue_exit_codes)?;
    settings.carry("requeueexithold", exit_codes, &mut jobs.requeue_hold_exit_codes)?;
    settings.carry(
        "enforcepartlimits",
        |all| Ok(all.is("all") || all.is("any") || all.flag()?),
        &mut jobs.enforce_partition_limits,
    )?;
    settings.carry("defmempercpu", Setting::memory, &mut jobs.default_memory_per_cpu)?;
    if jobs.default_memory_per_cpu.is_none() {
        settings.carry("defmempernode", Setting::memory, &mut jobs.default_memory_per_node)?;
    }
    for key in ["prologepilogtimeout", "prologtimeout"] {
        if let Some(seconds) = settings.read(key, Setting::count)?.flatten() {
            jobs.prepare_timeout = Span::from_secs(seconds.into());
        }
    }
    match settings.take("mpidefault") {
        Some(mpi) if mpi.is("none") => jobs.default_mpi = Mpi::None,
        Some(mpi) if mpi.is("pmi2") => jobs.default_mpi = Mpi::Pmi2,
        Some(mpi) if mpi.value.to_ascii_lowercase().starts_with("pmix") => jobs.default_mpi = Mpi::Pmix,
        Some(mpi) => draft.leave_out(&mpi, "srun offers PMI-2 and PMIx unless told otherwise"),
        None => {}
    }
    if let Some(parameters) = settings.take("scronparameters").filter(|parameters| parameters.has("enable")) {
        draft.config.jobs.scrontab =
            if parameters.has("explicit_scancel") { Scrontab::Protected } else { Scrontab::On };
        draft.note(&parameters, "users' tables are not in slurm.conf; each has to install theirs again with scrontab");
    }
    if let Some(parameters) = settings.take("launchparameters") {
        draft.config.jobs.interactive_step = parameters.has("use_interactive_step");
        let others: Vec<&str> =
            parameters.words().filter(|word| !word.eq_ignore_ascii_case("use_interactive_step")).collect();
        if !others.is_empty() {
            draft.leave_out(&Setting { value: others.join(","), ..parameters.clone() }, "Muster has no such setting");
        }
    }
    match settings.take("minjobage") {
        Some(never) if never.is("0") => draft.leave_out(&never, "ended jobs leave squeue, and stay in sacct"),
        Some(age) => draft.config.jobs.keep_ended = age.seconds()?,
        None => {}
    }
    if let Some(licenses) = settings.take("licenses") {
        for entry in licenses.words().flat_map(|word| word.split(';')) {
            let (name, count) = entry.split_once([':', '*']).unwrap_or((entry, "1"));
            let count = Setting { value: count.into(), ..licenses.clone() }.number()?;
            let name = licenses.checked_name(name)?;
            let license = draft.config.licenses.entry(name).or_insert(License { count: 0, used_up: false });
            license.count = license.count.saturating_add(count);
        }
    }
    Ok(())
}

/// `75,80-82`.
fn exit_codes(setting: &Setting) -> Result<Vec<u8>, Error> {
    let wrong = || setting.error("write exit codes from 1 to 255, like 75,80-82");
    let mut codes = Vec::new();
    for word in setting.words() {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = first.parse::<u8>().map_err(|_| wrong())?..=last.parse().map_err(|_| wrong())?;
        if range.is_empty() || range.contains(&0) {
            return Err(wrong());
        }
        codes.extend(range);
    }
    Ok(codes)
}

fn programs(settings: &mut Settings, draft: &mut Draft) {
    let mut program = |key| {
        let setting = settings.take(key)?;
        let takes_pattern = ["prolog", "epilog"].contains(&key);
        let path = setting.path().ok().filter(|_| takes_pattern || !setting.value.contains(['*', '?']));
        if path.is_none() {
            draft.leave_out(&setting, "a hook is the full path of one program; name one under [hooks]");
        }
        path
    };
    draft.config.hooks = crate::Hooks {
        prolog: program("prolog"),
        epilog: program("epilog"),
        task_prolog: program("taskprolog"),
        task_epilog: program("taskepilog"),
        mail: program("mailprog"),
        controller_prolog: program("prologslurmctld"),
        controller_epilog: program("epilogslurmctld"),
        ..Default::default()
    };
    match settings.take("rebootprogram") {
        Some(reboot) if reboot.value.starts_with('/') => draft.config.hooks.reboot = Some(reboot.value),
        Some(reboot) => draft.leave_out(&reboot, "give the program's full path in `hooks.reboot`"),
        None => {}
    }
}

fn prolog_flags(settings: &mut Settings, draft: &mut Draft) {
    let Some(flags) = settings.take("prologflags") else { return };
    for flag in flags.words() {
        match flag.to_ascii_lowercase().as_str() {
            // The prolog always runs when a job gets its nodes.
            "alloc" => {}
            // Whether it serves pam_slurm_adopt is written on the nodes, and a guess could lock users out.
            "contain" => draft.note(
                &flags,
                "Contain: if the nodes use pam_slurm_adopt, remove it from /etc/pam.d and set ssh.require_job = true",
            ),
            _ => draft.leave_out(&flags, &format!("Muster has no such option as {flag}")),
        }
    }
}

pub(super) fn health_check(
    settings: &mut Settings,
    nodes: &mut IndexMap<String, Node>,
    draft: &mut Draft,
) -> Result<(), Error> {
    let interval = settings.read("healthcheckinterval", Setting::count)?.flatten();
    match (settings.take("healthcheckprogram"), interval) {
        (Some(program), Some(seconds)) => {
            for node in nodes.values_mut() {
                node.group.health_check = Some(program.path()?);
                node.group.health_interval = Span::from_secs(seconds.into());
            }
        }
        (Some(program), None) => draft.leave_out(&program, "with no HealthCheckInterval, Slurm did not run it either"),
        (None, _) => {}
    }
    Ok(())
}

/// Settles whether memory is scheduled, and returns whether jobs get whole nodes.
fn selection(settings: &mut Settings, draft: &mut Draft) -> bool {
    let linear =
        settings.take("selecttype").is_some_and(|plugin| plugin.value.to_ascii_lowercase().ends_with("linear"));
    let mut memory = !linear;
    if let Some(parameters) = settings.take("selecttypeparameters") {
        let is_unit = |word: &&str| {
            let word = word.to_ascii_lowercase();
            ["cr_cpu", "cr_core", "cr_socket", "cr_memory"]
                .contains(&word.strip_suffix("_memory").filter(|unit| *unit != "cr").unwrap_or(&word))
        };
        let (units, others): (Vec<_>, Vec<_>) = parameters.words().partition(is_unit);
        if !units.is_empty() {
            memory = units.iter().any(|unit| unit.to_ascii_lowercase().ends_with("memory"));
        }
        let sockets = units.into_iter().filter(|unit| unit.to_ascii_lowercase().contains("socket"));
        for option in others.into_iter().chain(sockets) {
            draft.leave_out(&parameters, &format!("{option}: jobs are always given whole physical cores"));
        }
    }
    draft.config.jobs.schedule_memory = memory;
    if !memory {
        let text =
            "Slurm did not schedule memory, so it is neither counted nor enforced.\nRemove this line to turn that on.";
        draft.comment("jobs.schedule_memory", text);
    }
    linear
}

fn priority(settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    let ends = |setting: &Setting, word| setting.value.to_ascii_lowercase().ends_with(word);
    let scheduling = &mut draft.config.scheduling;
    if settings.take("schedulertype").is_some_and(|plugin| ends(&plugin, "builtin")) {
        scheduling.policy = Policy::Fcfs;
    }
    let plugin = settings.take("prioritytype");
    if plugin.as_ref().is_none_or(|plugin| ends(plugin, "multifactor")) {
        let weights = &mut scheduling.weights;
        settings.carry("priorityweightage", Setting::number, &mut weights.age)?;
        settings.carry("priorityweightfairshare", Setting::number, &mut weights.fair_share)?;
        settings.carry("priorityweightjobsize", Setting::number, &mut weights.size)?;
        settings.carry("priorityweightpartition", Setting::number, &mut weights.partition)?;
        settings.carry("priorityweightqos", Setting::number, &mut weights.qos)?;
        if plugin.is_some() || *weights != Weights::default() {
            scheduling.order = Some(Order::Multifactor);
        }
        settings.carry("priorityfavorsmall", Setting::flag, &mut scheduling.favor_small)?;
        // Slurm's 0 is "never".
        let span = |setting: &Setting| match clock::parse_seconds(&setting.value) {
            Ok(0) => Ok(Span::from_days(36_500)),
            seconds => seconds.map(Span::from_secs).map_err(|error| setting.error(error.to_string())),
        };
        settings.carry("prioritymaxage", span, &mut scheduling.max_age)?;
        settings.carry("prioritydecayhalflife", span, &mut scheduling.half_life)?;
    }

    scheduling.preempt = match settings.take("preempttype") {
        Some(plugin) if ends(&plugin, "partition_prio") => Preempt::Partition,
        Some(plugin) if ends(&plugin, "qos") => Preempt::Qos,
        _ => Preempt::Off,
    };
    match (scheduling.preempt, settings.take("preemptmode")) {
        (Preempt::Off, Some(mode)) if !mode.is("off") => {
            draft.leave_out(&mode, "there is no PreemptType, and no time-slicing")
        }
        (Preempt::Off, _) => {}
        (_, mode) => {
            draft.config.scheduling.preempt_mode = mode.map_or(PreemptMode::Off, |mode| preempt_mode(&mode, draft));
            draft.comment(
                "scheduling.preempt_mode",
                "What happens to a preempted job: \"requeue\", \"cancel\" or \"off\".",
            );
        }
    }
    Ok(())
}

pub(super) fn preempt_mode(setting: &Setting, draft: &mut Draft) -> PreemptMode {
    if setting.has("suspend") || setting.has("gang") {
        draft.leave_out(setting, "SUSPEND and GANG: Muster preempts only by requeueing or cancelling");
    }
    let known = [("requeue", PreemptMode::Requeue), ("cancel", PreemptMode::Cancel)];
    known.into_iter().find(|(word, _)| setting.has(word)).map_or(PreemptMode::Off, |(_, mode)| mode)
}

fn accounting(settings: &mut Settings, draft: &mut Draft) -> Result<(), Error> {
    if let Some(enforce) = settings.take("accountingstorageenforce") {
        // Each of these implies `associations`.
        let implying = ["associations", "limits", "qos", "safe", "wckeys", "all", "1", "2"];
        if implying.iter().any(|word| enforce.has(word)) {
            draft.config.accounting.require_account = true;
            let text = "Only root can submit until `muster migrate` or `sacctmgr load` has brought the accounts.";
            draft.comment("accounting.require_account", text);
            draft.note(&enforce, text);
        }
        if enforce.has("limits") && !enforce.has("safe") && !enforce.has("all") {
            draft.config.accounting.stop_jobs_over_budget = true;
            let text = "As in Slurm without `safe`. Without this, a job starts only if its GrpTRESMins lasts to its time limit.";
            draft.comment("accounting.stop_jobs_over_budget", text);
        }
        for word in ["wckeys", "nojobs", "nosteps"].into_iter().filter(|word| enforce.has(word)) {
            draft.leave_out(&enforce, &format!("Muster has no such option as {word}"));
        }
    }
    if let Some(flags) = settings.take("priorityflags") {
        for flag in flags.words() {
            match flag.to_ascii_uppercase().as_str() {
                "MAX_TRES" => draft.config.scheduling.billing = crate::Billing::Max,
                "MAX_TRES_GRES" => draft.config.scheduling.billing = crate::Billing::MaxPlusGres,
                _ => draft.leave_out(&flags, &format!("Muster has no such option as {flag}")),
            }
        }
    }
    if let Some(frequency) = settings.take("jobacctgatherfrequency") {
        let mut entries = frequency.words().map(|word| word.split_once('=').unwrap_or(("task", word)));
        let seconds =
            entries.find(|(kind, _)| kind.eq_ignore_ascii_case("task")).and_then(|(_, seconds)| seconds.parse().ok());
        match seconds.filter(|&seconds| seconds > 0) {
            Some(seconds) => draft.config.accounting.sample_interval = Span::from_secs(seconds),
            None => draft.leave_out(&frequency, "Muster always samples tasks, and nothing else"),
        }
    }
    Ok(())
}
