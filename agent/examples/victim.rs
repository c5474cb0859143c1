//! A program for the tests to fault. It counts the errors that it sees, independently of Landfall.
//!
//! Each line on stdin is `HOW THREADS CALLS FILE`: every thread calls fdatasync on FILE that many
//! times. The answer is a line with the numbers of successes, EIOs and other errors. HOW is
//! `here`, `child` (in a new process) or `untraced` (in one that no tracer follows).

use std::{
    fs::File,
    io::{self, BufRead},
    thread,
};

fn main() -> io::Result<()> {
    for line in io::stdin().lock().lines() {
        let line = line?;
        let [how, threads, calls, path] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            panic!("bad command {line:?}");
        };
        let (threads, calls) = (threads.parse().unwrap(), calls.parse().unwrap());
        let file = File::create(path)?;
        let work = || sync_and_report(&file, threads, calls);
        match how {
            "here" => work(),
            "child" => in_new_process(0, work),
            "untraced" => in_new_process(libc::CLONE_UNTRACED, work),
            _ => panic!("bad command {line:?}"),
        }
    }
    Ok(())
}

fn sync_and_report(file: &File, threads: usize, calls: u64) {
    let sync = || {
        let mut counts = [0u64; 3];
        for _ in 0..calls {
            match file.sync_data().map_err(|error| error.raw_os_error()) {
                Ok(()) => counts[0] += 1,
                Err(Some(libc::EIO)) => counts[1] += 1,
                Err(_) => counts[2] += 1,
            }
        }
        counts
    };
    let [ok, eio, other] = thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(sync)).collect();
        others.into_iter().fold(sync(), |total, thread| {
            let counts = thread.join().unwrap();
            [0, 1, 2].map(|kind| total[kind] + counts[kind])
        })
    });
    println!("{ok} {eio} {other}");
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
            child => _ = libc::waitpid(child as i32, std::ptr::null_mut(), 0),
        }
    }
}
