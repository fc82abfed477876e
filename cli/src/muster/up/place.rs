//! Where a trial cluster keeps its files.
//!
//! A socket's path may have only about 100 bytes, so everything is named through a short folder in /tmp. For
//! one `--dir` that is always the same folder, because queued jobs have it in their environment.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use muster_conf::folders;
use muster_proto::client::SOCKET_VARIABLE;
use muster_proto::tls::ClusterKey;
use nix::unistd::geteuid;

use crate::setup::links;

pub const REST_VARIABLE: &str = "MUSTER_REST_URL";

pub struct Place {
    short: PathBuf,
    /// The folder that the user named, and the lock on it.
    kept: Option<(PathBuf, File)>,
}

impl Place {
    pub fn new(kept: Option<&Path>) -> anyhow::Result<Self> {
        let place = match kept {
            Some(folder) => Self::keeping(folder).with_context(|| format!("cannot use {}", folder.display()))?,
            None => Self {
                short: nix::unistd::mkdtemp("/tmp/muster-XXXXXX").context("cannot make a folder in /tmp")?,
                kept: None,
            },
        };
        // Under root, other users may submit too.
        fs::set_permissions(&place.short, fs::Permissions::from_mode(if geteuid().is_root() { 0o755 } else { 0o700 }))?;
        fs::create_dir_all(place.files().join("log"))?;
        fs::create_dir_all(place.sockets())?;
        links::slurm_names(&place.bin())?;
        links::make(&place.bin(), &["muster"])?;
        if !place.key().exists() {
            ClusterKey::generate(&place.key())?;
        }
        Ok(place)
    }

    fn keeping(folder: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(folder)?;
        let folder = folder.canonicalize()?;
        let lock = File::create(folder.join("lock"))?;
        if lock.try_lock().is_err() {
            bail!("another `muster up` is using it; stop that, or choose another folder");
        }
        let mut hasher = DefaultHasher::new();
        (&folder, geteuid().as_raw()).hash(&mut hasher);
        let short = PathBuf::from(format!("/tmp/muster-{:010x}", hasher.finish() >> 24));
        if let Ok(left_over) = short.symlink_metadata() {
            ensure!(
                left_over.uid() == geteuid().as_raw(),
                "{} is another user's; choose another folder",
                short.display()
            );
            folders::remove(&short)?;
        }
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700).create(&short)?;
        std::os::unix::fs::symlink(&folder, short.join("dir"))?;
        let _ = fs::remove_file(folder.join("env"));
        Ok(Self { short, kept: Some((folder, lock)) })
    }

    pub fn files(&self) -> PathBuf {
        self.short.join("dir")
    }

    pub fn sockets(&self) -> PathBuf {
        self.short.join("run")
    }

    pub fn socket(&self) -> PathBuf {
        self.sockets().join("controller.sock")
    }

    /// Not `muster.toml`, which in a kept folder may be the user's own.
    pub fn conf(&self) -> PathBuf {
        self.files().join("trial.toml")
    }

    pub fn key(&self) -> PathBuf {
        self.files().join("trial.key")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.files().join(format!("log/{name}.log"))
    }

    fn bin(&self) -> PathBuf {
        self.short.join("bin")
    }

    /// The last line of a daemon's log.
    pub fn last_words(&self, name: &str) -> String {
        let log = fs::read(self.log(name)).unwrap_or_default();
        String::from_utf8_lossy(&log).lines().rfind(|line| !line.trim().is_empty()).unwrap_or("its log is empty").into()
    }

    pub fn environment(&self) -> [(&'static str, OsString); 3] {
        let mut path = self.bin().into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into()));
        [("PATH", path), (SOCKET_VARIABLE, self.socket().into()), ("MUSTER_CONF", self.conf().into())]
    }

    pub fn environment_file(&self) -> PathBuf {
        self.files().join("env")
    }

    /// The `env` file appears, whole, when the cluster is ready. Its paths are ours and need no quoting.
    pub fn write_environment(&self, rest_url: &str) -> anyhow::Result<()> {
        let [bin, socket, conf] = [self.bin(), self.socket(), self.conf()].map(|path| path.display().to_string());
        let draft = self.files().join("env.new");
        fs::write(
            &draft,
            format!(
                "export PATH={bin}:\"$PATH\"\nexport {SOCKET_VARIABLE}={socket}\nexport MUSTER_CONF={conf}\n\
                 export {REST_VARIABLE}={rest_url}\n"
            ),
        )?;
        Ok(fs::rename(draft, self.environment_file())?)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some((folder, _)) = &self.kept {
            let _ = fs::remove_file(folder.join("env"));
        }
        // This removes the link to a kept folder, and does not follow it.
        let _ = folders::remove(&self.short);
    }
}
