use std::{net::IpAddr, time::Duration};

use landfall_protocol::{Capability, Direction, Flap, Launch, PacketEffect, PacketFault, Target};

use super::*;
use crate::{
    base::{
        NodeId,
        text::{joined, list},
    },
    cluster::{Cluster, Naming, Provisioned, SshEnds},
    plan::tests::{PLAN, load, some_lab_nodes},
    syntax::Kinds,
};

/// A plan whose fault has these keys, separated by semicolons. A key that starts with `cluster.`
/// goes to the cluster, which otherwise has five nodes.
fn plan(keys: &str) -> String {
    let (cluster, fault): (Vec<_>, Vec<_>) = keys
        .split("; ")
        .map(|key| key.replace('!', ""))
        .partition(|key| key.starts_with("cluster."));
    let nodes = (!keys.contains("nodes =")).then(|| "nodes = 5".to_owned());
    let cluster =
        Vec::from_iter(cluster.iter().map(|key| key.replace("cluster.", "")).chain(nodes));
    let (start, _) = PLAN.split_once("kind =").unwrap();
    let lasts = if keys.contains("for =") { "" } else { "for = '5s'\n" };
    let at = if keys.contains("at = ") { "" } else { "at = '1s'\n" };
    format!("{}{at}{lasts}{}\n", start.replace("nodes = 3", &cluster.join("\n")), fault.join("\n"))
}

pub fn fault(keys: &str) -> Fault {
    load(plan(keys).as_bytes()).unwrap().scenarios.remove(0).faults.remove(0)
}

pub fn kind(name: &str) -> Kind {
    Kind::named(name).unwrap()
}

/// Five nodes, led by n2.
struct Idle(Cluster, Provisioned);

impl ClusterView for Idle {
    fn plan(&self) -> &Cluster {
        &self.0
    }

    fn provisioned(&self) -> &Provisioned {
        &self.1
    }

    fn await_leader(&self) -> Option<NodeId> {
        Some("n2".into())
    }

    fn stopped(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn last_launch(&self, node: &NodeId) -> Option<Launch> {
        self.launch_of("old", node).ok()
    }

    fn launch_of(&self, program: &str, _: &NodeId) -> anyhow::Result<Launch> {
        Ok(Launch { program: program.into(), arguments: Vec::new(), ..Launch::default() })
    }
}

impl InjectHost for Idle {
    fn is_remote(&self) -> bool {
        false
    }

    fn ssh(&self) -> anyhow::Result<Option<SshEnds>> {
        Ok(None)
    }

    fn addresses(&self, _: &Target) -> anyhow::Result<Vec<IpAddr>> {
        Ok(Vec::new())
    }

