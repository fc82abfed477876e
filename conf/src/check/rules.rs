//! A rule that could never match, or would do nothing, is a mistake that lets jobs through.

use muster_model::TimeLimit;

use super::{Outcome, Scope};
use crate::{Caps, Conditions, Config, Names, Rule, Template};

pub(super) fn check(config: &Config) -> Outcome {
    for (name, rule) in &config.rules {
        let scope = Scope(format!("rules.{name}."));
        let inner = |key: &str| Scope(format!("rules.{name}.{key}."));
        scope.name(name, "")?;
        actions(&scope, rule)?;
        for (key, given) in [("when", &rule.when), ("unless", &rule.unless)] {
            if let Some(given) = given {
                // A rule may send the jobs that name a former partition to another.
                let routes = key == "when" && rule.set.as_ref().is_some_and(|set| set.partition.is_some());
                conditions(&inner(key), config, given, routes)?;
            }
        }
        for (key, given) in [("default", &rule.default), ("set", &rule.set)] {
            if let Some(template) = given {
                settings(&inner(key), config, template)?;
            }
        }
        if let Some(given) = &rule.cap {
            caps(&inner("cap"), given)?;
        }
    }
    Ok(())
}

fn actions(scope: &Scope, rule: &Rule) -> Outcome {
    let others = [
        ("default", rule.default.is_some()),
        ("set", rule.set.is_some()),
        ("cap", rule.cap.is_some()),
        ("message", rule.message.is_some()),
    ];
    for other in others {
        scope.one_of(("refuse", rule.refuse.is_some()), other)?;
    }
    let acts = rule.refuse.is_some() || others.iter().any(|(_, is_given)| *is_given);
    scope.require(acts, "", "does nothing; add default, set, cap, message or refuse")?;
    for (key, text) in [("refuse", &rule.refuse), ("message", &rule.message)] {
        scope.require(text.as_ref().is_none_or(|text| !text.trim().is_empty()), key, "is empty; tell the user why")?;
    }
    Ok(())
}

fn conditions(scope: &Scope, config: &Config, given: &Conditions, may_name_any_partition: bool) -> Outcome {
    scope.require(*given != Conditions::default(), "", "is empty; add a condition, or leave it out")?;
    let lists =
        [("partition", &given.partition), ("user", &given.user), ("account", &given.account), ("qos", &given.qos)];
    for (key, names) in lists {
        let has_names = |names: &Names| names.iter().count() > 0 && names.iter().all(|name| !name.is_empty());
        scope.require(names.as_ref().is_none_or(has_names), key, "lacks a name; add one, or leave the key out")?;
    }
    if may_name_any_partition {
        return Ok(());
    }
    scope.partitions(config, given.partition.iter().flat_map(Names::iter))
}

fn settings(scope: &Scope, config: &Config, template: &Template) -> Outcome {
    scope.require(*template != Template::default(), "", "is empty; add a key, or leave it out")?;
    scope.require(template.container_image.is_none(), "container_image", "is only for [templates]; remove it")?;
    lasting(scope, template.time)?;
    scope.template(config, template)
}

fn caps(scope: &Scope, caps: &Caps) -> Outcome {
    scope.require(*caps != Caps::default(), "", "is empty; add a key, or leave it out")?;
    lasting(scope, caps.time)?;
    scope.require(caps.mem.is_none_or(|memory| memory.0 > 0), "mem", "write a size above 0, like \"64G\"")?;
    scope.positive(caps.nodes, "nodes")?;
    scope.positive(caps.cpus_per_task, "cpus_per_task")
}

fn lasting(scope: &Scope, time: Option<TimeLimit>) -> Outcome {
    let is_long_enough = time.and_then(TimeLimit::finite).is_none_or(|span| span.secs() > 0);
    scope.require(is_long_enough, "time", "is too short; write a time like \"4h\"")
}
