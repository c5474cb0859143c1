#[path = "../../../fuzz/seed.rs"]
mod seed;

use std::{fs, time::Duration};

use landfall_protocol::LabNode;

use super::*;
use crate::{
    base::{Purpose, Tier},
    store::load_plan,
};

pub const PLAN: &str = r#"format = 1

[cluster]
nodes = 3
peer = "{name}={host}:1"
start = ["db", "--dir={data}", "{peers}"]

[[claim]]
id = "C1"
category = "safety"
text = "Reads are fresh."

[[scenario]]
id = "S1"
name = "isolation"
falsifies = ["C1"]
workload = { driver = "etcd", model = "register", clients = 8 }
checkers = ["linearizable"]
budget.smoke = { duration = "12s", seeds = 1 }
budget.hardening = { duration = "12s", seeds = 3 }

[[scenario.fault]]
kind = "isolate"
target = "leader"
at = "2s"
for = "5s"
witness = { log = "became leader", on = "others", within = "5s" }
"#;

pub fn parsed(text: &str) -> Plan {
    seed::offer(text.as_bytes());
    Plan::parse(text, Path::new("/plans")).unwrap()
}

pub fn refusal(text: &str) -> String {
    format!("{:?}", Plan::parse(text, Path::new("/plans")).err().expect(text))
}

fn arguments_of(Scenario { cluster, .. }: &Scenario, node: &str) -> Vec<String> {
    let (nodes, node) = (lab_nodes(), &node.into());
    let around = crate::cluster::Surroundings::new(&nodes, &cluster.nodes);
    cluster.role_of(node).start[1..].iter().map(|word| cluster.fill(word, around, node)).collect()
}

pub fn lab_nodes() -> Vec<LabNode> {
    some_lab_nodes(3)
}

pub fn some_lab_nodes(count: u8) -> Vec<LabNode> {
    let node = |number: u8| LabNode {
        name: format!("n{number}"),
        ipv4: Some([10, 0, 0, number].into()),
        ipv6: Some([0xfd00, 0, 0, 0, 0, 0, 0, number.into()].into()),
        addresses: vec![[10, 0, 0, number].into()],
        data: format!("/data/n{number}").into(),
    };
    (1..=count).map(node).collect()
}

pub fn load(bytes: &[u8]) -> Result<Plan> {
    seed::offer(bytes);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    load_plan(file.path())
}

#[test]
fn a_command_line_is_filled_in_for_each_node_and_family() {
    let arguments = |text: &str| arguments_of(&parsed(text).scenarios[0], "n2");
    assert_eq!(arguments(PLAN), ["--dir=/data/n2", "n1=10.0.0.1:1,n2=10.0.0.2:1,n3=10.0.0.3:1"]);
    let ipv6 = PLAN.replace("nodes = 3", "nodes = 3\nip = \"v6\"");
    assert_eq!(arguments(&ipv6)[1], "n1=[fd00::1]:1,n2=[fd00::2]:1,n3=[fd00::3]:1");
}

#[test]
fn a_missing_tier_falls_back_to_the_highest_below_it() {
    let (tier, budget) = parsed(PLAN).scenarios[0].budgets.up_to(Tier::Release);
    assert_eq!((tier, budget.seeds), (Tier::Hardening, 3));
}

