//! One process's vDSO: what is in it, and sending its clock calls to the stub and back.
//!
//! A write gives the process a private copy of the page, so no other process is touched. Each
//! change leaves a program that runs, in case the tracer dies before the next. The stub and its
//! page are never taken away, since nothing shows for certain that no thread will return into them.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use anyhow::{Context, Result, ensure};
use procfs::process::MMapPath;

use super::{page::Page, remote_syscall};
use crate::{
    arch::{
        clock_page, clock_stub,
        registers::{Register, Registers},
        user_code,
        vdso_patch::Patch,
    },
    sys::proc,
    tracer::threads::StoppedThreads,
};

/// How much of a stack is searched for a signal's frame.
const STACK_DEPTH: u64 = 64 << 10;
/// How much is searched for a thread that blocks a signal which it has a handler for, as a running
/// handler does.
const HANDLER_DEPTH: u64 = 8 << 20;

pub struct Vdso {
    pid: u32,
    memory: File,
    pub place: Range<u64>,
    /// Where each mapping of the process ends, in order.
    ends: Vec<u64>,
}

/// A stub that is in a vDSO.
#[derive(Clone, Copy)]
pub struct Stub {
    pub page: u64,
    pub token: u64,
    /// Whether calls are sent to it.
    pub is_entered: bool,
}

impl Vdso {
    pub fn of(pid: u32) -> Result<Self> {
        let maps = proc::open(pid)?.maps()?;
        let found = maps.iter().find(|map| map.pathname == MMapPath::Vdso);
        let (start, end) = found.context("it has no vDSO")?.address;
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?;
        let ends = maps.iter().map(|map| map.address.1).collect();
        Ok(Self { pid, memory, place: start..end, ends })
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let mut image = vec![0; (self.place.end - self.place.start) as usize];
        self.memory.read_exact_at(&mut image, self.place.start)?;
        Ok(image)
    }

    /// Fails if the vDSO holds anything but this kernel's and Landfall's code.
    pub fn stub(&self, patch: &Patch) -> Result<Option<Stub>> {
        let mut image = self.read()?;
        let strange = "its vDSO is not this kernel's: it is a 32-bit program, or was changed";
        ensure!(image.len() == patch.original.len(), strange);
        let is_entered =
            patch.entries.iter().any(|it| image[it.clone()] != patch.original[it.clone()]);
        let code = patch.stub.start + clock_stub::REAL_CLOCK_GETTIME..patch.stub.end;
        let found = (image[code.clone()] == patch.patched[code]).then(|| {
            let (words, _) = image[patch.stub.start + clock_stub::PAGE_AND_TOKEN..].as_chunks();
            let [page, token] = [words[0], words[1]].map(u64::from_le_bytes);
            Stub { page, token, is_entered }
        });
        // Another release may have left its stub, which nothing leads to.
        let ours = patch.entries.iter().filter(|_| found.is_some());
        for part in ours.chain([&patch.stub, &patch.syscall_code]) {
            image[part.clone()].copy_from_slice(&patch.original[part.clone()]);
        }
        ensure!(image == patch.original, strange);
        Ok(found)
    }

    /// `None` if that is not the page which the stub was given.
    pub fn page_of(&self, stub: Stub) -> Option<Page> {
        Page::open(self.pid, stub.page).ok().filter(|page| page.token() == stub.token)
    }

    /// `None` if this is no moment for it. The new page takes the place of an `earlier` stub's,
    /// which processes outside the target may share.
    pub fn install(
        &self,
        patch: &Patch,
        stopped: &mut StoppedThreads,
        earlier: Option<Stub>,
        token: u64,
        fill: impl FnOnce(&Page),
    ) -> Result<Option<Page>> {
        let jumps = patch.entries.iter().map(|entry| self.at(&(entry.start + 1..entry.end)));
        // A dead tracer's remote syscall may still be under way.
        let in_the_way = Vec::from_iter(jumps.chain([self.at(&patch.syscall_code)]));
        if self.may_resume_in(stopped, &in_the_way)? {
            return Ok(None);
        }
        let place = earlier.filter(|stub| self.page_of(*stub).is_some()).map(|stub| stub.page);
        let fixed = if place.is_some() { libc::MAP_FIXED } else { 0 };
        let (access, sharing) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS | fixed);
        let (hint, size, no_file) = (place.unwrap_or(0), clock_page::SIZE as u64, u64::MAX);
        let arguments = [hint, size, access as u64, sharing as u64, no_file, 0];
        let code = self.at(&patch.syscall_code).start;
        let mapped = remote_syscall::run(&self.memory, code, stopped, libc::SYS_mmap, arguments)?;
        let Some(address) = mapped.transpose().context("it was refused a page of memory")? else {
            return Ok(None);
        };
        let page = Page::open(self.pid, address)?;
        fill(&page);
        let mut code = patch.patched[patch.stub.clone()].to_vec();
        let words = [address, token].map(u64::to_le_bytes);
        code[clock_stub::PAGE_AND_TOKEN..][..16].copy_from_slice(words.as_flattened());
        self.write(patch.stub.start, &code)?;
        self.write_entries(patch, &patch.patched).map(|()| Some(page))
    }

    /// Sends no more calls to the stub.
    pub fn withdraw(&self, patch: &Patch) -> Result<()> {
        self.write_entries(patch, &patch.original)
    }

    /// Whether a thread is in one of these parts, or runs a signal's handler that will return
    /// there.
    fn may_resume_in(&self, stopped: &StoppedThreads, parts: &[Range<u64>]) -> Result<bool> {
        let is_meant =
            |word: &u64| self.place.contains(word) && parts.iter().any(|it| it.contains(word));

        for tid in &stopped.threads {
            let registers = Registers::of(*tid)?;
            let may_handle = proc::status(*tid).is_none_or(|it| it.sigblk & it.sigcgt != 0);
            let depth = if may_handle { HANDLER_DEPTH } else { STACK_DEPTH };
            let stack = self.stack(registers.get(Register::Stack) & !7, depth);
            if is_meant(&registers.get(Register::Instruction))
                || user_code::signal_returns(&stack).any(is_meant)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn stack(&self, top: u64, depth: u64) -> Vec<u64> {
        let end = self.ends.get(self.ends.partition_point(|end| *end <= top));
        let mut bytes = vec![0; end.map_or(0, |end| depth.min(end - top)) as usize];
        let length = self.memory.read_at(&mut bytes, top).unwrap_or(0);
        bytes[..length].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    fn at(&self, part: &Range<usize>) -> Range<u64> {
        self.place.start + part.start as u64..self.place.start + part.end as u64
    }

    fn write_entries(&self, patch: &Patch, image: &[u8]) -> Result<()> {
        patch.entries.iter().try_for_each(|entry| self.write(entry.start, &image[entry.clone()]))
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let written = self.memory.write_all_at(bytes, self.place.start + offset as u64);
        written.context("the kernel does not let its vDSO be written")
    }
}
