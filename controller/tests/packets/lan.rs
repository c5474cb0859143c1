//! Namespaces on a bridge, sockets in them, and faults on them.

use std::{
    net::{SocketAddr, TcpStream, UdpSocket},
    os::fd::OwnedFd,
    process::Command,
};

use landfall_testkit::{
    TIMEOUT, eventually,
    network::{Namespace, await_delivery, connect, receive_all, receive_at_least},
    process::KillOnDrop,
};
use nix::sys::{
    signal::Signal,
    socket::{setsockopt, sockopt},
};
use serde_json::Value;

use crate::support::{Finished, LANDFALL, Running};

/// Namespaces on a bridge. The one at index N has 10.1.0.(N+1) and fd01::(N+1).
pub struct Lan {
    pub hosts: Vec<Namespace>,
    _hub: Namespace,
}

impl Lan {
    pub fn new(size: usize) -> Self {
        let hub = Namespace::with_loopback();
        hub.run("ip link add hub up type bridge mcast_snooping 0");
        let join = |number| {
            let host = Namespace::with_loopback();
            let path = host.path().display();
            hub.run(&format!(
                "ip link add to{number} up master hub type veth peer wire netns {path}"
            ));
            host.run(&format!("ip address add 10.1.0.{number}/24 dev wire"));
            host.run(&format!("ip address add fd01::{number}/64 dev wire nodad"));
            host.run("ip link set wire up");
            host
        };
        Self { hosts: (1..=size).map(join).collect(), _hub: hub }
    }

    /// A socket on each host, all of which have reached each other. `prefix` picks the family.
    pub fn endpoints(&self, prefix: &str) -> Vec<Endpoint> {
        let bind = |(host, number)| Endpoint::bind(host, &format!("{prefix}{number}"));
        let endpoints: Vec<_> = self.hosts.iter().zip(1_u8..).map(bind).collect();
        eventually("every link", || lost_links(&endpoints).is_empty());
        // The packets that waited for an address to be resolved.
        endpoints.iter().for_each(|endpoint| drop(endpoint.payloads()));
        endpoints
    }

    /// Has a host pass on what is sent to it to another, in its own name.
    pub fn masquerade(&self, router: usize, to: usize) {
        let (router, number) = (&self.hosts[router], to + 1);
        for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
            router.enter(|| std::fs::write(format!("/proc/sys/net/{setting}"), "1")).unwrap();
        }
        for (hook, rules) in [
            (
                "prerouting",
                format!(
                    "dnat ip to 10.1.0.{number} ; meta l4proto {{ tcp, udp }} dnat ip6 to fd01::{number}"
                ),
            ),
            ("postrouting", "ct status dnat masquerade".into()),
        ] {
            let chain = format!("{{ type nat hook {hook} priority 0 ; {rules} ; }}");
            router.run(&format!("nft table inet nat {{ chain {hook} {chain} ; }}"));
        }
    }

    /// The dialling end and the accepting end of a connection.
    pub fn dial(&self, from: usize, to: usize) -> [TcpStream; 2] {
        connect(&self.hosts[from], &self.hosts[to], &format!("10.1.0.{}", to + 1)).into()
    }
}

pub struct Endpoint(pub UdpSocket);

impl Endpoint {
    pub fn bind(host: &Namespace, address: &str) -> Self {
        let socket = host.enter(|| UdpSocket::bind((address, 0))).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &(64 << 20)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(socket)
    }

    /// A process that holds the socket, and does nothing else.
    pub fn holder(&self, host: &Namespace) -> KillOnDrop {
        let socket = OwnedFd::from(self.0.try_clone().unwrap());
        host.enter(|| KillOnDrop::spawn(Command::new("sleep").arg("600").stdin(socket)))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn send(&self, to: &Self, payload: &[u8]) {
        self.0.send_to(payload, to.address()).unwrap();
    }

    /// Sends packets that hold the numbers below `count`.
    pub fn count_to(&self, to: &Self, count: u64) {
        (0..count).for_each(|number| self.send(to, &number.to_be_bytes()));
    }

    /// What has arrived. A packet on its way through the agent is among them only after the heal.
    pub fn payloads(&self) -> Vec<Vec<u8>> {
        receive_all(&self.0)
    }

    pub fn numbers(&self) -> Vec<u64> {
        numbers(self.payloads())
    }

    #[track_caller]
    pub fn await_numbers(&self, count: u64) -> Vec<u64> {
        numbers(receive_at_least(&self.0, count as usize))
    }
}

fn numbers(payloads: Vec<Vec<u8>>) -> Vec<u64> {
    payloads.into_iter().map(|payload| u64::from_be_bytes(payload.try_into().unwrap())).collect()
}

/// Sends one packet from each endpoint to each other, and lists those that did not arrive.
pub fn lost_links(endpoints: &[Endpoint]) -> Vec<(usize, usize)> {
    let all = || 0..endpoints.len();
    let pairs = all().flat_map(|from| all().map(move |to| (from, to)));
    let mut links: Vec<_> = pairs.filter(|(from, to)| from != to).collect();
    for &(from, to) in &links {
        endpoints[from].send(&endpoints[to], &(from as u64).to_be_bytes());
    }
    let heard = Vec::from_iter(endpoints.iter().map(Endpoint::numbers));
    links.retain(|(from, to)| !heard[*to].contains(&(*from as u64)));
    links
}

/// A `landfall inject` that is armed, and lasts until it is told to heal.
pub struct Injected(Running);

impl Injected {
    #[track_caller]
    pub fn arm(words: &str) -> Self {
        let mut command = Command::new(LANDFALL);
        command.arg("inject").args(words.split_whitespace()).args(["--for", "10m"]);
        let mut running = Running::start(&mut command);
        running.await_line("armed");
        Self(running)
    }

    #[track_caller]
    pub fn arm_for_json(words: &str) -> Self {
        Self::arm(&format!("{words} --json"))
    }

    pub fn heal(self) -> Finished {
        await_delivery();
        self.0.signal(Signal::SIGINT);
        self.0.finish()
    }

    /// Heals a fault that has to be proven, and returns its evidence.
    #[track_caller]
    pub fn proven(self) -> Value {
        let run = self.heal();
        assert!(run.code == Some(0) && run.json()["proven"] == true, "{run:?}");
        run.json()
    }
}
