//! Network namespaces without names, which vanish with their test, and the packets that cross them.

use std::{
    fs::{self, File},
    iter,
    net::{TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    panic::resume_unwind,
    path::{Path, PathBuf},
    process::{self, Command},
    thread,
};

use landfall_protocol::Target;
use nix::{
    ifaddrs::getifaddrs,
    sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns, unshare},
    sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, sendto, socket},
    unistd::Pid,
};

use crate::{TIMEOUT, eventually};

/// More links than a packet crosses in any test, with the address resolution before it.
const MOST_HOPS: usize = 8;

/// A network namespace.
pub struct Namespace {
    handle: File,
    path: PathBuf,
}

impl Namespace {
    /// A new one, whose loopback interface is down.
    #[expect(clippy::new_without_default, reason = "it needs root, and can panic")]
    pub fn new() -> Self {
        let handle = on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("cannot make a namespace: run as root");
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let path = format!("/proc/{}/fd/{}", process::id(), handle.as_raw_fd()).into();
        Self { handle, path }
    }

    /// A new one, whose loopback interface is up.
    pub fn with_loopback() -> Self {
        let namespace = Self::new();
        namespace.run("ip link set lo up");
        namespace
    }

    /// Where other processes can open it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The namespace, as the target of a fault.
    pub fn target(&self) -> Target {
        Target::Netns(self.path.clone())
    }

    /// Does `work` on a thread in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_new_thread(|| {
            setns(&self.handle, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        })
    }

    /// The output of a command that has to succeed. No shell reads its words.
    #[track_caller]
    pub fn run(&self, command_line: &str) -> String {
        let mut words = command_line.split_whitespace();
        let output = self.enter(|| Command::new(words.next().unwrap()).args(words).output());
        let output = output.unwrap_or_else(|error| panic!("{command_line}: {error}"));
        assert!(output.status.success(), "{command_line}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// One of the kernel's protocol counters, as `nstat` names it.
    pub fn counter(&self, name: &str) -> u64 {
        let (ipv4, ipv6) = (self.read_table("snmp"), self.read_table("snmp6"));
        let rows = Vec::from_iter(ipv4.lines().map(|row| Vec::from_iter(row.split([' ', ':']))));
        let of_ipv4 = rows.chunks(2).find_map(|table| {
            let is_named = |column: &&str| format!("{}{column}", table[0][0]) == name;
            Some(table[1][table[0].iter().position(is_named)?])
        });
        let of_ipv6 = || ipv6.lines().find_map(|line| line.strip_prefix(name));
        of_ipv4.or_else(of_ipv6).unwrap().trim().parse().unwrap()
    }

    /// Runs `send`, and returns once the agent has read that many more packets from its TAP device.
    #[track_caller]
    pub fn await_detour(&self, packets: u64, send: impl FnOnce()) {
        const SENT_PACKETS: usize = 9;
        let taken = || -> u64 {
            let table = self.read_table("dev");
            let (_, row) = table.split_once("lf-detour0:").expect("the agent has no TAP device");
            row.split_whitespace().nth(SENT_PACKETS).unwrap().parse().unwrap()
        };
        let before = taken();
        send();
        eventually("the agent reads the packets", || taken() >= before + packets);
    }

    /// Sends an Ethernet frame as it is.
    pub fn send_frame(&self, interface: &str, frame: &[u8]) {
        self.enter(|| {
            let mut links = getifaddrs().unwrap().filter(|it| it.interface_name == interface);
            let link = links.find_map(|it| it.address?.as_link_addr().copied()).unwrap();
            let raw =
                socket(AddressFamily::Packet, SockType::Raw, SockFlag::empty(), None).unwrap();
            sendto(raw.as_raw_fd(), frame, &link, MsgFlags::empty()).unwrap();
        });
        await_delivery();
    }

    fn read_table(&self, name: &str) -> String {
        self.enter(|| fs::read_to_string(format!("/proc/thread-self/net/{name}"))).unwrap()
    }
}

/// The dialling and the accepting end of a new TCP connection.
pub fn connect(from: &Namespace, to: &Namespace, address: &str) -> (TcpStream, TcpStream) {
    let listener = to.enter(|| TcpListener::bind((address, 0))).unwrap();
    let client = from.enter(|| TcpStream::connect(listener.local_addr()?)).unwrap();
    let ends = (client, listener.accept().unwrap().0);
    for end in [&ends.0, &ends.1] {
        end.set_read_timeout(Some(TIMEOUT)).unwrap();
    }
    ends
}

/// Returns once every packet that the kernel has under way has arrived or been dropped.
///
/// Loopback and veth devices of all namespaces share one queue on each CPU. A marker that is sent
/// through that queue therefore arrives after every packet that was in it, and each further marker
/// follows those packets over one more link. A packet that a process holds is not waited for.
pub fn await_delivery() {
    let marker = UdpSocket::bind("127.0.0.1:0").unwrap();
    marker.connect(marker.local_addr().unwrap()).unwrap();
    marker.set_read_timeout(Some(TIMEOUT)).unwrap();
    on_new_thread(|| {
        for cpu in allowed_cpus() {
            pin_thread_to(cpu);
            for _ in 0..MOST_HOPS {
                marker.send(&[]).and_then(|_| marker.recv(&mut [])).expect("a marker was lost");
            }
        }
    });
}

/// Takes the datagrams that have reached the socket, after [`await_delivery`].
pub fn receive_all(socket: &UdpSocket) -> Vec<Vec<u8>> {
    await_delivery();
    let mut buffer = [0; 4_096];
    let next = || {
        let length = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT).ok()?;
        Some(buffer[..length].to_vec())
    };
    iter::from_fn(next).collect()
}

/// Takes `count` datagrams as they come, and then any others that have reached the socket.
#[track_caller]
pub fn receive_at_least(socket: &UdpSocket, count: usize) -> Vec<Vec<u8>> {
    let mut datagrams = Vec::new();
    eventually(&format!("{count} packets arrive"), || {
        datagrams.extend(receive_all(socket));
        datagrams.len() >= count
    });
    datagrams
}

/// The CPUs that the calling thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)).collect()
}

/// Keeps the calling thread on one CPU.
pub fn pin_thread_to(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only)).unwrap();
}

/// For work that changes its thread's namespace, credentials or CPUs.
pub fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| resume_unwind(panic))
}
