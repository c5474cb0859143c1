//! Finds out what this host can do by doing it to a scratch lab. Kernel versions and configuration
//! flags do not tell: a policy can refuse what the kernel has.

use std::{
    fs::File,
    net::UdpSocket,
    process::ExitCode,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{
    CallEffect, CallSelection, Capability, ClockFault, Event, Evidence, Exit, Fault, Filesystem,
    FunctionCall, LEASE, LabNetwork, Launch, PacketEffect, PacketSelection, Probe, Refusal,
    Resource, Target, monotonic_now, nanos,
};

use crate::{
    faults::{disk::probe as disk, limit},
    helper,
    netns::Netns,
    server,
    session::Session,
};

const NODE: &str = "probe";
const LAB_CURE: &str = "use a kernel with network namespaces, veth and bridge, and a writable \
                        cgroup2 mount; a container must be privileged";
const LIMIT_CURE: &str = "mount the controller's version 1 hierarchy, or list it in the \
                          cgroup.subtree_control of a cgroup above the agent's";
const PACKETS: u64 = 10;
const CLOCK_JUMP: Duration = Duration::from_hours(24);
const PATIENCE: Duration = Duration::from_secs(10);

pub fn try_out(capability: Capability) -> Probe {
    let (attempt, cure): (fn(&mut Scratch) -> Result<String>, _) = match capability {
        Capability::Lab => (Scratch::carry_packets, LAB_CURE),
        Capability::Drop => (
            Scratch::drop_packets,
            "use Linux 6.6 or later, or 6.1 with the sch_ingress and cls_bpf modules, \
             where root may load eBPF programs",
        ),
        Capability::Detour => (
            Scratch::duplicate_packets,
            "use a kernel that can drop packets and has the tun module, with /dev/net/tun present",
        ),
        Capability::Ext4Volume => {
            (|it| disk::lose_power(&mut it.session, NODE, Filesystem::Ext4), disk::EXT4_CURE)
        }
        Capability::XfsVolume => {
            (|it| disk::lose_power(&mut it.session, NODE, Filesystem::Xfs), disk::XFS_CURE)
        }
        Capability::Fail => (
            Scratch::fail_syscall,
            "use an x86-64 kernel with BTF and syscall tracepoints, where root may load eBPF \
             programs and use ptrace",
        ),
        Capability::Function => (
            Scratch::catch_function,
            "use a kernel that can fail syscalls and has uprobes, where root may open perf events",
        ),
        Capability::Observe => (
            Scratch::observe,
            "use an x86-64 kernel with BTF and syscall tracepoints, where root may load eBPF programs",
        ),
        Capability::Kill => (Scratch::kill_node, "use Linux 5.14 or later, which has cgroup.kill"),
        Capability::Pause => (Scratch::pause_node, "use a kernel where root may make eBPF maps"),
        Capability::Clock => (
            Scratch::skew_clock,
            "use an x86-64 kernel with a vDSO, where root may use ptrace and write to a process's \
             code through /proc/PID/mem",
        ),
        Capability::LimitCpu => (|scratch| scratch.find_limit(Resource::Cpu), LIMIT_CURE),
        Capability::LimitMemory => (|scratch| scratch.find_limit(Resource::Memory), LIMIT_CURE),
        Capability::LimitIo => (|scratch| scratch.find_limit(Resource::Io), LIMIT_CURE),
    };
    let scratch = Scratch::new().map_err(|error| (error, LAB_CURE));
    match scratch.and_then(|mut scratch| attempt(&mut scratch).map_err(|error| (error, cure))) {
        Ok(detail) => Probe { capability, works: true, detail, cure: None },
        Err((error, usual_cure)) => {
            let Refusal { cause, cure, .. } = server::refusal(&error);
            let cure = cure.unwrap_or_else(|| usual_cure.into());
            Probe { capability, works: false, detail: cause, cure: Some(cure) }
        }
    }
}

/// Syncs until that fails, and exits with the error's number. A jump of the clock is ETIME.
pub fn victim() -> Result<ExitCode> {
    let file = File::create("synced")?;
    let created = file.metadata()?.modified()?;
    // Its lab ends it sooner. On a slow host, setting the fault up can take most of this.
    for _ in 0..Duration::from_mins(1).as_millis() {
        if let Err(error) = landfall_probe_sync(&file) {
            return Ok(ExitCode::from(error.raw_os_error().unwrap_or_default() as u8));
        }
        if created.elapsed().is_ok_and(|age| age > CLOCK_JUMP / 2) {
            return Ok(ExitCode::from(libc::ETIME as u8));
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(ExitCode::SUCCESS)
}

/// Exported, so that a trigger finds it under this name in any build.
#[expect(unsafe_code, reason = "the name is the agent's own")]
#[unsafe(no_mangle)]
#[inline(never)]
fn landfall_probe_sync(file: &File) -> std::io::Result<()> {
    file.sync_all()
}

struct Scratch {
    session: Session,
    exits: mpsc::Receiver<Exit>,
    triggers: mpsc::Receiver<()>,
    sender: UdpSocket,
    receiver: UdpSocket,
}

impl Scratch {
    fn new() -> Result<Self> {
        let (exit_sender, exits) = mpsc::channel();
        let (trigger_sender, triggers) = mpsc::channel();
        let on_event = move |event| match event {
            Event::Exited { exit, .. } => _ = exit_sender.send(exit),
            Event::Triggered { .. } => _ = trigger_sender.send(()),
            _ => {}
        };
        let mut session = Session::new(std::process::id(), Arc::new(on_event));
        let lab = session.create_lab(&[NODE.into()], LabNetwork::Bridge, &[])?;
        let node = session.node(NODE)?;
        let receiver =
            node.netns.enter(|| Ok(UdpSocket::bind((node.description.addresses[0], 0))?))?;
        let sender = Netns::open(&lab.client_netns)?.enter(|| {
            let sender = UdpSocket::bind("0.0.0.0:0")?;
            sender.connect(receiver.local_addr()?)?;
            Ok(sender)
        })?;
        Ok(Self { session, exits, triggers, sender, receiver })
    }

    /// How many packets arrive, of a few that are sent.
    fn exchange(&self, patience: Duration) -> Result<u64> {
        self.send()?;
        self.receive(PACKETS, patience)
    }

    fn send(&self) -> Result<()> {
        Ok((0..PACKETS).try_for_each(|_| self.sender.send(b"probe").map(drop))?)
    }

    fn receive(&self, most: u64, patience: Duration) -> Result<u64> {
        self.receiver.set_read_timeout(Some(patience))?;
        Ok((0..most).take_while(|_| self.receiver.recv(&mut [0; 8]).is_ok()).count() as u64)
    }

    fn carry_packets(&mut self) -> Result<String> {
        ensure!(self.exchange(PATIENCE)? == PACKETS, "packets do not cross the lab's bridge");
        Ok("a node in its own namespace and cgroup is reachable".into())
    }

    fn drop_packets(&mut self) -> Result<String> {
        self.carry_packets()?;
        let fault = self.on_probes(PacketEffect::Drop)?;
        let (arrived, evidence) =
            self.during(fault, |scratch| scratch.exchange(Duration::from_millis(50)))?;
        let Evidence { mechanism, landed, .. } = evidence;
        let seen = format!("{mechanism}: {landed} of {PACKETS} dropped, {arrived} arrived");
        ensure!(landed == PACKETS && arrived == 0, seen);
        Ok(seen)
    }

    fn duplicate_packets(&mut self) -> Result<String> {
        self.carry_packets()?;
        let (arrived, evidence) =
            self.during(self.on_probes(PacketEffect::Duplicate)?, |scratch| {
                scratch.send()?;
                scratch.receive(2 * PACKETS, PATIENCE)
            })?;
        let Evidence { mechanism, landed, .. } = evidence;
        let seen = format!("{mechanism}: {landed} of {PACKETS} duplicated, {arrived} arrived");
        ensure!(landed == PACKETS && arrived == 2 * PACKETS, seen);
        Ok(seen)
    }

    fn on_probes(&self, effect: PacketEffect) -> Result<Fault> {
        let peers = vec![self.sender.local_addr()?.ip().into()];
        Ok(effect.on(PacketSelection { peers, ..PacketSelection::default() }))
    }

    fn fail_syscall(&mut self) -> Result<String> {
        self.start_victim()?;
        let fault = CallEffect::fail("EIO").on(CallSelection::every("fsync"));
        let (exit, evidence) = self.during(fault, Self::await_exit)?;
        ensure!(exit == Exit::Code(libc::EIO), "the scratch process {exit} instead of seeing EIO");
        Ok(format!("{}: a running process saw its fsync fail with EIO", evidence.mechanism))
    }

    fn catch_function(&mut self) -> Result<String> {
        self.start_victim()?;
        let call = FunctionCall { name: "landfall_probe_sync".into(), nth: None };
        let caught = |it: &Self| it.triggers.recv_timeout(PATIENCE).context("no call was caught");
        let ((), evidence) = self.during(Fault::Function(call), caught)?;
        Ok(format!("{}: a running process was caught in a function", evidence.mechanism))
    }

    fn observe(&mut self) -> Result<String> {
        self.start_victim()?;
        let mut syncs = 0;
        for _ in 0..PATIENCE.as_millis() / 100 {
            let observer = [self.session.prepare(&Target::Node(NODE.into()), Fault::Observe)?];
            self.session.arm(&observer, monotonic_now() + nanos(LEASE))?;
            thread::sleep(Duration::from_millis(100));
            let seen = self.session.heal(&observer)?.remove(0).observation.unwrap_or_default();
            syncs = seen.files.iter().map(|file| file.syncs).sum();
            if syncs > 0 {
                break;
            }
        }
        ensure!(syncs > 0, "the scratch process's syncs were not seen");
        Ok(format!("tracepoints: saw {syncs} syncs of a running process"))
    }

    fn kill_node(&mut self) -> Result<String> {
        self.start_victim()?;
        let (exit, evidence) = self.during(Fault::Kill, Self::await_exit)?;
        ensure!(exit == Exit::Signal(libc::SIGKILL), "the scratch process {exit}");
        Ok(format!("{}: a running process {exit}", evidence.mechanism))
    }

    fn pause_node(&mut self) -> Result<String> {
        self.start_victim()?;
        let ((), evidence) = self.during(Fault::Pause, |_| Ok(()))?;
        Ok(format!("{}: a running process stood still, and went on", evidence.mechanism))
    }

    fn skew_clock(&mut self) -> Result<String> {
        self.start_victim()?;
        let fault = ClockFault { offset: nanos(CLOCK_JUMP).cast_signed(), ..ClockFault::default() };
        let (exit, evidence) = self.during(Fault::Clock(fault), Self::await_exit)?;
        ensure!(
            exit == Exit::Code(libc::ETIME),
            "the scratch process {exit} instead of seeing the jump"
        );
        Ok(format!("{}: a running process saw its clock jump", evidence.mechanism))
    }

    fn find_limit(&mut self, resource: Resource) -> Result<String> {
        self.session.destroy_lab()?;
        self.session.create_lab(&[NODE.into()], LabNetwork::Loopback, &[resource])?;
        let file = limit::writable_file(self.session.node(NODE)?, resource)?;
        Ok(format!("a node has a cgroup of its own, with a writable {file}"))
    }

    fn start_victim(&self) -> Result<()> {
        let (program, arguments) = (helper::program(), helper::arguments("probe-victim"));
        let launch = Launch { program, arguments, environment: Default::default() };
        self.session.node(NODE)?.start(Some(launch)).map(drop)
    }

    fn await_exit(&self) -> Result<Exit> {
        self.exits.recv_timeout(PATIENCE).context("the scratch process was not affected")
    }

    /// Observes a fault, which must also be proven by its own counts.
    fn during<T>(
        &mut self,
        fault: Fault,
        observe: fn(&Self) -> Result<T>,
    ) -> Result<(T, Evidence)> {
        let fault = [self.session.prepare(&Target::Node(NODE.into()), fault)?];
        self.session.arm(&fault, monotonic_now() + nanos(LEASE))?;
        let observed = observe(self);
        let evidence = self.session.heal(&fault)?.remove(0);
        let doubts = evidence.doubts();
        ensure!(doubts.is_empty(), doubts.join("; "));
        Ok((observed?, evidence))
    }
}
