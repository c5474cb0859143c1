//! The agent's side of a lease: it moves the deadline that the kernel enforces.

use std::sync::{Arc, Weak};

use anyhow::Result;
use aya::maps::{Array, IterableMap, Map, MapData};
use landfall_agent_common::lease::{Lease as Record, Phase};
use landfall_protocol::{Evidence, LEASE, Nanos, monotonic_now, nanos};
use parking_lot::Mutex;

/// Another process's view of a single lease. A lease that cannot be read is over.
pub struct LeaseView(Array<MapData, Record>);

impl LeaseView {
    pub fn open(map: u32) -> Result<Self> {
        Ok(Self(Map::Array(MapData::from_id(map)?).try_into()?))
    }

    pub fn record(&self) -> Record {
        self.0.get(&0, 0).unwrap_or_default()
    }

    pub fn is_live(&self) -> bool {
        self.record().phase(monotonic_now()) == Phase::Live
    }

    /// Whether it was armed, and has passed its deadline.
    pub fn has_run_out(&self) -> bool {
        self.0.get(&0, 0).map_or(true, |record| (1..=monotonic_now()).contains(&record.deadline))
    }
}

pub struct Lease {
    /// By this id, another process opens a [`LeaseView`].
    pub map_id: u32,
    state: Mutex<State>,
}

struct State {
    map: Array<MapData, Record>,
    slot: u32,
    record: Record,
    lapsed_at: Option<Nanos>,
    ended_at: Option<Nanos>,
}

impl Lease {
    /// A lease that no kernel program reads.
    pub fn standalone() -> Result<Arc<Self>> {
        let map = Array::<_, Record>::create(1, 0)?;
        Self::in_map(map.map().info()?.id(), 0)
    }

    /// One of the leases of a loaded object.
    pub fn in_map(map_id: u32, slot: u32) -> Result<Arc<Self>> {
        let (map, record) = (Map::Array(MapData::from_id(map_id)?).try_into()?, Record::default());
        let state = State { map, slot, record, lapsed_at: None, ended_at: None };
        Ok(Arc::new(Self { map_id, state: Mutex::new(state) }))
    }

    pub fn was_armed(&self) -> bool {
        self.record().start != 0
    }

    /// What the kernel was last told.
    pub fn record(&self) -> Record {
        self.state.lock().record
    }

    pub fn is_live(&self) -> bool {
        self.record().phase(monotonic_now()) == Phase::Live
    }

    pub fn arm(&self, start: Nanos, end: Nanos) -> Result<()> {
        let mut state = self.state.lock();
        if state.ended_at.is_some() {
            return Ok(());
        }
        // The window goes in first, so that no program sees a deadline with half a window.
        state.record = Record { deadline: 0, start, end };
        state.set_deadline(0)?;
        state.set_deadline(end.min(start + nanos(LEASE)))
    }

    pub fn renew(&self) {
        let mut state = self.state.lock();
        let (now, old) = (monotonic_now(), state.record);
        if old.deadline == 0 || state.notice_lapse(now) {
            return;
        }
        // If the write fails, the old deadline stands and the lapse is reported.
        _ = state.set_deadline(old.end.min(now + nanos(LEASE)));
        // The agent may have been frozen between the check and the write.
        if old.deadline < old.end && monotonic_now() >= old.deadline {
            state.lapsed_at = Some(old.deadline);
            _ = state.set_deadline(old.deadline);
        }
    }

    pub fn disarm(&self) {
        let mut state = self.state.lock();
        let now = monotonic_now();
        if state.ended_at.is_none() {
            state.notice_lapse(now);
            state.ended_at = Some(now.min(state.record.end));
        } else if state.record.deadline == 0 {
            // The slot may be another fault's by now.
            return;
        }
        // A failed write shows when the lease is read back.
        _ = state.set_deadline(0);
    }

    /// Adds the window and any lapse, and reads back that the fault is disarmed.
    pub fn complete(&self, evidence: &mut Evidence) {
        let state = self.state.lock();
        evidence.armed_at = state.record.start;
        evidence.ended_at = state.ended_at.unwrap_or(state.record.end);
        evidence.lapsed_at = state.lapsed_at;
        evidence.series.slice = state.record.slice_length();
        if !state.map.get(&state.slot, 0).is_ok_and(|record| record.deadline == 0) {
            evidence.gaps.push("not healed: the lease is still set in the kernel".into());
        }
    }
}

impl State {
    fn set_deadline(&mut self, deadline: Nanos) -> Result<()> {
        self.map.set(self.slot, Record { deadline, ..self.record }, 0)?;
        self.record.deadline = deadline;
        Ok(())
    }

    fn notice_lapse(&mut self, now: Nanos) -> bool {
        let Record { deadline, end, .. } = self.record;
        if deadline != 0 && deadline < end && now >= deadline {
            self.lapsed_at.get_or_insert(deadline);
        }
        self.lapsed_at.is_some()
    }
}

/// The leases that one connection's heartbeats renew.
#[derive(Default)]
pub struct Leases(Mutex<Vec<Weak<Lease>>>);

impl Leases {
    pub fn add(&self, lease: &Arc<Lease>) {
        self.0.lock().push(Arc::downgrade(lease));
    }

    pub fn renew_all(&self) {
        self.each(Lease::renew);
    }

    pub fn disarm_all(&self) {
        self.each(Lease::disarm);
    }

    fn each(&self, action: fn(&Lease)) {
        let mut leases = self.0.lock();
        leases.retain(|lease| lease.upgrade().map(|lease| action(&lease)).is_some());
    }
}
