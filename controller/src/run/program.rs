//! Finds the executables that a plan names, before anything is made.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::Result;
use landfall_protocol::{ConnectionError, Executable};

use crate::{
    agents::HostAgent,
    base::{NodeId, UserError},
    cluster::Cluster,
    facts::Build,
    oracles::Collect,
    plan::{Job, Plan, Scenario},
    store::sha256,
};

pub struct Program {
    /// By their names in the plan.
    pub paths: BTreeMap<String, PathBuf>,
    /// Scripts and other files of the plan's folder that they are given.
    files: BTreeMap<String, PathBuf>,
    /// Those of `cluster.needs` and of command scenarios that this host lacks.
    missing: Vec<String>,
    /// The nodes' `PATH`.
    pub search_path: String,
}

impl Program {
    /// A name is looked up on `PATH`, and a relative path starts at the plan's folder.
    pub fn find(plan: &Plan, scenarios: &[String]) -> Result<Self> {
        let search_path = env::var("PATH").unwrap_or_default();
        let (mut paths, mut files, mut missing) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        let is_run = |it: &&Scenario| scenarios.contains(&it.id) && it.not_run.is_none();
        for scenario in plan.scenarios.iter().filter(is_run) {
            let (mut lacks_some, is_here) = (false, scenario.cluster.is_partly_local());
            let of_job = scenario.command.iter().flat_map(Job::programs);
            let of_cluster = if is_here { &scenario.cluster.needs[..] } else { &[] };
            for name in of_cluster.iter().chain(of_job) {
                match locate(name, "cluster.needs", &search_path, &plan.folder) {
                    Ok(path) => drop(paths.insert(name.clone(), path)),
                    Err(_) => {
                        lacks_some = true;
                        if !missing.contains(name) {
                            missing.push(name.clone());
                        }
                    }
                }
            }
            if lacks_some {
                continue;
            }
            let of_nodes = if is_here { commands_of_nodes(scenario) } else { Vec::new() };
            for (words, place) in of_nodes.into_iter().chain(own_commands(scenario)) {
                let Some((name, arguments)) = words.split_first() else { continue };
                paths.insert(name.clone(), locate(name, &place, &search_path, &plan.folder)?);
                let names = arguments.iter().map(|word| word.trim_start_matches("{folder}/"));
                let own = names
                    .filter(|name| !name.starts_with('/'))
                    .map(|name| (name.to_owned(), plan.folder.join(name)));
                files.extend(own.filter(|(_, path)| path.is_file()));
            }
        }
        Ok(Self { paths, files, missing, search_path })
    }

    pub fn builds(&self) -> Result<Vec<Build>> {
        let found = self.paths.iter().chain(&self.files).map(|(name, path)| {
            let digest = File::open(path).and_then(sha256);
            let digest = digest.map_err(|error| UserError::in_file("cannot read", path, error))?;
            Ok(Build { name: name.clone(), path: Some(path.clone()), sha256: Some(digest) })
        });
        let lacking = |name: &String| Ok(Build { name: name.clone(), path: None, sha256: None });
        found.chain(self.missing.iter().map(lacking)).collect()
    }
}

/// The names of the programs that have to be on the host of these nodes.
pub fn run_by_agents(scenario: &Scenario, nodes: &[NodeId]) -> Vec<String> {
    let roles = || scenario.clusters().flat_map(|cluster| &cluster.roles);
    let is_elsewhere = |words: &Vec<String>| {
        let mut users =
            roles().filter(|role| [&role.start, &role.setup].contains(&words)).peekable();
        users.peek().is_some() && users.all(|role| !role.nodes.iter().any(|it| nodes.contains(it)))
    };
    let commands =
        commands_of_nodes(scenario).into_iter().filter(|(words, _)| !is_elsewhere(words));
    let names = commands.filter_map(|(words, _)| words.into_iter().next());
    names.chain(scenario.cluster.needs.iter().cloned()).collect()
}

/// On another host, with the `PATH` that was searched: the plan's, or else the agent's.
pub fn find_at(
    host: &HostAgent,
    cluster: &Cluster,
    node: &NodeId,
    name: &str,
) -> Result<(Option<Executable>, String), ConnectionError> {
    host.ask(|agent| {
        let search_path = cluster
            .search_path(node)
            .map_or_else(|| agent.describe().map(|it| it.search_path), Ok)?;
        Ok((agent.find_program(name, &search_path)?, search_path))
    })
}

/// Each as its words, with the place in the plan that has it.
fn commands_of_nodes(scenario: &Scenario) -> Vec<(Vec<String>, String)> {
    let id = &scenario.id;
    let mut commands = Vec::from_iter(scenario.clusters().flat_map(Cluster::commands));
    let actions = scenario.actions.iter().map(|scheduled| &scheduled.action);
    commands.extend(actions.map(|it| (it.run.clone(), format!("action {}", it.name))));
    for (fault, number) in scenario.possible_faults().zip(1..) {
        let name = fault.action.needs.program.as_ref();
        commands.extend(name.map(|name| (vec![name.clone()], format!("fault {number} of {id}"))));
    }
    commands
}

/// Those that the controller runs itself.
fn own_commands(scenario: &Scenario) -> Vec<(Vec<String>, String)> {
    let (Scenario { id, workload, .. }, mut commands) = (scenario, Vec::new());
    if let Some(Job { program, arguments, .. }) = &scenario.command {
        let words = [program].into_iter().chain(arguments).cloned().collect();
        return vec![(words, format!("the command of {id}"))];
    }
    let mut drivers =
        Vec::from_iter([&workload.driver].into_iter().chain(&workload.second_driver).cloned());
    for (oracle, number) in scenario.oracles.iter().zip(1..) {
        let place = || format!("oracle {number} of {id}");
        commands.extend(oracle.commands().into_iter().map(|it| (it.words, place())));
        if let Some(Collect::Mirror(reference)) = oracle.collects() {
            drivers.push(reference);
        }
    }
    let of_drivers = drivers.into_iter().map(|driver| workload.make(&driver).command().to_vec());
    commands.extend(of_drivers.map(|words| (words, format!("the driver's `run` in {id}"))));
    commands
}

/// `place` is where the plan names it.
fn locate(name: &str, place: &str, search_path: &str, folder: &Path) -> Result<PathBuf> {
    let path = which::which_in(name, Some(search_path), folder).map_err(|_| {
        if name.contains('/') {
            let cause = format!("{} is not an executable file", folder.join(name).display());
            return UserError::new(cause, format!("build it, or correct the plan's {place}"));
        }
        UserError::new(
            format!("the plan starts {name:?}, which is not on PATH ({search_path})"),
            format!(
                "install it, or give its path in {place}; sudo replaces PATH unless it is run as \
                 `sudo env \"PATH=$PATH\" landfall ...`"
            ),
        )
    })?;
    Ok(std::path::absolute(path)?)
}
