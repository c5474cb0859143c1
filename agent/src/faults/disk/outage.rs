//! A power loss under way: processes that are frozen, on a volume that may be shut down.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::freeze::Freeze;
use crate::{safety::Undoable, volume::Volume};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    pub volume: Volume,
    #[serde(flatten)]
    pub freeze: Freeze,
}

impl Undoable for Outage {
    const KIND: &str = "outage";

    fn describe(&self) -> String {
        format!("the power loss of {}", self.volume)
    }

    /// Before the shutdown this calls the power loss off. After it, the target has to die.
    fn undo(&self) -> Result<()> {
        let is_shut_down = self.volume.mounted()?.map(|mounted| mounted.is_shut_down());
        if is_shut_down == Some(true) {
            self.freeze.kill()?;
        }
        self.freeze.undo()
    }
}

/// A volume that may have lost power. Undoing mounts it again.
#[derive(Serialize, Deserialize)]
pub struct Shutdown(pub Volume);

impl Undoable for Shutdown {
    const KIND: &str = "shutdown";

    fn describe(&self) -> String {
        format!("the shutdown of {}", self.0)
    }

    fn undo(&self) -> Result<()> {
        self.0.restore_power()
    }
}
