//! The list of `--container-mounts`: `SOURCE[:TARGET[:FLAG+FLAG]],...`. A backslash protects a comma or a colon.

use std::path::{Component, Path};

use muster_proto::pb::ContainerMount;

/// In place of a source: a new file system in memory, and the removal of an earlier mount.
pub const TMPFS: &str = "tmpfs";
pub const UMOUNT: &str = "umount";

/// `nofail` passes over a source that is missing. A mount point is always made, whatever `x-create` says.
pub const FLAGS: [&str; 17] = [
    "ro",
    "rw",
    "nosuid",
    "nodev",
    "noexec",
    "bind",
    "rbind",
    "private",
    "rprivate",
    "slave",
    "rslave",
    "shared",
    "rshared",
    "nofail",
    "x-create=auto",
    "x-create=dir",
    "x-create=file",
];

/// A mount with no target gets an empty one, which stands for its source.
pub fn parse(list: &str) -> Result<Vec<ContainerMount>, String> {
    split(list).into_iter().filter(|fields| fields != &[""]).map(|fields| mount_of(&fields)).collect()
}

fn mount_of(fields: &[String]) -> Result<ContainerMount, String> {
    let wrong = |why: &str| format!("{:?} {why}", fields.join(":"));
    let (source, target, flags) = match fields {
        [source] if ![TMPFS, UMOUNT].contains(&source.as_str()) => (source, "", ""),
        [source, target] if !target.is_empty() => (source, target.as_str(), ""),
        [source, target, flags] if !target.is_empty() => (source, target.as_str(), flags.as_str()),
        _ => return Err(wrong("is not like /data, /data:/mnt or /data:/mnt:ro")),
    };
    if FLAGS.contains(&source.as_str()) {
        return Err(wrong("is a flag, and flags are joined by +, as in ro+nosuid"));
    }
    if !source.starts_with(['/', '.', '~']) && ![TMPFS, UMOUNT].contains(&source.as_str()) {
        return Err(wrong("has a source that is not tmpfs, umount, or a path that begins with / or ./"));
    }
    if !target.is_empty() && !target.starts_with(['/', '.']) {
        return Err(wrong("has a target that does not begin with /"));
    }
    let place = Path::new(if target.is_empty() { source.as_str() } else { target });
    if place.components().eq([Component::RootDir]) {
        return Err(wrong("would hide the whole image; give it another target, like /host"));
    }
    let flags: Vec<String> = flags.split('+').filter(|flag| !flag.is_empty()).map(String::from).collect();
    if let Some(unknown) = flags.iter().find(|flag| !FLAGS.contains(&flag.as_str())) {
        return Err(wrong(&format!("has the flag {unknown:?}, which is not one of {}", FLAGS.join(", "))));
    }
    Ok(ContainerMount { source: source.clone(), target: target.into(), flags })
}

/// Each item's fields, without the spaces that people put around commas.
fn split(list: &str) -> Vec<Vec<String>> {
    let mut items = Vec::new();
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut spaces = String::new();
    let mut chars = list.chars();
    loop {
        let next = chars.next();
        match next.unwrap_or(',') {
            c @ (',' | ':') => {
                fields.push(std::mem::take(&mut field));
                spaces.clear();
                if c == ',' {
                    items.push(std::mem::take(&mut fields));
                }
            }
            c if c.is_whitespace() => spaces.extend((!field.is_empty()).then_some(c)),
            c => {
                field.push_str(&std::mem::take(&mut spaces));
                field.push(if c == '\\' { chars.next().unwrap_or(c) } else { c });
            }
        }
        if next.is_none() {
            return items;
        }
    }
}

/// The list that [`parse`] takes back.
pub fn text(mounts: &[ContainerMount]) -> String {
    let escaped = |path: &str| -> String {
        let is_special = |c: char| ",:\\".contains(c) || c.is_whitespace();
        path.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect()
    };
    let item = |mount: &ContainerMount| {
        let fields = [escaped(&mount.source), escaped(&mount.target), mount.flags.join("+")];
        fields.into_iter().filter(|field| !field.is_empty()).collect::<Vec<_>>().join(":")
    };
    mounts.iter().map(item).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn stray_spaces_and_commas_change_nothing() {
        assert_eq!(parse(" /a b:/c:ro+rprivate , tmpfs:/d,\r\n"), parse("/a\\ b:/c:ro+rprivate,tmpfs:/d"));
        assert_eq!(parse("/a b").unwrap()[0].source, "/a b");
    }

    #[test]
    fn a_mount_that_cannot_be_made_is_refused() {
        for list in ["data", "/a:b", "/a:", "/a:/b:readonly", "/a:/b:ro:x", "tmpfs", "/", "/a:/"] {
            assert!(parse(list).is_err(), "{list}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_path_survives_the_way_to_a_step(source in "/[a ,:\\\\é+]{0,6}", target in "/x[a ,:\\\\]{0,4}") {
            let mounts = vec![ContainerMount { source, target, flags: vec!["ro".into()] }; 2];
            prop_assert_eq!(parse(&text(&mounts)), Ok(mounts));
        }
    }
}
