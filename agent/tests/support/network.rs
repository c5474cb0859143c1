//! Two linked namespaces, and flows of numbered packets between them.

use std::{
    fs::File,
    io::{Read, Write},
    net::{IpAddr, TcpStream, UdpSocket},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use aya::programs::{SchedClassifier, TcAttachType};
use landfall_protocol::{PacketEffect, PacketSelection};
use landfall_testkit::{
    eventually,
    network::{Namespace, await_delivery, connect, receive_all, receive_at_least},
};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::socket::{setsockopt, sockopt},
};

/// All that a fault must leave as it was.
pub fn settings(namespace: &Namespace) -> String {
    let shows = ["ip link", "ip route", "tc qdisc", "tc filter show dev wire egress"];
    shows.into_iter().chain(["nft list ruleset"]).map(|show| namespace.run(show)).collect()
}

/// How many directions of an interface have a tcx program or a classic filter.
pub fn hooked_sides(namespace: &Namespace, interface: &str) -> usize {
    let sides = [("ingress", TcAttachType::Ingress), ("egress", TcAttachType::Egress)];
    let is_hooked = |(side, kind): &(&str, TcAttachType)| {
        let tcx = namespace.enter(|| SchedClassifier::query_tcx(interface, *kind));
        tcx.is_ok_and(|(_, programs)| !programs.is_empty())
            || !namespace.run(&format!("tc filter show dev {interface} {side}")).is_empty()
    };
    sides.into_iter().filter(is_hooked).count()
}

/// Two namespaces on a veth pair. `near` is 10.1.0.1 and fd01::1; `far` is .2 and .3, ::2 and ::3.
pub struct Pair {
    pub near: Namespace,
    pub far: Namespace,
}

impl Pair {
    pub const FAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

    pub fn new() -> Self {
        Self::joining(Namespace::new(), Namespace::new())
    }

    pub fn joining(near: Namespace, far: Namespace) -> Self {
        let peer = format!("wire address 02:00:00:00:00:02 netns {}", far.path().display());
        near.run(&format!("ip link add wire type veth peer {peer}"));
        let pair = Self { near, far }.configured();
        eventually("carrier", || pair.near.run("ip link show wire").contains("state UP"));
        pair
    }

    /// With a TUN device at each end in place of the veth pair.
    pub fn tunnelled() -> (Self, Tunnel) {
        let (near, far) = (Namespace::new(), Namespace::new());
        let tunnel = Tunnel::between([&near, &far].map(|side| side.enter(open_tun)));
        (Self { near, far }.configured(), tunnel)
    }

    fn configured(self) -> Self {
        for (side, hosts) in [(&self.near, &[1][..]), (&self.far, &[2, 3])] {
            let mut commands = vec!["link set lo up".to_owned(), "link set wire up".into()];
            for host in hosts {
                commands.push(format!("address add 10.1.0.{host}/24 dev wire"));
                commands.push(format!("address add fd01::{host}/64 dev wire nodad"));
            }
            let mut batch = tempfile::NamedTempFile::new().unwrap();
            writeln!(batch, "{}", commands.join("\n")).unwrap();
            side.run(&format!("ip -batch {}", batch.path().display()));
        }
        self
    }

    /// A flow from `near` to an address of `far`.
    pub fn flow_to(&self, address: &str) -> Flow {
        Flow::resolved(&self.near, &self.far, address)
    }

    pub fn connect(&self, address: &str) -> (TcpStream, TcpStream) {
        connect(&self.near, &self.far, address)
    }
}

/// Carries packets between two TUN devices until it is dropped.
pub struct Tunnel(UnixStream);

impl Tunnel {
    fn between(ends: [File; 2]) -> Self {
        let (markers, own_end) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            let mut packet = [0; 2_000];
            loop {
                // The kernel looks at them in this order, so a marker waits for earlier packets.
                let all = [markers.as_fd(), ends[0].as_fd(), ends[1].as_fd()];
                let mut ready = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
                _ = poll(&mut ready, None::<u8>);
                if let Some(from) = ready[1..].iter().position(|fd| fd.any() == Some(true)) {
                    let Ok(length) = (&ends[from]).read(&mut packet) else { return };
                    // The other end may not be up yet.
                    _ = (&ends[1 - from]).write(&packet[..length]);
                } else if ready[0].any() == Some(true) {
                    let Ok(()) = (&markers).read_exact(&mut [0]) else { return };
                    _ = (&markers).write(&[0]);
                }
            }
        });
        Self(own_end)
    }

    /// Returns once it has carried over every packet that it was given.
    pub fn flush(&self) {
        (&self.0).write_all(&[0]).and_then(|()| (&self.0).read_exact(&mut [0])).unwrap();
        await_delivery();
    }
}

