//! The lab's network: a bridge in the clients' namespace and a veth pair to each node, or only that
//! namespace's loopback. It has no way to the host's network, so every lab can use the same addresses.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use landfall_protocol::LabNode;
use nix::net::if_::if_nametoindex;
use rtnetlink::{
    Handle, LinkBridge, LinkUnspec, LinkVeth,
    packet_core::{NLM_F_CREATE, NLM_F_REPLACE},
    packet_route::{
        AddressFamily, RouteNetlinkMessage,
        address::AddressHeaderFlags,
        link::{InfoData, InfoVeth},
        neighbour::{
            NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
        },
    },
};

use super::node::Node;
use crate::sys::{netlink::Netlink, netns::Netns};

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
    shared.netlink(async |netlink| bring_up(netlink, "lo").await)?;
    Ok(shared)
}

pub fn on_loopback(number: u8, name: &str, data: PathBuf) -> LabNode {
    let ipv4 = Ipv4Addr::new(127, 0, 0, number);
    LabNode::reached_at(name, vec![ipv4.into()], data)
}

/// The clients' namespace, and their addresses.
pub fn create_hub() -> Result<(Netns, Vec<IpAddr>)> {
    let hub = Netns::create()?;
    let has_ipv6 = hub.netlink(async |netlink| {
        // A fixed address keeps the bridge from taking on that of each new port.
        let bridge = LinkBridge::new(BRIDGE).address(HostNumber::CLIENTS.mac());
        // A snooping bridge sends IGMP reports of its own, which faults would count.
        let bridge = bridge.mcast_snooping(false).build();
        netlink.link().add(bridge).execute().await.context("cannot make a bridge")?;
        configure(netlink, BRIDGE, HostNumber::CLIENTS).await
    })?;
    Ok((hub, HostNumber::CLIENTS.addresses(has_ipv6)))
}

/// Makes node `number`'s namespace and connects it to the hub.
pub fn join(hub: &Netns, number: u8, name: &str, data: PathBuf) -> Result<(Netns, LabNode)> {
    let (netns, host) = (Netns::create()?, HostNumber(number));
    hub.netlink(async |netlink| {
        let inner = LinkUnspec::new_with_name(NODE_INTERFACE)
            .address(host.mac())
            .setns_by_fd(netns.as_fd().as_raw_fd());
        let pair = LinkVeth::new(&host.port(), NODE_INTERFACE)
            .set_info_data(InfoData::Veth(InfoVeth::Peer(inner.build())))
            .controller(index(netlink, BRIDGE).await?)
            .up();
        netlink.link().add(pair.build()).execute().await.context("cannot make a veth pair")
    })?;
    let has_ipv6 = netns.netlink(async |netlink| configure(netlink, NODE_INTERFACE, host).await)?;

    Ok((netns, LabNode::reached_at(name, host.addresses(has_ipv6), data)))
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
        let index = netns.enter(|| Ok(if_nametoindex(*interface)?))?;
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
        let port = if_nametoindex(HostNumber(number).port().as_str())?;
        let mut entry =
            neighbour(AddressFamily::Bridge, port, HostNumber(number), NeighbourState::Noarp);
        entry.header.flags = NeighbourFlags::Controller;
        Ok(entry)
    });
    add_neighbours(hub, hub.enter(|| ports.collect::<Result<Vec<_>>>())?)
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
    all.into_iter().try_for_each(|entry| {
        let request = RouteNetlinkMessage::NewNeighbour(entry);
        netlink
            .request(request, NLM_F_CREATE | NLM_F_REPLACE)
            .map(drop)
            .context("cannot add a neighbour")
    })
}

/// Brings up an interface and loopback. Says whether IPv6 works.
async fn configure(netlink: &Handle, interface: &str, host: HostNumber) -> Result<bool> {
    for name in ["lo", interface] {
        bring_up(netlink, name).await?;
    }
    let index = index(netlink, interface).await?;
    netlink.address().add(index, host.ipv4().into(), 24).execute().await?;
    let mut add_ipv6 = netlink.address().add(index, host.ipv6().into(), 64);
    // Duplicate detection would keep the address unusable for a second or two.
    add_ipv6.message_mut().header.flags |= AddressHeaderFlags::Nodad;
    Ok(add_ipv6.execute().await.is_ok())
}

async fn bring_up(netlink: &Handle, interface: &str) -> Result<()> {
    Ok(netlink.link().set(LinkUnspec::new_with_name(interface).up().build()).execute().await?)
}

async fn index(netlink: &Handle, interface: &str) -> Result<u32> {
    let link = netlink.link().get().match_name(interface.to_owned()).execute().try_next().await?;
    Ok(link.with_context(|| format!("no interface {interface}"))?.header.index)
}
