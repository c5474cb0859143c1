//! How exact a delay is, and how much traffic it carries.

use std::{net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use landfall_protocol::{Direction, Evidence, PacketEffect, PacketSelection, nanos};

use crate::{
    agent::Agent,
    network::{
        link::{FAR, Link},
        tcp,
        udp::{self, Paced},
    },
    rounds::{interleave, median},
    table::{Bound, COUNT, GIGABITS, MILLISECONDS, Row, THOUSANDS_A_SECOND},
};

const DELAY: Duration = Duration::from_millis(5);
/// In thousands of packets a second.
const RATES: [u32; 5] = [100, 200, 300, 400, 600];
const ROUNDS: usize = 5;

pub fn measure(agent: &Agent) -> Result<Vec<Row>> {
    let (link, bare) = (Link::new()?, Link::new()?);
    let beside_bare = |measure: fn(&Link) -> Result<f64>| -> Result<[f64; 2]> {
        let both = || interleave(ROUNDS, [&link, &bare], |link| measure(link));
        let (figures, evidence) = delayed(agent, &link, both)?;
        ensure!(
            evidence.landed > 0 && evidence.escaped == Some(0),
            "{}",
            evidence.doubts().join("; ")
        );
        Ok(figures)
    };
    let [time, bare_time] = beside_bare(udp::one_way_time)?;
    let error = time - bare_time - DELAY.as_secs_f64() * 1e3;
    let [speed, bare_speed] = beside_bare(tcp::throughput_over_long_link)?;
    let mut rows = vec![
        Row::new("5 ms delay: median error", error, MILLISECONDS).target(Bound::Within(0.2)),
        Row::new("5 ms delay: TCP", speed, GIGABITS)
            .beside("bare, undelayed", bare_speed)
            .target(Bound::AtLeast(3.35)),
    ];
    rows.extend(packet_rates(agent, &link)?);
    Ok(rows)
}

fn delayed<T>(
    agent: &Agent,
    link: &Link,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Evidence)> {
    let peers = vec![IpAddr::from(FAR.v4()).into()];
    let packets = PacketSelection { peers, direction: Direction::Out, ..Default::default() };
    let effect = PacketEffect::Delay { by: nanos(DELAY), jitter: 0, queue: None };
    let fault = agent.arm(link, effect.on(packets))?;
    Ok((work()?, agent.heal(fault)?))
}

/// A second of packets at one of the rates.
struct Step {
    thousands: u32,
    paced: Paced,
    evidence: Evidence,
}

impl Step {
    fn lost(&self) -> u64 {
        self.paced.sent.saturating_sub(self.paced.received)
    }

    /// A sender that fell behind has not tried the rate.
    fn is_lossless(&self) -> bool {
        let Paced { sent, received, rate } = self.paced;
        let kept_pace = rate >= 0.99 * f64::from(self.thousands) * 1e3;
        kept_pace && received == sent && self.evidence.landed == sent
    }

    fn miscounted(&self) -> u64 {
        let overflowed = self.evidence.overflowed.unwrap_or_default();
        self.paced.sent.abs_diff(self.paced.received + overflowed)
    }
}

fn packet_rates(agent: &Agent, link: &Link) -> Result<Vec<Row>> {
    let step = |thousands| {
        let (paced, evidence) = delayed(agent, link, || udp::pace(link, thousands * 1_000))?;
        Ok(Step { thousands, paced, evidence })
    };
    let round = |_| RATES.into_iter().map(step).collect();
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<Vec<Step>>>>()?;

    let mut rows = Vec::new();
    for (index, thousands) in RATES.into_iter().enumerate() {
        let steps = || rounds.iter().map(|steps| &steps[index]);
        let reached = median(steps().map(|step| step.paced.rate / 1e3));
        let measure =
            format!("5 ms delay: lost of {thousands}k UDP packets, sent at {reached:.0}k/s");
        rows.push(Row::new(measure, median(steps().map(|step| step.lost() as f64)), COUNT));
    }
    let highest = median(rounds.iter().map(|steps| {
        let lossless = steps.iter().take_while(|step| step.is_lossless());
        lossless.last().map_or(0.0, |step| step.thousands.into())
    }));
    let miscounted: u64 = rounds.iter().flatten().map(Step::miscounted).sum();
    rows.extend([
        Row::new("5 ms delay: highest lossless rate", highest, THOUSANDS_A_SECOND)
            .target(Bound::AtLeast(200.0)),
        Row::new(
            "5 ms delay: loss that differs from `overflowed`, in all",
            miscounted as f64,
            COUNT,
        )
        .target(Bound::AtMost(0.0)),
    ]);
    Ok(rows)
}
