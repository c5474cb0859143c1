//! Every rule against a definition that tries all cases, on small random histories.

use std::collections::BTreeSet;

use landfall_checker::{Operation, Validity};
use serde_json::{Value, json};

use super::{
    simulation::{FORK_KEYS, NODES, simulate},
    support::{judge, listing},
};
use crate::support::seeds;

type Ops<'a> = Vec<&'a Operation>;

fn is_ok(op: &Operation) -> bool {
    !op.timeout_marker && op.error.is_none()
}

fn precedes(a: &Operation, b: &Operation) -> bool {
    a.complete_ts.is_some_and(|end| end < b.invoke_ts)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], |items| items)
}

fn subsets<T: Copy>(all: &[T]) -> impl Iterator<Item = Vec<T>> {
    let pick =
        move |mask: u32| (0..all.len()).filter(move |bit| mask >> bit & 1 == 1).map(|at| all[at]);
    (0..1 << all.len()).map(move |mask| pick(mask).collect())
}

fn permutations<T: Copy>(all: &[T]) -> Vec<Vec<T>> {
    let Some((&first, rest)) = all.split_first() else { return vec![Vec::new()] };
    let insert = |order: Vec<T>| {
        (0..all.len()).map(move |at| [&order[..at], &[first], &order[at..]].concat())
    };
    permutations(rest).into_iter().flat_map(insert).collect()
}

/// The operations that did not fail.
struct Case<'a> {
    changes: Ops<'a>,
    reads: Ops<'a>,
    unanswered_reads: Ops<'a>,
}

impl<'a> Case<'a> {
    fn new(operations: &'a [Operation]) -> Self {
        let observing = ["read", "get", "balance", "view", "dequeue", "drain"];
        let alive = operations.iter().filter(|op| op.error.is_none());
        let (reads, changes): (Ops, Ops) = alive.partition(|op| observing.contains(&&*op.op_type));
        let (reads, unanswered_reads) = reads.into_iter().partition(|op| is_ok(op));
        Self { changes, reads, unanswered_reads }
    }

