//! Figures beside their peers and targets, as rows of a Markdown table.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

pub const HEADING: &str =
    "| Measure | Landfall | Beside | Ratio | Target | Result |\n|---|---|---|---|---|---|";

/// Prints the rows of the `wanted` cases, or of every case if none is named.
pub fn print_cases<C: ValueEnum + PartialEq>(
    wanted: &[C],
    measure: impl Fn(&C) -> Result<Vec<Row>>,
) -> Result<()> {
    println!("{HEADING}");
    for case in C::value_variants().iter().filter(|case| wanted.is_empty() || wanted.contains(case))
    {
        measure(case)?.iter().for_each(|row| println!("{row}"));
    }
    Ok(())
}

/// A symbol, and how many decimal places are shown.
#[derive(Clone, Copy)]
pub struct Unit(&'static str, usize);

pub const GIGABITS: Unit = Unit(" Gbit/s", 2);
pub const MILLISECONDS: Unit = Unit(" ms", 3);
pub const NANOSECONDS: Unit = Unit(" ns", 0);
pub const A_SECOND: Unit = Unit("/s", 0);
pub const FEW_A_SECOND: Unit = Unit("/s", 2);
pub const MEGABYTES: Unit = Unit(" MB", 2);
pub const SECONDS: Unit = Unit(" s", 1);
pub const COUNT: Unit = Unit("", 0);
pub const PERCENT: Unit = Unit("%", 4);
pub const THOUSANDS_A_SECOND: Unit = Unit("k/s", 0);
const TIMES: Unit = Unit("×", 3);

impl Unit {
    fn show(self, value: f64) -> String {
        let Self(symbol, places) = self;
        format!("{value:.places$}{symbol}")
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
    /// Of zero, on either side.
    Within(f64),
}

pub struct Row {
    measure: String,
    figure: f64,
    unit: Unit,
    peer: String,
    ratio: Option<f64>,
    target: Option<(String, bool)>,
}

impl Row {
    pub fn new(measure: impl Into<String>, figure: f64, unit: Unit) -> Self {
        let (measure, peer) = (measure.into(), String::new());
        Self { measure, figure, unit, peer, ratio: None, target: None }
    }

    /// The ratio is Landfall's figure over the peer's.
    pub fn beside(self, peer: &str, figure: f64) -> Self {
        let ratio = self.figure / figure;
        self.compared(peer, figure, ratio)
    }

    /// The ratio is how many times faster Landfall is.
    pub fn speedup_over(self, peer: &str, time: f64) -> Self {
        let ratio = time / self.figure;
        self.compared(peer, time, ratio)
    }

    fn compared(self, peer: &str, figure: f64, ratio: f64) -> Self {
        // Noise can take a small difference to zero or below, where a ratio means nothing.
        let ratio = Some(ratio).filter(|_| self.figure > 0.0 && figure > 0.0);
        Self { peer: format!("{peer}: {}", self.unit.show(figure)), ratio, ..self }
    }

    pub fn target(self, bound: Bound) -> Self {
        Self { target: Some(bound.judge(self.figure, self.unit)), ..self }
    }

    pub fn ratio_target(self, bound: Bound) -> Self {
        Self { target: Some(bound.judge(self.ratio.unwrap_or(f64::NAN), TIMES)), ..self }
    }
}

impl Bound {
    fn judge(self, value: f64, Unit(symbol, _): Unit) -> (String, bool) {
        let (words, limit, is_met) = match self {
            Self::AtLeast(limit) => ("at least", limit, value >= limit),
            Self::AtMost(limit) => ("at most", limit, value <= limit),
            Self::Under(limit) => ("under", limit, value < limit),
            Self::Within(limit) => ("within", limit, value.abs() <= limit),
        };
        (format!("{words} {limit}{symbol}"), is_met)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, peer, .. } = self;
        let figure = self.unit.show(self.figure);
        let ratio = self.ratio.map(|ratio| TIMES.show(ratio)).unwrap_or_default();
        let (target, result) = match &self.target {
            None => ("", ""),
            Some((target, is_met)) => (target.as_str(), if *is_met { "met" } else { "MISSED" }),
        };
        write!(f, "| {measure} | {figure} | {peer} | {ratio} | {target} | {result} |")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_judges_the_figure_or_the_ratio() {
        let row = |figure| Row::new("x", figure, NANOSECONDS);
        let faster = row(2.0).speedup_over("nft", 50.0).ratio_target(Bound::AtLeast(20.0));
        assert_eq!(faster.to_string(), "| x | 2 ns | nft: 50 ns | 25.000× | at least 20× | met |");
        for missed in [
            row(50.0).target(Bound::Under(50.0)),
            row(-3.0).target(Bound::Within(2.0)),
            row(16.0).beside("one", 10.0).ratio_target(Bound::AtMost(1.5)),
            row(16.0).beside("one", -1.0).ratio_target(Bound::AtMost(1.5)),
        ] {
            assert!(missed.to_string().ends_with("| MISSED |"), "{missed}");
        }
    }
}
