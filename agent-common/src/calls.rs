//! Which syscalls the kernel programs pick, and what they count.

use crate::{files::FileOffsets, lease::SLICES, lineage::Lineage};

/// Syscall numbers are below this.
pub const SYSCALLS: u32 = 512;

/// One bit for each syscall.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct SyscallSet([u64; SYSCALLS as usize / 64]);

impl SyscallSet {
    /// Whether it holds a syscall.
    #[inline(always)]
    pub fn holds(&self, number: u64) -> bool {
        // Older verifiers lose a bound that was checked on a copy, so the index is masked too.
        let word = core::hint::black_box(number as usize / 64) % self.0.len();
        number < SYSCALLS.into() && self.0[word] >> (number % 64) & 1 == 1
    }
}

impl FromIterator<u32> for SyscallSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.0[number as usize / 64] |= 1 << (number % 64));
        set
    }
}

/// Whose calls a program looks at, and where the running kernel keeps what it reads.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Scope {
    /// The key of the target's root process, or zero if it is the cgroup in the cgroup map.
    pub root: u64,
    /// `pt_regs`: the syscall number.
    pub syscall_number: u32,
    /// `pt_regs`: the first argument.
    pub first_argument: u32,
    /// `task_struct.flags`.
    pub flags: u32,
    /// `task_struct.ptrace`.
    pub ptrace: u32,
    /// `task_struct.parent`, which is the tracer while a task is traced.
    pub parent: u32,
    /// The word of `task_struct` that says whether the current call is a 32-bit one.
    pub thread_status: u32,
    /// The bit of that word.
    pub compat_bit: u32,
    /// From a task to its ids.
    pub ids: ThreadIds,
    /// The rest of `task_struct`.
    pub lineage: Lineage,
    /// From a task to its files' names.
    pub files: FileOffsets,
}

/// Where the running kernel keeps a thread's id in each PID namespace that sees it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ThreadIds {
    /// `task_struct.thread_pid`.
    pub pid: u32,
    /// `pid.level`, which is how deep the thread's own namespace is.
    pub level: u32,
    /// `pid.numbers[0].nr`.
    pub first_id: u32,
    /// From one level's id to the next.
    pub stride: u32,
}

/// Left for the tracer when a call is trapped. On arm64 the result has replaced the first argument.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Note {
    /// `CLOCK_MONOTONIC`. A note whose trap was discarded stays behind.
    pub at: u64,
    /// The call's first argument.
    pub first_argument: u64,
}

/// What a fault's programs look for. Fixed when they are loaded.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Rule {
    /// Calls to count: the selected ones, and those that the target may make instead.
    pub noted: SyscallSet,
    /// Selected calls that stop for the tracer once they have run.
    pub after: SyscallSet,
    /// Selected calls that the tracer or a security hook catches before they run.
    pub before: SyscallSet,
    /// Calls whose descriptor has to match the glob.
    pub filtered: SyscallSet,
    /// The tracer names itself by passing this as the first argument of a syscall. A process id
    /// would not do: the kernel's ids differ from the agent's inside a PID namespace.
    pub cookie: u64,
    /// For a security hook: the error to return.
    pub errno: u64,
    /// For a security hook: which of the matching calls to hit.
    pub choice: Choice,
    /// Non-zero if a security hook does the job, and no tracer.
    pub is_hooked: u64,
}

/// Which descriptors of a syscall a fault is about. Each is an offset in `pt_regs`, or zero.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Operands {
    /// The file that it works on, or that it copies to.
    pub file: u32,
    /// The file that it copies from.
    pub source: u32,
    /// Non-zero if `file` counts only when the write is also a sync.
    pub only_synced: u32,
    /// Non-zero for a copy, which can pass a security hook several times, or not at all.
    pub is_copy: u32,
}

/// Which matching calls are hit.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Choice {
    /// The first that can be, counted from 1.
    pub first: u64,
    /// How many at most.
    pub most: u64,
    /// Seed for [`crate::chance::hits`].
    pub seed: u64,
    /// Threshold for [`crate::chance::hits`].
    pub threshold: u64,
}

impl Choice {
    /// Whether the `nth` matching call is hit. `next_hit` counts a candidate, and returns how many
    /// came before it.
    #[inline(always)]
    pub fn hits(&self, nth: u64, next_hit: impl FnOnce() -> u64) -> bool {
        nth >= self.first
            && crate::chance::hits(self.seed, nth, self.threshold)
            && next_hit() < self.most
    }
}

/// A fault's counters. All CPUs share them, because a security hook can be preempted.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tally {
    /// Calls whose thread was signalled to stop for the tracer.
    pub trapped: u64,
    /// Calls by the target that could not be caught.
    pub escaped: u64,
    /// For a security hook: calls that matched while the lease was live.
    pub matched: u64,
    /// For a security hook: those that position and chance did not spare.
    pub candidates: u64,
    /// For a security hook: the time of the first hit, or zero.
    pub first_hit: u64,
    /// For a security hook: the time of the latest hit.
    pub last_hit: u64,
    /// Non-zero once a security hook has run at all.
    pub hook_runs: u64,
    /// How many tasks are inside a security hook for the target.
    pub entered: u64,
    /// How many have left it.
    pub left: u64,
    /// For a security hook: hits in each slice of the lease's window.
    pub series: [u64; SLICES as usize],
}

/// The key of a security hook's per-thread counter.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ThreadKey {
    /// The thread's id.
    pub tid: u32,
    /// Its process's id.
    pub pid: u32,
    /// Its name.
    pub name: [u8; 16],
}

/// Latencies are counted by their number of binary digits.
pub const LATENCY_BUCKETS: usize = 40;

/// One CPU's observation of one syscall.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Timing {
    /// The calls' time, in all.
    pub total: u64,
    /// The longest call.
    pub longest: u64,
    /// Calls that took less than 2^index ns, and at least half of that.
    pub calls: [u64; LATENCY_BUCKETS],
}

impl Timing {
    /// Counts a call.
    #[inline(always)]
    pub fn count(&mut self, took: u64) {
        self.total += took;
        self.longest = self.longest.max(took);
        // BPF has no instruction that counts leading zeros.
        let (mut rest, mut digits) = (took, 0);
        for step in [32, 16, 8, 4, 2, 1] {
            let shift = step * ((0_u64.wrapping_sub(rest >> step)) >> 63);
            (rest, digits) = (rest >> shift, digits + shift);
        }
        self.calls[((digits + rest) as usize).min(LATENCY_BUCKETS - 1)] += 1;
    }
}

/// Whether a result means that the kernel will make the call again, or turn it into EINTR.
#[inline(always)]
pub fn is_restart(result: i64) -> bool {
    (-516..=-512).contains(&result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_holds_only_what_was_put_in() {
        let set = SyscallSet::from_iter([75, 306]);
        assert_eq!(Vec::from_iter((0..2_000).filter(|&number| set.holds(number))), [75, 306]);
        assert!(!set.holds(u64::MAX));
    }

    #[test]
    fn a_latency_is_counted_by_its_number_of_digits() {
        for took in [0, 1, 2, 3, 1_023, 1_024, 1 << 37, u64::MAX >> 2] {
            let mut timing = Timing { total: 0, longest: 0, calls: [0; _] };
            timing.count(took);
            assert_eq!(timing.calls[(64 - took.leading_zeros() as usize).min(39)], 1, "{took}");
        }
    }
}
