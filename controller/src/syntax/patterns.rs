//! A plan's regular expressions. A short one can compile to megabytes, so they share an allowance.

use std::cell::Cell;

use landfall_protocol::Refusal;
use regex::{Error, Regex, RegexBuilder};

const ALLOWANCE: usize = 64 << 20;
/// The crate tells no size, so an expression counts as the first of these that it fits in.
const SIZES: [usize; 6] = [16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

#[derive(Default)]
pub struct Patterns {
    spent: Cell<usize>,
}

impl Patterns {
    pub fn compile(&self, text: &str) -> Result<Regex, Refusal> {
        let refuse = |cause| Refusal::bad_request(cause, "correct that regular expression");
        let (pattern, size) = with_size(text).map_err(|error| refuse(error.to_string()))?;
        if pattern.is_match("") {
            return Err(refuse(format!("{text:?} matches an empty line")));
        }
        self.spent.set(self.spent.get() + size);
        if self.spent.get() > ALLOWANCE {
            let cause = format!("the plan's regular expressions take over {} MiB", ALLOWANCE >> 20);
            let help = "use fewer, or shorter repetitions, or [a-z0-9] in place of \\w";
            return Err(Refusal::bad_request(cause, help));
        }
        Ok(pattern)
    }

    pub fn compile_all(&self, texts: &[String]) -> Result<Vec<Regex>, Refusal> {
        texts.iter().map(|text| self.compile(text)).collect()
    }
}

fn with_size(text: &str) -> Result<(Regex, usize), Error> {
    let [smaller @ .., largest] = SIZES;
    let within = |size| Ok((RegexBuilder::new(text).size_limit(size).build()?, size));
    let mut attempts = smaller.into_iter().map(within);
    let settled = attempts.find(|attempt| !matches!(attempt, Err(Error::CompiledTooBig(_))));
    settled.unwrap_or_else(|| within(largest))
}
