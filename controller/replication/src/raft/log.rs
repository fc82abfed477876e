//! The log as openraft sees it. One thread writes the file, in order, and the latest entries are read from memory.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use muster_proto::pb;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use prost::Message;
use tokio::sync::oneshot;

use super::log_file::LogFile;
use super::types::*;

/// Of entries that are synced. A follower that keeps up needs no others.
const RECENT_BYTES: usize = 1 << 20;
/// Of one request to a follower, but for the entry that passes it.
const BATCH_BYTES: usize = 2 << 20;

type Change = Box<dyn FnOnce(&mut LogFile) -> io::Result<()> + Send>;
type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub struct Log {
    memory: Arc<Mutex<Memory>>,
    writer: mpsc::Sender<(Option<Change>, Done)>,
    reader: Arc<Mutex<LogFile>>,
}

struct Memory {
    head: pb::LogHead,
    last: Option<pb::LogId>,
    /// The end of the log, with all that is not synced yet.
    recent: VecDeque<pb::LogEntry>,
    recent_bytes: usize,
    appended_bytes: u64,
}

fn index(entry: &pb::LogEntry) -> u64 {
    entry.id.unwrap_or_default().index
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Memory {
    fn keep(&mut self, is_kept: impl Fn(u64) -> bool) {
        self.recent.retain(|entry| is_kept(index(entry)));
        self.recent_bytes = self.recent.iter().map(Message::encoded_len).sum();
    }

    fn forget_synced(&mut self, last_synced: u64) {
        while self.recent_bytes > RECENT_BYTES && self.recent.front().is_some_and(|entry| index(entry) < last_synced) {
            self.recent_bytes -= self.recent.pop_front().map_or(0, |entry| entry.encoded_len());
        }
    }
}

/// After one failure nothing more is written, or the log would have a hole. `None` closes the file.
fn write_in_order(file: LogFile, changes: &mpsc::Receiver<(Option<Change>, Done)>) {
    let mut file = Ok(file);
    for (change, done) in changes {
        let result = match (&mut file, change) {
            (Ok(file), Some(change)) => change(file).map_err(|error| error.to_string()),
            (Ok(_), None) => Err("the log is closed".into()),
            (Err(cause), _) => Err(String::clone(cause)),
        };
        if let Err(cause) = &result {
            file = Err(cause.clone());
        }
        done(result.map_err(io::Error::other));
    }
}

impl Log {
    pub fn start(mut file: LogFile) -> io::Result<Self> {
        let head = file.head()?;
        let last = file.last()?.or(head.purged);
        let memory = Memory { head, last, recent: VecDeque::new(), recent_bytes: 0, appended_bytes: 0 };
        let reader = Arc::new(Mutex::new(file.reader()?));
        let (writer, changes) = mpsc::channel();
        std::thread::Builder::new().name("log".into()).spawn(move || write_in_order(file, &changes))?;
        Ok(Self { memory: Arc::new(Mutex::new(memory)), writer, reader })
    }

    pub fn id(&self) -> u64 {
        lock(&self.memory).head.id
    }

    pub fn last(&self) -> Option<pb::LogId> {
        lock(&self.memory).last
    }

    /// Since the start.
    pub fn appended_bytes(&self) -> u64 {
        lock(&self.memory).appended_bytes
    }

    pub async fn close(&self) {
        let _ = self.send_and_wait(None).await;
    }

    async fn write(&self, change: impl FnOnce(&mut LogFile) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        self.send_and_wait(Some(Box::new(change))).await
    }

    async fn send_and_wait(&self, change: Option<Change>) -> io::Result<()> {
        let (sender, done) = oneshot::channel();
        let _ = self.writer.send((change, Box::new(|result| _ = sender.send(result))));
        done.await.map_err(io::Error::other)?
    }

    async fn read(&self, indices: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let (older, recent) = {
            let memory = lock(&self.memory);
            let end = indices.end.min(memory.last.map_or(0, |last| last.index + 1));
            let first_recent = memory.recent.front().map_or(end, index);
            let skipped = memory.recent.partition_point(|entry| index(entry) < indices.start);
            let recent = memory.recent.range(skipped..).take_while(|entry| index(entry) < end);
            (indices.start..first_recent.min(end), recent.cloned().collect::<Vec<_>>())
        };
        let mut entries = Vec::new();
        if !older.is_empty() {
            let reader = self.reader.clone();
            entries = tokio::task::spawn_blocking(move || lock(&reader).read(older, most_bytes)).await??;
        }
        let mut bytes: usize = entries.iter().map(Message::encoded_len).sum();
        for entry in recent {
            if bytes >= most_bytes {
                break;
            }
            bytes += entry.encoded_len();
            entries.push(entry);
        }
        entries.into_iter().map(entry).collect()
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, BATCH_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(lock(&self.memory).head.vote.map(vote))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = lock(&self.memory);
        Ok(LogState { last_purged_log_id: memory.head.purged.map(log_id), last_log_id: memory.last.map(log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let head = {
            let mut memory = lock(&self.memory);
            memory.head.vote = Some(vote_message(*vote));
            memory.head.clone()
        };
        self.write(move |file| file.put_head(&head)).await
    }

    async fn append<I>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<pb::LogEntry> = entries.into_iter().map(entry_message).collect();
        let last_index = entries.last().map_or(0, index);
        let mut memory = lock(&self.memory);
        for entry in &entries {
            memory.last = entry.id;
            memory.recent_bytes += entry.encoded_len();
            memory.appended_bytes += entry.encoded_len() as u64;
            memory.recent.push_back(entry.clone());
        }
        let shared = self.memory.clone();
        let done = move |result: io::Result<()>| {
            if result.is_ok() {
                lock(&shared).forget_synced(last_index);
            }
            synced.io_completed(result);
        };
        let sent = self.writer.send((Some(Box::new(move |file| file.append(&entries))), Box::new(done)));
        sent.map_err(|_| io::Error::other("the log's thread has ended"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let first_deleted = last.map_or(0, |last| last.index + 1);
        self.write(move |file| file.delete_from(first_deleted)).await?;
        let mut memory = lock(&self.memory);
        memory.keep(|index| index < first_deleted);
        if memory.last.is_some_and(|last| last.index >= first_deleted) {
            let kept = [last.map(log_id_message), memory.head.purged];
            memory.last = kept.into_iter().flatten().max_by_key(|id| id.index);
        }
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let purged = log_id_message(last);
        let head = {
            let mut memory = lock(&self.memory);
            memory.head.purged = Some(purged);
            memory.last = memory.last.filter(|last| last.index > purged.index).or(Some(purged));
            memory.keep(|index| index > purged.index);
            memory.head.clone()
        };
        // Not waited for, since heartbeats would wait too. If it fails, so does the next write.
        let sent = self.writer.send((Some(Box::new(move |file| file.purge(&head))), Box::new(drop)));
        sent.map_err(|_| io::Error::other("the log's thread has ended"))
    }
}