    fn acknowledged(&self) -> impl Iterator<Item = &'a Operation> {
        self.changes.iter().copied().filter(|op| is_ok(op))
    }

    fn finals_among(&self, reads: &Ops<'a>) -> Ops<'a> {
        let is_late = |read: &&Operation| self.acknowledged().all(|op| precedes(op, read));
        let is_last = |read: &&Operation| !reads.iter().any(|other| precedes(read, other));
        reads.iter().copied().filter(is_late).filter(is_last).collect()
    }

    fn finals(&self) -> Ops<'a> {
        self.finals_among(&self.reads)
    }

    fn last_by_node(&self) -> Ops<'a> {
        let is_late = |read: &&Operation| {
            self.changes.iter().all(|op| op.complete_ts.unwrap_or(op.invoke_ts) < read.invoke_ts)
        };
        let of = |node| {
            let reads = self.reads.iter().copied().filter(is_late);
            reads.filter(|op| op.node_seen.as_deref() == Some(node)).max_by_key(|op| op.invoke_ts)
        };
        NODES.into_iter().filter_map(of).collect()
    }

    /// Every set of changes that `read` can have seen.
    fn views(&self, read: &Operation, may_lag: bool) -> Vec<Ops<'a>> {
        let fits = |seen: &Ops| {
            let has = |op: &&Operation| seen.iter().any(|other| std::ptr::eq(*op, *other));
            !seen.iter().any(|op| precedes(read, op))
                && (may_lag || self.changes.iter().filter(|op| precedes(op, read)).all(has))
        };
        subsets(&self.changes).filter(fits).collect()
    }

    /// Every state in which the changes can leave a register or a string for `read`.
    fn states(&self, read: &Operation) -> Vec<Value> {
        let keeps_time = |order: &Ops| {
            (0..order.len()).all(|at| !order[at..].iter().any(|op| precedes(op, order[at])))
        };
        let apply = |state: Value, op: &&Operation| match &*op.op_type {
            "append" => Some(json!([state.as_str()?, op.input.as_str()?].concat())),
            "cas" => (op.input[0] == state).then(|| op.input[1].clone()),
            _ => Some(op.input.clone()),
        };
        let initial = if read.op_type == "get" { json!("") } else { Value::Null };
        let orders = self.views(read, false).into_iter().flat_map(|seen| permutations(&seen));
        orders
            .filter(keeps_time)
            .filter_map(|order| order.iter().try_fold(initial.clone(), apply))
            .collect()
    }

    fn has_unwritten(&self) -> bool {
        self.reads.iter().any(|read| {
            let is_written = |value: &Value| {
                self.changes.iter().any(|w| w.input == *value && !precedes(read, w))
            };
            !seen_by(read).iter().all(is_written)
        })
    }

    /// Each offset and value that a log has shown.
    fn placements(&self) -> Vec<(u64, &Value)> {
        let read = self
            .reads
            .iter()
            .flat_map(|op| (op.input.as_u64().unwrap_or(0)..).zip(items(&op.output)));
        read.chain(self.changes.iter().filter_map(|op| Some((op.output.as_u64()?, &op.input))))
            .collect()
    }

    fn has_loss(&self) -> bool {
        let whole = self.reads.iter().copied().filter(|read| read.input.is_null()).collect();
        self.finals_among(&whole).into_iter().any(|read| {
            let later = self.reads.iter().copied().filter(|other| precedes(read, other));
            let seen: Vec<_> = later.chain([read]).flat_map(seen_by).collect();
            self.acknowledged().any(|write| !seen.contains(&&write.input))
        })
    }

    fn has_undelivered(&self) -> bool {
        let delivered: Vec<_> = self.reads.iter().flat_map(|op| seen_by(op)).collect();
        let missing = self.acknowledged().filter(|op| !delivered.contains(&&op.input)).count();
        let capacity = |op: &&Operation| if op.op_type == "drain" { 100 } else { 1 };
        let mut empties =
            self.finals().into_iter().filter(|op| op.op_type == "drain" || op.output.is_null());
        empties.any(|empty| {
            let in_time = self.unanswered_reads.iter().filter(|op| !precedes(empty, op));
            missing > in_time.map(capacity).sum()
        })
    }
}

fn seen_by(read: &Operation) -> &[Value] {
    if read.output.is_number() { std::slice::from_ref(&read.output) } else { items(&read.output) }
}

fn any_pair<T>(all: &[T], test: impl Fn(&T, &T) -> bool) -> bool {
    (0..all.len()).any(|a| (0..all.len()).any(|b| a != b && test(&all[a], &all[b])))
}

/// Runs `agrees` on faulty histories, and checks that a correct system is never blamed.
fn compare_with(rule: &str, agrees: impl Fn(&Case, Validity) -> bool) {
    let model = rule.split(' ').next().unwrap();
    let mut results = Vec::new();
    for seed in seeds(3000) {
        let correct = simulate(model, seed, false);
        let report = judge(rule, &correct);
        assert_ne!(report.result, Validity::Invalid, "{report}\n{}", listing(&correct));
        let faulty = simulate(model, seed, true);
        let report = judge(rule, &faulty);
        assert!(agrees(&Case::new(&faulty), report.result), "{report}\n{}", listing(&faulty));
        results.push(report.result);
    }
    for result in [Validity::Valid, Validity::Invalid] {
        assert!(results.contains(&result), "no history of {rule} was {result}");
    }
}

fn compare(rule: &str, is_broken: impl Fn(&Case) -> bool) {
    compare_with(rule, |case, result| is_broken(case) == (result == Validity::Invalid));
}

#[test]
fn set() {
    compare_with("set", |case, result| {
        let is_possible = |read: &Operation, may_lag| {
            let held: BTreeSet<_> = seen_by(read).iter().map(Value::as_u64).collect();
            let gives_it = |seen: &Ops| held == seen.iter().map(|add| add.input.as_u64()).collect();
            case.views(read, may_lag).iter().any(gives_it)
        };
        let holds = case.reads.iter().all(|read| is_possible(read, true))
            && case.finals().iter().all(|read| is_possible(read, false));
        match result {
            Validity::Invalid => !holds,
            Validity::Valid => holds && !case.finals().is_empty(),
            _ => holds && case.finals().is_empty(),
        }
    });
}

