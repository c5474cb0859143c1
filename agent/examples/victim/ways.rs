//! The other ways to read, write and sync a file. Each moves 8 bytes, unless it says otherwise.
#![expect(unsafe_code, reason = "std has none of these calls")]

use std::{
    fs::File,
    io::{self, IoSlice, Seek, Write},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    ptr::null_mut,
};

use io_uring::{
    IoUring, opcode,
    squeue::{Entry, Flags},
    types::{Fd, Fixed},
};
use libc::{PROT_READ, PROT_WRITE, c_int};
use memmap2::{Mmap, MmapMut};

const DATA: &[u8; 8] = b"12345678";

#[repr(align(4096))]
struct Pages([u8; 3 * 4096]);

pub fn make(call: &str, path: &str) -> io::Result<usize> {
    let open = |flags| File::options().read(true).write(true).custom_flags(flags).open(path);
    let mut file = open(0)?;
    match call.split_once('-').unwrap_or((call, "")) {
        ("copy", how) => copy(how, &File::open(format!("{path}.source"))?, &file),
        ("dsync", "") => write_once(open(libc::O_DSYNC)?),
        ("osync", "") => write_once(open(libc::O_SYNC)?),
        ("flagged", flags) => {
            let (buffer, flags) = (IoSlice::new(DATA), flags.parse().unwrap());
            // SAFETY: the buffer outlives the call.
            checked(unsafe {
                libc::pwritev2(file.as_raw_fd(), (&raw const buffer).cast(), 1, 0, flags)
            })
        }
        ("direct", "") => open(libc::O_DIRECT)?.write(&Pages([1; _]).0),
        ("pages", "") => file.write(&Pages([1; _]).0),
        ("event", "") => Ok(nix::unistd::write(nix::sys::eventfd::EventFd::new()?, DATA)?),
        ("map", how) => map(how, &file),
        ("aio", "direct") => aio("direct", &open(libc::O_DIRECT | libc::O_DSYNC)?),
        ("aio", what) => aio(what, &file),
        ("ring", "dsync") => ring("write", &open(libc::O_DSYNC)?),
        ("ring", what) => ring(what, &file),
        ("syncfs", "") => rustix::fs::syncfs(file).map(|()| 0).map_err(Into::into),
        ("everything", "") => {
            rustix::fs::sync();
            Ok(0)
        }
        ("32", "bit") => call_as_32_bit_program(path).map(|()| 0),
        _ => panic!("no call {call:?}"),
    }
}

#[cfg(target_arch = "x86_64")]
fn call_as_32_bit_program(_: &str) -> io::Result<()> {
    const GETPID: u32 = 20;
    // SAFETY: the call changes only its result's register.
    unsafe { std::arch::asm!("int 0x80", inout("eax") GETPID => _) };
    Ok(())
}

/// Only a whole program can be a 32-bit one here.
#[cfg(target_arch = "aarch64")]
fn call_as_32_bit_program(path: &str) -> io::Result<()> {
    const BASE: u32 = 0x1_0000;
    let header = [0x464c_457f, 0x1_0101, 0, 0, 0x28_0002, 1, BASE + 84, 52, 0, 0x500_0000];
    let (sizes, segment) = ([0x20_0034, 1, 0], [1, 0, BASE, BASE, 104, 104, 5, BASE]);
    // getpid(), and exit(0), which does not return.
    let code = [0xe3a0_7014, 0xef00_0000, 0xe3a0_0000, 0xe3a0_7001, 0xef00_0000];
    let words = [&header[..], &sizes, &segment, &code].concat();
    let (bytes, path) = (words.into_iter().flat_map(u32::to_le_bytes), format!("{path}.32"));
    let program = File::options().write(true).create(true).truncate(true).mode(0o700).open(&path);
    program?.write_all(&Vec::from_iter(bytes))?;
    assert!(std::process::Command::new(path).status()?.success());
    Ok(())
}

fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// For a result that holds its own error.
fn completed(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result as i32))
}

fn write_once(mut file: File) -> io::Result<usize> {
    let result = file.write(DATA);
    let written = *result.as_ref().unwrap_or(&0) as u64;
    assert_eq!(file.stream_position()?, written, "the position is not after what was written");
    result
}

