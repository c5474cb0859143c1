//! The write throughput of three etcd nodes in a lab, with the same thing done to each.

use std::{
    env,
    fs::File,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use landfall_checker::Model;
use landfall_drivers::{Client, Endpoint, Request};
use landfall_protocol::{
    Evidence, Fault, Lab, LabNetwork, LabNode, Launch, PacketEffect, PacketSelection, Target,
};
use landfall_testkit::{eventually, network::on_new_thread};
use nix::sched::{CloneFlags, setns};
use serde_json::json;

use super::fail_syncs;
use crate::{
    agent::Agent,
    rounds::interleave,
    table::{A_SECOND, Bound, Row},
};

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const CLIENTS: usize = 12;
const ROUNDS: usize = 41;
const ROUND: Duration = Duration::from_millis(500);

pub fn measure(agent: &Agent) -> Result<Vec<Row>> {
    let lab = agent.connection.create_lab(NODES.map(String::from).into(), LabNetwork::Bridge)?;
    for node in &lab.nodes {
        agent.connection.start_node(&node.name, Some(launch(node, &lab)?))?;
    }
    let observing = vec![Fault::Observe, PacketEffect::Observe.on(PacketSelection::default())];
    let subjects = [vec![], vec![], observing, vec![fail_syncs(Some("*.elsewhere"))]];
    let [bare, again, observed, armed] = on_new_thread(|| {
        setns(File::open(&lab.client_netns)?, CloneFlags::CLONE_NEWNET)?;
        let mut clients = connect(&lab)?;
        interleave(ROUNDS, subjects, |faults| under(agent, faults, &mut clients))
    })?;
    agent.connection.destroy_lab()?;

    let row = |measure, rate| Row::new(measure, rate, A_SECOND).beside("bare", bare);
    Ok(vec![
        row("etcd's writes, while observed", observed).ratio_target(Bound::AtLeast(0.95)),
        row("Under a sync fault on another path", armed).ratio_target(Bound::AtLeast(0.95)),
        row("Bare again, which shows the noise", again),
    ])
}

fn launch(node: &LabNode, lab: &Lab) -> Result<Launch> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let program = env::split_paths(&folders).map(|it| it.join("etcd")).find(|it| it.is_file());
    let url = |node: &LabNode, port| format!("http://{}:{port}", node.addresses[0]);
    let peers = Vec::from_iter(lab.nodes.iter().map(|it| format!("{}={}", it.name, url(it, 2380))));
    let arguments = vec![
        format!("--name={}", node.name),
        format!("--data-dir={}", node.data.display()),
        format!("--initial-cluster={}", peers.join(",")),
        format!("--listen-peer-urls={}", url(node, 2380)),
        format!("--initial-advertise-peer-urls={}", url(node, 2380)),
        format!("--listen-client-urls={}", url(node, 2379)),
        format!("--advertise-client-urls={}", url(node, 2379)),
    ];
    Ok(Launch { program: program.context("no etcd")?, arguments, ..Launch::default() })
}

fn connect(lab: &Lab) -> Result<Vec<Box<dyn Client>>> {
    let driver = landfall_drivers::by_name("etcd", json!({}), Model::Register)?;
    let connect = |node: &LabNode| {
        let mut client = driver.client(&Endpoint::alone(node.addresses[0], Duration::from_secs(5)));
        eventually("etcd answers", || client.ready().is_ok());
        client
    };
    Ok(lab.nodes.iter().cycle().take(CLIENTS).map(connect).collect())
}

fn under(agent: &Agent, faults: &[Fault], clients: &mut [Box<dyn Client>]) -> Result<f64> {
    let mut armed = Vec::new();
    for (node, fault) in NODES.iter().flat_map(|node| faults.iter().map(move |it| (node, it))) {
        armed.push(agent.arm_on(Target::Node((*node).into()), fault.clone())?);
    }
    let rate = write(clients)?;
    for fault in armed {
        let Evidence { landed, seen_instead, observation, .. } = agent.heal(fault)?;
        let saw_work = observation.is_some_and(|it| it.files.len() + it.peers.len() > 0)
            || seen_instead.iter().any(|line| line.ends_with(".wal"));
        ensure!(saw_work && landed == 0, "a fault was not idle, or not in force");
    }
    Ok(rate)
}

fn write(clients: &mut [Box<dyn Client>]) -> Result<f64> {
    let began = Instant::now();
    let write = |(client, index): (&mut Box<dyn Client>, usize)| {
        let request =
            Request { op_type: "write".into(), key: format!("k{index}"), input: json!(index) };
        let mut writes = 0;
        while began.elapsed() < ROUND {
            client.call(&request).map_err(|error| anyhow!(error.message))?;
            writes += 1;
        }
        Ok(writes)
    };
    let writes: Result<u32> = thread::scope(|scope| {
        let threads =
            Vec::from_iter(clients.iter_mut().zip(0..).map(|it| scope.spawn(move || write(it))));
        threads.into_iter().map(|thread| thread.join().expect("a client does not panic")).sum()
    });
    Ok(f64::from(writes?) / began.elapsed().as_secs_f64())
}
