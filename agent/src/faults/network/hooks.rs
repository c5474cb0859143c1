//! Keeps the packet programs on a namespace's interfaces as those come and go, and notes each
//! time that packets could pass unseen.

use std::{collections::BTreeMap, fmt, os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result};
use aya::{maps::HashMap, programs::SchedClassifier};
use landfall_protocol::{Nanos, monotonic_now};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    clsact,
    interfaces::{self, Interface, Role},
};
use crate::{
    bpf::Loaded,
    faults::counted,
    sys::{Netlink, Netns, Worker, tcx},
};

/// Set to `clsact` to use classic tc filters on a kernel that has tcx.
const HOOK_VARIABLE: &str = "LANDFALL_PACKET_HOOK";
/// The latest gaps are enough to show that a fault has one.
const GAPS_KEPT: usize = 32;

/// One direction of one interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookPoint {
    pub index: u32,
    pub interface: String,
    pub outbound: bool,
    #[serde(skip)]
    pub is_agents_own: bool,
}

impl fmt::Display for HookPoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.outbound { "outbound" } else { "inbound" };
        write!(formatter, "{} {direction}", self.interface)
    }
}

/// Dropping it detaches the program.
pub enum Hook {
    Tcx(tcx::Link),
    Clsact(clsact::Filter),
}

pub struct Hooks {
    // Fields drop in this order: nothing is hooked any more once unhooking has begun.
    _watcher: Worker,
    state: Arc<Mutex<State>>,
}

struct State {
    attached: BTreeMap<u32, Attached>,
    netns: Netns,
    netlink: Netlink,
    events: Netlink,
    loaded: Loaded,
    /// The last try left some interface without its hooks.
    incomplete: bool,
    gaps: Vec<(Nanos, String)>,
}

struct Attached {
    role: Role,
    hooks: [(HookPoint, Hook); 2],
}

impl Hooks {
    pub fn attach(netns: &Netns, loaded: Loaded) -> Result<Self> {
        let mut state = State {
            attached: BTreeMap::new(),
            netns: netns.clone(),
            netlink: Netlink::open(netns)?,
            events: Netlink::for_link_events(netns)?,
            loaded,
            incomplete: false,
            gaps: Vec::new(),
        };
        state.hook_all()?;
        let events = state.events.as_fd().try_clone_to_owned()?;
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let watcher = Worker::start("interfaces", move |wakeup| {
            while wakeup.wait(Some(events.as_fd()), None) {
                // A failure is on record as a gap, and the next check tries again.
                _ = shared.lock().catch_up();
            }
        })?;
        Ok(Self { _watcher: watcher, state })
    }

    pub fn kind(&self) -> &'static str {
        match self.state.lock().attached.values().next().map(|first| &first.hooks[0].1) {
            Some(Hook::Clsact(_)) => "clsact",
            _ => "tcx",
        }
    }

    pub fn caveat(&self) -> Option<String> {
        let state = self.state.lock();
        let mut hooks = state.attached.values().flat_map(|attached| &attached.hooks);
        let added_qdisc =
            hooks.any(|(_, hook)| matches!(hook, Hook::Clsact(it) if it.has_own_qdisc()));
        (added_qdisc && state.netns.origin().is_some()).then(|| clsact::QDISC_CAVEAT.into())
    }

    /// Reads back every hook, and restores those that are missing. A hook does not come back by
    /// itself, so one that is in place now has been throughout.
    pub fn check(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        let mut lost = Vec::new();
        state.attached.retain(|_, attached| {
            let missing =
                attached.hooks.iter().find(|(_, hook)| !hook.is_attached(&mut state.netlink));
            missing.map(|(place, _)| lost.push(place.clone())).is_none()
        });
        if !lost.is_empty() {
            state.incomplete = true;
            let remaining = interfaces::list(&mut state.netlink)?;
            lost.retain(|place| remaining.iter().any(|interface| interface.index == place.index));
            lost.iter()
                .for_each(|at| state.note(format!("the hook on {at} was lost during the fault")));
        }
        state.catch_up()
    }

    pub fn gaps_since(&self, time: Nanos) -> Vec<String> {
        let state = self.state.lock();
        state.gaps.iter().filter(|(at, _)| *at >= time).map(|(_, gap)| gap.clone()).collect()
    }

    /// Puts a program on an interface that the agent made.
    pub fn attach_own(&self, program: &str, place: &HookPoint) -> Result<Hook> {
        self.state.lock().hook(program, place)
    }
}

impl State {
    fn catch_up(&mut self) -> Result<()> {
        if !(self.events.has_events() | self.incomplete) {
            return Ok(());
        }
        let covered = self.hook_all().and_then(|newly| self.note_missed_packets(&newly));
        self.incomplete = covered.is_err();
        covered.inspect_err(|error| self.note(format!("{error:#}")))
    }

