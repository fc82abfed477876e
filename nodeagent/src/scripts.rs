//! Writes jobs' scripts into the spool.
//!
//! Making and removing a file is much of what a short job costs its node. So a script that has come through its run
//! unchanged is kept for a moment, and renamed for the same user's next run of the same text. No two runs have it at once.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use muster_proto::pb;

/// The text of a longer script is not held for comparison.
const MAX_SPARE_BYTES: usize = 64 << 10;

pub struct Scripts {
    is_root: bool,
    in_use: HashMap<PathBuf, Script>,
    /// Under the names of the runs that they last served.
    spare: Vec<(PathBuf, Script)>,
}

struct Script {
    owner: (u32, u32),
    text: Vec<u8>,
    as_written: Metadata,
    /// For reading. It is opened before the owner has the file, who could make an open wait with F_SETLEASE.
    file: File,
}

impl Scripts {
    pub fn new() -> Self {
        Self { is_root: nix::unistd::geteuid().is_root(), in_use: HashMap::new(), spare: Vec::new() }
    }

    pub fn provide(&mut self, path: PathBuf, job: &pb::Prepare, text: &[u8]) -> io::Result<()> {
        let owner = (job.uid, job.gid);
        // A controller that was restored from a backup may order a run again.
        self.remove_spare_if(|spare| spare == path);
        if let Some(at) = self.spare.iter().rposition(|(_, spare)| spare.owner == owner && spare.text == text) {
            let (last, script) = self.spare.swap_remove(at);
            if script.is_unchanged(&last) && fs::rename(&last, &path).is_ok() {
                self.in_use.insert(path, script);
                return Ok(());
            }
            let _ = fs::remove_file(last);
        }
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o500).open(&path)?;
        file.write_all(text)?;
        let reader = (text.len() <= MAX_SPARE_BYTES).then(|| File::open(&path)).transpose()?;
        if self.is_root {
            fchown(&file, Some(job.uid), Some(job.gid))?;
        }
        if let Some(reader) = reader {
            self.in_use.insert(path, Script { owner, text: text.into(), as_written: file.metadata()?, file: reader });
        }
        Ok(())
    }

    pub fn release(&mut self, path: PathBuf) {
        match self.in_use.remove(&path) {
            Some(script) => self.spare.push((path, script)),
            None => _ = fs::remove_file(path),
        }
    }

    pub fn remove_spare(&mut self) {
        self.remove_spare_if(|_| true);
    }

    fn remove_spare_if(&mut self, is_meant: impl Fn(&Path) -> bool) {
        for (path, _) in self.spare.extract_if(.., |(path, _)| is_meant(path)) {
            let _ = fs::remove_file(path);
        }
    }
}

impl Script {
    fn is_unchanged(&self, path: &Path) -> bool {
        let facts = |file: &Metadata| {
            [file.ino(), file.nlink(), file.size(), file.mode().into(), file.uid().into(), file.gid().into()]
        };
        // Its owner can set its times, so those prove nothing.
        let compare = || {
            let mut text = vec![0; self.text.len()];
            self.file.read_exact_at(&mut text, 0)?;
            io::Result::Ok(facts(&fs::symlink_metadata(path)?) == facts(&self.as_written) && text == self.text)
        };
        compare().unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use nix::unistd::{getegid, geteuid};

    use super::*;

    /// Whether the second of two runs gets the first's file.
    fn is_handed_on(second_text: &str, other_uid: u32, during_first: fn(&Path)) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["1", "2"].map(|name| folder.path().join(name));
        let job = pb::Prepare { uid: geteuid().as_raw(), gid: getegid().as_raw(), ..Default::default() };
        let mut scripts = Scripts::new();
        scripts.provide(first.clone(), &job, b"true").unwrap();
        // Being open, its inode's number is not used again.
        let file = fs::File::open(&first).unwrap();
        during_first(&first);
        scripts.release(first.clone());
        scripts
            .provide(second.clone(), &pb::Prepare { uid: job.uid + other_uid, ..job }, second_text.as_bytes())
            .unwrap();
        assert_eq!(fs::read_to_string(&second).unwrap(), second_text);
        let is_same = file.metadata().unwrap().ino() == second.metadata().unwrap().ino();
        scripts.release(second.clone());
        scripts.remove_spare();
        assert!(!first.exists() && !second.exists());
        is_same
    }

    #[test]
    fn only_an_untouched_script_goes_to_the_same_users_next_run_of_it() {
        assert!(is_handed_on("true", 0, |_| {}));
        assert!(!is_handed_on("exit", 0, |_| {}));
        assert!(!is_handed_on("true", 1, |_| {}));
        assert!(!is_handed_on("true", 0, |path| fs::hard_link(path, path.with_file_name("link")).unwrap()));
        assert!(!is_handed_on("true", 0, |path| {
            fs::rename(path, path.with_file_name("moved")).unwrap();
            fs::write(path, "exit").unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o500)).unwrap();
        }));
        assert!(!is_handed_on("true", 0, |path| fs::set_permissions(path, Permissions::from_mode(0o555)).unwrap()));
        assert!(!is_handed_on("true", 0, |path| {
            fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
            let written = path.metadata().unwrap().modified().unwrap();
            fs::write(path, "exit").unwrap();
            fs::File::open(path).unwrap().set_modified(written).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o500)).unwrap();
        }));
    }
}
