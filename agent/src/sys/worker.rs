//! Threads that end with their owner.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, ppoll};
use parking_lot::Mutex;

/// A thread that waits on descriptors. Dropping it stops the thread and waits for it.
pub struct Worker(Option<(PipeWriter, JoinHandle<()>)>);

/// Tells a worker's thread to wake up, or to end.
pub struct Wakeup(PipeReader);

impl Worker {
    pub fn start(name: &str, work: impl FnOnce(Wakeup) + Send + 'static) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let thread = thread::Builder::new().name(name.into()).spawn(|| work(Wakeup(reader)))?;
        Ok(Self(Some((writer, thread))))
    }

    /// Ends the thread's current or next wait.
    pub fn wake(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |(writer, _)| (&*writer).write_all(&[0]))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((writer, thread)) = self.0.take() {
            drop(writer);
            _ = thread.join();
        }
    }
}

/// A worker with a result.
pub struct Task<T> {
    worker: Worker,
    result: Arc<Mutex<Option<T>>>,
}

impl<T: Send + 'static> Task<T> {
    pub fn start(name: &str, work: impl FnOnce(Wakeup) -> T + Send + 'static) -> io::Result<Self> {
        let result = Arc::new(Mutex::new(None));
        let slot = result.clone();
        let worker = Worker::start(name, move |wakeup| {
            let done = work(wakeup);
            *slot.lock() = Some(done);
        })?;
        Ok(Self { worker, result })
    }

    pub fn is_done(&self) -> bool {
        self.result.lock().is_some()
    }

    /// Tells the thread to end, and waits for it.
    pub fn finish(self) -> anyhow::Result<T> {
        drop(self.worker);
        self.result.lock().take().context("a thread panicked")
    }
}

impl Wakeup {
    /// Waits for input, a wake-up or the timeout. False when the thread is to end.
    pub fn wait(&self, input: Option<BorrowedFd>, timeout: Option<Duration>) -> bool {
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut fds = [readable(self.0.as_fd()), readable(input.unwrap_or(self.0.as_fd()))];
        // An interrupted wait is merely a short one.
        _ = ppoll(&mut fds, timeout.map(Into::into), None);
        fds[0].any() != Some(true) || (&self.0).read(&mut [0; 64]).is_ok_and(|bytes| bytes > 0)
    }
}

/// For work that changes its thread for good.
pub fn on_new_thread<T: Send>(
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work);
        let ended = thread.context("cannot start a thread")?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
