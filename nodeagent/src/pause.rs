//! The waits between tries to reach a controller.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Waits that double, and differ between nodes so that these do not all call at once.
#[derive(Default)]
pub struct Pause(Duration);

impl Pause {
    pub fn is_first(&self) -> bool {
        self.0.is_zero()
    }

    pub async fn wait(&mut self) {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let share = 50 + RandomState::new().hash_one(self.0) % 51;
        tokio::time::sleep(self.0 * share as u32 / 100).await;
    }
}