#[expect(unsafe_code, reason = "the device is made by ioctl")]
fn open_tun() -> File {
    let file = File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..4].copy_from_slice(b"wire");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request takes an `ifreq`.
    assert_eq!(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) }, 0);
    file
}

/// Closes with a reset.
pub fn abort(stream: TcpStream) {
    setsockopt(&stream, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
}

const RESEND_INTERVAL: Duration = Duration::from_millis(100);

pub struct Flow {
    pub sender: UdpSocket,
    pub receiver: UdpSocket,
}

impl Flow {
    pub fn new(from: &Namespace, to: &Namespace, address: &str) -> Self {
        let address: IpAddr = address.parse().unwrap();
        let receiver = to.enter(|| UdpSocket::bind((address, 0))).unwrap();
        setsockopt(&receiver, sockopt::RcvBufForce, &(256 << 20)).unwrap();
        receiver.set_read_timeout(Some(RESEND_INTERVAL)).unwrap();
        let any = if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
        let sender = from.enter(|| UdpSocket::bind(any)).unwrap();
        // With these, a sender is told of a drop that is not silent.
        match address {
            IpAddr::V4(_) => setsockopt(&sender, sockopt::Ipv4RecvErr, &true).unwrap(),
            IpAddr::V6(_) => setsockopt(&sender, sockopt::Ipv6RecvErr, &true).unwrap(),
        }
        sender.connect(receiver.local_addr().unwrap()).unwrap();
        Self { sender, receiver }
    }

    /// A flow whose neighbour entry is resolved.
    pub fn resolved(from: &Namespace, to: &Namespace, address: &str) -> Self {
        let flow = Self::new(from, to, address);
        let mut number = 0;
        // Packets keep their order, so none is still to come once the latest has arrived.
        eventually("a first packet", || {
            number += 1;
            flow.send_number(number);
            _ = flow.receiver.peek(&mut [0; 4]);
            flow.receive().contains(&number)
        });
        flow
    }

    /// Returns once the kernel has delivered, dropped or diverted each packet.
    pub fn send(&self, count: u32) {
        (0..count).for_each(|number| self.send_number(number));
        await_delivery();
    }

    /// Panics if the sender is told of any loss.
    pub fn send_number(&self, number: u32) {
        self.sender.send(&number.to_be_bytes()).unwrap();
    }

    /// Sends from another thread during `work`, and says how many packets.
    pub fn while_sending<T>(&self, work: impl FnOnce() -> T) -> (u64, T) {
        let done = AtomicBool::new(false);
        let send = &|_: &u32| {
            (0..20).for_each(|number| self.send_number(number));
            // The rate of the load.
            thread::sleep(Duration::from_micros(200));
            !done.load(Ordering::Relaxed)
        };
        thread::scope(|scope| {
            // The kernel's memory for UDP, which all tests share, is a share of the machine's.
            let most = if super::in_guest() { 500 } else { 3_000 };
            let rounds = scope.spawn(move || (1..=most).find(|round| !send(round)).unwrap_or(most));
            let result = work();
            done.store(true, Ordering::Relaxed);
            (20 * u64::from(rounds.join().unwrap()), result)
        })
    }

    pub fn await_packet(&self) {
        eventually("a packet", || self.receiver.peek(&mut [0; 4]).is_ok());
    }

    #[track_caller]
    pub fn receive_at_least(&self, count: usize) -> Vec<u32> {
        numbers(receive_at_least(&self.receiver, count))
    }

    /// The numbers of the packets that have arrived. A packet on its way through the agent is among
    /// them only once its fault is healed.
    pub fn receive(&self) -> Vec<u32> {
        numbers(receive_all(&self.receiver))
    }

    /// How many arrive of `count` sent.
    pub fn exchange(&self, count: u32) -> u64 {
        (0..count).for_each(|number| self.send_number(number));
        self.receive().len() as u64
    }
}

fn numbers(datagrams: Vec<Vec<u8>>) -> Vec<u32> {
    datagrams.iter().map(|bytes| u32::from_be_bytes(*bytes.first_chunk().unwrap())).collect()
}

pub fn delay(milliseconds: u64) -> PacketEffect {
    PacketEffect::Delay { by: milliseconds * 1_000_000, jitter: 0, queue: None }
}

pub fn packets(peers: &[&str]) -> PacketSelection {
    PacketSelection {
        peers: peers.iter().map(|peer| peer.parse().unwrap()).collect(),
        seed: 1,
        ..PacketSelection::default()
    }
}

/// What the accepting end reads when the other writes `bytes`.
pub fn transfer((mut client, mut server): (TcpStream, TcpStream), bytes: &[u8]) -> Vec<u8> {
    let mut received = vec![0; bytes.len()];
    thread::scope(|scope| {
        scope.spawn(|| client.write_all(bytes).unwrap());
        server.read_exact(&mut received).unwrap();
    });
    received
}
