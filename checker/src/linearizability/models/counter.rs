//! A number that starts at zero, and is added to and read.

use crate::{
    Error, History,
    budget::Meter,
    history::ValueId,
    linearizability::{
        explain::Finding,
        machine::{Call, Machine, Object, Shortcut, decode_calls},
        verify::{Answer, Case, accept_if, models},
    },
    sums::{Bounds, Effect},
};

pub const BLIND_SPOTS: &[&str] =
    &["A read shows only a sum, in which a lost add and a repeated one can cancel out."];

pub struct Counter {
    only_grows: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Add(i64),
    Read(i64),
}

pub fn decode(history: &History, rows: &[u32]) -> Result<Object<Counter>, Error> {
    let calls = decode_calls(history, rows, |record| {
        let number = |id, if_null: Option<i64>, rule| {
            let number = if id == ValueId::NULL { if_null } else { history.values.as_i64(id) };
            number.ok_or_else(|| record.wrong_shape(rule, id))
        };
        Ok(Some(match record.name {
            "inc" | "add" => {
                let if_null = (record.name == "inc").then_some(1);
                Action::Add(number(record.input, if_null, "input must be an integer")?)
            }
            "read" if !record.is_answered => return Ok(None),
            "read" => Action::Read(number(record.output, Some(0), "output must be an integer")?),
            _ => return Err(record.wrong_type("inc, add and read")),
        }))
    })?;
    let only_grows = !calls.iter().any(|call| matches!(call.action, Action::Add(..0)));
    Ok(Object { machine: Counter { only_grows }, calls })
}

impl Machine for Counter {
    /// The sum, if it is known. Wide enough never to overflow.
    type State = Option<i128>;
    type Action = Action;

    fn initial(&self) -> Option<i128> {
        Some(0)
    }

    fn step(&self, sum: &Option<i128>, action: &Action) -> Option<Option<i128>> {
        match *action {
            Action::Add(amount) => Some(sum.map(|sum| sum + i128::from(amount))),
            Action::Read(seen) => {
                sum.is_none_or(|sum| sum == seen.into()).then_some(Some(seen.into()))
            }
        }
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::counter::has_order(&case)
    }

    fn is_read_only(&self, action: &Action) -> bool {
        matches!(action, Action::Read(_))
    }

    fn any_state(&self) -> Option<Option<i128>> {
        Some(None)
    }

    fn absorbs(&self, sum: &Option<i128>, _: &Action) -> bool {
        sum.is_none()
    }

    fn rules_out(&self, sum: &Option<i128>, read: &Action) -> bool {
        self.only_grows && matches!(*read, Action::Read(seen) if *sum > Some(seen.into()))
    }

    fn can_wait(&self, _: &Option<i128>, reads_are_waiting: bool) -> bool {
        !reads_are_waiting
    }

    /// A read that is out of bounds has a witness of one call, where a search would need every add.
    fn shortcut(&self, calls: &[Call<Action>], history: &History, _: &Meter) -> Shortcut {
        let Some((read, seen)) = read_out_of_bounds(calls) else { return Ok(None) };
        let (mut least, mut most) = (0, 0);
        for call in calls.iter().filter(|call| call.start <= read.end) {
            if let Action::Add(amount) = call.action {
                let is_certain = call.end < read.start;
                least += i128::from(if is_certain { amount } else { amount.min(0) });
                most += i128::from(if is_certain { amount } else { amount.max(0) });
            }
        }
        accept_if(!(least..=most).contains(&seen))?;
        let conclusion = format!(
            "The adds acknowledged before op {} began, with any of the others that began before \
             it completed, sum to between {least} and {most}.",
            history.op_label(read.row)
        );
        Ok(Some(vec![Finding::new("read-out-of-bounds", [read.row], conclusion)]))
    }
}

fn read_out_of_bounds(calls: &[Call<Action>]) -> Option<(&Call<Action>, i128)> {
    let bounds = Bounds::new(calls.iter().filter_map(|&Call { start, end, action, .. }| {
        let Action::Add(amount) = action else { return None };
        Some(Effect { start, end, amount: amount.into() })
    }));
    calls.iter().find_map(|call| {
        let Action::Read(seen) = call.action else { return None };
        let [least, most] = bounds.tight(call.start, call.end);
        (!(least..=most).contains(&i128::from(seen))).then_some((call, seen.into()))
    })
}
