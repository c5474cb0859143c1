//! Which syscalls this CPU has, and their numbers.

use std::{collections::BTreeMap, sync::LazyLock};

use landfall_agent_common::calls::SYSCALLS;
use landfall_protocol::{
    Refusal,
    syscall::{Syscall, names::*},
};

/// The older calls that arm64 lacks, after the call that a C library makes there in their place.
const SUCCESSORS: &[(Syscall, &[Syscall])] = &[
    (openat, &[open, creat]),
    (renameat, &[rename]),
    (unlinkat, &[unlink, rmdir]),
    (mkdirat, &[mkdir]),
    (mknodat, &[mknod]),
    (linkat, &[link]),
    (symlinkat, &[symlink]),
    (readlinkat, &[readlink]),
    (newfstatat, &[stat, lstat]),
    (faccessat, &[access]),
    (fchmodat, &[chmod]),
    (fchownat, &[chown, lchown]),
    (utimensat, &[utime, utimes, futimesat]),
    (getdents64, &[getdents]),
    (dup3, &[dup2]),
    (pipe2, &[pipe]),
    (ppoll, &[poll, pause]),
    (pselect6, &[select]),
    (epoll_create1, &[epoll_create]),
    (epoll_pwait, &[epoll_wait]),
    (eventfd2, &[eventfd]),
    (signalfd4, &[signalfd]),
    (inotify_init1, &[inotify_init]),
    (setitimer, &[alarm]),
    (getpgid, &[getpgrp]),
    (clone, &[fork, vfork]),
];

static BY_NUMBER: LazyLock<Vec<Option<Syscall>>> = LazyLock::new(|| {
    let named = |number| match syscalls::Sysno::new(number)?.name() {
        // The crate's list for arm64 has another name for it than the kernel.
        "fstatat" => Some(newfstatat),
        name => name.parse().ok(),
    };
    (0..SYSCALLS as usize).map(named).collect()
});

static NUMBERS: LazyLock<BTreeMap<Syscall, u32>> = LazyLock::new(|| {
    BY_NUMBER.iter().zip(0..).filter_map(|(call, number)| Some(((*call)?, number))).collect()
});

pub fn with_number(number: u64) -> Option<Syscall> {
    *BY_NUMBER.get(usize::try_from(number).ok()?)?
}

/// `None` for a call that this CPU lacks.
pub fn number(call: Syscall) -> Option<u32> {
    NUMBERS.get(&call).copied()
}

/// Those of `calls` that this CPU has, each with its number.
pub fn numbered<'a>(
    calls: impl IntoIterator<Item = &'a Syscall>,
) -> impl Iterator<Item = (Syscall, u32)> {
    calls.into_iter().filter_map(|call| Some((*call, number(*call)?)))
}

/// The call itself, or the one that does its work on a CPU that lacks it.
pub fn in_place_of(call: Syscall) -> Result<Syscall, Refusal> {
    let successor = || SUCCESSORS.iter().find(|(_, older)| older.contains(&call)).map(|it| it.0);
    number(call).map(|_| call).or_else(successor).ok_or_else(|| {
        let cause = format!("{} has no syscall {call}", std::env::consts::ARCH);
        Refusal::bad_request(cause, "name a call that `landfall observe` lists for the target")
    })
}

/// Each of the `named` calls that brings in another, which is not named, with that other.
pub fn replaced(named: &[Syscall]) -> impl Iterator<Item = (Syscall, Syscall)> {
    let pairs = named.iter().filter_map(|call| Some((*call, in_place_of(*call).ok()?)));
    pairs.filter(|(_, other)| !named.contains(other))
}

#[cfg(test)]
mod tests {
    use landfall_protocol::syscall::CLASSES;

    use super::*;

    #[test]
    fn numbers_are_those_of_the_c_library() {
        for (call, wanted) in [
            (read, libc::SYS_read),
            (fdatasync, libc::SYS_fdatasync),
            (newfstatat, libc::SYS_newfstatat),
            (renameat2, libc::SYS_renameat2),
            (futex_waitv, libc::SYS_futex_waitv),
        ] {
            assert_eq!(number(call), Some(wanted as u32), "{call}");
            assert_eq!(with_number(wanted as u64), Some(call));
        }
        assert_eq!(with_number(u64::MAX), None);
    }

    #[test]
    fn every_class_and_every_older_call_means_calls_that_this_cpu_has() {
        for (class, members) in CLASSES {
            assert!(members.iter().all(|call| in_place_of(*call).is_ok()), "{class}");
            assert_eq!(replaced(members).next(), None, "{class}");
        }
        for call in SUCCESSORS.iter().flat_map(|(_, older)| *older) {
            assert!(number(in_place_of(*call).unwrap()).is_some(), "{call}");
        }
    }
}
