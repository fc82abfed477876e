use muster_store::StateDir;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;

struct InFolder;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for InFolder {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let machine = StateMachine::open(&StateDir::lock(folder.path()).unwrap()).unwrap();
        let log = Log::start(LogFile::open(folder.path(), "a").unwrap()).unwrap();
        Ok((folder, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_store_pass_the_suite_of_openraft() {
    Suite::test_all(InFolder).await.unwrap();
}