#[test]
fn set_full() {
    compare("set-full", |case| {
        let is_lost = |value: &Value| {
            let holders =
                || case.reads.iter().copied().filter(|read| seen_by(read).contains(value));
            let proofs = || case.acknowledged().filter(|add| add.input == *value).chain(holders());
            case.reads.iter().any(|read| {
                proofs().any(|op| precedes(op, read)) && holders().all(|op| precedes(op, read))
            })
        };
        case.has_unwritten() || case.changes.iter().any(|add| is_lost(&add.input))
    });
}

#[test]
fn bank() {
    for seed in seeds(3000) {
        let mut operations = simulate("bank", seed, false);
        let last = operations.last_mut().filter(|op| op.output.is_array());
        let mut rng = fastrand::Rng::with_seed(seed);
        last.into_iter().for_each(|read| read.output = json!([rng.i64(-1..6), rng.i64(-1..6)]));
        let amounts = |op: &&Operation| [0, 1].map(|account| op.output[account].as_i64().unwrap());
        let reads: Vec<_> = Case::new(&operations).reads.iter().map(amounts).collect();
        let expected = match any_pair(&reads, |a, b| a[0] + a[1] != b[0] + b[1]) {
            differ if differ || reads.concat().contains(&-1) => Validity::Invalid,
            _ if reads.len() < 2 => Validity::Unknown,
            _ => Validity::Valid,
        };
        assert_eq!(judge("bank", &operations).result, expected, "{}", listing(&operations));
    }
}

#[test]
fn long_fork() {
    let orders = permutations(&Vec::from_iter(0..FORK_KEYS));
    let mut forks = 0;
    for seed in seeds(3000) {
        let correct = simulate("long-fork", seed, false);
        assert_ne!(judge("long-fork", &correct).result, Validity::Invalid, "{}", listing(&correct));
        let operations = [simulate("long-fork", seed, true), correct].concat();
        let reads = Case::new(&operations).reads;
        let is_prefix = |order: &[u64], read: &Operation| {
            (0..=order.len()).any(|length| {
                let is_written =
                    |step: &Value| order[..length].contains(&step[1].as_u64().unwrap());
                items(&read.output).iter().all(|step| is_written(step) != step[2].is_null())
            })
        };
        let forked = !orders.iter().any(|order| reads.iter().all(|read| is_prefix(order, read)));
        let report = judge("long-fork", &operations);
        assert_eq!(report.anomalies.contains(&"long-fork".into()), forked, "{report}");
        forks += usize::from(forked);
    }
    assert!(forks > 0);
}

#[test]
fn counter() {
    compare("counter", |case| {
        case.reads.iter().any(|read| {
            let sum = |seen: &Ops| seen.iter().map(|add| add.input.as_i64()).sum::<Option<i64>>();
            let sums: Vec<_> = case.views(read, false).iter().map(sum).collect();
            let value = read.output.as_i64();
            sums.iter().all(|sum| *sum < value) || sums.iter().all(|sum| *sum > value)
        })
    });
}

#[test]
fn ledger() {
    compare("ledger", |case| {
        let balances = |read, may_lag| -> BTreeSet<i64> {
            let entry = |op: &&Operation| {
                let sign = if op.op_type == "debit" { -1 } else { 1 };
                (op.input[0].as_i64(), sign * op.input[1].as_i64().unwrap())
            };
            let once_each = |seen: &Ops| BTreeSet::from_iter(seen.iter().map(entry));
            let views = case.views(read, may_lag);
            views.iter().map(|seen| once_each(seen).iter().map(|(_, n)| n).sum()).collect()
        };
        let value = |read: &Operation| read.output.as_i64().unwrap();
        case.finals().into_iter().any(|read| !balances(read, false).contains(&value(read)))
            || case.reads.iter().any(|read| {
                let sums = balances(read, true);
                !(sums.first()..=sums.last()).contains(&Some(&value(read)))
            })
    });
}

fn has_impossible_final_read(case: &Case) -> bool {
    case.finals().iter().any(|read| !case.states(read).contains(&read.output))
}

