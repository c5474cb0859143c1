//! Histories of transactions that append to lists and read them.

use std::io::{self, Write};

use fastrand::Rng;

use crate::simulation::{Object, Simulation};

const KEYS_IN_USE: usize = 10;
/// Then a key is retired, which keeps reads short.
const APPENDS_PER_KEY: u8 = 32;
const LONGEST_TRANSACTION: usize = 4;

#[derive(Clone, Copy)]
pub struct Shape {
    pub transactions: usize,
    pub clients: usize,
    pub timeouts: f64,
    /// One read sees half of a transaction, which is G-single.
    pub planted: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Append(usize, u8),
    Read(usize),
    /// A read that finds nothing, whatever the list holds.
    BlindRead(usize),
}

struct Lists {
    lists: Vec<Vec<u8>>,
    /// Each key in use, with the last element issued for it.
    in_use: [(usize, u8); KEYS_IN_USE],
}

impl Lists {
    fn new_key(&mut self) -> usize {
        self.lists.push(Vec::new());
        self.lists.len() - 1
    }

    fn random_step(&mut self, random: &mut Rng) -> Step {
        let slot = random.usize(..KEYS_IN_USE);
        let (key, issued) = self.in_use[slot];
        if random.bool() {
            return Step::Read(key);
        }
        let is_full = issued + 1 == APPENDS_PER_KEY;
        self.in_use[slot] = if is_full { (self.new_key(), 0) } else { (key, issued + 1) };
        Step::Append(key, issued + 1)
    }
}

fn vector(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(" "))
}

fn show(step: Step, found: Option<&[u8]>) -> String {
    let found = found.map_or("nil".into(), |list| vector(list.iter().map(u8::to_string)));
    match step {
        Step::Append(key, element) => format!("[:append {key} {element}]"),
        Step::Read(key) | Step::BlindRead(key) => format!("[:r {key} {found}]"),
    }
}

impl Object for Lists {
    type Call = Vec<Step>;

    fn random_call(&mut self, random: &mut Rng) -> Vec<Step> {
        (0..random.usize(1..=LONGEST_TRANSACTION)).map(|_| self.random_step(random)).collect()
    }

    fn describe(steps: &Vec<Step>) -> (&'static str, String) {
        ("txn", vector(steps.iter().map(|step| show(*step, None))))
    }

    fn apply(&mut self, steps: &Vec<Step>) -> Option<String> {
        let perform = |step: &Step| match *step {
            Step::Append(key, element) => {
                self.lists[key].push(element);
                show(*step, None)
            }
            Step::Read(key) => show(*step, Some(&self.lists[key])),
            Step::BlindRead(_) => show(*step, Some(&[])),
        };
        Some(vector(steps.iter().map(perform)))
    }
}

pub fn generate(shape: Shape, seed: u64, out: impl Write) -> io::Result<()> {
    let lists =
        Lists { lists: vec![Vec::new(); KEYS_IN_USE], in_use: std::array::from_fn(|key| (key, 0)) };
    let mut simulation = Simulation::new(lists, out, shape.clients, shape.timeouts, seed);
    let last_tenth = shape.transactions / 10;
    simulation.run(shape.transactions - last_tenth, Vec::new())?;
    let (x, y) = (simulation.object.new_key(), simulation.object.new_key());
    let second_half = if shape.planted { Step::BlindRead(y) } else { Step::Read(y) };
    let script = vec![
        vec![Step::Append(x, 1), Step::Append(y, 1)],
        vec![Step::Read(x), second_half],
        vec![Step::Read(y)],
    ];
    simulation.run(last_tenth, script)
}
