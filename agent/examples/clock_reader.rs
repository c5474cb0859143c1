//! A program for the tests to give a wrong clock. It holds each read against a direct syscall, which
//! has the true time and so escapes the fault, and counts for itself.
//!
//! Each line on stdin is `HOW THREADS TIMES CLOCK`: every thread reads CLOCK that many times. HOW is
//! `here`, `child` (in a fork), `program` (in a new program), or here under signals: `signalled` (whose
//! handler reads the clock too) or `deep` (whose handler takes much stack). CLOCK is an id,
//! `gettimeofday` or `time`. The answer is JSON.
//!
//! With 0 for TIMES the threads read until an empty line comes. Any other line meanwhile is answered
//! with what the first thread has seen so far.
#![expect(unsafe_code, reason = "libc's clocks, fork and signals")]

use std::{
    io,
    mem::zeroed,
    process::Command,
    ptr::null_mut,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use serde::Serialize;

const SECOND: i64 = 1_000_000_000;
static STOP: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default, Serialize)]
struct Seen {
    reads: u64,
    /// Those that lay outside the true times before and after them.
    wrong: u64,
    backwards: u64,
    /// The last read was off by between these.
    shift: [i64; 2],
}

fn main() {
    if let Some(command) = std::env::args().nth(1) {
        return run_command(&command);
    }
    let mut command = String::new();
    while io::stdin().read_line(&mut command).unwrap() > 0 {
        run_command(std::mem::take(&mut command).trim());
    }
}

fn run_command(command: &str) {
    let [how, threads, times, clock] = command.split(' ').collect::<Vec<_>>()[..] else {
        panic!("bad command {command:?}");
    };
    let here = || format!("here {threads} {times} {clock}");
    match how {
        "program" => {
            let mut program = Command::new(std::env::current_exe().unwrap());
            assert!(program.arg(here()).status().unwrap().success());
        }
        // SAFETY: this process has one thread now.
        "child" => match unsafe { nix::unistd::fork() }.unwrap() {
            nix::unistd::ForkResult::Parent { child } => _ = nix::sys::wait::waitpid(child, None),
            nix::unistd::ForkResult::Child => {
                run_command(&here());
                std::process::exit(0);
            }
        },
        _ => {
            if how != "here" {
                be_signalled(how == "deep");
            }
            report(threads.parse().unwrap(), times.parse().unwrap(), clock);
        }
    }
}

fn report(threads: u64, times: u64, clock: &str) {
    STOP.store(false, Relaxed);
    let all = Vec::from_iter((0..threads).map(|_| Mutex::<Seen>::default()));
    let print = |seen: Seen| println!("{}", serde_json::to_string(&seen).unwrap());
    let of = |thread: &Mutex<Seen>| *thread.lock().unwrap();
    thread::scope(|scope| {
        all.iter().for_each(|seen| _ = scope.spawn(|| keep_reading(times, clock, seen)));
        if times == 0 {
            println!("reading");
            let questions =
                io::stdin().lines().take_while(|line| !line.as_ref().unwrap().is_empty());
            questions.for_each(|_| print(of(&all[0])));
            STOP.store(true, Relaxed);
        }
    });
    let sum = |count: fn(Seen) -> u64| all.iter().map(of).map(count).sum();
    let (reads, wrong, backwards) =
        (sum(|it| it.reads), sum(|it| it.wrong), sum(|it| it.backwards));
    print(Seen { reads, wrong, backwards, ..of(&all[0]) });
}

fn keep_reading(times: u64, clock: &str, published: &Mutex<Seen>) {
    let (id, grain, read): (_, _, fn(i32) -> i64) = match clock {
        "gettimeofday" => (libc::CLOCK_REALTIME, 1_000, time_of_day),
        "time" => (libc::CLOCK_REALTIME_COARSE, SECOND, seconds),
        id => (id.parse().unwrap(), 1, |id| clock_time(id, false)),
    };
    let (mut seen, mut last) = (Seen::default(), 0);
    while !STOP.load(Relaxed) && (times == 0 || seen.reads < times) {
        let before = clock_time(id, true);
        let shown = read(id);
        seen.shift = [shown - clock_time(id, true), shown + grain - 1 - before];
        seen.reads += 1;
        seen.wrong += u64::from(seen.shift[0] > 0 || seen.shift[1] < 0);
        seen.backwards += u64::from(shown < last);
        last = shown;
        *published.lock().unwrap() = seen;
    }
}

fn clock_time(id: i32, is_direct: bool) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both fill in `time`.
    let result = unsafe {
        match is_direct {
            true => libc::syscall(libc::SYS_clock_gettime, id, &raw mut time),
            false => libc::clock_gettime(id, &raw mut time).into(),
        }
    };
    assert!(result == 0 && (0..SECOND).contains(&time.tv_nsec));
    time.tv_sec * SECOND + time.tv_nsec
}

fn time_of_day(_: i32) -> i64 {
    let (mut time, mut zone) = (libc::timeval { tv_sec: 0, tv_usec: 0 }, [i32::MIN; 2]);
    // SAFETY: it fills in both.
    let result = unsafe { libc::gettimeofday(&raw mut time, (&raw mut zone).cast()) };
    assert!(result == 0 && zone[0] != i32::MIN && (0..1_000_000).contains(&time.tv_usec));
    time.tv_sec * SECOND + time.tv_usec * 1_000
}

fn seconds(_: i32) -> i64 {
    let mut stored = 0;
    // SAFETY: it fills in `stored`.
    let returned = unsafe { libc::time(&raw mut stored) };
    assert_eq!(returned, stored);
    returned * SECOND
}

/// The handler stays for a while: on the stack for signals that Rust gives each thread, or deep in
/// the thread's own.
fn be_signalled(is_deep: bool) {
    extern "C" fn handle(_: i32) {
        clock_time(libc::CLOCK_REALTIME, false);
        thread::sleep(Duration::from_micros(200));
    }
    extern "C" fn handle_deep(_: i32) {
        let buffer = std::hint::black_box([0_u8; 200 << 10]);
        thread::sleep(Duration::from_millis(5 + u64::from(buffer[0])));
    }
    // SAFETY: the handler makes only syscalls, and all zeroes are a `sigaction`.
    unsafe {
        let sa_flags = libc::SA_RESTART | if is_deep { 0 } else { libc::SA_ONSTACK };
        let handle = if is_deep { handle_deep } else { handle };
        let action =
            libc::sigaction { sa_sigaction: handle as *const () as usize, sa_flags, ..zeroed() };
        assert_eq!(libc::sigaction(libc::SIGPROF, &raw const action, null_mut()), 0);
        let period = libc::timeval { tv_sec: 0, tv_usec: 1_000 };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        assert_eq!(libc::setitimer(libc::ITIMER_PROF, &raw const timer, null_mut()), 0);
    }
}
