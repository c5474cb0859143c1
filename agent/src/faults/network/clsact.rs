//! Classic tc filters, for kernels before 6.6. Unlike a tcx link, a filter outlives the agent:
//! its lease makes it harmless, and the journal gets it removed.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use rtnetlink::{
    packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL},
    packet_route::{
        RouteNetlinkMessage as Request,
        tc::{
            TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcHeader, TcMessage,
            TcOption,
        },
    },
};
use serde::{Deserialize, Serialize};

use super::hooks::HookPoint;
use crate::{
    safety::{HostLock, JournalEntry, Undoable, host_locks, journal},
    sys::{Netlink, Netns, netlink, warn},
};

const HEADER_BYTES: usize = 20;
/// Behind another filter, packets could pass unseen.
const FIRST: u32 = 1;
/// The upper half of a filter's handle says who added its qdisc, so that whichever agent removes
/// the last filter knows whether the qdisc goes too.
const ON_OUR_QDISC: u32 = 0x4c46;
const ON_USERS_QDISC: u32 = 0x4c47;

pub const QDISC_CAVEAT: &str = "Without tcx, hooking adds a clsact qdisc. As it comes and goes, the \
                                kernel can drop a few of anybody's packets.";

/// Dropping it removes the filter.
pub struct Filter {
    netns: Netns,
    id: FilterId,
    /// Absent where the namespace or the interface vanishes with the agent.
    entry: Option<JournalEntry>,
}

/// Enough to find a filter again.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct FilterId {
    place: HookPoint,
    handle: u32,
}

/// A filter as the journal remembers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalledFilter {
    netns: PathBuf,
    netns_inode: u64,
    #[serde(rename = "mark")]
    id: FilterId,
}

