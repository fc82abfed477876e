//! A container's life in its keeper: namespaces, image, root, and at the end saving and tidying up.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_model::pattern::{self, Array, Fields};
use muster_model::{JobId, StepId};
use muster_proto::pb;
use muster_slurm::container::{ContainerName, NameMode};
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::Mode;
use nix::unistd::{Group, getegid};

use crate::cache::{Cache, Held};
use crate::image::{self, Image, Recipe, squashfs};
use crate::named::{self, Named};
use crate::root::overlay::{self, Lifetime};
use crate::root::{self, Entrance, Plan};
use crate::{namespaces, tell};

const TURN_PAUSE: Duration = Duration::from_millis(10);

pub struct Container<'a> {
    setup: &'a pb::ContainerSetup,
    settings: pb::ContainerSettings,
    /// With what it takes over from a step that is running in the container.
    options: pb::ContainerOptions,
    pub cache: Cache,
    /// The name of the user's group, which only the host knows.
    group: Option<String>,
    named: Option<(ContainerName, Named)>,
    /// It is in the namespaces of another keeper, which has mounted the root.
    has_joined: bool,
    image: Option<Image>,
    /// Has the changes of a container without a name.
    scratch: Option<Held>,
    /// The mount points that it has added to the image.
    added: Vec<PathBuf>,
    /// The named container did not exist before this step.
    is_new: bool,
    is_ready: bool,
}

impl<'a> Container<'a> {
    pub fn new(setup: &'a pb::ContainerSetup) -> Result<Self> {
        let settings = setup.settings.clone().unwrap_or_default();
        let mut options = setup.options.clone().unwrap_or_default();
        options.save = options.save.map(|file| with_patterns_filled(Path::new(&file), setup));
        root::provide_device_files(setup);
        let cache = Cache::open(Path::new(&settings.cache_dir))?;
        let name = (!options.name.is_empty()).then(|| options.name.parse::<ContainerName>());
        let name = name.transpose().map_err(anyhow::Error::msg).context("--container-name")?;
        Ok(Self {
            setup,
            named: name.map(|name| (name.clone(), Named::new(&cache, &name.name))),
            group: Group::from_gid(getegid()).ok().flatten().map(|group| group.name),
            settings,
            options,
            cache,
            has_joined: false,
            image: None,
            scratch: None,
            added: Vec::new(),
            is_new: false,
            is_ready: false,
        })
    }

    /// The process must have one thread. `pause` is called while another keeper has the named container.
    pub fn enter_namespaces(&mut self, pause: impl Fn() -> Result<()>) -> Result<()> {
        if let Some((ContainerName { name, mode }, named)) = &mut self.named {
            if let Err(error) = named.take_turn(pause) {
                self.named = None;
                return Err(error);
            }
            let running = named.running()?;
            ensure!(running.is_some() || *mode != NameMode::Exec, "no step is running in the container {name}");
            if let Some(running) = running {
                let is_root = running.options.remap_root();
                ensure!(
                    *self.options.remap_root.get_or_insert(is_root) == is_root,
                    "a step is running in the container {name} {} --container-remap-root; do likewise, or wait for its end",
                    if is_root { "with" } else { "without" }
                );
                if *mode != NameMode::NoExec {
                    let own = std::mem::replace(&mut self.options.mounts, running.options.mounts);
                    self.options.mounts.retain(|mount| !own.contains(mount));
                    self.options.mounts.extend(own);
                }
                namespaces::join(running.pid).with_context(|| format!("cannot join the running container {name}"))?;
                self.has_joined = true;
                return Ok(());
            }
        }
        namespaces::create(self.options.remap_root())?;
        root::prepare_stage(&self.stage())
    }

    pub fn start(&mut self) -> Result<Entrance> {
        self.cache.sweep();
        if let Some(file) = self.file_to_save() {
            squashfs::check_can_save(file)?;
        }
        let plan = Plan::new(self.setup, &self.options, self.group.as_deref(), &self.stage())?;
        let known = self.known_recipe()?;
        self.is_new = known.is_none();
        let image = match known {
            Some(recipe) => Image::from_recipe(recipe, &self.cache)?,
            None => image::obtain(self.setup, &self.settings, &self.cache, &self.options.image)?,
        };
        let image = self.image.insert(image);

        if !self.has_joined {
            let (changes, lifetime) = match &self.named {
                Some((_, named)) => (named.folder.clone(), Lifetime::Lasting),
                None => (self.scratch.insert(self.cache.scratch()?).path.clone(), Lifetime::Step),
            };
            if let Some(folder) = &image.recipe.folder {
                overlay::take_over_folders(folder, &changes, plan.targets());
            }
            overlay::mount(&image.lower_folders(), &changes, &plan.root(), lifetime)?;
        }
        if let Some((_, named)) = &mut self.named {
            if self.is_new {
                named.create(&image.recipe)?;
            }
            named.join(&self.options)?;
            named.end_turn();
        }
        let entrance = plan.build(image.recipe.config.clone(), &mut self.added)?;
        self.is_ready = true;
        Ok(entrance)
    }

