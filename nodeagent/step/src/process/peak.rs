//! The most memory that a task has held. Files in the page cache, mapped or not, are not its own.

#[derive(Default)]
pub struct Peak {
    sampled: u64,
    /// The kernel's figure for the largest process. It misses no short peak, but counts mapped files.
    largest_process: u64,
    /// The most that one process was seen to have of mapped files.
    mapped: u64,
}

impl Peak {
    pub fn note_sample(&mut self, bytes: u64) {
        self.sampled = self.sampled.max(bytes);
    }

    pub fn note_mapped(&mut self, bytes: u64) {
        self.mapped = self.mapped.max(bytes);
    }

    pub fn note_exit(&mut self, max_rss_bytes: u64) {
        self.largest_process = self.largest_process.max(max_rss_bytes);
    }

    pub fn bytes(&self) -> u64 {
        self.sampled.max(self.largest_process.saturating_sub(self.mapped))
    }
}
