//! Puts the packet programs on a namespace's interfaces, and verifies that they stayed there.

use std::fmt;

use anyhow::{Context, Result};
use aya::programs::{
    LinkOrder, SchedClassifier, TcAttachType,
    tc::{SchedClassifierLink, TcAttachOptions},
};
use futures_util::TryStreamExt;
use landfall_protocol::Direction;
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags};
use serde::{Deserialize, Serialize};

use super::clsact;
use crate::{netns::Netns, program::Loaded};

/// Set to `clsact` to use classic tc filters on a kernel that has tcx.
const HOOK_VARIABLE: &str = "LANDFALL_PACKET_HOOK";

/// One direction of one interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub index: u32,
    pub interface: String,
    pub outbound: bool,
}

impl Place {
    pub fn attach_type(&self) -> TcAttachType {
        if self.outbound { TcAttachType::Egress } else { TcAttachType::Ingress }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.outbound { "outbound" } else { "inbound" };
        write!(formatter, "{} {direction}", self.interface)
    }
}

enum Hook {
    /// Detached by the kernel when the agent dies.
    Tcx {
        program_id: u32,
        link: SchedClassifierLink,
    },
    Clsact(clsact::Filter),
}

pub struct Hooks {
    netns: Netns,
    loopback: bool,
    attached: Vec<(Place, Hook)>,
}

impl Hooks {
    pub fn attach(
        netns: Netns,
        loaded: &mut Loaded,
        direction: Direction,
        loopback: bool,
    ) -> Result<Self> {
        let interfaces = interfaces(&netns, loopback)?;
        let mut attached = Vec::new();
        for (outbound, name, unwanted) in
            [(true, "landfall_out", Direction::In), (false, "landfall_in", Direction::Out)]
        {
            if direction == unwanted {
                continue;
            }
            let program: &mut SchedClassifier = loaded.program(name)?;
            program.load().context("the kernel refused the packet program")?;
            for Interface { index, name } in &interfaces {
                let place = Place { index: *index, interface: name.clone(), outbound };
                let hook = Hook::attach(&netns, program, &place)
                    .with_context(|| format!("cannot hook {place}"))?;
                attached.push((place, hook));
            }
        }
        Ok(Self { netns, loopback, attached })
    }

    pub fn kind(&self) -> &'static str {
        match self.attached.first() {
            Some((_, Hook::Clsact(_))) => "clsact",
            _ => "tcx",
        }
    }

    /// Removes the hooks and returns the gaps in their coverage. A hook cannot come back once it
    /// is lost, so one that is in place now has been throughout.
    pub fn detach(self) -> Result<Vec<String>> {
        let mut gaps = Vec::new();
        for interface in interfaces(&self.netns, self.loopback)? {
            if !self.attached.iter().any(|(place, _)| place.index == interface.index) {
                gaps.push(format!("{} appeared and was not hooked", interface.name));
            }
        }
        // Newest first, so that the filter which brought a qdisc is the last one on it.
        for (place, hook) in self.attached.into_iter().rev() {
            let (was_attached, is_attached) = match hook {
                Hook::Tcx { program_id, link } => {
                    let before = has_tcx_program(&self.netns, &place, program_id);
                    drop(link);
                    (before, has_tcx_program(&self.netns, &place, program_id))
                }
                Hook::Clsact(mut filter) => {
                    let before = filter.is_attached();
                    filter.remove()?;
                    (before, filter.is_attached())
                }
            };
            if !was_attached {
                gaps.push(format!("the hook on {place} was lost during the fault"));
            }
            if is_attached {
                gaps.push(format!("not healed: the hook on {place} is still there"));
            }
        }
        Ok(gaps)
    }
}

impl Hook {
    fn attach(netns: &Netns, program: &mut SchedClassifier, place: &Place) -> Result<Self> {
        let forced_classic = std::env::var_os(HOOK_VARIABLE).is_some_and(|kind| kind == "clsact");
        if !forced_classic {
            // First in line, so that no other program can end a packet's way before it is seen.
            let first = TcAttachOptions::TcxOrder(LinkOrder::first());
            let attached = netns.enter(|| {
                Ok(program.attach_with_options(&place.interface, place.attach_type(), first)?)
            });
            match attached {
                Ok(link) => {
                    let program_id = program.info()?.id();
                    return Ok(Self::Tcx { program_id, link: program.take_link(link)? });
                }
                Err(error) => tracing::debug!("no tcx on {place}, trying clsact: {error:#}"),
            }
        }
        Ok(Self::Clsact(clsact::Filter::attach(netns, program, place)?))
    }
}

fn has_tcx_program(netns: &Netns, place: &Place, program_id: u32) -> bool {
    netns
        .enter(|| Ok(SchedClassifier::query_tcx(&place.interface, place.attach_type())?))
        .is_ok_and(|(_, programs)| programs.iter().any(|program| program.id() == program_id))
}

struct Interface {
    index: u32,
    name: String,
}

/// A port of a bridge or bond is left out: the namespace's own packets also pass its master.
fn interfaces(netns: &Netns, loopback: bool) -> Result<Vec<Interface>> {
    let links: Vec<_> =
        netns.netlink(async |netlink| Ok(netlink.link().get().execute().try_collect().await?))?;
    let mut interfaces = Vec::new();
    for link in links {
        let is_loopback = link.header.flags.contains(LinkFlags::Loopback);
        let (mut name, mut is_port) = (String::new(), false);
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(given) => name = given,
                LinkAttribute::Controller(_) => is_port = true,
                _ => {}
            }
        }
        if !is_port && (loopback || !is_loopback) {
            interfaces.push(Interface { index: link.header.index, name });
        }
    }
    Ok(interfaces)
}
