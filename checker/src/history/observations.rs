//! Whether a history shows anything of the system's state.

use super::{Clock, History, Outcome, ValueId};
use crate::Model;

impl History {
    /// Whether some answer could have been wrong. Otherwise every system gives a legal history.
    pub(crate) fn has_observation(&self, model: Model) -> bool {
        (0..self.len()).any(|row| self.outcome[row] == Outcome::Ok && self.observes(row, model))
    }

    fn observes(&self, row: usize, model: Model) -> bool {
        let (values, output) = (&self.values, self.output[row]);
        let name = values.as_text(self.op_type[row]).unwrap_or_default();
        let is_jepsen = self.clock == Clock::Positions;
        match model {
            Model::Register | Model::CasRegister | Model::Kv => {
                matches!(name, "read" | "get" | "cas")
            }
            Model::Queue => name != "enqueue",
            Model::Log => {
                let is_echo = is_jepsen && output == self.input[row];
                name == "read" || output != ValueId::NULL && !is_echo
            }
            Model::Lease => name != "release" && output != ValueId::FALSE,
            Model::MultiRegister | Model::ListAppend | Model::RwRegister => {
                let null_is_wild = is_jepsen && model == Model::MultiRegister;
                let reads = |&step: &ValueId| match values.as_list(step) {
                    Some(&[_, _, ValueId::NULL]) if null_is_wild => false,
                    Some(&[verb, ..]) => matches!(values.as_text(verb), Some("r" | "read")),
                    _ => false,
                };
                values.as_list(output).is_some_and(|steps| steps.iter().any(reads))
            }
            // A lock's every answer depends on its state. The other rules say what they lack, and
            // a counter that nobody read is valid, as the public test histories have it.
            _ => true,
        }
    }
}
