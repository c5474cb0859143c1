//! `landfall observe`

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use landfall_protocol::{FileUse, Nanos, PeerUse, SyscallUse};

use super::{Output, agent_options::AgentOptions, outcome::Outcome};
use crate::{
    agents::{Fleet, Observers},
    base::{
        parse_duration,
        text::{breakdown, columns, seconds},
    },
    facts::Observed,
    faults::Owner,
    runtime::{interrupt, note, print},
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Owner,
    /// How long. Ctrl-C ends it sooner
    #[arg(long = "for", value_parser = parse_duration, default_value = "10s", value_name = "TIME")]
    span: Duration,
    #[command(flatten)]
    agent: AgentOptions,
}

pub fn run(arguments: Arguments, output: Output) -> Result<Outcome> {
    let target = arguments.target.target()?;
    interrupt::listen()?;
    let hosts = arguments.agent.hosts_for(&Vec::from_iter(target.pod().cloned()))?;
    let fleet = Fleet::of(&hosts, output.verbose)?;
    let observers = Observers::start(&fleet, vec![(target.to_string().into(), target)])?;
    note("observing");
    fleet.sleep(arguments.span);
    let observed = observers.finish()?.pop().context("the agent gave no evidence")?;
    if output.json {
        print(serde_json::to_value(&observed)?);
    } else {
        print(tables(&observed));
    }
    Ok(Outcome::holds_if(observed.gaps.is_empty()))
}

fn tables(Observed { target, span, observation, gaps, caveats }: &Observed) -> String {
    let syscall = |SyscallUse { name, calls, errors, total, p50, p99, longest }: &SyscallUse| {
        let [total, p50, p99, longest] = [total, p50, p99, longest].map(|span| time(*span));
        [name.clone(), calls.to_string(), total, p50, p99, longest, breakdown(errors)]
    };
    let file = |FileUse { path, writes, bytes, syncs, sync_time }: &FileUse| {
        let mean = sync_time.checked_div(*syncs).map(time).unwrap_or_default();
        [writes.to_string(), bytes.to_string(), syncs.to_string(), mean, path.clone()]
    };
    let peer = |one: &PeerUse| {
        let [a, b, c, d] =
            [one.sent_packets, one.sent_bytes, one.received_packets, one.received_bytes]
                .map(|count| count.to_string());
        [one.peer.clone(), a, b, c, d]
    };
    let calls = ["SYSCALL", "CALLS", "TOTAL", "P50", "P99", "LONGEST", "ERRORS"];
    let files = ["WRITES", "BYTES", "SYNCS", "MEAN SYNC", "FILE"];
    let peers = ["PEER", "PACKETS OUT", "BYTES OUT", "PACKETS IN", "BYTES IN"];
    let bypasses = observation.bypasses.iter().flatten();
    let remarks = bypasses
        .map(|bypass| format!("Past the syscalls: {bypass}."))
        .chain(gaps.iter().map(|gap| format!("Incomplete: {gap}.")))
        .chain(caveats.iter().cloned());
    let sections = [
        format!("{target}, for {}", seconds(*span)),
        table(calls, observation.syscalls.iter().map(syscall), "No syscall."),
        table(files, observation.files.iter().map(file), "No file written or synced."),
        table(peers, observation.peers.iter().map(peer), "No packet."),
        Vec::from_iter(remarks).join("\n"),
    ];
    sections.join("\n\n").trim_end().into()
}

fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
    if rows.len() == 1 { if_empty.into() } else { columns(&rows).trim_end().into() }
}

fn time(span: Nanos) -> String {
    format!("{:.1?}", Duration::from_nanos(span))
}
