//! Makes a failing state into a finding: reduces it, tries its cut under ext4, and saves it.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use landfall_protocol::{Loss, Persistence, nanos};

use super::{Explorer, Failure, State};
use crate::{
    facts::{Aim, Fact},
    run::ClusterCrash,
};

const LONGEST_REDUCTION: Duration = Duration::from_secs(20);
const LONGEST_COMPARISON: Duration = Duration::from_secs(5);
/// How often each sort of loss is drawn under ext4.
const COMPARISON_ROUNDS: usize = 4;

impl Explorer<'_, '_> {
    pub(super) fn explain(&mut self, mut failure: Failure, reduces: bool) -> Result<()> {
        let is_minimal = reduces && self.reduce(&mut failure)?;
        if reduces {
            self.compare_with_ext4(&failure)?;
            self.lab.save(&failure.state.crash)?;
        }
        let (trial, losses) = (failure.trial, self.lab.explain(&failure.state.crash)?);
        self.lab.record(Fact::StateExplained { trial, losses, is_minimal, is_saved: reduces });
        Ok(())
    }

    /// Gives back all of a node's lost pieces, then halves of them and so on, wherever the failure
    /// stays. Says whether it got through them all.
    fn reduce(&mut self, failure: &mut Failure) -> Result<bool> {
        let deadline = self.lab.now() + nanos(LONGEST_REDUCTION);
        let nodes = failure.state.nodes.iter().rev().filter(|(_, node)| node.lost > 0);
        let mut open = Vec::from_iter(nodes.map(|(id, node)| (id.clone(), 0..node.lost)));
        let mut sound = HashSet::new();
        while let Some((node, pieces)) = open.pop() {
            if self.lab.now() >= deadline {
                return Ok(false);
            }
            let mut crash = failure.state.crash.clone();
            crash.kept.entry(node.clone()).or_default().push(pieces.clone());
            let state = self.at_same_cut(crash)?;
            if state.digest() == failure.state.digest() && state.lost() == failure.state.lost() {
                failure.state = state;
                continue;
            }
            if !sound.contains(&state.digest()) {
                let showing = self.try_again(Aim::Reduce, &state, failure.earlier.as_ref())?;
                if showing.repeats(&failure.showing) {
                    (failure.state, failure.trial) = (state, self.trials);
                    continue;
                }
                sound.insert(state.digest());
            }
            let middle = pieces.start.midpoint(pieces.end);
            if pieces.len() > 1 {
                open.extend([(node.clone(), middle..pieces.end), (node, pieces.start..middle)]);
            }
        }
        Ok(true)
    }

    fn compare_with_ext4(&mut self, failure: &Failure) -> Result<()> {
        if self.persistence == Persistence::Ext4 || failure.state.lost() == 0 {
            return Ok(());
        }
        let (mut states, mut digests) = (Vec::new(), HashSet::new());
        for loss in Loss::ALL.repeat(COMPARISON_ROUNDS) {
            let ClusterCrash { journal, cut, .. } = failure.state.crash;
            let crash =
                ClusterCrash { persistence: Persistence::Ext4, ..self.crash(journal, cut, loss) };
            states.extend(Some(self.at_same_cut(crash)?).filter(|it| digests.insert(it.digest())));
        }
        states.sort_by_key(|state| state.digest() != failure.state.digest());
        let deadline = self.lab.now() + nanos(LONGEST_COMPARISON);
        for state in &states {
            let showing = self.try_again(Aim::Compare, state, failure.earlier.as_ref())?;
            if showing.repeats(&failure.showing) || self.lab.now() >= deadline {
                break;
            }
        }
        Ok(())
    }

    fn at_same_cut(&self, crash: ClusterCrash) -> Result<State> {
        let nodes = self.lab.look(&crash, 0)?.context("a journal can no longer be cut there")?;
        Ok(State { crash, nodes })
    }
}
