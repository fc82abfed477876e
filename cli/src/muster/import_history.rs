//! `muster import-history`: the output of Slurm's `sacct --json`, from a file.

use std::fs::File;
use std::io::{self, BufRead, Seek};
use std::path::Path;

use muster_slurm::{Failure, Result};

use crate::progress::Progress;
use crate::rpc::Controller;
use crate::slurm_history::{END_STATES, Record, json, loader};
use crate::{files, output};

pub fn run(path: &Path) -> Result {
    let failed = |cause: io::Error| Failure::new(format!("cannot read {}: {cause}", path.display()));
    let file = files::open(path).map_err(failed)?;
    let controller = Controller::connect()?;
    loader::require_rights(&controller)?;
    let metadata = file.metadata().map_err(failed)?;
    let size = Some(metadata.len() as usize).filter(|_| metadata.is_file());
    // What comes through a pipe can be read only once, so the ids then go on only after it.
    let last_id = size.map_or(Ok(0), |size| last_id(&file, size)).map_err(failed)?;
    let own = controller.cluster_name()?;
    loader::load(&controller, last_id, |batches| {
        let progress = size.map(Progress::new);
        let text = text_of(&file, progress.as_ref()).map_err(failed)?;
        let mut without_exit_code = 0;
        let take = |record: Record| {
            without_exit_code += u64::from(record.has_failed_without_exit_code());
            batches.add(record)
        };
        let cluster = json::read(text, take).map_err(|failure| match failure.message.as_str() {
            "" => failure,
            cause => Failure::new(format!(
                "{}: {cause}; make the file with `sacct -a -D -S 1970-01-02 -E now -s {END_STATES} --json`",
                path.display()
            )),
        })?;
        drop(progress);
        if !cluster.is_empty() && !cluster.eq_ignore_ascii_case(own) {
            output::warn(format_args!("the jobs are of the cluster {cluster}, and now count as those of {own}"));
        }
        if without_exit_code > 0 {
            output::warn(format_args!(
                "{} FAILED with no exit code in the file; the JSON of Slurm 22.05 has none, but `muster migrate` gets them",
                loader::jobs(without_exit_code)
            ));
        }
        Ok(())
    })
}

fn last_id(mut file: &File, size: usize) -> io::Result<u32> {
    let start = file.stream_position()?;
    // A file that cannot be read to its end is reported by the reading proper, which loads what comes before.
    let last = json::last_id(text_of(file, Some(&Progress::new(size)))?).unwrap_or(0);
    file.seek(io::SeekFrom::Start(start))?;
    Ok(last)
}

fn text_of<'a>(file: &'a File, progress: Option<&'a Progress>) -> io::Result<Box<dyn BufRead + 'a>> {
    match progress {
        Some(progress) => files::stream_text(progress.of_reading(file)),
        None => files::stream_text(file),
    }
}
