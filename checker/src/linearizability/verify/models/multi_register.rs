//! The state is what each register holds.

use foldhash::HashMap;

use crate::{
    history::{Clock, ValueId},
    linearizability::verify::{
        Answer, Case,
        case::Fact,
        orders::{Move, Object},
    },
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Content {
    Unknown,
    Unwritten,
    Holds(ValueId),
    /// A value that nothing reads.
    Unread,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Read(usize, ValueId),
    Write(usize, Content),
}

pub fn has_order(case: &Case) -> Answer {
    let mut registers = HashMap::default();
    let mut transactions: Vec<_> =
        case.facts().into_iter().map(|fact| (fact, steps(case, &fact, &mut registers))).collect();
    let writes = |step: &Step| matches!(step, Step::Write(..));
    transactions.retain(|(fact, steps)| fact.is_due || steps.iter().any(writes));

    // For each write, when the last read that it could serve ends.
    let mut wanted_until = HashMap::<Step, u64>::default();
    for (fact, steps) in &transactions {
        for step in steps {
            if let Step::Read(register, value) = *step {
                let until = wanted_until.entry(Step::Write(register, Content::Holds(value)));
                let until = until.or_default();
                *until = fact.end.max(*until);
            }
        }
    }
    let mut moves = Vec::new();
    for (fact, mut steps) in transactions {
        let until = steps.iter().filter_map(|step| wanted_until.get(step)).max();
        // An order stays legal without a transaction whose writes no later one reads.
        let end = match until {
            _ if fact.is_due => fact.end,
            Some(&until) if until >= fact.start => until.min(fact.end),
            _ => continue,
        };
        for step in steps.iter_mut().filter(|step| !wanted_until.contains_key(*step)) {
            if let Step::Write(_, content) = step {
                *content = Content::Unread;
            }
        }
        moves.push(Move { end, ..Move::new(&fact, steps) });
    }
    let first = if case.needs_past { Content::Unwritten } else { Content::Unknown };
    let object = Object {
        start: vec![first; registers.len()],
        step: &|before: &Vec<Content>, steps: &Vec<Step>| run(before, steps),
        heap_bytes: &|contents| size_of_val(&contents[..]),
    };
    object.has_order(&moves, case.meter)
}

/// Without the reads whose result is not known. Numbers the registers as it meets them.
fn steps(case: &Case, fact: &Fact, registers: &mut HashMap<ValueId, usize>) -> Vec<Step> {
    let values = &case.history.values;
    let recorded = values.as_list(fact.output).or(values.as_list(fact.input));
    let nil_is_unobserved = case.history.clock == Clock::Positions;
    let step = |&step: &ValueId| {
        let &[verb, name, value] = values.as_list(step)? else { return None };
        let count = registers.len();
        let register = *registers.entry(name).or_insert(count);
        match values.as_text(verb)? {
            "w" | "write" => Some(Step::Write(register, Content::Holds(value))),
            _ if !fact.is_answered || nil_is_unobserved && value == ValueId::NULL => None,
            _ => Some(Step::Read(register, value)),
        }
    };
    recorded.unwrap_or_default().iter().filter_map(step).collect()
}

fn run(before: &[Content], steps: &[Step]) -> Option<Vec<Content>> {
    let mut contents = before.to_vec();
    for step in steps {
        match *step {
            Step::Write(register, content) => contents[register] = content,
            Step::Read(register, value) => {
                let may_be_unwritten = value == ValueId::NULL || value.as_small() == Some(0);
                match contents[register] {
                    Content::Unknown | Content::Unwritten if may_be_unwritten => {}
                    Content::Unknown => contents[register] = Content::Holds(value),
                    content => (content == Content::Holds(value)).then_some(())?,
                }
            }
        }
    }
    Some(contents)
}
