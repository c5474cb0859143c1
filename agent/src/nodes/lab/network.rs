//! The lab's network: a bridge in the clients' namespace and a veth pair to each node, or only that
//! namespace's loopback. It has no way to the host's network, so every lab can use the same
//! addresses.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use landfall_protocol::LabNode;
use rtnetlink::{
    AddressMessageBuilder, LinkBridge, LinkUnspec, LinkVeth,
    packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE},
    packet_route::{
        AddressFamily, RouteNetlinkMessage,
        address::AddressHeaderFlags,
        link::{InfoData, InfoVeth, LinkFlags, LinkHeader, LinkMessage},
        neighbour::{
            NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
        },
    },
};

use super::node::Node;
use crate::sys::{Netlink, Netns, wait_for};

const CREATE_NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;
const LINK_TIMEOUT: Duration = Duration::from_secs(20);
const BRIDGE: &str = "br0";
const NODE_INTERFACE: &str = "eth0";
/// All namespaces share the kernel's table of neighbours, which by default starts to shed entries
/// at 512 and takes none beyond 1,024. This many nodes and their clients need 272.
const MAX_RESOLVING_NODES: usize = 16;

/// The last byte of the addresses of a node, or of the clients.
#[derive(Clone, Copy)]
struct HostNumber(u8);

impl HostNumber {
    const CLIENTS: Self = Self(254);

    fn ipv4(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.0)
    }

    fn ipv6(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, self.0.into())
    }

    /// The hub's end of its veth pair.
    fn port(self) -> String {
        format!("node{}", self.0)
    }

    fn mac(self) -> Vec<u8> {
        vec![2, 0, 0, 0, 0, self.0]
    }

    /// What the kernel derives from [`Self::mac`].
    fn link_local(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, self.0.into())
    }

    fn addresses(self, has_ipv6: bool) -> Vec<IpAddr> {
        let ipv6 = [self.ipv6(), self.link_local()].into_iter().filter(|_| has_ipv6);
        [self.ipv4().into()].into_iter().chain(ipv6.map(IpAddr::from)).collect()
    }
}

pub fn create_loopback() -> Result<Netns> {
    let shared = Netns::create()?;
    bring_up(&mut Netlink::open(&shared)?, "lo").map(|()| shared)
}

/// The clients' namespace, and their addresses.
pub fn create_hub() -> Result<(Netns, Vec<IpAddr>)> {
    let hub = Netns::create()?;
    // A fixed address keeps the bridge from taking on that of each new port.
    let bridge = LinkBridge::new(BRIDGE).address(HostNumber::CLIENTS.mac());
    // A snooping bridge sends IGMP reports of its own, which faults would count.
    add_link(&hub, bridge.mcast_snooping(false).build()).context("cannot make a bridge")?;
    let has_ipv6 = configure(&hub, BRIDGE, HostNumber::CLIENTS)?;
    Ok((hub, HostNumber::CLIENTS.addresses(has_ipv6)))
}

/// Makes node `number`'s namespace and connects it to the hub.
pub fn join(hub: &Netns, number: u8, name: &str, data: PathBuf) -> Result<(Netns, LabNode)> {
    let (netns, host) = (Netns::create()?, HostNumber(number));

    let inner = LinkUnspec::new_with_name(NODE_INTERFACE)
        .address(host.mac())
        .setns_by_fd(netns.as_fd().as_raw_fd());
    let pair = LinkVeth::new(&host.port(), NODE_INTERFACE)
        .set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())))
        .controller(hub.interface_index(BRIDGE)?)
        .up();
    add_link(hub, pair.build()).context("cannot make a veth pair")?;
    let has_ipv6 = configure(&netns, NODE_INTERFACE, host)?;

    Ok((netns, LabNode::reached_at(name, host.addresses(has_ipv6), data)))
}

/// The kernel starts to forward on a new link a moment after both its ends are up, and on a busy
/// host seconds after. Until then it drops every packet.
pub fn await_links(hub: &Netns, nodes: &[Arc<Node>]) -> Result<()> {
    let ports = (1..).zip(nodes).map(|(number, _)| (hub, HostNumber(number).port()));
    let of_nodes = nodes.iter().map(|node| (&node.netns, NODE_INTERFACE.into()));
    // The bridge follows its ports, so it is asked last.
    for (netns, name) in ports.chain(of_nodes).chain([(hub, BRIDGE.into())]) {
        let (mut netlink, link) = (Netlink::open(netns)?, LinkUnspec::new_with_name(&name).build());
        let running = wait_for(LINK_TIMEOUT, || {
            let answers = netlink.request(RouteNetlinkMessage::GetLink(link.clone()), 0)?;
            let flags = LinkHeader::parse(&answers.concat())?.flags;
            anyhow::Ok(flags.contains(LinkFlags::Running).then_some(()))
        });
        running?.with_context(|| format!("the lab's link {name} does not come up"))?;
    }
    Ok(())
}

