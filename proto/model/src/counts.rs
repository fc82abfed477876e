//! A count for each node, as in `SLURM_TASKS_PER_NODE`: `2(x3),1`.

use crate::ParseError;
use crate::limits::MAX_HOSTS;

pub fn compress(counts: impl IntoIterator<Item = u32>) -> String {
    let counts: Vec<u32> = counts.into_iter().collect();
    let runs = counts.chunk_by(|a, b| a == b).map(|run| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    });
    runs.collect::<Vec<_>>().join(",")
}

pub fn expand(text: &str) -> Result<Vec<u32>, ParseError> {
    let wrong = || ParseError(format!("{text:?} is not a list of counts, like 2(x3),1"));
    let mut counts = Vec::new();
    for run in text.split(',').filter(|run| !run.is_empty()) {
        let (count, times) = run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        let times = times.parse().ok().filter(|&times| times <= MAX_HOSTS - counts.len()).ok_or_else(wrong)?;
        counts.extend(std::iter::repeat_n(count.parse::<u32>().map_err(|_| wrong())?, times));
    }
    Ok(counts)
}
