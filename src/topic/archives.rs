//! Where streams get their archives from.

use std::sync::Arc;

use super::archive::Archive;
use super::owner::Topic;
use super::scanner::RecordScanner;

pub trait Archives: Send + Sync {
    /// Starts to copy all of a stream's topic, hidden events too.
    fn start(
        &self,
        stream: &str,
        topic: Arc<Topic>,
        scanner: Arc<RecordScanner>,
    ) -> Arc<dyn Archive>;
}
