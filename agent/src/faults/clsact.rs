//! Classic tc filters, for kernels before 6.6. Unlike a tcx link, a filter outlives the agent:
//! its lease makes it harmless, and the journal gets it removed.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result, bail};
use aya::programs::{
    Link, SchedClassifier,
    tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions},
};
use futures_util::TryStreamExt;
use rtnetlink::{
    Handle,
    packet_route::tc::{TcAttribute, TcHandle, TcHeader},
};
use serde::{Deserialize, Serialize};

use super::hooks::Place;
use crate::{
    journal::{self, Entry},
    netns::Netns,
    undo::Undo,
};

/// Behind another filter, packets could pass unseen.
const FIRST: u16 = 1;
/// The upper half of a filter's handle says who added its qdisc, so that whichever agent removes
/// the last filter knows whether the qdisc goes too.
const ON_OUR_QDISC: u32 = 0x4c46;
const ON_USERS_QDISC: u32 = 0x4c47;

pub struct Filter {
    netns: Netns,
    mark: Mark,
    /// Absent in a lab, whose namespaces vanish with the agent.
    entry: Option<Entry>,
}

/// Enough to find a filter again.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Mark {
    place: Place,
    handle: u32,
}

/// A filter as the journal remembers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftover {
    netns: PathBuf,
    netns_inode: u64,
    mark: Mark,
}

impl Filter {
    pub fn attach(netns: &Netns, program: &mut SchedClassifier, place: &Place) -> Result<Self> {
        let qdisc = netns.netlink(async |netlink| qdisc_kind(netlink, place.index).await)?;
        if let Some(kind) = qdisc.as_ref().filter(|kind| *kind != "clsact") {
            bail!("its {kind} qdisc leaves no room for a clsact qdisc");
        }
        let taken = netns.netlink(async |netlink| handles(netlink, place.index).await)?;
        let owns_qdisc = qdisc.is_none() || taken.iter().any(|handle| handle >> 16 == ON_OUR_QDISC);
        let family = if owns_qdisc { ON_OUR_QDISC } else { ON_USERS_QDISC };
        let mut candidates = std::iter::repeat_with(|| family << 16 | fastrand::u32(..1 << 16));
        let handle = candidates.find(|handle| !taken.contains(handle)).unwrap_or_default();
        let mark = Mark { place: place.clone(), handle };
        let entry = netns.origin().map(|path| {
            let leftover =
                Leftover { netns: path.into(), netns_inode: netns.inode()?, mark: mark.clone() };
            journal::record(Undo::Filter(leftover))
        });
        let filter = Self { netns: netns.clone(), mark, entry: entry.transpose()? };
        netns.enter(|| {
            if qdisc.is_none() {
                tc::qdisc_add_clsact(&place.interface)?;
            }
            let handle = filter.mark.handle.into();
            let options =
                TcAttachOptions::Netlink(NlOptions { priority: FIRST, handle, classid: None });
            let link = program
                .attach_with_options(&place.interface, place.attach_type(), options)
                .context("cannot add a tc filter: is cls_bpf missing, or priority 1 taken?")?;
            // aya would detach it by interface index in whichever namespace drops the link.
            std::mem::forget(program.take_link(link)?);
            Ok(())
        })?;
        Ok(filter)
    }

    pub fn is_attached(&self) -> bool {
        self.netns.netlink(async |netlink| self.mark.is_there(netlink).await).unwrap_or(false)
    }

    pub fn remove(&mut self) -> Result<()> {
        self.mark.remove(&self.netns)?;
        self.entry.as_mut().map_or(Ok(()), Entry::undo)
    }
}

impl Mark {
    async fn is_there(&self, netlink: &Handle) -> Result<bool> {
        let filters = filters(netlink, self.place.index, self.place.outbound).await?;
        Ok(filters.iter().any(|filter| u32::from(filter.handle) == self.handle))
    }

    fn remove(&self, netns: &Netns) -> Result<()> {
        let Place { index, ref interface, .. } = self.place;
        netns.netlink(async |netlink| {
            if self.is_there(netlink).await? {
                let (attach_type, handle) = (self.place.attach_type(), self.handle.into());
                SchedClassifierLink::attached(interface, attach_type, FIRST, handle, None)?
                    .detach()?;
            }
            if self.handle >> 16 == ON_OUR_QDISC
                && qdisc_kind(netlink, index).await?.is_some()
                && handles(netlink, index).await?.is_empty()
            {
                let mut delete = netlink.qdisc().del(index.cast_signed());
                delete.message_mut().header.parent = TcHandle::CLSACT;
                delete.execute().await?;
            }
            Ok(())
        })
    }
}

impl Leftover {
    pub fn remove(&self) -> Result<()> {
        match Netns::open(&self.netns) {
            Ok(netns) if netns.inode()? == self.netns_inode => self.mark.remove(&netns),
            // The namespace is gone, and the filter with it.
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Leftover {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "tc filter on {} in {}", self.mark.place, self.netns.display())
    }
}

/// The kind of qdisc in the slot that `clsact` and `ingress` compete for.
async fn qdisc_kind(netlink: &Handle, index: u32) -> Result<Option<String>> {
    let qdiscs: Vec<_> = netlink.qdisc().get().execute().try_collect().await?;
    let in_slot = qdiscs.into_iter().filter(|qdisc| {
        qdisc.header.index == index.cast_signed() && qdisc.header.parent == TcHandle::CLSACT
    });
    Ok(in_slot.flat_map(|qdisc| qdisc.attributes).find_map(|attribute| match attribute {
        TcAttribute::Kind(kind) => Some(kind),
        _ => None,
    }))
}

/// The handles of an interface's filters, in both directions.
async fn handles(netlink: &Handle, index: u32) -> Result<Vec<u32>> {
    let both = [filters(netlink, index, true).await?, filters(netlink, index, false).await?];
    Ok(both.concat().into_iter().map(|filter| filter.handle.into()).collect())
}

async fn filters(netlink: &Handle, index: u32, outbound: bool) -> Result<Vec<TcHeader>> {
    let request = netlink.traffic_filter(index.cast_signed()).get();
    let request = if outbound { request.egress() } else { request.ingress() };
    Ok(request.execute().map_ok(|filter| filter.header).try_collect().await?)
}
