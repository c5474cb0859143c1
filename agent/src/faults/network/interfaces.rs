//! A namespace's interfaces, and how each is to be hooked so that a packet is judged once.

use anyhow::{Context, Result};
use rtnetlink::{
    packet_core::NLM_F_DUMP,
    packet_route::{
        RouteNetlinkMessage,
        link::{LinkFlags, LinkHeader, LinkLayerType, LinkMessage},
    },
};

use super::detour::TAP_PREFIX;
use crate::sys::{
    Netlink,
    netlink::{attribute, text},
};

const HEADER_BYTES: usize = 16;

pub struct Interface {
    pub index: u32,
    pub name: String,
    pub is_up: bool,
    /// Received and sent.
    pub packets: u64,
    /// Packets that the interface could not send.
    pub dropped: u64,
    /// Its MAC address, if it has one.
    pub address: Option<[u8; 6]>,
    link_type: LinkLayerType,
    kind: String,
    is_port: bool,
    /// The interface that it sits on, if that is in the same namespace.
    lower: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ethernet,
    /// Without an Ethernet header, as a tunnel is.
    Bare,
    /// Most of its packets also pass the interface that it sits on.
    Stacked,
    /// Packets are judged here, and left alone on the interface below.
    Macvlan,
}

impl Role {
    pub fn program(self, outbound: bool) -> &'static str {
        let [inbound_name, outbound_name] = match self {
            Self::Ethernet => ["landfall_in", "landfall_out"],
            Self::Bare => ["landfall_ip_in", "landfall_ip_out"],
            Self::Stacked => ["landfall_up_in", "landfall_up_out"],
            Self::Macvlan => ["landfall_mac_in", "landfall_mac_out"],
        };
        if outbound { outbound_name } else { inbound_name }
    }
}

pub fn list(netlink: &mut Netlink) -> Result<Vec<Interface>> {
    let links =
        netlink.request(RouteNetlinkMessage::GetLink(LinkMessage::default()), NLM_F_DUMP)?;
    links.iter().map(|link| Interface::parse(link).context("cannot read an interface")).collect()
}

impl Interface {
    fn parse(message: &[u8]) -> Option<Self> {
        let (header, attributes) = message.split_at_checked(HEADER_BYTES)?;
        let header = LinkHeader::parse(header).ok()?;
        let info = attribute(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
        let (counters, _) = attribute(attributes, libc::IFLA_STATS64)?.as_chunks();
        let [received, sent, _, _, _, _, _, dropped] =
            counters.first_chunk()?.map(u64::from_ne_bytes);
        let lower = attribute(attributes, libc::IFLA_LINK)
            .filter(|_| attribute(attributes, libc::IFLA_LINK_NETNSID).is_none());
        Some(Self {
            index: header.index,
            name: text(attributes, libc::IFLA_IFNAME)?,
            is_up: header.flags.contains(LinkFlags::Up),
            packets: received + sent,
            dropped,
            address: attribute(attributes, libc::IFLA_ADDRESS).and_then(|it| it.try_into().ok()),
            link_type: header.link_layer_type,
            kind: text(info, libc::IFLA_INFO_KIND).unwrap_or_default(),
            is_port: attribute(attributes, libc::IFLA_MASTER).is_some()
                && text(info, libc::IFLA_INFO_SLAVE_KIND).as_deref() != Some("vrf"),
            lower: lower.and_then(<[u8]>::first_chunk).copied().map(u32::from_ne_bytes),
        })
    }

    /// `None` for an interface that needs no hook: the namespace's own packets on a port of a
    /// bridge or bond also pass its master, and those of a VRF pass its members.
    pub fn role(&self, all: &[Self]) -> Option<Role> {
        let is_detour = self.kind == "tun" && self.name.starts_with(TAP_PREFIX);
        let lower_is_hooked = all.iter().any(|it| Some(it.index) == self.lower && !it.is_port);
        match (self.kind.as_str(), self.link_type) {
            (kind, _) if self.is_port || is_detour || kind == "vrf" => None,
            ("macvlan", _) if lower_is_hooked => Some(Role::Macvlan),
            ("vlan" | "macvtap" | "ipvlan" | "ipvtap", _) if lower_is_hooked => Some(Role::Stacked),
            (_, LinkLayerType::Ether | LinkLayerType::Loopback) => Some(Role::Ethernet),
            _ => Some(Role::Bare),
        }
    }
}
