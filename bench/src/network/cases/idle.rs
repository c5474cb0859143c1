//! What an armed fault costs the traffic that it does not match.

use anyhow::Result;

use crate::{
    agent::Agent,
    network::{
        link::{Family, Link, listed_peers},
        tcp,
    },
    rounds::interleave,
    table::{Bound, GIGABITS, Row},
};

pub fn measure(agent: &Agent) -> Result<Vec<Row>> {
    // Hooks outlast a heal, so a bare link never had a hook. Two bare links show the noise.
    let (hooked, bare, second_bare) = (Link::new()?, Link::new()?, Link::new()?);
    let fault = agent.arm_drop(&hooked, &listed_peers(Family::IPv4, 1))?;
    let [ours, bare, second_bare] =
        interleave(41, [&hooked, &bare, &second_bare], |link| tcp::throughput(link))?;
    agent.heal_idle_drop(&hooked, fault)?;
    Ok(vec![
        Row::new("TCP, no rule matching", ours, GIGABITS)
            .beside("bare", bare)
            .ratio_target(Bound::AtLeast(0.97)),
        Row::new("TCP, a second bare link (the noise)", second_bare, GIGABITS).beside("bare", bare),
    ])
}
