//! How long it takes to put a drop in force and to take it away again.

use anyhow::Result;

use crate::{
    agent::Agent,
    network::{
        link::{Family, Link, listed_peers},
        nft,
    },
    rounds::{interleave, seconds},
    table::{Bound, MILLISECONDS, Row},
};

enum Tool {
    Landfall,
    Nft,
}

pub fn measure(agent: &Agent) -> Result<Vec<Row>> {
    let peers = listed_peers(Family::IPv4, 1);
    let add_rules = nft::add_rules(&peers);
    let cycle = |link: &Link| seconds(|| agent.heal(agent.arm_drop(link, &peers)?).map(drop));
    let nft_cycle = |link: &Link, add, remove| Ok(nft::time(link, add)? + nft::time(link, remove)?);

    // An untimed cycle shows that both do the job, and leaves the engine and the table in place.
    let (hooked, with_table) = (Link::new()?, nft::link_with("")?);
    agent.heal_idle_drop(&hooked, agent.arm_drop(&hooked, &peers)?)?;
    hooked.ensure_connected()?;
    nft::time(&with_table, &add_rules)?;
    with_table.ensure_dropping()?;
    nft::time(&with_table, nft::REMOVE_RULES)?;
    with_table.ensure_connected()?;

    let warm = interleave(101, [Tool::Landfall, Tool::Nft], |tool| match tool {
        Tool::Landfall => cycle(&hooked),
        Tool::Nft => nft_cycle(&with_table, &add_rules, nft::REMOVE_RULES),
    })?;
    let add_all = nft::ADD_TABLE.to_owned() + &add_rules;
    let cold = interleave(9, [Tool::Landfall, Tool::Nft], |tool| match tool {
        Tool::Landfall => cycle(&Link::new()?),
        Tool::Nft => nft_cycle(&Link::new()?, &add_all, nft::REMOVE_TABLE),
    })?;

    let row = |measure, [ours, theirs]: [f64; 2]| {
        Row::new(measure, ours * 1e3, MILLISECONDS).speedup_over("`nft`", theirs * 1e3)
    };
    Ok(vec![
        row("Prepare, arm and heal", warm).ratio_target(Bound::AtLeast(20.0)),
        row("The same, as a namespace's first fault", cold),
    ])
}
