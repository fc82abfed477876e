//! `[containers]`, and the images of templates.

use muster_slurm::container::{Image, RegistryImage};

use super::{Outcome, Scope};
use crate::Config;

pub(super) fn check(config: &Config) -> Outcome {
    let containers = &config.containers;
    let scope = Scope("containers.".into());
    scope.absolute(&containers.cache_dir, "cache_dir")?;
    scope.require(containers.cache_size.0 > 0, "cache_size", "write a size above 0")?;
    scope.require(containers.max_image_size.0 > 0, "max_image_size", "write a size above 0")?;
    scope.positive(containers.max_image_files, "max_image_files")?;
    for (registry, mirror) in &containers.mirrors {
        let usual = registry_named(registry);
        let fix = format!("write the registry {registry:?} as {:?}", usual.as_deref().unwrap_or("docker.io"));
        scope.require(usual.as_ref() == Some(registry), "mirrors", fix)?;
        let place = without_scheme(mirror).unwrap_or(mirror).trim_end_matches('/');
        let (host, prefix) = place.split_once('/').unwrap_or((place, "image"));
        let is_valid = format!("{host}#{prefix}").parse::<RegistryImage>().is_ok() && !place.contains('@');
        scope.require(
            is_valid,
            "mirrors",
            format!("write {mirror:?} like \"mirror.lab:5000\" or \"http://mirror.lab/hub\""),
        )?;
    }
    let is_address = |proxy: &String| {
        without_scheme(proxy).is_some_and(|rest| !rest.is_empty() && !rest.contains(char::is_whitespace))
    };
    scope.require(containers.proxy.iter().all(is_address), "proxy", "write it like \"http://proxy.lab:3128\"")?;
    scope.require(
        containers.no_proxy.is_none() || containers.proxy.is_some(),
        "no_proxy",
        "it has no effect without proxy",
    )?;

    for (name, template) in &config.templates {
        let scope = Scope(format!("templates.{name}."));
        match template.container_image.as_deref().map(str::parse) {
            Some(Err(cause)) => return Err(scope.finding("container_image", cause)),
            Some(Ok(Image::Path(path) | Image::Sif(path))) => scope.absolute([&path], "container_image")?,
            Some(Ok(Image::Registry(_))) | None => {}
        }
    }
    Ok(())
}

/// In the spelling that images' names are given.
fn registry_named(host: &str) -> Option<String> {
    format!("{host}#image").parse::<RegistryImage>().ok().map(|image| image.registry)
}

fn without_scheme(address: &str) -> Option<&str> {
    address.strip_prefix("http://").or_else(|| address.strip_prefix("https://"))
}