#[test]
fn each_mistake_names_its_line_and_its_cause() {
    let fail = "kind = \"fail\"\nsyscall = \"fsync\"\nerrno = \"EOI\"";
    for (right, wrong, line, cause) in [
        ("format = 1", "format = 2\nnew_key = 1", 1, "format 1, not 2"),
        ("format = 1", "", 1, "gives no format"),
        ("nodes = 3", "nodes = 0", 4, "nodes cannot be 0"),
        ("nodes = 3", "nodes = 1", 23, "no links to cut"),
        ("{data}", "{dta}", 6, "no placeholder {dta}"),
        ("{name}=", "{peers}=", 5, "no placeholder {peers}"),
        ("\"S1\"", "\"../S1\"", 14, "cannot be an id"),
        ("[\"C1\"]", "[\"C9\"]", 16, "no claim \"C9\""),
        ("clients = 8", "client = 8", 17, "unknown field `client`"),
        ("\"etcd\"", "\"zk\"", 17, "no driver \"zk\""),
        ("clients = 8", "options = { reads = \"fast\" }", 17, "unknown variant `fast`"),
        ("\"linearizable\"", "\"bounds\"", 18, "cannot be judged as bounds"),
        ("[\"linearizable\"]", "[]", 18, "could never fail"),
        ("\"12s\", seeds = 3", "\"9s\", seeds = 3", 20, "smaller than the smoke budget"),
        ("\"isolation\"", "\"x\"\nexpect = { verdict = \"FAIL-reproducible\" }", 16, "an anomaly"),
        (
            "\"isolation\"",
            "\"x\"\nexpect = { verdict = \"FAIL-reproducible\", anomaly = \"stale_read\" }",
            16,
            "no anomaly",
        ),
        (
            "checkers =",
            "oracle = [{ kind = 'slo', throughput = 400 }]\ncheckers =",
            18,
            "send only 400",
        ),
        ("8 }", "8, skew = 1.0 }\noracle = [{ kind = 'fairness', by = 'key' }]", 18, "keys alike"),
        ("clients = 8", "rate = \"fast\"", 17, "rate cannot be fast"),
        ("clients = 8", "mix = { read = 1, cas = 1 }", 17, "without both read and write"),
        ("\"register\"", "\"queue\"", 17, "has no queue workload"),
        (
            "budget.hardening =",
            "budget.release = 'TBD'\nbudget.hardening =",
            20,
            "no release budget",
        ),
        ("checkers =", "settled.R3 = 'I saw it.'\ncheckers =", 18, "no reason can settle R3"),
        ("checkers =", "closes = ['H1']\ncheckers =", 18, "no hypothesis"),
        ("checkers =", "oracle = [{ kind = 'slo', p99 = '1s' }]\ncheckers =", 18, "times out"),
        (
            "checkers =",
            "oracle = [{ kind = 'log', forbid = '(' }]\ncheckers =",
            18,
            "unclosed group",
        ),
        (
            "checkers =",
            "oracle = [{ kind = 'exits', p99 = 1 }]\ncheckers =",
            18,
            "no meaning for exits",
        ),
        ("checkers =", "arm = [{ id = 'a' }, { id = 'A' }]\ncheckers =", 18, "used twice"),
        ("\"isolate\"", "\"isolat\"", 23, "unknown variant `isolat`"),
        ("kind = \"isolate\"", fail, 25, "\"EOI\" is not an errno"),
        ("\"leader\"", "\"n4\"", 24, "no node \"n4\""),
        ("at = \"2s\"", "at = 2", 25, "a string with a unit"),
        ("at = \"2s\"", "at = \"7s\"", 25, "does not end before"),
        ("at = \"2s\"", "at = \"2s\"\nerrno = \"EIO\"", 26, "`errno` has no meaning for isolate"),
        ("for = \"5s\"", "", 23, "needs `for`"),
        ("within =", "wihtin =", 27, "unknown field `wihtin`"),
        ("\"became leader\"", "\"\"", 27, "a witness is either"),
    ] {
        assert!(PLAN.contains(right), "{right}");
        let error = load(PLAN.replacen(right, wrong, 1).as_bytes()).err().expect(wrong).to_string();
        assert!(error.contains(&format!(":{line}:")) && error.contains(cause), "{wrong}: {error}");
    }
}

#[test]
fn every_node_gets_a_writer_and_a_reader() {
    let clients =
        |text: &str| parsed(&PLAN.replace("clients = 8", text)).scenarios[0].workload.clients;
    assert_eq!(["clients = 1", "keys = 1", "clients = 7"].map(clients), [6, 6, 7]);
}

#[test]
fn a_scenario_cannot_share_its_id() {
    let again = PLAN[PLAN.find("[[scenario]]").unwrap()..].replace("S1", "s1");
    let error = load(format!("{PLAN}{again}").as_bytes()).err().unwrap();
    assert!(error.to_string().contains("used twice"), "{error}");
}

