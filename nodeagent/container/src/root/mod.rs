//! What the tasks see: the image with its mounts, in a mount namespace of their own, and their variables.
//!
//! A keeper has a *stage*, a file system in memory that only its namespace has. It holds the overlay at `root`, the
//! container's `tmp`, and a folder of the keeper's own, which the tasks see as `/.muster`.

mod accounts;
mod commands;
mod devices;
mod drivers;
mod enclosure;
mod entrypoint;
mod mounts;
pub mod overlay;
mod variables;

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_proto::pb;
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{chdir, chroot};

pub use self::devices::provide_device_files;
use self::drivers::Drivers;
use self::mounts::Mount;
pub use self::mounts::remove_mount_points;
use crate::image::{Config, enroot_files};
use crate::namespaces;

const OWN_FOLDER: &str = "/.muster";
const ROOTS_HOME: &str = "/root";

/// What a task needs to get in.
pub struct Entrance {
    pub entry: pb::ContainerEntry,
    pub users: OwnedFd,
    pub mounts: OwnedFd,
}

pub fn prepare_stage(stage: &Path) -> Result<()> {
    overlay::mount_tmpfs(stage)?;
    fs::create_dir(root_on(stage))?;
    fs::create_dir(stage.join("tmp"))?;
    Ok(fs::set_permissions(stage.join("tmp"), Permissions::from_mode(0o1777))?)
}

pub fn root_on(stage: &Path) -> PathBuf {
    stage.join("root")
}

pub fn own_folder_on(stage: &Path) -> PathBuf {
    stage.join(format!("keeper-{}", std::process::id()))
}

/// All that can be settled without the image, so that a wrong option is found before a long pull.
pub struct Plan<'a> {
    setup: &'a pb::ContainerSetup,
    options: pb::ContainerOptions,
    group: Option<String>,
    stage: PathBuf,
    /// In order. The user's beat the others, but do not hide the job's files or the socket from above.
    mounts: Vec<Mount>,
    drivers: Drivers,
}

impl<'a> Plan<'a> {
    pub fn new(
        setup: &'a pb::ContainerSetup,
        options: &pb::ContainerOptions,
        group: Option<&str>,
        stage: &Path,
    ) -> Result<Self> {
        let own = own_folder_on(stage);
        fs::create_dir_all(&own)?;
        let settings = setup.settings.clone().unwrap_or_default();
        let drivers = Drivers::find(setup)?;
        let hosts = if setup.hosts_file.is_empty() { "/etc/hosts" } else { &setup.hosts_file };

        let mut mounts = vec![Mount::bind(&own, OWN_FOLDER), Mount::same("/proc"), Mount::same("/sys")];
        mounts.extend(devices::mounts(&setup.withheld_devices, &own)?);
        mounts.push(Mount::bind(stage.join("tmp"), "/tmp"));
        let for_names =
            [Mount::bind(hosts, "/etc/hosts"), Mount::same("/etc/hostname"), Mount::same("/etc/resolv.conf")];
        mounts.extend(for_names.map(Mount::if_possible));
        mounts.extend(commands::mounts(Path::new(&settings.commands), &own)?);
        mounts.extend(drivers.mounts.iter().cloned());
        for home in home_mounts(setup, options).iter().map(Mount::of) {
            mounts.push(if options.mount_home.is_some() { home } else { home.if_source_exists() });
        }
        // The socket's folder, because an agent that restarts replaces its socket.
        let socket_folder = Path::new(&settings.socket).parent().map(|folder| Mount::same(folder).if_possible());
        let for_job: Vec<Mount> = socket_folder.into_iter().chain([Mount::same(&setup.job_files)]).collect();
        let users: Vec<Mount> = options.mounts.iter().map(Mount::of).collect();
        let (hidden, shown): (Vec<Mount>, Vec<Mount>) =
            for_job.into_iter().partition(|mount| users.iter().any(|own| own.is_above(mount)));
        mounts.extend(shown);
        mounts.extend(users);
        mounts.extend(hidden.into_iter().map(Mount::if_possible));

        let mounts = mounts.into_iter().filter_map(|mount| mount.resolved().transpose()).collect::<Result<_>>()?;
        Ok(Self {
            setup,
            options: options.clone(),
            group: group.map(String::from),
            stage: stage.into(),
            mounts,
            drivers,
        })
    }

