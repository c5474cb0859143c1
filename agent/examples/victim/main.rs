//! A program for the tests to fault. It counts what its calls return, independently of Landfall.
//!
//! Each line on stdin is `HOW THREADS TIMES CALL FILE`: every thread makes CALL on FILE that many
//! times. The answer is a line of `RESULT:COUNT` words, where an error is its negative number. HOW
//! is `here`, `child` (in a new process), `misnamed` (in one whose name is not UTF-8), `untraced`
//! (in one that no tracer follows) or `sandboxed` (in one that a seccomp filter kills for an unknown
//! syscall number).

mod ways;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, IoSlice, IoSliceMut, Read, Write},
    net::UdpSocket,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{FileExt, symlink},
            net::UnixDatagram,
        },
    },
    thread,
};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

type Results = BTreeMap<i64, u64>;

fn main() -> io::Result<()> {
    for line in io::stdin().lock().lines() {
        let line = line?;
        let [how, threads, times, call, path] = line.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            panic!("bad command {line:?}");
        };
        let (threads, times) = (threads.parse().unwrap(), times.parse().unwrap());
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let work = || repeat_and_report(threads, times, |nth| make(call, &file, path, nth));
        match how {
            "here" => work(),
            "child" => in_new_process(0, work),
            "misnamed" => {
                fs::write("/proc/self/comm", b"cut-\xc3")?;
                in_new_process(0, work);
            }
            "untraced" => in_new_process(libc::CLONE_UNTRACED, work),
            "sandboxed" => in_new_process(0, || {
                forbid_unknown_syscalls();
                work();
            }),
            _ => panic!("bad command {line:?}"),
        }
    }
    Ok(())
}

fn make(call: &str, mut file: &File, path: &str, nth: u64) -> io::Result<usize> {
    match call {
        "fdatasync" => file.sync_data().map(|()| 0),
        "write" => file.write(b"12345678"),
        "writev" => file.write_vectored(&[IoSlice::new(b"123"), IoSlice::new(b"45678")]),
        "read" => file.read_at(&mut [0; 8], 0),
        "readv" => {
            let (mut first, mut rest) = ([0; 3], [0; 5]);
            Ok(rustix::io::preadv(
                file,
                &mut [IoSliceMut::new(&mut first), IoSliceMut::new(&mut rest)],
                0,
            )?)
        }
        "create" => File::create(format!("{path}.{nth}")).map(|_| 0),
        "rename" => fs::rename(path, format!("{path}.moved")).map(|()| 0),
        "symlink" => symlink(path, format!("{path}.{nth}")).map(|()| 0),
        // Connecting a datagram socket sends nothing.
        "connect" => UdpSocket::bind("127.0.0.1:0")?.connect("127.0.0.1:9").map(|()| 0),
        "scatter" => file.read_vectored(&mut [IoSliceMut::new(&mut [0; 8])]),
        "timed-epoll" => {
            Ok(Epoll::new(EpollCreateFlags::empty())?.wait(&mut [EpollEvent::empty()], 500_u16)?)
        }
        "epoll" => {
            let epoll = Epoll::new(EpollCreateFlags::empty())?;
            epoll.add(file, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            Ok(epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::NONE)?)
        }
        "gapped" => file.write_vectored(&[IoSlice::new(b""), IoSlice::new(b"12345678")]),
        "datagram" => {
            let (sender, _receiver) = UnixDatagram::pair()?;
            File::from(OwnedFd::from(sender)).write(b"12345678")
        }
        "function" => append_line(file),
        _ => ways::make(call, path),
    }
}

#[inline(never)]
fn append_line(mut file: &File) -> io::Result<usize> {
    file.write(b"\n")
}

fn repeat_and_report(threads: usize, times: u64, call: impl Fn(u64) -> io::Result<usize> + Sync) {
    let repeat = || {
        let mut results = Results::new();
        for nth in 0..times {
            let failed = |error: io::Error| -i64::from(error.raw_os_error().unwrap());
            *results.entry(call(nth).map_or_else(failed, |it| it as i64)).or_default() += 1;
        }
        results
    };
    let results = thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(repeat)).collect();
        let mut total = repeat();
        for (result, count) in others.into_iter().flat_map(|thread| thread.join().unwrap()) {
            *total.entry(result).or_default() += count;
        }
        total
    });
    let words = Vec::from_iter(results.iter().map(|(result, count)| format!("{result}:{count}")));
    println!("{}", words.join(" "));
}

#[expect(unsafe_code, reason = "std cannot pass flags to clone")]
fn in_new_process(flags: libc::c_int, work: impl FnOnce()) {
    // SAFETY: no other thread exists between commands, so the child inherits no held lock.
    unsafe {
        match libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) {
            0 => {
                work();
                libc::_exit(0);
            }
            child => {
                let mut status = 0;
                libc::waitpid(child as i32, &raw mut status, 0);
                assert_eq!(status, 0, "the child did not end well");
            }
        }
    }
}

#[expect(unsafe_code, reason = "std has no seccomp")]
fn forbid_unknown_syscalls() {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K, 1_000, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the filter outlives the call, which copies it.
    let set = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(set, 0);
}