#[test]
fn however_a_plan_was_saved_it_reads_the_same() {
    let windows = format!("\u{feff}{}", PLAN.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        let plan = load(bytes).unwrap();
        assert_eq!(plan.text, PLAN);
        assert_eq!(plan.scenarios[0].faults[0].lasts, Duration::from_secs(5));
    }
}

#[test]
fn the_examples_are_valid_plans() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let plans =
        ["etcd", "nats", "postgres", "redis", "stdio"].map(|system| format!("{system}/plan"));
    for name in plans.iter().map(String::as_str).chain(["etcd/network", "etcd/release"]) {
        let bytes = fs::read(folder.join(name).with_extension("toml")).unwrap();
        seed::offer(&bytes);
        assert!(fuzzing::exercise(&bytes, name).unwrap().scenarios.len() > 1);
    }
}

#[test]
fn an_endless_file_is_refused() {
    let error = load_plan(Path::new("/dev/zero")).err().unwrap();
    assert_eq!(error.to_string(), "/dev/zero is over 1 MiB");
}

#[test]
fn a_markdown_plan_is_its_marked_blocks_and_keeps_its_line_numbers() {
    let load = |toml: &str| {
        let (head, rest) = toml.split_at(toml.find("[[claim]]").unwrap());
        let text = format!(
            "# Plan\n```toml landfall\n{head}```\n```toml\nx = 1\n```\n~~~ toml landfall\n{rest}~~~"
        );
        let file = tempfile::NamedTempFile::with_suffix(".md").unwrap();
        seed::offer(text.as_bytes());
        fs::write(&file, text).unwrap();
        load_plan(file.path())
    };
    assert_eq!(load(PLAN).unwrap().scenarios[0].faults.len(), 1);
    let error = load(&PLAN.replace("\"leader\"", "\"n4\"")).err().unwrap().to_string();
    assert!(error.contains(".md:31:"), "{error}");
}

#[test]
fn an_arm_builds_on_its_scenario_and_that_on_the_plan() {
    let keys = "cluster = { arguments = ['-a'], nodes = 5 }\n\
        arm = [{ id = 'x', cluster.arguments = ['{folder}'], workload.keys = 9 }, { id = 'y', cluster.nodes = 3 }]";
    let plan = parsed(&PLAN.replace("checkers =", &format!("{keys}\ncheckers =")));
    let [x, y] = &plan.scenarios[..] else { panic!() };
    assert_eq!(
        (&*x.id, x.workload.keys, y.workload.keys, &x.arm_sizes[..]),
        ("S1/x", 9, 4, &[5, 3][..])
    );
    assert_eq!(arguments_of(x, "n1")[2..], ["-a", "/plans"]);
    assert_eq!(plan.select(&["S1".into()]).unwrap(), ["S1/x", "S1/y"]);
}

#[test]
fn random_faults_follow_the_seed_and_keep_apart() {
    let keys = "random.gap = ['1s', '2s']\nrandom.fault = [\
        { kind = 'pause', target = 'random', for = '1s' }, { kind = 'kill', target = 'leader', for = '500ms' }]";
    let scenario =
        parsed(&PLAN.replace("checkers =", &format!("{keys}\ncheckers ="))).scenarios.remove(0);
    let (random, hour) = (scenario.random.as_ref().unwrap(), Duration::from_hours(1));
    for seed in 0..20 {
        let draws = random.draw(seed, hour);
        assert!(
            draws != random.draw(seed + 1, hour) && draws.starts_with(&random.draw(seed, hour / 2))
        );
        assert!(draws.chunks_exact(2).all(|pair| pair[0].choice != pair[1].choice));
        let faults = scenario.as_run(Purpose::Seed, &draws).faults;
        let gap = Duration::from_secs(1);
        assert!(faults.windows(2).all(|pair| pair[0].latest_end() + gap <= pair[1].at));
        assert!(faults.last().unwrap().latest_end() < hour);
    }
}
