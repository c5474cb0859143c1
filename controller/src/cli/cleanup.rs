//! `landfall cleanup`

use anyhow::Result;

use super::{Output, agent_options::AgentOptions, outcome::Outcome};
use crate::runtime::print;

pub fn run(agent: AgentOptions, output: Output) -> Result<Outcome> {
    let cleanup = agent.connect(output)?.cleanup()?;
    if output.json {
        print(serde_json::to_string(&cleanup)?);
    } else {
        cleanup.removed.iter().for_each(|what| print(format!("removed {what}")));
        cleanup.failed.iter().for_each(print);
        if cleanup.removed.is_empty() && cleanup.failed.is_empty() {
            print("nothing was left behind");
        }
        if cleanup.in_use > 0 {
            print(format!("left alone, because their agents are running: {}", cleanup.in_use));
        }
    }
    Ok(Outcome::holds_if(cleanup.failed.is_empty()))
}