    /// Returns the interfaces that it hooked, as they were just before.
    fn hook_all(&mut self) -> Result<Vec<Interface>> {
        let all = interfaces::list(&mut self.netlink)?;
        let roles =
            BTreeMap::from_iter(all.iter().filter_map(|it| Some((it.index, it.role(&all)?))));
        // A tcx link would follow its interface into another namespace.
        self.attached.retain(|index, attached| roles.get(index) == Some(&attached.role));
        let macvlans = all.iter().filter(|it| roles.get(&it.index) == Some(&Role::Macvlan));
        self.publish_macvlans(&Vec::from_iter(macvlans.filter_map(|it| it.address)))?;
        let (mut newly, mut result) = (Vec::new(), Ok(()));
        for interface in all {
            let role = roles.get(&interface.index);
            if let Some(role) = role.filter(|_| !self.attached.contains_key(&interface.index)) {
                match self.hook_interface(&interface, *role) {
                    Ok(()) => newly.push(interface),
                    Err(error) if self.exists(interface.index)? => result = Err(error),
                    Err(_) => {}
                }
            }
        }
        result.map(|()| newly)
    }

    fn publish_macvlans(&mut self, addresses: &[[u8; 6]]) -> Result<()> {
        let mut map: HashMap<_, [u8; 6], u8> = self.loaded.map("MACVLANS")?;
        let known: Vec<_> = map.keys().collect::<Result<_, _>>()?;
        known.iter().filter(|it| !addresses.contains(it)).try_for_each(|it| map.remove(it))?;
        addresses.iter().try_for_each(|it| map.insert(it, 1, 0)).context("too many macvlans")?;
        self.loaded.set("MACVLAN_COUNT", 0, &(addresses.len() as u32))
    }

    fn exists(&mut self, index: u32) -> Result<bool> {
        Ok(interfaces::list(&mut self.netlink)?.iter().any(|interface| interface.index == index))
    }

    fn hook_interface(&mut self, interface: &Interface, role: Role) -> Result<()> {
        let index = interface.index;
        let mut hook = |outbound| -> Result<_> {
            let interface = interface.name.clone();
            let place = HookPoint { index, interface, outbound, is_agents_own: false };
            let hook = self.hook(role.program(outbound), &place)?;
            Ok((place, hook))
        };
        let hooks = [hook(true)?, hook(false)?];
        self.attached.insert(index, Attached { role, hooks });
        Ok(())
    }

    /// An interface arrives in a namespace down, so it is mostly hooked before it carries anything.
    fn note_missed_packets(&mut self, newly: &[Interface]) -> Result<()> {
        if newly.is_empty() {
            return Ok(());
        }
        for after in interfaces::list(&mut self.netlink)? {
            let Some(before) = newly.iter().find(|it| it.index == after.index) else { continue };
            let missed =
                after.packets.saturating_sub(if before.is_up { 0 } else { before.packets });
            if missed > 0 {
                let (name, packets) = (&after.name, counted(missed, "packet"));
                self.note(format!("{name} carried up to {packets} before it was hooked"));
            }
        }
        Ok(())
    }

    fn hook(&mut self, name: &str, place: &HookPoint) -> Result<Hook> {
        let program: &mut SchedClassifier = self.loaded.program(name)?;
        if program.fd().is_err() {
            program.load().context("the kernel refused the packet program")?;
        }
        let program = program.fd()?.as_fd();
        if std::env::var_os(HOOK_VARIABLE).is_none_or(|kind| kind != "clsact") {
            match self.netns.enter(|| Ok(tcx::Link::attach(program, place.index, place.outbound)?))
            {
                Ok(link) => return Ok(Hook::Tcx(link)),
                Err(error) => tracing::debug!("no tcx on {place}, trying clsact: {error:#}"),
            }
        }
        let filter = clsact::Filter::attach(&self.netns, &mut self.netlink, program, place);
        Ok(Hook::Clsact(filter.with_context(|| format!("cannot hook {place}"))?))
    }

    fn note(&mut self, gap: String) {
        self.gaps.retain(|(_, earlier)| *earlier != gap);
        self.gaps.push((monotonic_now(), gap));
        self.gaps.drain(..self.gaps.len().saturating_sub(GAPS_KEPT));
    }
}

impl Hook {
    fn is_attached(&self, netlink: &mut Netlink) -> bool {
        match self {
            Self::Tcx(link) => link.is_attached(),
            Self::Clsact(filter) => filter.is_attached(netlink),
        }
    }
}
