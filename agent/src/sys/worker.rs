//! Threads that end with their owner.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result};

use super::wait::readable;

/// A thread that waits on descriptors. Dropping it stops the thread and waits for it.
pub struct Worker<T = ()>(Option<(PipeWriter, JoinHandle<T>)>);

/// Tells a worker's thread to wake up, or to end.
pub struct Wakeup(PipeReader);

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &str, work: impl FnOnce(Wakeup) -> T + Send + 'static) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let thread = thread::Builder::new().name(name.into()).spawn(|| work(Wakeup(reader)))?;
        Ok(Self(Some((writer, thread))))
    }

    /// Ends the thread's current or next wait.
    pub fn wake(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |(writer, _)| (&*writer).write_all(&[0]))
    }

    pub fn is_done(&self) -> bool {
        self.0.as_ref().is_none_or(|(_, thread)| thread.is_finished())
    }

    /// Tells the thread to end, and waits for its result.
    pub fn finish(mut self) -> Result<T> {
        self.join().context("a thread panicked")
    }
}

impl<T> Worker<T> {
    fn join(&mut self) -> Option<T> {
        let (writer, thread) = self.0.take()?;
        drop(writer);
        thread.join().ok()
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.join();
    }
}

impl Wakeup {
    /// Waits for input, a wake-up or the timeout. False when the thread is to end.
    pub fn wait(&self, input: Option<BorrowedFd>, timeout: Option<Duration>) -> bool {
        let [is_woken, _] = readable([self.0.as_fd(), input.unwrap_or(self.0.as_fd())], timeout);
        !is_woken || (&self.0).read(&mut [0; 64]).is_ok_and(|bytes| bytes > 0)
    }
}

/// For work that changes its thread for good.
pub fn on_new_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work);
        let ended = thread.context("cannot start a thread")?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
