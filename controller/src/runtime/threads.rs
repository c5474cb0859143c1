//! Threads that wait on a [`Clock`].

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::clock::Clock;

/// Does the work for all items at once.
pub fn side_by_side<I: Send, T: Send>(
    clock: &dyn Clock,
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let items = Vec::from_iter(items);
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let group = Group::start(clock, items.len());
    thread::scope(|scope| {
        let threads = Vec::from_iter(
            items.into_iter().map(|item| scope.spawn(|| group.member(|| work(item)))),
        );
        threads.into_iter().map(join).collect()
    })
}

/// Runs `background` on another thread for as long as `work` lasts.
pub fn beside<B: Send, T>(
    clock: &dyn Clock,
    background: impl FnOnce(&Done) -> B + Send,
    work: impl FnOnce() -> T,
) -> (B, T) {
    let (group, done) = (Group::start(clock, 2), Done { clock, is_set: false.into() });
    thread::scope(|scope| {
        let thread = scope.spawn(|| group.member(|| background(&done)));
        let result = group.member(|| {
            let _also_after_a_panic = OnDrop(|| done.set());
            work()
        });
        (join(thread), result)
    })
}

pub fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Tells a background thread that the work beside it has ended.
pub struct Done<'a> {
    clock: &'a dyn Clock,
    is_set: AtomicBool,
}

impl Done<'_> {
    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    /// Says whether the work goes on after this span.
    pub fn outlasts(&self, span: Duration) -> bool {
        !self.clock.wait(span, &mut || self.is_set())
    }

    fn set(&self) {
        self.is_set.store(true, Relaxed);
        self.clock.notify();
    }
}

/// Threads that take the place of one. The last to end stays counted, for the one that joins them.
struct Group<'a> {
    clock: &'a dyn Clock,
    running: AtomicUsize,
}

impl<'a> Group<'a> {
    fn start(clock: &'a dyn Clock, size: usize) -> Self {
        clock.count_threads(size.cast_signed() - 1);
        Self { clock, running: size.into() }
    }

    fn member<T>(&self, work: impl FnOnce() -> T) -> T {
        let _leaving = OnDrop(|| {
            self.clock.count_threads(-isize::from(self.running.fetch_sub(1, Relaxed) > 1))
        });
        work()
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
