//! Throwaway namespaces, made with `ip` rather than by the code under test, and faults on them.

use std::{
    fs::File,
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::{AsRawFd, OwnedFd},
    process::{Child, Command},
    thread,
    time::Duration,
};

use nix::{
    sched::{CloneFlags, setns, unshare},
    sys::{
        signal::Signal,
        socket::{setsockopt, sockopt},
    },
};
use serde_json::Value;

use super::{Finished, LANDFALL, Running, eventually};

/// How long a receiver waits before it takes silence for loss.
pub const QUIET: Duration = Duration::from_millis(200);
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        let namespace = thread::spawn(make).join().unwrap();
        namespace.ip("link set lo up");
        namespace
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn ip(&self, words: &str) {
        self.run("ip", words);
    }

    pub fn run(&self, program: &str, words: &str) {
        let output = self.enter(|| Command::new(program).args(words.split(' ')).output()).unwrap();
        assert!(output.status.success(), "{program} {words}: {output:?}");
    }

    pub fn udp(&self, address: &str) -> Station {
        let address: IpAddr = address.parse().unwrap();
        let socket = self.enter(|| UdpSocket::bind((address, 0))).unwrap();
        setsockopt(&socket, sockopt::RcvBufForce, &(64 << 20)).unwrap();
        socket.set_read_timeout(Some(QUIET)).unwrap();
        Station(socket)
    }

    /// A process in this namespace that holds a station's socket, and does nothing else.
    pub fn holder(&self, station: &Station) -> Process {
        let socket = OwnedFd::from(station.0.try_clone().unwrap());
        self.spawn(Command::new("sleep").arg("600").stdin(socket))
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process(self.enter(|| command.spawn()).unwrap())
    }
}

pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Namespaces on a bridge. The one at index N has 10.1.0.(N+1) and fd01::(N+1).
pub struct Lan {
    pub hosts: Vec<Namespace>,
    _hub: Namespace,
}

impl Lan {
    pub fn new(size: usize) -> Self {
        let hub = Namespace::new();
        hub.ip("link add hub up type bridge mcast_snooping 0");
        let join = |number| {
            let host = Namespace::new();
            let path = host.path();
            hub.ip(&format!("link add to{number} up master hub type veth peer wire netns {path}"));
            host.ip(&format!("address add 10.1.0.{number}/24 dev wire"));
            host.ip(&format!("address add fd01::{number}/64 dev wire nodad"));
            host.ip("link set wire up");
            host
        };
        Self { hosts: (1..=size).map(join).collect(), _hub: hub }
    }

    /// A socket on each host, all of which have reached each other. `prefix` picks the family.
    pub fn stations(&self, prefix: &str) -> Vec<Station> {
        let bind = |(host, number): (&Namespace, u8)| host.udp(&format!("{prefix}{number}"));
        let stations: Vec<_> = self.hosts.iter().zip(1..).map(bind).collect();
        eventually("every link", || lost_links(&stations).is_empty());
        stations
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
            router.run("nft", &format!("table inet nat {{ chain {hook} {chain} ; }}"));
        }
    }

    /// The dialling end and the accepting end of a connection.
    pub fn dial(&self, from: usize, to: usize) -> [TcpStream; 2] {
        let address = format!("10.1.0.{}:0", to + 1);
        let listener = self.hosts[to].enter(|| TcpListener::bind(address)).unwrap();
        let dialled = self.hosts[from].enter(|| TcpStream::connect(listener.local_addr()?));
        [dialled.unwrap(), listener.accept().unwrap().0]
    }
}

pub struct Station(pub UdpSocket);

impl Station {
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

    /// Payloads, until it is quiet.
    pub fn payloads(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut buffer = [0; 2048];
        std::iter::from_fn(move || self.0.recv(&mut buffer).ok().map(|size| buffer[..size].into()))
    }

    pub fn numbers(&self) -> Vec<u64> {
        self.payloads().map(|payload| u64::from_be_bytes(payload.try_into().unwrap())).collect()
    }
}

/// Sends one packet from each station to each other, and lists those that did not arrive.
pub fn lost_links(stations: &[Station]) -> Vec<(usize, usize)> {
    let all = || 0..stations.len();
    let pairs = all().flat_map(|from| all().map(move |to| (from, to)));
    let mut links: Vec<_> = pairs.filter(|(from, to)| from != to).collect();
    for &(from, to) in &links {
        stations[from].send(&stations[to], &(from as u64).to_be_bytes());
    }
    let heard = thread::scope(|scope| {
        let receivers: Vec<_> = stations.iter().map(|one| scope.spawn(|| one.numbers())).collect();
        Vec::from_iter(receivers.into_iter().map(|receiver| receiver.join().unwrap()))
    });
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
