//! What a packet that matches no rule costs, as the rules grow in number.

use anyhow::{Result, ensure};

use crate::{
    agent::Agent,
    network::{
        classifier::Hook,
        link::{FAR, Family, LISTED, Link, listed_peers},
        nft, tcp, udp,
    },
    rounds::interleave,
    table::{Bound, GIGABITS, NANOSECONDS, Row},
};

const MANY: u16 = 1_000;
const HOOKS: [Hook; 2] = [Hook::Out, Hook::In];

pub fn measure(agent: &Agent) -> Result<Vec<Row>> {
    let mut rows = programs_alone(agent, Family::IPv4)?;
    rows.extend(programs_alone(agent, Family::IPv6)?);
    rows.extend(beside_nftables(agent)?);
    Ok(rows)
}

fn programs_alone(agent: &Agent, family: Family) -> Result<Vec<Row>> {
    let (one, many, idle) = (Link::new()?, Link::new()?, Link::new()?);
    let faults = [
        (&one, agent.arm_drop(&one, &listed_peers(family, 1))?),
        (&many, agent.arm_drop(&many, &listed_peers(family, MANY))?),
    ];
    let mut rows = Vec::new();
    for hook in HOOKS {
        let [one, many, floor] = interleave(21, [&one, &many, &idle], |link| {
            if std::ptr::eq(*link, &idle) {
                // Between faults the program returns at once, which shows the test run's own cost.
                agent.heal(agent.arm_drop(link, &listed_peers(family, 1))?)?;
            }
            hook.run(link, family, FAR, 500_000)
        })?;
        let name = |rules| format!("`{}`, {family:?} TCP, {rules}", hook.program_name());
        rows.extend([
            Row::new(name("1 rule"), one, NANOSECONDS)
                .beside("no fault", floor)
                .target(Bound::Under(50.0)),
            Row::new(name("1,000 rules"), many, NANOSECONDS)
                .beside("1 rule", one)
                .ratio_target(Bound::AtMost(1.5)),
        ]);
    }
    // A frame or a context that the programs ignored would be fast for the wrong reason.
    for (link, fault) in faults {
        for hook in HOOKS {
            hook.run(link, family, LISTED, 1)?;
        }
        let landed = agent.heal(fault)?.landed;
        ensure!(landed == 2, "{landed} test frames were dropped, rather than a listed peer's two");
    }
    Ok(rows)
}

fn beside_nftables(agent: &Agent) -> Result<Vec<Row>> {
    let (one_peer, many_peers) = (listed_peers(Family::IPv4, 1), listed_peers(Family::IPv4, MANY));
    let (bare, one, many) = (Link::new()?, Link::new()?, Link::new()?);
    let faults =
        [(&one, agent.arm_drop(&one, &one_peer)?), (&many, agent.arm_drop(&many, &many_peers)?)];
    let nft_one = nft::link_with(&nft::add_rules(&one_peer))?;
    let nft_many = nft::link_with(&nft::add_rules(&many_peers))?;
    let nft_set = nft::link_with(&nft::add_set(&many_peers))?;

    let links = [&bare, &one, &many, &nft_one, &nft_many, &nft_set];
    let [bare_cost, costs @ ..] = interleave(61, links, |link| udp::cost(link))?;
    let [_, hooked @ ..] = links;
    let speeds = interleave(15, hooked, |link| tcp::throughput(link))?;
    for (link, fault) in faults {
        agent.heal_idle_drop(link, fault)?;
    }
    [nft_one, nft_many, nft_set].iter().try_for_each(Link::ensure_dropping)?;

    let added = format!("Added to a UDP packet's {bare_cost:.0} ns");
    let measures =
        [(&*added, costs.map(|cost| cost - bare_cost), NANOSECONDS), ("TCP", speeds, GIGABITS)];
    let rows = measures.map(|(measure, [one, many, nft_one, nft_many, nft_set], unit)| {
        let row = |rules, figure| Row::new(format!("{measure}, {rules}"), figure, unit);
        [
            row("1 rule", one).beside("nftables", nft_one),
            row("1,000 rules", many).beside("nftables", nft_many),
            row("1,000 rules", many).beside("an nftables set", nft_set),
        ]
    });
    Ok(rows.into_iter().flatten().collect())
}
