//! Runs work once for all who ask for it, and to its end even if they leave. A client that times
//! out then finds the result when it comes back.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::error::ExportError;
use crate::log::LogError;

const MAX_FLIGHTS: usize = 256;

type Flight<T> = Shared<BoxFuture<'static, Result<T, ExportError>>>;

pub struct Flights<T>(Arc<Mutex<HashMap<String, Flight<T>>>>);

impl<T> Default for Flights<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Flights<T> {
    /// Starts the work, unless some with this name is under way.
    pub async fn join(
        &self,
        name: String,
        runtime: &Handle,
        work: impl Future<Output = Result<T, ExportError>> + Send + 'static,
    ) -> Result<T, ExportError> {
        let flight = {
            let mut flights = self.0.lock();
            if flights.len() >= MAX_FLIGHTS && !flights.contains_key(&name) {
                let busy =
                    format!("{MAX_FLIGHTS} files are waiting to be built, which is the limit");
                return Err(LogError::Unavailable(busy).into());
            }
            let start = || self.start(name.clone(), runtime, work);
            flights.entry(name.clone()).or_insert_with(start).clone()
        };
        flight.await
    }

    fn start(
        &self,
        name: String,
        runtime: &Handle,
        work: impl Future<Output = Result<T, ExportError>> + Send + 'static,
    ) -> Flight<T> {
        let task = runtime.spawn(work);
        let flights = self.0.clone();
        let finish = async move {
            let outcome = task.await;
            flights.lock().remove(&name);
            outcome.map_err(|error| LogError::Unavailable(format!("the export failed: {error}")))?
        };
        let flight = finish.boxed().shared();
        runtime.spawn(flight.clone());
        flight
    }
}
