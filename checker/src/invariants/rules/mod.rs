//! Which rule judges each model at each level.

mod bank;
mod counter;
mod elements;
mod ledger;
mod log;
mod long_fork;
mod membership;
mod no_lost_ack;
mod queue;
mod replicas;
mod session;
mod set;
mod timeline;
mod watch;

use super::{call::Call, context::Context};
use crate::{Consistency, Error, Model, budget::Limit};

type Judge = fn(&mut Context, &[Call]) -> Result<(), Limit>;

pub(super) struct Rule {
    pub judge: Judge,
    /// What the rule cannot see in any history.
    pub blind_spot: &'static str,
}

pub(super) fn choose(model: Model, level: Option<Consistency>) -> Result<Rule, Error> {
    use Consistency::*;
    const FINAL_ONLY: &str = "Only the final reads must be complete, so a value that was missing \
                              for a while, or on a node that they did not ask, does not show.";
    const VERSIONS_ONLY: &str = "Only versions are compared, within one session and key. A version \
                                 that stays the same passes, and so do wrong values.";
    let (judge, blind_spot): (Judge, _) = match (model, level) {
        (Model::Set, _) => (set::by_final_read, FINAL_ONLY),
        (Model::SetFull, _) => {
            (set::by_all_reads, "An element may be missing for a while, if it is there in the end.")
        }
        (Model::Bank, _) => (
            bank::judge,
            "Reads are not compared with the transfers, so a transfer that is lost or repeated as \
             a whole does not show.",
        ),
        (Model::LongFork, _) => {
            (long_fork::judge, "Real time is not checked, so stale reads and lost writes pass.")
        }
        (Model::Counter, _) => (
            counter::judge,
            "Each read is judged alone, so errors that cancel out or stay within bounds pass.",
        ),
        (Model::Ledger, _) => (
            ledger::judge,
            "Only balances are seen, so errors that cancel out, or equal the amount of an id of \
             unknown outcome, pass. Balances before the final ones may lag.",
        ),
        (Model::Membership, _) => (
            membership::judge,
            "Only each member's last view is judged. A name that never joined or left passes as a \
             founding member if all views hold it.",
        ),
        (Model::Session, Some(ReadYourWrites)) => (session::read_your_writes, VERSIONS_ONLY),
        (Model::Session, Some(MonotonicReads)) => (session::monotonic_reads, VERSIONS_ONLY),
        (Model::Session, _) => (session::all_guarantees, VERSIONS_ONLY),
        (Model::Queue, Some(NoLostAck)) => {
            (queue::no_lost_ack, "Order and repeated deliveries are not checked.")
        }
        (Model::Queue, Some(ExactlyOnce)) => (queue::exactly_once, "Order is not checked."),
        (Model::Watch, Some(PrefixOrder)) => (
            watch::judge,
            "A watcher may lag or stall, so a missing event shows only once a later one has come.",
        ),
        (Model::Watch, Some(NoLostAck)) => (watch::no_lost_ack, FINAL_ONLY),
        (Model::Log, Some(NoLostAck)) => (log::no_lost_ack, FINAL_ONLY),
        (Model::Log, Some(ExactlyOnce)) => {
            (log::exactly_once, "Order is not checked, nor offsets that nobody read.")
        }
        (Model::Log, Some(PrefixOrder)) => (
            log::prefix_order,
            "Any one order passes, even against real time, and a read may end early.",
        ),
        (_, Some(NoLostAck)) => (
            no_lost_ack::judge,
            "Only the final reads are judged, so a write that was lost and then overwritten does \
             not show. Nor does a cas that should have been refused.",
        ),
        (_, Some(ReplicaReconciliation)) => (
            replicas::judge,
            "Only each node's last read is compared. Replicas that agree on a wrong value pass, \
             and so does a node that forwards its reads.",
        ),
        (_, Some(consistency)) => return Err(Error::Unfit { model, consistency }),
        (_, None) => return Err(Error::NoSpecification),
    };
    Ok(Rule { judge, blind_spot })
}
