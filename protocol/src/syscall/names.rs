//! The names of syscalls. A call has the same name on every CPU, and only an agent knows its number.

use std::{fmt, str::FromStr};

// x86-64 has a call for each name that arm64 has, so its list serves as the list of names.
use syscalls::x86_64::Sysno;

/// A syscall, by its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Syscall(Sysno);

impl FromStr for Syscall {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        name.parse().map(Self)
    }
}

impl fmt::Display for Syscall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0.name())
    }
}

impl fmt::Debug for Syscall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

macro_rules! constants {
    ($($name:ident)*) => {$(
        #[doc = concat!("`", stringify!($name), "(2)`")]
        pub const $name: Syscall = Syscall(Sysno::$name);
    )*};
}

// Those that the code speaks of.
constants! {
    accept accept4 access adjtimex alarm bind chdir chmod chown clock_adjtime clock_gettime
    clock_nanosleep clone clone3 close connect copy_file_range creat dup2 dup3 epoll_create
    epoll_create1 epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 execve execveat exit
    exit_group faccessat faccessat2 fadvise64 fallocate fchmod fchmodat fchown fchownat fcntl
    fdatasync flock fork fstat fstatfs fsync ftruncate futex futex_wait futex_waitv futimesat
    getdents getdents64 getpgid getpgrp gettimeofday inotify_init inotify_init1 io_getevents
    io_submit io_uring_enter ioctl lchown link linkat listen lseek lstat mkdir mkdirat mknod mknodat
    mmap mprotect mq_timedreceive mq_timedsend msync nanosleep newfstatat open openat openat2 pause
    pipe pipe2 pkey_mprotect poll ppoll pread64 preadv preadv2 pselect6 pwrite64 pwritev pwritev2
    read readlink readlinkat readv recvfrom recvmmsg recvmsg rename renameat renameat2
    restart_syscall rmdir rt_sigreturn rt_sigsuspend rt_sigtimedwait select semop semtimedop
    sendfile sendmmsg sendmsg sendto setitimer shutdown signalfd signalfd4 socket splice stat statfs
    statx symlink symlinkat sync sync_file_range syncfs time timer_settime timerfd_settime truncate
    unlink unlinkat utime utimensat utimes vfork write writev
}
