//! Histories of a compare-and-set register.

use std::io::{self, Write};

use fastrand::Rng;

use crate::simulation::{Object, Simulation};

/// The reads that [`Planted::Scrambled`] falsifies.
const SCRAMBLED_READS: usize = 20;

#[derive(Clone, Copy)]
pub struct Shape {
    pub operations: usize,
    pub clients: usize,
    pub timeouts: f64,
    /// How many values there are. `None`: no value is written twice.
    pub values: Option<u64>,
    pub planted: Planted,
}

/// What goes wrong, nine tenths of the way in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Planted {
    Nothing,
    /// Amid the traffic, a stale read of a value that is used nowhere else.
    RareValue,
    /// In a quiet moment, reads flip between two ordinary values once more often than all the
    /// timeouts so far could explain.
    Flips,
    /// Amid the traffic, some reads return a wrong ordinary value. Timeouts or concurrent writes
    /// may explain them, so the verdict is not known in advance.
    Scrambled,
}

#[derive(Clone, Copy)]
enum Call {
    Read,
    /// A read that returns this, whatever the register holds.
    FalseRead(u64),
    /// A read that returns the value after the right one.
    SkewedRead,
    Write(u64),
    Cas(u64, u64),
}

struct Register {
    holds: Option<u64>,
    values: Option<u64>,
    last_unique: u64,
}

impl Register {
    fn next_value(&mut self, random: &mut Rng) -> u64 {
        self.last_unique += 1;
        self.values.map_or(self.last_unique, |values| random.u64(..values))
    }
}

impl Object for Register {
    type Call = Call;

    fn random_call(&mut self, random: &mut Rng) -> Call {
        let new = self.next_value(random);
        // A guess at a unique value would never match.
        let old = if self.values.is_some() { Some(self.next_value(random)) } else { self.holds };
        match (random.u8(..3), old) {
            (0, _) => Call::Read,
            (1, Some(old)) => Call::Cas(old, new),
            _ => Call::Write(new),
        }
    }

    fn describe(call: &Call) -> (&'static str, String) {
        match call {
            Call::Read | Call::FalseRead(_) | Call::SkewedRead => ("read", "nil".into()),
            Call::Write(value) => ("write", value.to_string()),
            Call::Cas(old, new) => ("cas", format!("[{old} {new}]")),
        }
    }

    fn apply(&mut self, call: &Call) -> Option<String> {
        let shown =
            |value: Option<u64>| Some(value.map_or("nil".into(), |value| value.to_string()));
        match *call {
            Call::Read => return shown(self.holds),
            Call::FalseRead(value) => return shown(Some(value)),
            Call::SkewedRead => {
                return shown(self.holds.zip(self.values).map(|(v, n)| (v + 1) % n));
            }
            Call::Cas(old, _) if self.holds != Some(old) => return None,
            Call::Write(new) | Call::Cas(_, new) => self.holds = Some(new),
        }
        Some(Self::describe(call).1)
    }
}

pub fn generate(shape: Shape, seed: u64, out: impl Write) -> io::Result<()> {
    let register = Register { holds: None, values: shape.values, last_unique: 0 };
    let mut simulation = Simulation::new(register, out, shape.clients, shape.timeouts, seed);
    let last_tenth = shape.operations / 10;
    simulation.run(shape.operations - last_tenth, Vec::new())?;

    let rare = 2 * shape.operations as u64 + shape.values.unwrap_or(0);
    let script = match shape.planted {
        Planted::Nothing => Vec::new(),
        Planted::RareValue => vec![Call::Write(rare), Call::Write(rare + 1), Call::FalseRead(rare)],
        Planted::Scrambled => vec![Call::SkewedRead; SCRAMBLED_READS],
        Planted::Flips => {
            // Each return to 0 needs an unknown write or cas of its own.
            let flips = simulation
                .timed_out
                .iter()
                .filter(|call| matches!(call, Call::Write(0) | Call::Cas(_, 0)));
            let reads = [Call::FalseRead(1), Call::FalseRead(0)].repeat(flips.count() + 1);
            simulation.run(0, reads)?;
            Vec::new()
        }
    };
    simulation.run(last_tenth, script)
}