fn copy(how: &str, source: &File, file: &File) -> io::Result<usize> {
    let splice = |from: c_int, to: c_int| {
        // SAFETY: the call is given no memory.
        checked(unsafe { libc::splice(from, null_mut(), to, null_mut(), 8, 0) })
    };
    match how {
        "sendfile" => Ok(rustix::fs::sendfile(file, source, None, 8)?),
        "range" => Ok(rustix::fs::copy_file_range(source, None, file, None, 8)?),
        "clone" => Ok(rustix::fs::ioctl_ficlone(file, source).map(|()| 8)?),
        "all" => Ok(rustix::fs::copy_file_range(source, None, file, None, 1 << 30)?),
        _ => {
            let (reader, writer) = io::pipe()?;
            splice(source.as_raw_fd(), writer.as_raw_fd())?;
            splice(reader.as_raw_fd(), file.as_raw_fd())
        }
    }
}

fn map(how: &str, file: &File) -> io::Result<usize> {
    file.set_len(8)?;
    // SAFETY: nobody else changes the file, and the range is the mapping's.
    unsafe {
        if how == "read" || how == "protect" {
            let mapping = Mmap::map(file)?;
            if how == "protect" {
                let start = mapping.as_ptr().cast_mut();
                checked(libc::mprotect(start.cast(), 8, PROT_READ | PROT_WRITE) as isize)?;
                start.write(1);
            }
            return Ok(std::hint::black_box(mapping.to_vec()).len());
        }
        let mut mapping = MmapMut::map_mut(file)?;
        mapping.copy_from_slice(DATA);
        match how {
            "sync" => mapping.flush()?,
            "keep" => std::mem::forget(mapping),
            _ => {}
        }
    }
    Ok(8)
}

/// Submits two requests at once, and gives the second's result.
fn aio(what: &str, file: &File) -> io::Result<usize> {
    let (mut buffer, mut context, mut events) = (*DATA, 0_u64, [[0_i64; 4]; 2]);
    // SAFETY: all zeroes are a request, and all that the kernel is given outlives the context.
    unsafe {
        let mut request: libc::iocb = std::mem::zeroed();
        request.aio_fildes = file.as_raw_fd() as u32;
        let page = Pages([1; _]);
        (request.aio_lio_opcode, request.aio_buf, request.aio_nbytes) = match what {
            "read" => (0, buffer.as_mut_ptr() as u64, 8),
            "write" => (1, buffer.as_mut_ptr() as u64, 8),
            "direct" => (1, page.0.as_ptr() as u64, 4096),
            _ => (2, 0, 0),
        };
        let mut twin = request;
        let list = [&raw mut request, &raw mut twin];
        checked(libc::syscall(libc::SYS_io_setup, 2, &raw mut context) as isize)?;
        assert_eq!(libc::syscall(libc::SYS_io_submit, context, 2, &raw const list), 2);
        let mut done = 0;
        while done < 2 {
            let rest = events[done..].as_mut_ptr();
            let more = libc::syscall(libc::SYS_io_getevents, context, 1, 2 - done, rest, 0);
            done += more.max(0) as usize;
        }
        libc::syscall(libc::SYS_io_destroy, context);
    }
    completed(events[1][2])
}

fn ring(what: &str, file: &File) -> io::Result<usize> {
    let mut builder = IoUring::builder();
    if what == "polled" {
        builder.setup_sqpoll(10);
    }
    let (mut ring, mut buffer): (IoUring, _) = (builder.build(2)?, *DATA);
    ring.submitter().register_files(&[file.as_raw_fd()])?;
    let (plain, address) = (Fd(file.as_raw_fd()), buffer.as_mut_ptr());
    let write = opcode::Write::new(plain, address, 8);
    let requests: &[Entry] = match what {
        "read" => &[opcode::Read::new(plain, address, 8).build()],
        "sync" => &[opcode::Fsync::new(plain).build()],
        "flagged" => &[write.rw_flags(libc::RWF_DSYNC).build()],
        "fixed" => &[opcode::Write::new(Fixed(0), address, 8).build()],
        "silent" => {
            let write = opcode::Write::new(Fixed(0), address, 8).build();
            &[write.flags(Flags::SKIP_SUCCESS | Flags::IO_LINK), opcode::Nop::new().build()]
        }
        _ => &[write.build()],
    };
    // SAFETY: the buffer outlives the requests.
    unsafe { ring.submission().push_multiple(requests).unwrap() };
    loop {
        _ = ring.submit_and_wait(1);
        if let Some(completion) = ring.completion().next() {
            return completed(completion.result().into());
        }
    }
}
