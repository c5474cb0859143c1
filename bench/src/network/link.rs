//! Two namespaces on a veth pair. They have no names, so they vanish with the benchmark.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use landfall_testkit::{eventually, network::Namespace};

/// The interface's name at both ends.
pub const INTERFACE: &str = "wire";

/// The last two bytes of a host's addresses.
#[derive(Clone, Copy)]
pub struct Host(u16);

pub const NEAR: Host = Host(1);
/// The far end. It lies amid the listed peers, so that no lookup can rule it out early.
pub const FAR: Host = Host(1_001);
/// The first listed peer, which is a second address of the far end.
pub const LISTED: Host = Host(2);

#[derive(Clone, Copy, Debug)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Host {
    pub fn v4(self) -> Ipv4Addr {
        let [high, low] = self.0.to_be_bytes();
        Ipv4Addr::new(10, 1, high, low)
    }

    pub fn v6(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd01, 0, 0, 0, 0, 0, 0, self.0)
    }
}

/// Peers for rules. No two are adjacent, so that they cannot be merged into ranges.
pub fn listed_peers(family: Family, count: u16) -> Vec<IpAddr> {
    let address = |host: Host| match family {
        Family::IPv4 => host.v4().into(),
        Family::IPv6 => host.v6().into(),
    };
    (0..count).map(|index| address(Host(LISTED.0 + 2 * index))).collect()
}

pub struct Link {
    pub near: Namespace,
    pub far: Namespace,
}

impl Link {
    /// The Ethernet addresses of the near and the far end.
    pub const MAC_ADDRESSES: [[u8; 6]; 2] = [[2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]];

    pub fn new() -> Result<Self> {
        let link = Self { near: Namespace::new(), far: Namespace::new() };
        let far = link.far.path();
        let add =
            format!("ip link add {INTERFACE} type veth peer {INTERFACE} netns {}", far.display());
        link.near.run(&add);
        let ends = [(&link.near, &[NEAR][..]), (&link.far, &[FAR, LISTED])];
        for ((end, hosts), mac) in ends.into_iter().zip(Self::MAC_ADDRESSES) {
            for host in hosts {
                end.run(&format!("ip address add {}/16 dev {INTERFACE}", host.v4()));
            }
            let mac = mac.map(|byte| format!("{byte:02x}")).join(":");
            end.run(&format!("ip link set {INTERFACE} address {mac} up"));
        }
        for host in [FAR, LISTED] {
            eventually("a first packet", || link.reaches(host).unwrap());
        }
        Ok(link)
    }

    /// A connected sender at the near end, and its receiver.
    pub fn udp_to(&self, host: Host) -> Result<(UdpSocket, UdpSocket)> {
        let sender = self.near.enter(|| UdpSocket::bind((NEAR.v4(), 0)))?;
        let receiver = self.far.enter(|| UdpSocket::bind((host.v4(), 0)))?;
        sender.connect(receiver.local_addr()?)?;
        Ok((sender, receiver))
    }

    /// Sends one packet to the listed peer, and fails if it arrives.
    pub fn ensure_dropping(&self) -> Result<()> {
        ensure!(!self.reaches(LISTED)?, "the drop that was measured is not in force");
        Ok(())
    }

    pub fn ensure_connected(&self) -> Result<()> {
        ensure!(self.reaches(LISTED)?, "a drop is still in force after its removal");
        Ok(())
    }

    fn reaches(&self, host: Host) -> Result<bool> {
        let (sender, receiver) = self.udp_to(host)?;
        receiver.set_read_timeout(Some(Duration::from_millis(100)))?;
        // nftables tells the sender of a drop.
        Ok(sender.send(&[0]).and_then(|_| receiver.recv(&mut [0])).is_ok())
    }
}

/// Runs a command in the calling thread's namespace.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}
