//! What holds of syscalls on every CPU: their classes, and where each names its file.
#![expect(non_upper_case_globals, reason = "they are the kernel's names")]

pub mod names;

pub use self::names::Syscall;
use self::names::*;
use crate::Refusal;

/// The calls that make data durable.
pub const SYNC: &[Syscall] = &[fsync, fdatasync, sync_file_range, syncfs, msync];
/// The calls that write to a descriptor.
pub const WRITE: &[Syscall] = &[write, pwrite64, writev, pwritev, pwritev2];
/// The calls that read from one.
pub const READ: &[Syscall] = &[read, pread64, readv, preadv, preadv2];
/// The calls that read from one descriptor and write to another.
pub const COPY: &[Syscall] = &[sendfile, copy_file_range, splice];
/// The calls that give a file a name, or take one away.
pub const NAMING: &[Syscall] = &[rename, renameat, renameat2, link, linkat, unlink, unlinkat];

/// A class goes before a syscall of the same name, which `sys_` selects alone.
pub const CLASSES: [(&str, &[Syscall]); 12] = [
    ("sync", SYNC),
    ("write", WRITE),
    ("read", READ),
    ("open", &[open, openat, openat2, creat]),
    ("rename", &[rename, renameat, renameat2]),
    ("unlink", &[unlink, unlinkat]),
    ("mkdir", &[mkdir, mkdirat]),
    ("truncate", &[truncate, ftruncate]),
    ("stat", &[stat, lstat, fstat, newfstatat, statx]),
    ("send", &[sendto, sendmsg, sendmmsg]),
    ("recv", &[recvfrom, recvmsg, recvmmsg]),
    ("accept", &[accept, accept4]),
];

/// The calls that `names` stand for, each once.
pub fn named(names: &[String]) -> Result<Vec<Syscall>, Refusal> {
    let classes = CLASSES.map(|(name, _)| name).join(", ");
    let refuse = |cause| {
        Refusal::bad_request(cause, format!("name one such as fsync, or a class: {classes}"))
    };
    let mut syscalls = Vec::new();
    for name in names {
        let name = name.trim().to_ascii_lowercase();
        let single =
            || name.strip_prefix("sys_").unwrap_or(&name).parse().map(|one| vec![one]).ok();
        let class = CLASSES.iter().find(|(class, _)| *class == name);
        let members = class.map(|(_, members)| members.to_vec()).or_else(single);
        syscalls.extend(members.ok_or_else(|| refuse(format!("there is no syscall {name:?}")))?);
    }
    syscalls.sort_unstable();
    syscalls.dedup();
    if syscalls.is_empty() { Err(refuse("no syscall is named".into())) } else { Ok(syscalls) }
}

/// The calls that a user has named, and those that do the work of a class among them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// With each class's members in its place.
    pub named: Vec<Syscall>,
}

/// Which of a call's descriptors a selection is about, by their positions among the arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operands {
    /// The file that the call works on, or that it copies to.
    pub file: Option<usize>,
    /// The file that it copies from.
    pub source: Option<usize>,
    /// `file` counts only if the write is also a sync, as under `O_DSYNC`.
    pub only_synced: bool,
}

impl Selection {
    /// Whether the whole of a class is named.
    pub fn has_all(&self, class: &[Syscall]) -> bool {
        class.iter().all(|call| self.named.contains(call))
    }

    /// A copy is a read and a write, and a write can be a sync.
    pub fn calls(&self) -> Vec<Syscall> {
        let others = [WRITE, COPY].concat().into_iter();
        let others = others.filter(|call| self.operands(*call) != Operands::default());
        let mut calls = Vec::from_iter(others.chain(self.named.iter().copied()));
        calls.sort_unstable();
        calls.dedup();
        calls
    }

    /// None at all for a call that is not selected.
    pub fn operands(&self, call: Syscall) -> Operands {
        let is_copy = COPY.contains(&call);
        let is_whole = self.named.contains(&call) || (is_copy && self.has_all(WRITE));
        let only_synced = !is_whole && (is_copy || WRITE.contains(&call)) && self.has_all(SYNC);
        Operands {
            file: descriptor(call).filter(|_| is_whole || only_synced),
            source: source_descriptor(call).filter(|_| self.has_all(READ)),
            only_synced,
        }
    }

