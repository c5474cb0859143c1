//! Loads the embedded kernel programs.

use std::{fs::File, os::fd::AsFd, time::Duration};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader, Pod,
    maps::{Array, CgroupArray, HashMap, Map, MapError},
    programs::{Program, ProgramError},
};
use aya_log::EbpfLogger;
use landfall_agent_common::{calls::Scope, files::FileRecord, lineage::process_key};
use nix::{
    sched::{CloneFlags, unshare},
    unistd::chroot,
};

use super::offsets;
use crate::{
    sys::{Worker, on_new_thread},
    target::Processes,
};

pub static PACKET: &[u8] = aya::include_bytes_aligned!("../../bpf/packet.o");
pub static CALLS: &[u8] = aya::include_bytes_aligned!("../../bpf/calls.o");
pub static OBSERVE: &[u8] = aya::include_bytes_aligned!("../../bpf/observe.o");
pub static SYNCS: &[u8] = aya::include_bytes_aligned!("../../bpf/syncs.o");

/// Dropping it detaches and unloads the programs.
pub struct Loaded {
    ebpf: Ebpf,
    _log: Option<Worker>,
}

impl Loaded {
    pub fn new<'a>(object: &[u8], configure: impl FnOnce(&mut EbpfLoader<'a>)) -> Result<Self> {
        let verbose = tracing::enabled!(tracing::Level::DEBUG);
        let mut loader = loader_without_kernel_types()?;
        // At level zero the verifier removes the logging code.
        loader.override_global(aya_log::LEVEL, if verbose { &u8::MAX } else { &0 }, false);
        configure(&mut loader);
        let mut ebpf = loader.load(object).context("the kernel refused the eBPF maps")?;
        let log = (verbose && ebpf.map("AYA_LOGS").is_some())
            .then(|| forward_log(&mut ebpf))
            .transpose()?;
        Ok(Self { ebpf, _log: log })
    }

    pub fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
    }

    pub fn map<'a, M: TryFrom<&'a mut Map, Error = MapError>>(
        &'a mut self,
        name: &str,
    ) -> Result<M> {
        Ok(self.ebpf.map_mut(name).with_context(|| format!("no map {name}"))?.try_into()?)
    }

    /// The map has to be kept for as long as programs are still to be loaded.
    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M> {
        Ok(self.ebpf.take_map(name).with_context(|| format!("no map {name}"))?.try_into()?)
    }

    /// The id of the map that holds the programs' leases.
    pub fn lease_map(&self) -> Result<u32> {
        self.map_id("LEASE")
    }

    /// By which another process can open the map.
    pub fn map_id(&self, name: &str) -> Result<u32> {
        match self.ebpf.map(name) {
            Some(Map::Array(map) | Map::LruHashMap(map)) => Ok(map.info()?.id()),
            _ => bail!("no map {name}"),
        }
    }

    pub fn get<T: Pod>(&mut self, array: &str, index: u32) -> Result<T> {
        Ok(self.map::<Array<_, T>>(array)?.get(&index, 0)?)
    }

    pub fn set<T: Pod>(&mut self, array: &str, index: u32, value: &T) -> Result<()> {
        Ok(self.map::<Array<_, T>>(array)?.set(index, value, 0)?)
    }

    pub fn entries<K: Pod, V: Pod>(&mut self, hash_map: &str) -> Result<Vec<(K, V)>> {
        Ok(self.map::<HashMap<_, K, V>>(hash_map)?.iter().collect::<Result<_, _>>()?)
    }

    /// Tells programs on syscalls whose calls to look at.
    pub fn aim_at(&mut self, target: &Processes) -> Result<()> {
        let root = match target {
            Processes::Tree { root, started } => process_key(*root, *started),
            Processes::Cgroup(cgroup) => {
                self.map::<CgroupArray<_>>("CGROUP")?.set(0, File::open(&cgroup.0)?, 0)?;
                0
            }
        };
        self.set("SCOPE", 0, &Scope { root, ..offsets::get()?.scope })
    }

    /// What programs on syscalls have counted: each record's key, path and counters.
    pub fn files(&mut self) -> Result<Vec<(u64, String, [u64; 4])>> {
        let named = |(key, file): (u64, FileRecord)| {
            let path = if file.path().is_empty() { b"/" } else { file.path() };
            (key, String::from_utf8_lossy(path).into(), file.counts)
        };
        Ok(self.entries("FILES")?.into_iter().map(named).collect())
    }
}

/// aya parses all the kernel's types for each new loader, which is most of the time and memory that
/// a load takes, and no program here needs them. It goes on without them if it cannot find them.
fn loader_without_kernel_types<'a>() -> Result<EbpfLoader<'a>> {
    on_new_thread(|| {
        // From here on the thread has a root folder of its own.
        _ = unshare(CloneFlags::CLONE_FS).and_then(|()| chroot("/proc/self/fdinfo"));
        Ok(EbpfLoader::new())
    })
}

/// How often the kernel skipped a program because it was already running on that CPU.
pub fn missed_runs(program: impl AsFd) -> Result<u64> {
    let fd = std::os::fd::AsRawFd::as_raw_fd(&program.as_fd());
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}"))?;
    let count = info.lines().find_map(|line| line.strip_prefix("recursion_misses:"));
    Ok(count.map_or(Ok(0), |count| count.trim().parse())?)
}

/// Carries a program's aya-log messages into the agent's log.
fn forward_log(ebpf: &mut Ebpf) -> Result<Worker> {
    let mut logger = EbpfLogger::init_with_logger(ebpf, log::logger())?;
    Ok(Worker::start("eBPF log", move |wakeup| {
        while wakeup.wait(None, Some(Duration::from_millis(50))) {
            logger.flush();
        }
        logger.flush();
    })?)
}
