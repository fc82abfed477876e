//! The manual says what the schema says.

use std::collections::BTreeMap;

use muster_conf::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

const REFERENCE: &str = include_str!("../../../docs/configuration.md");

/// Each key of the table under this heading, with its default if that is a value.
fn documented(heading: &str) -> BTreeMap<String, Option<toml::Value>> {
    let lines = REFERENCE.lines().skip_while(|line| !(line.starts_with("##") && line.contains(heading))).skip(1);
    let rows = lines.take_while(|line| !line.starts_with("##")).filter(|line| line.starts_with("| `"));
    rows.flat_map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let default = cells[2].starts_with('`').then(|| cells[2].trim_matches('`').parse::<toml::Value>().unwrap());
        cells[1].split(", ").map(move |key| (key.trim_matches('`').into(), default.clone()))
    })
    .collect()
}

/// `required` is the least that makes a `T`.
fn compare<T: Serialize + DeserializeOwned>(heading: &str, required: &str) {
    // Serde names every key when it meets one that it does not know.
    let refusal = toml::from_str::<T>(&format!("no_such_key = 1\n{required}")).err().unwrap();
    let keys = refusal.message().split('`').skip(3).step_by(2);
    let values: toml::Table = toml::to_string(&toml::from_str::<T>(required).unwrap()).unwrap().parse().unwrap();
    let required: toml::Table = required.parse().unwrap();
    let is_table = |key: &&str| {
        heading == "top" && (["web", "rest"].contains(key) || values.get(*key).is_some_and(toml::Value::is_table))
    };
    let default =
        |key| values.get(key).filter(|value| !value.is_table() && !value.is_array() && !required.contains_key(key));
    let schema: BTreeMap<_, _> =
        keys.filter(|key| !is_table(key)).map(|key| (key.to_owned(), default(key).cloned())).collect();
    assert_eq!(documented(heading), schema, "under {heading}");
}

#[test]
fn every_key_is_documented_with_its_default() {
    compare::<Config>("top", "");
    compare::<Group>("[groups.", "");
    compare::<Gres>("gres =", "name = 'a'\ncount = 1");
    compare::<Block>("block =", "start = 2027-01-05T08:00:00Z\nend = 2027-01-06T08:00:00Z");
    compare::<Provider>("\"local\"", "kind = 'local'");
    compare::<Provider>("\"command\"", "kind = 'command'\nprogram = '/a'");
    compare::<Provider>("\"slurm-power\"", "kind = 'slurm-power'\nresume = '/a'\nsuspend = '/b'");
    compare::<Provider>("\"ec2\"", "kind = 'ec2'\nlaunch_template = 'a'");
    compare::<Partition>("[partitions.", "");
    compare::<Jobs>("[jobs]", "");
    compare::<Scheduling>("[scheduling]", "");
    compare::<Weights>("weights =", "");
    compare::<Accounting>("[accounting]", "");
    compare::<Containers>("[containers]", "");
    compare::<Ssh>("[ssh]", "");
    compare::<Hooks>("[hooks]", "");
    compare::<Topology>("[topology]", "");
    compare::<Web>("[web]", "");
    compare::<Rest>("[rest]", "");
    compare::<License>("[licenses.", "count = 1");
    compare::<Share>("[shares.", "");
    compare::<Template>("[templates.", "");
    compare::<Rule>("[rules.", "");
    compare::<Conditions>("when =", "");
    compare::<Caps>("cap =", "");
}

#[test]
fn every_example_is_valid() {
    for page in [
        REFERENCE,
        include_str!("../../../docs/elastic.md"),
        include_str!("../../../docs/installing.md"),
        include_str!("../../../docs/rest.md"),
    ] {
        for example in page.split("```toml\n").skip(1) {
            parse(example.split("```").next().unwrap(), "example").unwrap();
        }
    }
}