    /// Whether a call is selected as a sync and as nothing else.
    pub fn is_sync(&self, call: Syscall) -> bool {
        let operands = self.operands(call);
        SYNC.contains(&call) || (operands.only_synced && operands.source.is_none())
    }
}

/// The calls that a program might make instead of one of `syscalls`.
pub fn relatives(syscalls: &[Syscall]) -> impl Iterator<Item = Syscall> {
    let classes = CLASSES.iter().map(|(_, members)| *members);
    let related = classes.filter(|members| members.iter().any(|one| syscalls.contains(one)));
    related.flatten().copied().filter(|one| !syscalls.contains(one))
}

/// Whether a call has a result for a fault to work on.
pub fn returns(syscall: Syscall) -> bool {
    !matches!(syscall, exit | exit_group | rt_sigreturn | restart_syscall)
}

/// Whether a call that has run returns once, and to the program that made it.
pub fn returns_plainly(syscall: Syscall) -> bool {
    returns(syscall) && !matches!(syscall, fork | vfork | clone | clone3 | execve | execveat)
}

/// The position of the descriptor that a copy reads from.
pub fn source_descriptor(syscall: Syscall) -> Option<usize> {
    COPY.contains(&syscall).then_some(usize::from(syscall == sendfile))
}

/// The position of the descriptor that a call works on, or that it copies to.
pub fn descriptor(syscall: Syscall) -> Option<usize> {
    if matches!(syscall, copy_file_range | splice) {
        return Some(2);
    }
    let others = [
        fsync,
        fdatasync,
        sync_file_range,
        syncfs,
        ftruncate,
        fallocate,
        fstat,
        fstatfs,
        lseek,
        flock,
        fcntl,
        fadvise64,
        fchmod,
        fchown,
        getdents64,
        ioctl,
        sendfile,
        close,
    ];
    [WRITE, READ, &others].iter().any(|group| group.contains(&syscall)).then_some(0)
}

/// The positions of a call's path arguments, each after that of the folder it is relative to.
pub fn path_arguments(syscall: Syscall) -> &'static [(Option<usize>, usize)] {
    match syscall {
        open | creat | unlink | mkdir | rmdir | truncate | stat | lstat | statfs | access
        | chmod | chown | readlink | chdir | execve => &[(None, 0)],
        openat | openat2 | unlinkat | mkdirat | newfstatat | statx | faccessat | faccessat2
        | fchmodat | fchownat | readlinkat | execveat => &[(Some(0), 1)],
        rename | link => &[(None, 1), (None, 0)],
        renameat | renameat2 | linkat => &[(Some(2), 3), (Some(0), 1)],
        symlink => &[(None, 1)],
        symlinkat => &[(Some(1), 2)],
        _ => &[],
    }
}

/// The position of an argument for which -1 makes a call fail before it has done anything.
pub fn argument_to_invalidate(syscall: Syscall) -> Option<usize> {
    let others = [
        msync, connect, bind, listen, accept, accept4, sendto, sendmsg, sendmmsg, recvfrom,
        recvmsg, recvmmsg,
    ];
    let first = descriptor(syscall).or(others.contains(&syscall).then_some(0));
    first.or_else(|| path_arguments(syscall).first().map(|(_, path)| *path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_class_if_there_is_one_and_else_a_syscall() {
        let calls = |names: &[&str]| named(&Vec::from_iter(names.iter().map(|it| it.to_string())));
        assert_eq!(calls(&["write", "writev"]).unwrap().len(), WRITE.len());
        assert_eq!(calls(&["sys_write", "CONNECT", "sys_sync"]).unwrap(), [write, connect, sync]);
        assert!(calls(&["wirte"]).unwrap_err().cause.contains("\"wirte\""));
        assert!(calls(&[]).is_err());
    }

    #[test]
    fn a_class_takes_in_the_calls_that_do_its_work_and_a_single_call_does_not() {
        let operands = |name: &str, call| {
            let found = Selection { named: named(&[name.into()]).unwrap() }.operands(call);
            (found.file, found.source, found.only_synced)
        };
        assert_eq!(operands("write", splice), (Some(2), None, false));
        assert_eq!(operands("read", sendfile), (None, Some(1), false));
        assert_eq!(operands("sync", pwrite64), (Some(0), None, true));
        assert_eq!(Selection { named: vec![write, fsync] }.calls(), [write, fsync]);
    }
}