    pub fn root(&self) -> PathBuf {
        root_on(&self.stage)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Path> {
        self.mounts.iter().map(|mount| mount.target.as_path()).chain([Path::new(accounts::APT_SETTING)])
    }

    /// With the overlay mounted. `added` gets the mount points that the image did not have.
    pub fn build(self, config: Option<Config>, added: &mut Vec<PathBuf>) -> Result<Entrance> {
        namespaces::on_own_thread(|| {
            unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
            let [users, mounts] = ["user", "mnt"].map(|kind| File::open(format!("/proc/thread-self/ns/{kind}")));

            // From here an absolute path is the container's, and a relative one the node's.
            chdir("/")?;
            chroot(&self.root())?;
            let config = config.map_or_else(enroot_files::read, Ok)?;
            self.furnish(&config, added)?;
            chroot(".")?;

            self.drivers.register_libraries(&self.root());
            self.switch_root().context("cannot make the image the root")?;
            let entry = self.entry(&config)?;
            Ok(Entrance { entry, users: users?.into(), mounts: mounts?.into() })
        })
    }

    fn furnish(&self, config: &Config, added: &mut Vec<PathBuf>) -> Result<()> {
        // Before any of the node's files are in reach of the image's links.
        if let Some(folder) = &config.work_dir {
            let _ = fs::create_dir_all(Path::new("/").join(folder));
        }
        self.drivers.make_links(added);
        let home = home_in_container(self.setup, &self.options);
        let own = own_folder_on(&self.stage);
        let mut accounts = accounts::mounts(&self.setup.user, self.group.as_deref(), home, &own)?;
        accounts.extend(accounts::for_apt(&own)?);
        accounts.iter().chain(&self.mounts).try_for_each(|mount| mount.attach(added))
    }

    /// Unlike `pivot_root`, this works on a diskless node, whose root is the kernel's first file system.
    fn switch_root(&self) -> Result<()> {
        let none: Option<&Path> = None;
        chdir(&self.root())?;
        nix::mount::mount(Some("."), "/", none, MsFlags::MS_MOVE, none)?;
        chroot(".")?;
        if self.options.writable == Some(false) {
            mounts::restrict(Path::new("/"), MsFlags::MS_RDONLY)?;
        }
        Ok(())
    }

    fn entry(&self, config: &Config) -> Result<pb::ContainerEntry> {
        let images_folder = Path::new("/").join(config.work_dir.as_deref().unwrap_or("/"));
        let work_dir =
            images_folder.join(self.options.work_dir.as_deref().unwrap_or(".")).components().collect::<PathBuf>();
        let cannot_enter = || format!("cannot go to {} in the container", work_dir.display());
        std::env::set_current_dir(&work_dir).with_context(cannot_enter)?;

        let home = home_in_container(self.setup, &self.options);
        let mut environment = variables::of_image(config, &self.drivers.variables, home, &self.options.variables);
        if self.options.entrypoint() && !config.entrypoint.is_empty() {
            environment = entrypoint::run(&config.entrypoint, &environment, self.options.entrypoint_log())?;
        }
        let entry = variables::for_tasks(environment, &work_dir, &self.options.variables, self.setup.has_commands);
        enclosure::write(
            &self.setup.work_dir,
            [home_mounts(self.setup, &self.options), self.options.mounts.clone()].concat(),
            &entry,
        )?;
        Ok(entry)
    }
}

fn home_in_container<'a>(setup: &'a pb::ContainerSetup, options: &pb::ContainerOptions) -> &'a str {
    if options.remap_root() { ROOTS_HOME } else { &setup.home }
}

/// Root's home is also at its own path, by which the user knows it.
fn home_mounts(setup: &pb::ContainerSetup, options: &pb::ContainerOptions) -> Vec<pb::ContainerMount> {
    // A system account's home may be the root.
    if options.mount_home == Some(false) || Path::new(&setup.home).parent().is_none() {
        return Vec::new();
    }
    let mut targets = vec![setup.home.as_str(), home_in_container(setup, options)];
    targets.dedup();
    let mount =
        |target: &str| pb::ContainerMount { source: setup.home.clone(), target: target.into(), flags: Vec::new() };
    targets.into_iter().map(mount).collect()
}