    fn holds(&self, _: &Target, _: &Target) -> bool {
        false
    }
}

fn idle(cluster: Cluster) -> Idle {
    let (nodes, client_addresses) = (some_lab_nodes(5), vec![[10, 0, 0, 254].into()]);
    Idle(
        cluster,
        Provisioned {
            nodes,
            client_netns: None,
            client_addresses,
            naming: Naming::Address,
            may_cross_a_nat: false,
            adopted: Vec::new(),
        },
    )
}

fn layout(keys: &str) -> Layout {
    let scenario = load(plan(keys).as_bytes()).unwrap().scenarios.remove(0);
    scenario.faults[0].lay_out(&idle(scenario.cluster.clone()), 1, &[], 7).unwrap()
}

fn packet_fault(keys: &str) -> PacketFault {
    let effect = layout(&format!("target = 'n1'; {keys}")).effects.remove(0);
    let landfall_protocol::Fault::Packets(fault) = effect.fault else { panic!("{keys}") };
    fault
}

/// The mistake has to point at the key that is marked with `!`.
#[track_caller]
fn assert_mistake(keys: &str, cause: &str) {
    let error = load(plan(keys).as_bytes()).err().expect(keys).to_string();
    let marked = keys.split("; ").find_map(|key| key.strip_prefix('!')).unwrap();
    let line = format!("| {}", marked.trim_start_matches("cluster."));
    assert!(
        error.contains(cause) && error.lines().any(|it| it.ends_with(&line)),
        "{keys}: {error}"
    );
}

#[test]
fn each_kind_of_packet_fault_has_its_effect() {
    let millisecond = 1_000_000;
    for (keys, effect, probability) in [
        ("kind = 'loss'; probability = 0.5", PacketEffect::Drop, 0.5),
        ("kind = 'duplicate'; probability = 1", PacketEffect::Duplicate, 1.0),
        ("kind = 'reorder'", PacketEffect::Reorder { by: 10 * millisecond }, 0.25),
        ("kind = 'corrupt'", PacketEffect::Corrupt { delivered: false }, 1.0),
        ("kind = 'corrupt'; delivered = true", PacketEffect::Corrupt { delivered: true }, 1.0),
        ("kind = 'reset'", PacketEffect::Reset, 1.0),
        (
            "kind = 'delay'; by = '5ms'; jitter = '1ms'; queue = 9",
            PacketEffect::Delay { by: 5 * millisecond, jitter: millisecond, queue: Some(9) },
            1.0,
        ),
        (
            "kind = 'bandwidth'; rate = '2MB/s'",
            PacketEffect::Bandwidth { bits_per_second: 16_000_000, queue: None },
            1.0,
        ),
    ] {
        let fault = packet_fault(keys);
        assert_eq!((fault.effect, fault.packets.probability), (effect, probability));
        assert_eq!(list(fault.packets.peers), "10.0.0.2, 10.0.0.3, 10.0.0.4, 10.0.0.5");
    }
}

#[test]
fn filters_take_one_item_or_a_list() {
    let fault = packet_fault(
        "kind = 'drop'; peer = ['leader', 'clients', 'fd00::/64']; port = [80, '90-99']; \
         protocol = 6; direction = 'in'; burst = 4; flap.on = '2ms'; flap.off = '1ms'",
    );
    assert_eq!(list(&fault.packets.peers), "10.0.0.2, 10.0.0.254, fd00::/64");
    let packets = fault.packets;
    assert_eq!(packets.ports, ["80", "90-99"].map(|ports| ports.parse().unwrap()));
    assert_eq!(packets.protocols, ["tcp".parse().unwrap()]);
    assert_eq!((packets.direction, packets.burst), (Direction::In, 4));
    assert_eq!(packets.flap, Some(Flap { on: 2_000_000, off: 1_000_000 }));
}

#[test]
fn each_named_partition_has_its_shape() {
    for (keys, targets, links, flaps) in [
        ("kind = 'halves'", 2, 12, false),
        ("kind = 'minority'; target = ['leader', 'n3']", 2, 12, false),
        ("kind = 'majority'", 2, 16, false),
        ("kind = 'bridge'", 1, 8, false),
        ("kind = 'ring'; flap = { on = '200ms', off = '1s' }", 5, 10, true),
        ("kind = 'one-way'; target = 'n1'", 1, 4, false),
        ("kind = 'flapping'; target = 'n1'", 1, 8, true),
    ] {
        let layout = layout(keys);
        let landfall_protocol::Fault::Packets(fault) = &layout.effects[0].fault else {
            panic!("{keys}")
        };
        assert_eq!(
            (layout.targets.len(), layout.links.len(), fault.packets.flap.is_some()),
            (targets, links, flaps),
            "{keys}"
        );
    }
    let senders = |way| {
        let links = layout(&format!("kind = 'one-way'; target = 'n1'{way}")).links;
        list(links.iter().map(|it| &it.from))
    };
    assert_eq!(["", "; direction = 'in'"].map(senders), ["n1, n1, n1, n1", "n2, n3, n4, n5"]);
}

#[test]
fn only_effects_that_take_a_detour_need_it() {
    let needs = |kind| fault(&format!("kind = '{kind}'; target = 'n1'")).action.needs.capabilities;
    assert_eq!([needs("drop"), needs("isolate")], [[Capability::Drop]; 2]);
    assert_eq!(needs("reset"), [Capability::Drop, Capability::Detour]);
}

#[test]
fn a_mistake_in_a_packet_fault_points_at_its_key() {
    for (keys, cause) in [
        ("!kind = 'delay'", "needs `by`"),
        ("kind = 'delay'; !bye = '1ms'", "`bye` has no meaning for delay"),
        ("kind = 'delay'; !by = '2h'; jitter = '1ms'", "cannot be held"),
        ("kind = 'delay'; by = '1ms'; !jitter = '2ms'", "jitter is longer"),
        ("kind = 'delay'; by = '1ms'; !queue = 0", "a queue of 0"),
        ("kind = 'reorder'; !probability = 1.0", "none is overtaken"),
        ("kind = 'bandwidth'; !rate = '10mbps'", "is not a rate"),
        ("kind = 'bandwidth'; !rate = 1000", "is not a rate"),
        ("kind = 'bandwidth'; !rate = '9bit'; queue = 5", "carries nothing"),
        ("kind = 'reset'; !protocol = 'udp'", "only TCP"),
        ("kind = 'drop'; port = 80; !protocol = 'icmp'", "have ports"),
        ("kind = 'drop'; !port = 70000", "is not a port"),
        ("kind = 'drop'; !port = []", "empty list"),
        ("kind = 'drop'; !probability = 30", "not a probability"),
        ("kind = 'drop'; !burst = 0", "a burst of 0"),
        ("kind = 'drop'; !direction = 'up'", "unknown variant `up`"),
        ("kind = 'drop'; !flap = '1s'", "a table such as"),
        ("kind = 'drop'; !flap = { on = '1s', off = '0s' }", "cannot flap that fast"),
        ("kind = 'drop'; !flap = { on = '5s', off = '1s' }", "never flap"),
        ("kind = 'drop'; !peer = 'n9'", "no node \"n9\""),
        ("kind = 'drop'; !peer = 'n1'", "named twice"),
        ("kind = 'drop'; !peer = '10.0.0.1:80'", "not an address"),
        ("!kind = 'drop'; cluster.nodes = 1", "no peers"),
        ("kind = 'drop'; !peer = 'clients'; cluster.network = 'loopback'", "only nodes"),
        ("kind = 'drop'; !peer = '127.0.0.2'; cluster.network = 'loopback'", "only nodes"),
        ("kind = 'drop'; !cluster.ip = 'v6'; cluster.network = 'loopback'", "one IPv6 address"),
    ] {
        assert_mistake(&format!("target = 'n1'; {keys}"), cause);
    }
}

#[test]
fn a_scenario_gets_volumes_if_the_cluster_or_a_fault_asks() {
    let size = |keys| {
        let plan = load(plan(&format!("target = 'n1'; {keys}")).as_bytes()).unwrap();
        plan.scenarios[0].volume.map(|spec| format!("{} {}", spec.filesystem, spec.size >> 20))
    };
    assert_eq!(size("kind = 'bit-flip'; path = '{data}/{name}.db'"), None);
    assert_eq!(size("kind = 'power-loss'").unwrap(), "journalled 1024");
    let limit = "kind = 'limit'; iops = 5; cluster.volume = { size = '2GiB' }";
    assert_eq!(size(limit).unwrap(), "ext4 2048");
    let asked = "kind = 'kill'; cluster.volume = { filesystem = 'xfs', size = '400MiB' }";
    assert_eq!(size(asked).unwrap(), "xfs 400");
}

#[test]
fn a_mistake_in_a_disk_fault_points_at_its_key() {
    for (keys, cause) in [
        ("kind = 'power-loss'; !path = 'wal'", "no meaning for power-loss"),
        ("kind = 'power-loss'; !cluster.volume = { filesystem = 'zfs' }", "unknown variant `zfs`"),
        (
            "kind = 'power-loss'; !cluster.volume = { size = '1KiB' }",
            "bytes are too few for a volume",
        ),
        ("kind = 'power-loss'; !cluster.volume = { journal = '1KiB' }", "too few for a journal"),
        ("kind = 'power-loss'; !cluster.volume = { persistence = 'xfs' }", "unknown variant `xfs`"),
        (
            "kind = 'power-loss'; !cluster.volume = { filesystem = 'xfs', persistence = 'ext4' }",
            "takes no `persistence`",
        ),
        ("kind = 'lost-write'; !nth = 0", "is 0"),
        ("kind = 'writeback-failure'; !path = '[a'", "not a glob"),
        ("kind = 'power-loss'; !cluster.volume = 'xfs'", "a table such as"),
        ("!kind = 'disk-full'", "needs a `witness`"),
        ("!kind = 'bit-flip'", "needs `path`"),
        ("kind = 'bit-flip'; !path = '../n2/*'", "not a path within"),
        ("kind = 'bit-flip'; !path = '{nmae}.db'", "no placeholder"),
        ("kind = 'bit-flip'; path = '*'; !block = 4096", "no meaning for bit-flip"),
        ("kind = 'truncate'; path = '*'; !offset = -1", "not a number of bytes"),
        ("kind = 'truncate'; path = '*'; offset = 1; !count = 2", "one offset cannot be 2"),
        ("kind = 'torn-block'; path = '*'; !block = 512", "cannot have 512 bytes"),
    ] {
        assert_mistake(&format!("target = 'n1'; {keys}"), cause);
    }
}

#[test]
fn a_mistake_in_a_partition_points_at_its_key() {
    for (keys, cause) in [
        ("!kind = 'ring'; cluster.nodes = 3", "too few"),
        ("!kind = 'minority'; cluster.nodes = 2", "too few"),
        ("kind = 'ring'; !target = 'n1'", "no meaning for ring"),
        ("kind = 'halves'; !target = ['n1', 'n2', 'n3']", "no room for 3"),
        ("kind = 'one-way'; !target = 'all'", "no room for 5"),
        ("!kind = 'one-way'", "needs `target`"),
        ("kind = 'one-way'; target = 'n1'; !direction = 'both'", "unknown variant `both`"),
        ("kind = 'halves'; !probability = 0.5", "no meaning for halves"),
        ("kind = 'halves'; !for = '100ms'", "so short a partition"),
        ("kind = 'halves'; !flap = { on = '50ms', off = '1s' }", "on so briefly"),
        ("!kind = 'flapping'; target = 'n1'; for = '1s'", "never flap"),
        ("!kind = 'partition'", "`groups` or `links`"),
        ("kind = 'partition'; !groups = [['n1', 'n2']]", "two or more groups"),
        ("kind = 'partition'; groups = ['n1', 'n2']; !links = 'n1 -> n2'", "either"),
        ("kind = 'partition'; !links = ['n1 - n2']", "is not a link"),
        ("kind = 'partition'; !links = ['n1 -> n6']", "no node \"n6\""),
        ("kind = 'partition'; !links = ['all <-> others']", "named twice"),
    ] {
        assert_mistake(keys, cause);
    }
}

#[test]
fn a_fault_that_could_not_be_what_its_name_says_is_refused() {
    assert_mistake("kind = 'delay'; target = 'n1'; !by = '5s'", "held for the whole delay");
    let flap = "!flap = { on = '1s', off = '4s' }";
    assert_mistake(&format!("kind = 'flapping'; target = 'n1'; {flap}"), "never flap");
    assert_mistake(
        "kind = 'ring'; cluster.network = 'loopback'; !cluster.nodes = 17",
        "at most 16",
    );
}

#[test]
fn each_mistake_in_a_fault_on_processes_points_at_its_key() {
    for (keys, cause) in [
        ("kind = 'stop'; !signal = 'TREM'", "no signal \"TREM\""),
        ("kind = 'stop'; !grace = '0s'", "`grace` is zero"),
        ("kind = 'stop'; !grace = '6s'", "before its grace is over"),
        ("kind = 'restart'; !for = '1s'", "there is neither"),
        ("kind = 'restart'; !grace = '1s'", "a restart that kills"),
        ("kind = 'restart'; !start = []", "names no program"),
        ("kind = 'restart'; !start = ['x', '{nmae}']", "no placeholder {nmae}"),
        ("kind = 'restart'; !env = { 'A=B' = 'c' }", "cannot name a variable"),
        ("kind = 'rolling-restart'; !for = '1s'", "has no meaning"),
        ("!kind = 'limit'", "needs `cpu`, `memory`, `io` or `iops`"),
        ("kind = 'limit'; cpu = '5%'; !iops = 9", "one resource"),
        ("kind = 'limit'; !cpu = '0.1%'", "out of range"),
        ("kind = 'limit'; !memory = 64", "not a size"),
        ("kind = 'limit'; cpu = '5%'; !path = 'x'", "has no path"),
        ("!kind = 'command'; run = ['true']", "needs a `witness`"),
        ("kind = 'command'; run = ['true']; !witness = []", "is an empty list"),
        ("kind = 'pause'; !witness = { log = 'x', on = 'command' }", "of a `command` fault"),
    ] {
        assert_mistake(&format!("target = 'n1'; {keys}"), cause);
    }
}

#[test]
fn only_a_fault_after_another_can_be_in_its_recovery_and_on_the_same_nodes() {
    assert_mistake("kind = 'kill'; target = 'n1'; !at = 'recovery'", "no fault of the workload");
    assert_mistake("kind = 'kill'; !target = 'same'", "only a fault that follows");
    assert_mistake("kind = 'kill'; at = 'start-up'; !target = 'same'", "only a fault that follows");
    assert_mistake("kind = 'kill'; target = 'leader'; !at = 'start-up'", "no node leads");
    let relaunch = "kind = 'restart'; target = 'n1'; env.A = 'b'; !at = 'start-up'";
    assert_mistake(relaunch, "nothing to restart");
    let second = "[[scenario.fault]]\nkind = 'pause'\ntarget = 'same'\nat = 'recovery'\nfor = '1m'";
    let after = |keys| load((plan(keys) + second).as_bytes());
    let faults = &after("kind = 'kill'; target = 'n1'").unwrap().scenarios[0].faults;
    assert_eq!((faults[1].moment, faults[1].at), (Moment::Recovery, Duration::from_secs(6)));
    assert!(after("kind = 'kill'; target = 'n1'; at = 'start-up'").is_err());
}

fn inject(flags: &str) -> anyhow::Result<Injection> {
    let command = clap::Command::new("inject").subcommands(Kind::subcommands());
    command.clone().debug_assert();
    let matches = command.try_get_matches_from(["inject"].into_iter().chain(flags.split(' ')))?;
    let (name, own) = matches.subcommand().unwrap();
    Kind::injection(name, own, &idle(Cluster::default()))
}

#[test]
fn flags_and_keys_give_the_same_effect() {
    // A run draws its seeds, and names its peers.
    let drawn = regex::Regex::new(r"seed: \d+|peers: \[.*?\]").unwrap();
    for (keys, flags) in [
        (
            "kind = 'fail'; syscall = 'write'; errno = 'EIO'; run = true",
            "fail --pid 2 --for 5s --syscall write --errno EIO --run",
        ),
        (
            "kind = 'fail'; syscall = 'sync'; errno = 5; run = false",
            "fail --pid 2 --for 5s --syscall sync --errno 5 --skip",
        ),
        ("kind = 'lie'; nth = 2; path = '*.wal'", "lie --pid 2 --for 5s --nth 2 --path *.wal"),
        (
            "kind = 'loss'; port = [1, '3-4']; burst = 2",
            "loss --pid 2 --for 5s --port 1,3-4 --burst 2",
        ),
        (
            "kind = 'torn-block'; path = 'a'; block = '8KiB'",
            "torn-block --folder . --for 5s --path a --block 8192",
        ),
        (
            "kind = 'clock'; offset = '-1h'; rate = 2",
            "clock --pid 2 --for 5s --offset -1h --rate 2",
        ),
        ("kind = 'limit'; memory = '2MiB'", "limit --pid 2 --for 5s --memory 2MiB"),
        ("kind = 'stop'; signal = 'INT'; grace = '1s'", "stop --pid 2 --signal INT --grace 1s"),
    ] {
        let injected = inject(flags).unwrap().layout;
        let [injected, planned] = [injected, layout(&format!("target = 'n1'; {keys}"))]
            .map(|it| drawn.replace_all(&format!("{:?}", it.effects[0].fault), "").into_owned());
        assert_eq!(injected, planned);
    }
}

#[test]
fn inject_requires_syscalls_takes_a_stop_without_grace_and_has_one_help() {
    for (flags, wanted) in [
        ("fail --pid 2 --for 1s --errno EIO", "--syscall <NAME>"),
        ("slow --pid 2 --for 1s --by 1s", "--syscall <NAME>"),
        ("drop --help", " Print help\n"),
        ("clock --help", " Print help\n"),
    ] {
        assert!(inject(flags).err().unwrap().to_string().contains(wanted), "{flags}");
    }
    assert!(inject("stop --pid 2 --grace 0s").unwrap().lasts.is_zero());
}

#[test]
fn a_table_that_is_no_fault_is_shown_at_its_own_line() {
    let (head, _) = PLAN.split_once("[[scenario.fault]]").unwrap();
    for (line, cause) in [
        ("'kill'", "expected a table with the fault's `kind`"),
        ("{ at = '1s' }", "missing field `kind`"),
        ("{ kind = 3 }", "unknown variant `3`"),
        ("{ kind = 'kill', zz = 1, aa = 2 }", "`zz` has no meaning"),
    ] {
        let error =
            load(format!("{head}fault = [\n{line}\n]").as_bytes()).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(line), "{error}");
    }
}

#[test]
fn a_restart_is_a_series_of_steps() {
    let steps = |keys: &str| {
        let Layout { effects, steps, .. } = layout(keys);
        let tell = |Effect { node, fault, .. }: &Effect| match fault {
            landfall_protocol::Fault::Relaunch(launch) => {
                format!("{node} {}", launch.program.display())
            }
            other => format!("{node} {:.4}", format!("{other:?}")),
        };
        let told = [Step::Run(effects)].into_iter().chain(steps).map(|step| match step {
            Step::Run(effects) => list(effects.iter().map(tell)),
            Step::AwaitPlannedEnd => "end".into(),
            Step::Elect(node) => format!("{node} leads"),
            Step::AwaitService(node, _) => format!("{node} serves"),
        });
        joined(told, "; ")
    };
    assert_eq!(
        steps("kind = 'restart'; target = ['n3', 'leader']; start = ['new']"),
        "n3 new, n2 new; end; n3 old, n2 old"
    );
    let rolling =
        steps("kind = 'rolling-restart'; target = ['n3', 'leader']; graceful = true; # for =");
    assert_eq!(rolling, "n3 Stop; n3 Star; n3 serves; n2 Stop; n2 Star; n2 serves");
}
