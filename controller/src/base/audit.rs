//! Audits: ways in which runs could look clean without having tested anything.

use landfall_protocol::Refusal;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString};

/// The successes of each kind of operation that R1 asks for.
pub const ENOUGH_IN_A_RUN: usize = 10;
pub const ENOUGH_IN_A_PERIOD: usize = 3;

/// An open red flag (R) bars PASS, and an open sign of a weak oracle (W) bars PASS-hardening.
/// Reports show each variant's comment as its question.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    EnumMessage,
)]
pub enum AuditId {
    /// Was there load, during the faults and after them?
    R1,
    /// Did each oracle have something to check?
    R2,
    /// Was each fault seen on both sides?
    R3,
    /// Did each fault have an effect throughout?
    R4,
    /// Could clock skew hide anything?
    R5,
    /// Did it run for as long as its tier asks?
    R6,
    /// Was an error swallowed?
    R7,
    /// Did the cluster recover in full?
    R8,
    /// Is the baseline a fair one?
    R9,
    /// Were the statistics repeated?
    R10,
    /// Is more checked than the final state?
    W1,
    /// Is more checked than logs?
    W2,
    /// Is more checked than health?
    W3,
    /// Was there more than a single failover?
    W4,
    /// Is more checked than errors and speed?
    W5,
    /// Was it longer than a smoke test?
    W6,
    /// Was any partition asymmetric?
    W7,
    /// Could a client have retried unseen?
    W8,
    /// Were wall clocks compared?
    W9,
    /// Was more than one cluster size tried?
    W10,
    /// Were there three seeds?
    W11,
    /// Was more than one surface tried?
    W12,
    /// Was there a negative control?
    W13,
    /// Was latency looked at by group?
    W14,
    /// Do the checkers tell good from bad?
    W15,
    /// Were the paths under test seen to be taken?
    W16,
}

impl AuditId {
    /// Those that each run of a scenario gets. The others are about all its runs together.
    pub const OF_A_RUN: [Self; 8] =
        [Self::R1, Self::R2, Self::R3, Self::R4, Self::R5, Self::R7, Self::R8, Self::R9];

    pub fn question(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }

    pub fn is_red_flag(self) -> bool {
        self < Self::W1
    }

    /// Whether it is about what was looked at, rather than how hard.
    pub fn is_about_surface(self) -> bool {
        matches!(self, Self::W1 | Self::W2 | Self::W3 | Self::W5 | Self::W12 | Self::W13)
    }

    /// The audit of this name, if `reason` can settle it. Most red flags are the proof itself.
    pub fn settled_by(name: &str, reason: &str) -> Result<Self, Refusal> {
        let refuse = |cause, help| Err(Refusal::bad_request(cause, help));
        let Ok(id) = name.parse::<Self>() else {
            let help = "name R7, R8, R10, or one of W1 to W16";
            return refuse(format!("there is no audit {name:?}"), help);
        };
        if id.is_red_flag() && !matches!(id, Self::R7 | Self::R8 | Self::R10) {
            refuse(format!("no reason can settle {id}"), "change the scenario until its runs do")
        } else if !is_a_reason(reason) {
            refuse(format!("{id} needs a reason"), "say in a sentence why it does not apply")
        } else {
            Ok(id)
        }
    }
}

/// More than a mark such as `N/A` or `TBD`.
pub fn is_a_reason(text: &str) -> bool {
    text.split_whitespace().filter(|word| word.contains(char::is_alphabetic)).count() > 1
}
