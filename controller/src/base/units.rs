//! Times, sizes and rates, as plans and the command line write them.

use std::{str::FromStr, time::Duration};

use landfall_protocol::{Nanos, Refusal, nanos};
use parse_size::parse_size;
use schemars::JsonSchema;
use serde::Deserialize;

const LONGEST: Duration = Duration::from_hours(30 * 24);

/// A span such as `500ms`, `1.5s` or `2m 30s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = humantime::parse_duration(text.trim())
        .map_err(|_| format!("{text:?} is not a duration such as \"500ms\", \"5s\" or \"2m\""))?;
    if span > LONGEST { Err(format!("{text} is longer than 30 days")) } else { Ok(span) }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String", example = &"500ms")]
pub struct Time(pub Duration);

impl Time {
    pub fn nanos(self) -> Nanos {
        nanos(self.0)
    }

    /// Refuses zero for this option.
    pub fn positive(self, option: &'static str) -> Result<Duration, Refusal> {
        let help = "give a duration such as \"5s\"";
        Refusal::unless(!self.0.is_zero(), option, format!("`{option}` is zero"), help)
            .map(|()| self.0)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

impl TryFrom<toml::Value> for Time {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value.as_str().ok_or("a duration is a string with a unit, such as \"5s\"")?.parse()
    }
}

/// By how many nanoseconds a clock is ahead, written such as `+1h` or `-30s`.
#[derive(Clone, Copy)]
pub struct Offset(pub i64);

impl FromStr for Offset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (sign, span) = match text.trim().strip_prefix(['-', '\u{2212}']) {
            Some(span) => (-1, span),
            None => (1, text.trim().strip_prefix('+').unwrap_or(text.trim())),
        };
        let unfit = |_| format!("{text:?} is not an offset such as \"+1h\" or \"-30s\"");
        let span = humantime::parse_duration(span.trim()).map_err(unfit)?;
        Ok(Self(sign * i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)))
    }
}

/// A number of bytes, such as `4096` or `"1GiB"`.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unfit = |_| format!("{text:?} is not a number of bytes such as 4096 or \"1GiB\"");
        parse_size(text).map(Self).map_err(unfit)
    }
}

/// Bits a second, from a rate such as `10mbit` or `2MB/s`. `mbps` and `mb/s` are refused, because
/// they mean bits to some tools and bytes to others.
#[derive(Clone, Copy)]
pub struct BitRate(pub u64);

impl FromStr for BitRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (trimmed, lower) = (text.trim(), text.trim().to_lowercase());
        let in_bits = lower.trim_end_matches("/s").strip_suffix("bit").map(|amount| (amount, 1));
        let rate = in_bits.or(trimmed.strip_suffix("B/s").map(|amount| (amount, 8)));
        let rate = rate.filter(|(amount, _)| !amount.ends_with(['b', 'B']));
        let bits = rate.and_then(|(it, unit)| parse_size(it.trim()).ok()?.checked_mul(unit));
        let examples = r#""500kbit", "10mbit" or "2MB/s""#;
        bits.map(Self).ok_or_else(|| format!("{text:?} is not a rate such as {examples}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_says_whether_it_counts_bits_or_bytes() {
        for (text, bits) in [
            ("500kbit", 500_000),
            ("10mbit", 10_000_000),
            ("1.5 Gbit/s", 1_500_000_000),
            ("9600bit", 9_600),
            ("2MB/s", 16_000_000),
            ("1 KiB/s", 8_192),
        ] {
            assert_eq!(text.parse().map(|BitRate(rate)| rate), Ok(bits), "{text}");
        }
        for text in ["10", "10mbps", "10Mb/s", "10MB", "10MBbit", "mbit", "-1mbit", "9EB/s"] {
            assert!(text.parse::<BitRate>().is_err(), "{text}");
        }
    }
}