/// In a large lab, tells everybody where the others are for good. The kernel's limit, which the
/// host would run into as well, does not count such entries.
pub fn fix_neighbours(hub: &Netns, nodes: &[Arc<Node>]) -> Result<()> {
    if nodes.len() <= MAX_RESOLVING_NODES {
        return Ok(());
    }
    let has_ipv6 = nodes.iter().all(|node| node.description.ipv6.is_some());
    let of_nodes = (1..).zip(nodes).map(|(n, node)| (HostNumber(n), &node.netns, NODE_INTERFACE));
    let everybody = Vec::from_iter(of_nodes.chain([(HostNumber::CLIENTS, hub, BRIDGE)]));
    for (own, netns, interface) in &everybody {
        let others = everybody.iter().map(|(other, ..)| *other).filter(|other| other.0 != own.0);
        let index = netns.interface_index(interface)?;
        let entries = others.flat_map(|other| {
            let ipv4 = (AddressFamily::Inet, NeighbourAddress::Inet(other.ipv4()));
            let ipv6 = (AddressFamily::Inet6, NeighbourAddress::Inet6(other.ipv6()));
            [ipv4].into_iter().chain(has_ipv6.then_some(ipv6)).map(move |(family, address)| {
                let mut entry = neighbour(family, index, other, NeighbourState::Permanent);
                entry.attributes.push(NeighbourAttribute::Destination(address));
                entry
            })
        });
        add_neighbours(netns, entries)?;
    }
    // Without ARP the bridge would not learn of a quiet node, and would send its packets to all.
    let ports = (1..).zip(nodes).map(|(number, _)| {
        let port = hub.interface_index(&HostNumber(number).port())?;
        let mut entry =
            neighbour(AddressFamily::Bridge, port, HostNumber(number), NeighbourState::Noarp);
        entry.header.flags = NeighbourFlags::Controller;
        Ok(entry)
    });
    add_neighbours(hub, ports.collect::<Result<Vec<_>>>()?)
}

fn neighbour(
    family: AddressFamily,
    index: u32,
    host: HostNumber,
    state: NeighbourState,
) -> NeighbourMessage {
    let mut entry = NeighbourMessage::default();
    (entry.header.family, entry.header.ifindex, entry.header.state) = (family, index, state);
    entry.attributes.push(NeighbourAttribute::LinkLayerAddress(host.mac()));
    entry
}

fn add_neighbours(netns: &Netns, all: impl IntoIterator<Item = NeighbourMessage>) -> Result<()> {
    let mut netlink = Netlink::open(netns)?;
    for request in all.into_iter().map(RouteNetlinkMessage::NewNeighbour) {
        netlink.request(request, NLM_F_CREATE | NLM_F_REPLACE).context("cannot add a neighbour")?;
    }
    Ok(())
}

/// Brings up an interface and loopback. Says whether IPv6 works.
fn configure(netns: &Netns, interface: &str, host: HostNumber) -> Result<bool> {
    let (netlink, index) = (&mut Netlink::open(netns)?, netns.interface_index(interface)?);
    ["lo", interface].into_iter().try_for_each(|name| bring_up(netlink, name))?;
    let ipv4 = AddressMessageBuilder::<Ipv4Addr>::new().address(host.ipv4(), 24);
    netlink.request(RouteNetlinkMessage::NewAddress(ipv4.index(index).build()), CREATE_NEW)?;
    let ipv6 = AddressMessageBuilder::<Ipv6Addr>::new().address(host.ipv6(), 64);
    let mut ipv6 = ipv6.index(index).build();
    // Duplicate detection would keep the address unusable for a second or two.
    ipv6.header.flags |= AddressHeaderFlags::Nodad;
    Ok(netlink.request(RouteNetlinkMessage::NewAddress(ipv6), CREATE_NEW).is_ok())
}

fn bring_up(netlink: &mut Netlink, interface: &str) -> Result<()> {
    let link = LinkUnspec::new_with_name(interface).up().build();
    Ok(netlink.request(RouteNetlinkMessage::SetLink(link), 0).map(drop)?)
}

fn add_link(netns: &Netns, link: LinkMessage) -> Result<()> {
    Ok(Netlink::open(netns)?.request(RouteNetlinkMessage::NewLink(link), CREATE_NEW).map(drop)?)
}