#[test]
fn no_lost_ack_of_registers() {
    compare("register no-lost-ack", has_impossible_final_read);
}

/// These rules are weaker than the search for an order, so they may pass what it refutes.
#[test]
fn no_lost_ack_of_cas_and_strings() {
    compare_with("cas-register no-lost-ack", |case, result| {
        result != Validity::Invalid || has_impossible_final_read(case)
    });
    compare_with("kv no-lost-ack", |case, result| match result {
        Validity::Invalid => has_impossible_final_read(case),
        _ => case.finals().iter().all(|read| {
            let holds = |c| read.output.as_str().unwrap().contains(c);
            let is_kept = |state: &Value| state.as_str().unwrap().chars().all(holds);
            case.states(read).iter().any(is_kept)
        }),
    });
}

#[test]
fn queues() {
    compare("queue no-lost-ack", |case| case.has_unwritten() || case.has_undelivered());
    compare("queue exactly-once", |case| {
        let delivered: Vec<_> = case.reads.iter().flat_map(|op| seen_by(op)).collect();
        case.has_unwritten() || case.has_undelivered() || any_pair(&delivered, |a, b| a == b)
    });
}

#[test]
fn logs() {
    compare("log no-lost-ack", |case| case.has_unwritten() || case.has_loss());
    compare("log exactly-once", |case| {
        let repeats = any_pair(&case.placements(), |a, b| a.0 != b.0 && a.1 == b.1);
        case.has_unwritten() || case.has_loss() || repeats
    });
    compare("log prefix-order", |case| {
        case.has_unwritten() || any_pair(&case.placements(), |a, b| a.0 == b.0 && a.1 != b.1)
    });
}

#[test]
fn sessions() {
    for (level, earlier, later) in [
        ("session-guarantees", "", ""),
        ("read-your-writes", "write", "read"),
        ("monotonic-reads", "read", "read"),
    ] {
        compare(&format!("session {level}"), |case| {
            let answered: Ops = case.acknowledged().chain(case.reads.clone()).collect();
            any_pair(&answered, |a, b| {
                a.op_type.starts_with(earlier)
                    && b.op_type.starts_with(later)
                    && a.process_id == b.process_id
                    && precedes(a, b)
                    && b.output.as_i64() < a.output.as_i64()
            })
        });
    }
}

/// With no change of unknown outcome there is no excuse, so a rule must decide.
fn agrees_on_last_reads(case: &Case, reads: &Ops, is_wrong: bool, result: Validity) -> bool {
    let has_timeouts = case.changes.iter().any(|op| op.timeout_marker);
    match result {
        Validity::Valid => reads.len() > 1 && !is_wrong,
        Validity::Invalid => is_wrong,
        _ if is_wrong => has_timeouts,
        _ => reads.len() < 2,
    }
}

#[test]
fn replicas() {
    for model in ["register", "cas-register", "kv"] {
        compare_with(&format!("{model} replica-reconciliation"), |case, result| {
            let reads = case.last_by_node();
            let differ = any_pair(&reads, |a, b| a.output != b.output);
            agrees_on_last_reads(case, &reads, differ, result)
        });
    }
}

#[test]
fn membership() {
    compare_with("membership", |case, result| {
        // Whether `node` can be in, or out, at the end. Nothing is known of one that never changed.
        let can_be = |node: &str, is_in: bool| {
            let own = || case.changes.iter().filter(|op| op.input == node);
            let can_be_last =
                |op: &&&Operation| !own().any(|next| is_ok(next) && precedes(op, next));
            !own().any(|op| is_ok(op))
                || own().filter(can_be_last).any(|op| (op.op_type == "join") == is_in)
        };
        let lists = |view: &Operation, node: &str| items(&view.output).contains(&json!(node));
        let mut views = case.last_by_node();
        views.retain(|view| view.node_seen.as_deref() != Some("c") || !can_be("c", false));
        let is_wrong = ["c", "d"].into_iter().any(|node| {
            any_pair(&views, |a, b| lists(a, node) != lists(b, node))
                || views.iter().any(|view| !can_be(node, lists(view, node)))
        });
        agrees_on_last_reads(case, &views, is_wrong, result)
    });
}
