//! `landfall doctor`

use anyhow::Result;
use landfall_protocol::{Capability, Probe};
use serde_json::json;

use super::{Output, agent_options::AgentOptions, outcome::Outcome};
use crate::{base::text::columns, runtime::print};

pub fn run(agent: AgentOptions, output: Output) -> Result<Outcome> {
    let agent = agent.connect(output)?;
    let kernel = agent.describe()?.kernel;
    let probes: Vec<Probe> =
        Capability::ALL.into_iter().map(|each| agent.probe(each)).collect::<Result<_, _>>()?;
    if output.json {
        print(json!({ "kernel": kernel, "capabilities": probes }));
    } else {
        let mut rows = Vec::new();
        for Probe { capability, works, detail, help } in &probes {
            let mark = if *works { "ok" } else { "MISSING" };
            rows.push([capability.to_string(), mark.into(), detail.clone()]);
            rows.extend(help.iter().map(|help| [String::new(), "help".into(), help.clone()]));
        }
        print(format!("Linux {kernel}\n{}", columns(&rows)));
    }
    Ok(Outcome::holds_if(probes.iter().all(|probe| probe.works)))
}