impl Filter {
    pub fn attach(
        netns: &Netns,
        netlink: &mut Netlink,
        program: BorrowedFd,
        place: &HookPoint,
    ) -> Result<Self> {
        let origin = netns.origin().filter(|_| !place.is_agents_own);
        // Recover now, or `journal::record` would do so under a lock that recovery can need.
        origin.map(|_| journal::recover()).transpose()?;
        let lock = lock_briefly(netns, place)?;
        let qdisc = qdisc_kind(netlink, place.index)?;
        if let Some(kind) = qdisc.as_ref().filter(|kind| *kind != "clsact") {
            bail!("its {kind} qdisc leaves no room for a clsact qdisc");
        }
        let taken = all_handles(netlink, place.index)?;
        let owns_qdisc = qdisc.is_none() || taken.iter().any(|handle| handle >> 16 == ON_OUR_QDISC);
        let family = if owns_qdisc { ON_OUR_QDISC } else { ON_USERS_QDISC };
        let mut candidates = std::iter::repeat_with(|| family << 16 | fastrand::u32(..1 << 16));
        let handle = candidates.find(|handle| !taken.contains(handle)).unwrap_or_default();
        let id = FilterId { place: place.clone(), handle };
        let entry = origin.map(|path| {
            let netns_inode = netns.inode()?;
            journal::record(&JournalledFilter { netns: path.into(), netns_inode, id: id.clone() })
        });
        let filter = Self { netns: netns.clone(), id, entry: entry.transpose()? };
        // After an error this has to be dropped first, since removing the filter locks too.
        let _lock = lock;

        if qdisc.is_none() {
            // Another agent may have been first.
            let added =
                netlink.request(Request::NewQueueDiscipline(clsact(place.index)), NLM_F_CREATE);
            added.context("cannot add a clsact qdisc: is sch_ingress missing?")?;
        }
        let options = [
            TcFilterBpfOption::ProgFd(program.as_raw_fd().cast_unsigned()),
            TcFilterBpfOption::ProgName("landfall".into()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        let mut message = filter.id.message();
        message.attributes.push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
        netlink
            .request(Request::NewTrafficFilter(message), NLM_F_CREATE | NLM_F_EXCL)
            .context("cannot add a tc filter: is cls_bpf missing, or priority 1 taken?")?;
        Ok(filter)
    }

    pub fn has_own_qdisc(&self) -> bool {
        self.id.handle >> 16 == ON_OUR_QDISC
    }

    pub fn is_attached(&self, netlink: &mut Netlink) -> bool {
        self.id.is_there(netlink).unwrap_or(false)
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        // The journal's way to the namespace is a path, which may be gone by now.
        let removed = self.id.remove(&self.netns);
        let undo = |()| self.entry.as_mut().map_or(Ok(()), JournalEntry::undo);
        if let Err(error) = removed.and_then(undo) {
            warn(format_args!("cannot unhook {}: {error:#}", self.id.place));
        }
    }
}

impl FilterId {
    fn message(&self) -> TcMessage {
        let mut message = filters_of(self.place.index, self.place.outbound);
        message.header.handle = self.handle.into();
        message.header.info = FIRST << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
        message.attributes.push(TcAttribute::Kind(TcFilterBpf::KIND.into()));
        message
    }

    fn is_there(&self, netlink: &mut Netlink) -> Result<bool> {
        Ok(handles(netlink, self.place.index, self.place.outbound)?.contains(&self.handle))
    }

    fn remove(&self, netns: &Netns) -> Result<()> {
        // Nothing may keep a filter from being removed.
        let _lock = lock_briefly(netns, &self.place);
        let (netlink, index) = (&mut Netlink::open(netns)?, self.place.index);
        if self.is_there(netlink)? {
            unless_gone(netlink.request(Request::DelTrafficFilter(self.message()), 0))?;
        }
        if self.handle >> 16 == ON_OUR_QDISC
            && qdisc_kind(netlink, index)?.is_some_and(|kind| kind == "clsact")
            && all_handles(netlink, index)?.is_empty()
        {
            unless_gone(netlink.request(Request::DelQueueDiscipline(clsact(index)), 0))?;
        }
        ensure!(!self.is_there(netlink)?, "the filter is still there");
        Ok(())
    }
}

impl Undoable for JournalledFilter {
    const KIND: &str = "filter";

    fn describe(&self) -> String {
        format!("tc filter on {} in {}", self.id.place, self.netns.display())
    }

    fn undo(&self) -> Result<()> {
        // With the namespace gone, the filter is too.
        let netns = Netns::find(&self.netns, self.netns_inode);
        netns.map_or(Ok(()), |netns| self.id.remove(&netns))
    }
}

/// A qdisc takes its filters with it, so none may be added while its last is being removed.
fn lock_briefly(netns: &Netns, place: &HookPoint) -> Result<HostLock> {
    host_locks::lock_briefly(&format!("qdisc {} of {}", place.index, netns.inode()?))
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<()> {
    match result {
        Err(error) if !matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOENT)) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

fn clsact(index: u32) -> TcMessage {
    let mut message = TcMessage::with_index(index.cast_signed());
    message.header.parent = TcHandle::CLSACT;
    message.header.handle = TcHandle { minor: 0, ..TcHandle::CLSACT };
    message.attributes.push(TcAttribute::Kind("clsact".into()));
    message
}

fn filters_of(index: u32, outbound: bool) -> TcMessage {
    let mut message = TcMessage::with_index(index.cast_signed());
    let minor = if outbound { TcHandle::MIN_EGRESS } else { TcHandle::MIN_INGRESS };
    message.header.parent = TcHandle { minor, ..TcHandle::CLSACT };
    message
}

/// The kind of qdisc in the slot that `clsact` and `ingress` compete for.
fn qdisc_kind(netlink: &mut Netlink, index: u32) -> Result<Option<String>> {
    for qdisc in netlink.request(Request::GetQueueDiscipline(TcMessage::default()), NLM_F_DUMP)? {
        let header = TcHeader::parse(&qdisc[..])?;
        if header.index == index.cast_signed() && header.parent == TcHandle::CLSACT {
            return Ok(netlink::text(&qdisc[HEADER_BYTES..], libc::TCA_KIND));
        }
    }
    Ok(None)
}

fn all_handles(netlink: &mut Netlink, index: u32) -> Result<Vec<u32>> {
    Ok([handles(netlink, index, true)?, handles(netlink, index, false)?].concat())
}

fn handles(netlink: &mut Netlink, index: u32, outbound: bool) -> Result<Vec<u32>> {
    let filters =
        netlink.request(Request::GetTrafficFilter(filters_of(index, outbound)), NLM_F_DUMP)?;
    filters.iter().map(|filter| Ok(TcHeader::parse(&filter[..])?.handle.into())).collect()
}
