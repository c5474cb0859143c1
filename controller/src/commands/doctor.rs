//! `landfall doctor`

use anyhow::Result;
use landfall_protocol::{Capability, Probe};
use serde_json::json;

use crate::{
    Output,
    agent::Agent,
    outcome::{Outcome, print},
    run::kernel_release,
    text::columns,
};

pub fn run(output: Output) -> Result<Outcome> {
    let agent = Agent::start(output.verbose, drop)?;
    let probes: Vec<Probe> =
        Capability::ALL.into_iter().map(|each| agent.probe(each)).collect::<Result<_, _>>()?;
    if output.json {
        print(json!({ "kernel": kernel_release(), "capabilities": probes }));
    } else {
        let mut rows = Vec::new();
        for Probe { capability, works, detail, cure } in &probes {
            let mark = if *works { "ok" } else { "MISSING" };
            rows.push([capability.to_string(), mark.into(), detail.clone()]);
            rows.extend(cure.iter().map(|cure| [String::new(), "help".into(), cure.clone()]));
        }
        print(format!("Linux {}\n{}", kernel_release(), columns(&rows)));
    }
    Ok(Outcome::holds_if(probes.iter().all(|probe| probe.works)))
}
