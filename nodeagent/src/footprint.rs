//! Lets go of the code that ran only while the agent started.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use nix::sys::mman::{MmapAdvise, madvise};

/// Parsing options and the configuration and making certificates touch most of the program, and none of it runs again
/// for days. What is still in use comes back from the page cache.
pub fn shed_start_up_code() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = maps.lines().filter_map(|line| {
        let (start, end) = line.split_once(" r-xp ")?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    });
    let here = shed_start_up_code as fn() as usize;
    for range in code.filter(|range| range.contains(&here)) {
        if let Some(start) = NonNull::new(std::ptr::without_provenance_mut(range.start)) {
            // SAFETY: these pages are the program's own file, mapped read-only, so they come back the same.
            let _ = unsafe { madvise(start, range.len(), MmapAdvise::MADV_DONTNEED) };
        }
    }
}
