//! Before a session: what its hosts are, and whether each scenario can run there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use landfall_protocol::{Adopted, Capability, Executable, Probe, monotonic_now};

use super::program::{find_at, run_by_agents};
use crate::{
    agents::{Agent, Fleet, HostAgent, RealEnvironment, pods},
    cluster::{Cluster, Host},
    facts::{Build, HostRecord},
    plan::Scenario,
};

#[derive(Default)]
pub struct Preflight {
    /// Of this host, for labs.
    pub capabilities: Vec<Probe>,
    pub hosts: Vec<HostRecord>,
    /// The programs on those hosts.
    pub builds: Vec<Build>,
    /// The scenarios that cannot run there, each with the reason.
    pub unfit: BTreeMap<String, String>,
}

impl Preflight {
    pub fn of(scenarios: &[&Scenario], verbose: bool) -> Result<Self> {
        let (in_labs, mut elsewhere): (Vec<_>, Vec<_>) = scenarios
            .iter()
            .copied()
            .partition(|scenario| scenario.cluster.features.private_network);
        let mut preflight = Self::default();
        if !in_labs.is_empty() {
            let agent = Agent::connect(&Host::default(), verbose, drop)?;
            let probes = needs(&in_labs).into_iter().map(|capability| agent.probe(capability));
            preflight.capabilities = probes.collect::<Result<_, _>>()?;
        }
        elsewhere.retain(|scenario| scenario.command.is_none());
        elsewhere.retain(|scenario| {
            if let Some(why) = scenario.unmet_requirement() {
                preflight.unfit.insert(scenario.id.clone(), why);
                return false;
            }
            scenario.not_run.is_none()
        });
        while let Some(cluster) = elsewhere.first().map(|scenario| &scenario.cluster) {
            let alike = elsewhere.extract_if(.., |other| other.cluster.sites == cluster.sites);
            preflight.visit(cluster, &Vec::from_iter(alike), verbose)?;
        }
        Ok(preflight)
    }

    fn visit(&mut self, cluster: &Cluster, scenarios: &[&Scenario], verbose: bool) -> Result<()> {
        let cluster = &mut cluster.clone();
        pods::locate(cluster)?;
        let fleet =
            Fleet::connect(&cluster.hosts(), monotonic_now(), &RealEnvironment, verbose, drop)?;
        let adopted = cluster.provision(&[], &fleet)?.adopted;
        for Adopted { node, program, .. } in &adopted {
            self.note_build(format!("the program of {}", node.name), program.clone());
        }
        let needs = needs(scenarios);
        let records = fleet.on_each(|host| {
            let probes = needs.iter().map(|need| host.ask(|agent| agent.probe(*need)));
            let capabilities = probes.collect::<Result<_, _>>()?;
            let about = host.ask(|agent| agent.describe())?;
            let (name, agent) = (host.host.to_string(), host.agent.origin);
            anyhow::Ok(HostRecord { name, agent, about, capabilities })
        })?;
        for scenario in scenarios {
            let mut reasons = Vec::from_iter(scenario.out_of_reach(&adopted));
            for (host, record) in fleet.hosts().iter().zip(&records) {
                reasons.extend(scenario.lacking(&record.name, &record.capabilities));
                reasons.extend(self.look_for_programs(scenario, host)?);
            }
            self.unfit.extend(reasons.into_iter().next().map(|why| (scenario.id.clone(), why)));
        }
        self.hosts.extend(records);
        Ok(fleet.on_each(|host| host.ask(|agent| agent.destroy_lab())).map(drop)?)
    }

    /// Says which one is missing.
    fn look_for_programs(
        &mut self,
        scenario: &Scenario,
        agent: &HostAgent,
    ) -> Result<Option<String>> {
        let host = &agent.host;
        if !host.is_remote() {
            return Ok(None);
        }
        for name in run_by_agents(scenario, &agent.nodes) {
            let label = format!("{name} on {host}");
            if !self.builds.iter().any(|build| build.name == label && build.path.is_some()) {
                let (found, search_path) =
                    find_at(agent, &scenario.cluster, agent.first_node(), &name)?;
                let is_missing = found.is_none();
                self.note_build(label, found);
                if is_missing {
                    return Ok(Some(format!(
                        "{host} lacks the program {name:?}; install it in {search_path}, or give \
                         its whole path there"
                    )));
                }
            }
        }
        Ok(None)
    }

    fn note_build(&mut self, name: String, found: Option<Executable>) {
        let (path, sha256) = found.map(|found| (found.path, found.sha256)).unzip();
        let build = Build { name, path, sha256 };
        if !self.builds.contains(&build) {
            self.builds.push(build);
        }
    }
}

fn needs(scenarios: &[&Scenario]) -> BTreeSet<Capability> {
    scenarios.iter().flat_map(|scenario| scenario.capabilities()).collect()
}
