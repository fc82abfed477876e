//! A long reply, cut into messages.

use muster_proto::FULL_MESSAGE_BYTES;
use prost::Message;

#[derive(Default)]
pub struct Pages<T> {
    full: Vec<T>,
    pub last: T,
    bytes: usize,
}

impl<T: Default> Pages<T> {
    /// Adds the item to one of the last page's lists.
    pub fn push<I: Message>(&mut self, list: fn(&mut T) -> &mut Vec<I>, item: I) {
        if self.bytes >= FULL_MESSAGE_BYTES {
            self.full.push(std::mem::take(&mut self.last));
            self.bytes = 0;
        }
        self.bytes += item.encoded_len();
        list(&mut self.last).push(item);
    }

    /// There is at least one.
    pub fn finish(mut self) -> Vec<T> {
        self.full.push(self.last);
        self.full
    }
}
