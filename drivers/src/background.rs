//! A connection of an asynchronous library, for callers that block.

use std::time::{Duration, Instant};

use tokio::{
    runtime::{Builder, Runtime},
    time::timeout_at,
};

use crate::CallError;

/// Dropping it ends all of the library's tasks, so nothing is sent afterwards.
pub struct Connected<C> {
    pub client: C,
    runtime: Runtime,
}

/// When the library's tasks run.
#[derive(Clone, Copy)]
pub enum Tasks {
    DuringCalls,
    /// For heartbeats. Their thread is in the network namespace of the one that connects.
    Always,
}

impl<C> Connected<C> {
    /// Any failure is definite.
    pub fn open(
        tasks: Tasks,
        timeout: Duration,
        connect: impl Future<Output = Result<C, String>>,
    ) -> Result<Self, CallError> {
        let runtime = match tasks {
            Tasks::DuringCalls => Builder::new_current_thread().enable_all().build(),
            Tasks::Always => Builder::new_multi_thread().worker_threads(1).enable_all().build(),
        };
        let runtime = runtime.map_err(|error| CallError::driver_broke(error.to_string()))?;
        let connected = runtime.block_on(async { tokio::time::timeout(timeout, connect).await });
        let client = connected.unwrap_or(Err("no connection in time".into()));
        Ok(Self { client: client.map_err(CallError::definite)?, runtime })
    }

    pub fn wait<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Result<T, CallError> {
        let done = self.runtime.block_on(async { timeout_at(deadline.into(), work).await });
        done.map_err(|_| CallError::unknown("timed out"))
    }
}
