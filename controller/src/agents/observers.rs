//! Observes targets, for `landfall observe` and for a run's metrics.

use landfall_protocol::{
    ConnectionError, Evidence, Fault, Nanos, PacketEffect, PacketSelection, Target,
};

use super::{effects::Prepared, fleet::Fleet};
use crate::{base::NodeId, facts::Observed, faults::Effect};

pub struct Observers<'a>(Prepared<'a>);

impl<'a> Observers<'a> {
    pub fn start(
        fleet: &'a Fleet,
        targets: Vec<(NodeId, Target)>,
    ) -> Result<Self, ConnectionError> {
        let mut effects = Vec::new();
        for (node, target) in targets {
            // A namespace has no processes of its own.
            let calls = (!matches!(target, Target::Netns(_))).then_some(Fault::Observe);
            let faults =
                calls.into_iter().chain([PacketEffect::Observe.on(PacketSelection::default())]);
            for fault in faults {
                effects.push(Effect { node: node.clone(), target: target.clone(), fault });
            }
        }
        let observers = Prepared::new(fleet, effects)?;
        observers.arm(Nanos::MAX)?;
        Ok(Self(observers))
    }

    pub fn finish(self) -> Result<Vec<Observed>, ConnectionError> {
        let parts = self.0.heal()?;
        let by_target = parts.chunk_by(|one, next| one.node == next.node).map(|parts| {
            let (span, observation, gaps, caveats) = Default::default();
            let mut whole =
                Observed { target: parts[0].node.clone(), span, observation, gaps, caveats };
            parts.iter().for_each(|part| whole.add(&part.evidence));
            whole
        });
        Ok(by_target.collect())
    }
}

impl Observed {
    fn add(&mut self, evidence: &Evidence) {
        self.observation.absorb(evidence.observation.clone().unwrap_or_default());
        self.span = evidence.ended_at.saturating_sub(evidence.armed_at);
        let lapse =
            evidence.lapsed_at.map(|_| "the lease lapsed, and the record ends there".into());
        self.gaps.extend(evidence.gaps.iter().cloned().chain(lapse));
        self.gaps.dedup();
        self.caveats.extend(evidence.caveats.iter().cloned());
    }
}