    /// That of the named container, if it exists.
    fn known_recipe(&self) -> Result<Option<Recipe>> {
        let Some((ContainerName { name, mode }, named)) = &self.named else { return Ok(None) };
        let recipe = named.recipe()?;
        match (&recipe, mode) {
            // An earlier attempt of the job may have made it.
            (Some(_), NameMode::Create) if std::env::var_os("SLURM_RESTART_COUNT").is_none() => {
                bail!("the container {name} exists already")
            }
            (None, _) if self.options.image.is_empty() => {
                bail!("you have no container {name} on this node; give --container-image to make it")
            }
            _ => Ok(recipe),
        }
    }

    pub fn finish(mut self, saves: bool, umask: Mode) -> Result<()> {
        let mut is_last = true;
        if let Some((_, named)) = &mut self.named {
            named.take_turn(|| {
                std::thread::sleep(TURN_PAUSE);
                Ok(())
            })?;
            is_last = named.running()?.is_none();
        }
        let root = root::root_on(&self.stage());
        if is_last && (self.named.is_some() || self.file_to_save().is_some()) {
            root::remove_mount_points(&root, &self.added);
        }
        let saved = self.save(&root, saves, umask);
        if is_last {
            let _ = umount2(&self.stage(), MntFlags::MNT_DETACH);
        } else {
            let _ = fs::remove_dir_all(root::own_folder_on(&self.stage()));
        }
        if let Some(scratch) = self.scratch.take() {
            let _ = fs::remove_dir_all(&scratch.path);
        }
        // What could not be saved is not thrown away too.
        let removed = self.leave_named(is_last, matches!(saved, Ok(true)) || self.file_to_save().is_none());
        if self.image.take().is_some_and(|image| image.is_pulled) {
            self.cache.trim(self.settings.cache_bytes, |key| named::needs_layer(&self.cache, key));
        }
        saved.and(removed)
    }

    /// Returns whether a file was written.
    fn save(&self, root: &Path, saves: bool, umask: Mode) -> Result<bool> {
        let (Some(file), Some(image), true) = (self.file_to_save(), &self.image, self.is_ready) else {
            return Ok(false);
        };
        if !saves {
            tell(format_args!("warning: the step was cut short, so {} is left as it was", file.display()));
            return Ok(false);
        }
        squashfs::save(root, image.recipe.config.as_ref(), file, umask)
            .with_context(|| format!("cannot save the container as {}", file.display()))?;
        Ok(true)
    }

    fn leave_named(&mut self, is_last: bool, may_remove: bool) -> Result<()> {
        let Some((ContainerName { name, mode }, named)) = &mut self.named else { return Ok(()) };
        let is_unwanted = *mode == NameMode::Remove && may_remove;
        let is_unmade = self.is_new && !self.is_ready || matches!(named.recipe(), Ok(None));
        if is_last && (is_unwanted || is_unmade) {
            return named.remove(&self.cache);
        }
        named.leave();
        ensure!(!is_unwanted, "the container {name} is not removed, because another step is running in it");
        Ok(())
    }

    fn file_to_save(&self) -> Option<&Path> {
        self.options.save.as_deref().filter(|_| self.setup.is_first_node).map(Path::new)
    }

    /// Where this keeper's mounts are, apart from anything that is ever removed as a tree.
    fn stage(&self) -> PathBuf {
        self.cache.path().join("mount")
    }
}

/// `%j`, `%a` and the like in the file's own name, as in `--output`.
fn with_patterns_filled(file: &Path, setup: &pb::ContainerSetup) -> String {
    let variable = |name: &str| std::env::var(name).ok();
    let number = |name: &str| variable(name)?.parse::<u32>().ok();
    let array =
        number("SLURM_ARRAY_JOB_ID").map_or(Array::No, |id| Array::Task(JobId(id), number("SLURM_ARRAY_TASK_ID")));
    let job_name = variable("SLURM_JOB_NAME");
    let fields = Fields {
        job: Some(JobId(setup.job)),
        array: Some(array),
        step: Some(number("SLURM_STEP_ID").map_or(StepId::BATCH, StepId)),
        node_name: Some(&setup.node),
        user: Some(&setup.user),
        job_name: job_name.as_deref(),
        ..Fields::default()
    };
    file.with_file_name(pattern::expand(&file.file_name().unwrap_or_default().to_string_lossy(), &fields))
        .to_string_lossy()
        .into()
}
