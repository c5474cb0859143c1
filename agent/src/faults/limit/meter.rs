//! Reads from the kernel's counters how often a cgroup ran into its limit.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use landfall_protocol::{Evidence, Limit, Resource};

use super::scope::Scope;
use crate::sys::{
    Version::{V1, V2},
    proc,
};

/// The kernel does not count throttled IO. An interval counts as throttled if reads or writes used
/// this share of what the limit allows, and a thread was waiting in the kernel for most of it.
const SATURATED: f64 = 0.8;
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Meter {
    scope: Scope,
    limit: Limit,
    device: String,
    /// Hits, or for IO what was read and what was written.
    counted: [u64; 2],
    oom_kills_before: Option<u64>,
    /// As last read. A service's cgroup is removed soon after such a kill.
    oom_kills_since: Option<u64>,
    interval: Interval,
}

struct Interval {
    began: Instant,
    samples: u32,
    found_waiting: u32,
}

impl Interval {
    fn begin() -> Self {
        Self { began: Instant::now(), samples: 0, found_waiting: 0 }
    }
}

impl Meter {
    pub fn start(scope: &Scope, limit: &Limit, device: Option<String>) -> Result<Self> {
        let mut meter = Self {
            scope: scope.clone(),
            limit: limit.clone(),
            device: device.unwrap_or_default(),
            counted: [0; 2],
            oom_kills_before: None,
            oom_kills_since: None,
            interval: Interval::begin(),
        };
        (meter.counted, meter.oom_kills_before) = (meter.counters()?, meter.oom_kills()?);
        Ok(meter)
    }

    /// The hits since the last call.
    pub fn new_hits(&mut self) -> Result<u64> {
        let kills = self.oom_kills()?.zip(self.oom_kills_before);
        self.oom_kills_since = kills.map(|(now, before)| now.saturating_sub(before));
        if !self.limit.resource.is_of_a_device() {
            return self.advance();
        }
        self.interval.samples += 1;
        self.interval.found_waiting += u32::from(self.has_waiting_thread()?);
        if self.interval.began.elapsed() < INTERVAL {
            return Ok(0);
        }
        let used = self.advance()?;
        let interval = std::mem::replace(&mut self.interval, Interval::begin());
        let allowed = self.limit.amount as f64 * interval.began.elapsed().as_secs_f64();
        Ok((used as f64 >= SATURATED * allowed && 2 * interval.found_waiting > interval.samples)
            .into())
    }

    /// Says what was counted.
    pub fn complete(&self, evidence: &mut Evidence) {
        let version = if self.scope.version == V1 { 1 } else { 2 };
        let (unit, caveat) = match self.limit.resource {
            Resource::Cpu => ("throttled periods", None),
            Resource::Memory => ("limit hits", None),
            Resource::Io | Resource::Iops => (
                "half seconds at the limit",
                Some("The kernel does not count throttled IO: this is from its rate and waits."),
            ),
        };
        evidence.mechanism = format!("cgroup v{version} {}, in {unit}", self.limit.resource);
        evidence.caveats.extend(caveat.map(String::from));
        evidence.seen_instead.extend((evidence.landed == 0).then(|| format!("0 {unit}")));
        evidence.oom_kills = self.oom_kills_since;
    }

    /// By how much the busier counter has grown.
    fn advance(&mut self) -> Result<u64> {
        let now = self.counters()?;
        let before = std::mem::replace(&mut self.counted, now);
        Ok(now[0].saturating_sub(before[0]).max(now[1].saturating_sub(before[1])))
    }

    fn counters(&self) -> Result<[u64; 2]> {
        let device = &self.device;
        let v1_io = |file| -> Result<[u64; 2]> {
            let text = self.read(file)?;
            Ok(["Read", "Write"].map(|way| number(&text, &format!("{device} {way} ")).unwrap_or(0)))
        };
        let v2_io = |keys: [&str; 2]| -> Result<[u64; 2]> {
            let (text, start) = (self.read("io.stat")?, format!("{device} "));
            let line = text.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or("");
            Ok(keys.map(|key| number(&line.replace(' ', "\n"), key).unwrap_or(0)))
        };
        match (self.scope.version, self.limit.resource) {
            (_, Resource::Cpu) => Ok([self.counter("cpu.stat", "nr_throttled ")?, 0]),
            (V1, Resource::Memory) => Ok([self.counter("memory.failcnt", "")?, 0]),
            (V2, Resource::Memory) => {
                // Lowering the limit below what is in use counts only as `oom`.
                let [max, oom] =
                    ["max ", "oom "].map(|key| self.counter("memory.events.local", key));
                Ok([max?, oom?])
            }
            (V1, Resource::Io) => v1_io("blkio.throttle.io_service_bytes"),
            (V1, Resource::Iops) => v1_io("blkio.throttle.io_serviced"),
            (V2, Resource::Io) => v2_io(["rbytes=", "wbytes="]),
            (V2, Resource::Iops) => v2_io(["rios=", "wios="]),
        }
    }

    fn oom_kills(&self) -> Result<Option<u64>> {
        let file = if self.scope.version == V1 { "memory.oom_control" } else { "memory.events" };
        (self.limit.resource == Resource::Memory)
            .then(|| self.counter(file, "oom_kill "))
            .transpose()
    }

    fn has_waiting_thread(&self) -> Result<bool> {
        let mut threads = self.scope.cgroup.processes()?.into_iter().flat_map(proc::threads);
        Ok(threads.any(|task| task.stat().is_ok_and(|stat| stat.state == 'D')))
    }

    fn counter(&self, file: &str, key: &str) -> Result<u64> {
        number(&self.read(file)?, key).with_context(|| format!("{file} has no counter {key}"))
    }

    fn read(&self, file: &str) -> Result<String> {
        let path = self.scope.cgroup.0.join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// The rest of the line that starts with `key`.
fn number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}
