//! A program for the tests of waits under a wrong clock.
//!
//! Each line on stdin is `WAY CLOCK MILLISECONDS`. It works out a deadline from the clock with that id,
//! says `waiting`, waits in that way, and answers with how many nanoseconds past the deadline its clock
//! is then. The line `rings` starts threads of io_uring's.
#![expect(unsafe_code, reason = "raw syscalls")]

use std::{arch::asm, io, ptr::null_mut, sync::atomic::AtomicU64, thread};

const SECOND: i64 = 1_000_000_000;
const TIMED_OUT: i64 = -libc::ETIMEDOUT as i64;

fn main() {
    for line in io::stdin().lines().map(Result::unwrap) {
        let [way, clock, length] = line.split(' ').collect::<Vec<_>>()[..] else {
            const POLLS_IN_A_THREAD: u32 = 2;
            (0..8).for_each(|_| _ = ring(POLLS_IN_A_THREAD));
            println!("started");
            continue;
        };
        let clock = clock.parse().unwrap();
        let due = now(clock) + length.parse::<i64>().unwrap() * 1_000_000;
        println!("waiting");
        wait(way, clock, due);
        println!("{}", now(clock) - due);
    }
}

fn wait(way: &str, clock: i64, due: i64) {
    let timer = [0, 0, due / SECOND, due % SECOND];
    let (timer_at, deadline, word) = (address(&timer), address(&timer[2]), AtomicU64::new(0));
    let on_the_wall = if clock == 0 { libc::FUTEX_CLOCK_REALTIME } else { 0 };
    let futex = |word: i64, operation: i32| {
        call(libc::SYS_futex, [word, (operation | on_the_wall).into(), 0, deadline, 0, -1])
    };
    let (result, wanted) = match way {
        "sleep" => (call(libc::SYS_clock_nanosleep, [clock, 1, deadline, 0, 0, 0]), 0),
        "futex" => (futex(address(&word), libc::FUTEX_WAIT_BITSET), TIMED_OUT),
        "lock" => {
            let (owned, lock) = (AtomicU64::new(std::process::id().into()), libc::FUTEX_LOCK_PI2);
            let locking = || futex(address(&owned), lock);
            (thread::scope(|scope| scope.spawn(locking).join().unwrap()), TIMED_OUT)
        }
        "futexes" => {
            const OF_32_BITS: i64 = 2;
            let waiter = [0, address(&word), OF_32_BITS];
            (call(libc::SYS_futex_waitv, [address(&waiter), 1, 0, deadline, clock, 0]), TIMED_OUT)
        }
        "queue" => {
            let name = format!("landfall-sleeper-{}\0", std::process::id());
            let (name, flags) = (name.as_ptr() as i64, (libc::O_CREAT | libc::O_RDWR).into());
            let sizes = [0_i64, 1, 8, 0, 0, 0, 0, 0];
            let queue = call(libc::SYS_mq_open, [name, flags, 0o600, address(&sizes), 0, 0]);
            call(libc::SYS_mq_unlink, [name, 0, 0, 0, 0, 0]);
            (call(libc::SYS_mq_timedreceive, [queue, address(&word), 8, 0, deadline, 0]), TIMED_OUT)
        }
        "timerfd" => {
            let file = call(libc::SYS_timerfd_create, [clock, 0, 0, 0, 0, 0]);
            call(libc::SYS_timerfd_settime, [file, 1, timer_at, 0, 0, 0]);
            (call(libc::SYS_read, [file, address(&word), 8, 0, 0, 0]), 8)
        }
        "timer" => {
            let (alarm, mut id) = (1_u64 << (libc::SIGALRM - 1), 0_i32);
            call(libc::SYS_rt_sigprocmask, [libc::SIG_BLOCK.into(), address(&alarm), 0, 8, 0, 0]);
            call(libc::SYS_timer_create, [clock, 0, (&raw mut id) as i64, 0, 0, 0]);
            call(libc::SYS_timer_settime, [id.into(), 1, timer_at, 0, 0, 0]);
            (
                call(libc::SYS_rt_sigtimedwait, [address(&alarm), 0, 0, 8, 0, 0]),
                libc::SIGALRM.into(),
            )
        }
        "ring" => (submit_timeout(deadline, clock), 1),
        _ => panic!("no way {way:?}"),
    };
    assert_eq!((result, std::hint::black_box(&timer)[2]), (wanted, due / SECOND), "{way}");
}

/// Its descriptor, and the `io_uring_params` that the kernel has filled in.
fn ring(flags: u32) -> (i64, [u32; 30]) {
    let mut parameters = [0; 30];
    parameters[2] = flags;
    let ring = call(libc::SYS_io_uring_setup, [1, (&raw mut parameters) as i64, 0, 0, 0, 0]);
    assert!(ring >= 0, "no io_uring: {ring}");
    (ring, parameters)
}

/// It does not wait for it.
fn submit_timeout(deadline: i64, clock: i64) -> i64 {
    const TIMEOUT: i64 = 11;
    const REQUESTS: i64 = 0x1000_0000;
    let (ring, parameters) = ring(0);
    let flags = if clock == 0 { 1 | 8 } else { 1 };
    // SAFETY: both are mappings of a ring with room for one request, whose tail is at that offset.
    unsafe {
        let map = |at| libc::mmap(null_mut(), 4_096, 3, libc::MAP_SHARED, ring as i32, at);
        map(REQUESTS).cast::<[i64; 4]>().write_volatile([TIMEOUT, 0, deadline, flags << 32 | 1]);
        map(0).byte_add(parameters[11] as usize).cast::<u32>().write_volatile(1);
    }
    call(libc::SYS_io_uring_enter, [ring, 1, 0, 0, 0, 0])
}

fn address<T>(value: &T) -> i64 {
    std::ptr::from_ref(value) as i64
}

/// Checks that the call leaves its arguments in their registers.
fn call(number: i64, arguments: [i64; 6]) -> i64 {
    let (mut result, mut after) = (number, arguments);
    // SAFETY: each caller passes what its call takes.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("syscall", inout("rax") result, inout("rdi") after[0], inout("rsi") after[1],
            inout("rdx") after[2], inout("r10") after[3], inout("r8") after[4], inout("r9") after[5],
            out("rcx") _, out("r11") _);
    }
    // SAFETY: as above. The result takes the first argument's register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("svc 0", inout("x8") result => _, inout("x0") after[0] => result, inout("x1") after[1],
            inout("x2") after[2], inout("x3") after[3], inout("x4") after[4], inout("x5") after[5]);
    }
    assert_eq!(after, arguments);
    result
}

fn now(clock: i64) -> i64 {
    let time = nix::time::clock_gettime(nix::time::ClockId::from_raw(clock as i32)).unwrap();
    time.tv_sec() * SECOND + time.tv_nsec()
}
