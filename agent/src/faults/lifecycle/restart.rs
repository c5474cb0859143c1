//! Kills a node and starts it again. A lab node can get another program, arguments or environment.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use landfall_protocol::{
    Evidence, Launch, Nanos, Refusal, monotonic_now, nanos, secrets::hide_in_arguments,
};

use super::kill_service;
use crate::{
    faults::{FaultContext, Injector, Mechanism, OnRestart, OneShot, read_back},
    nodes::{Incarnations, Node},
    sys::{Image, identity, launch, proc},
};

/// The kubelet waits longer before each restart of a container, up to five minutes.
const LONGEST_BACK_OFF: Duration = Duration::from_mins(6);

pub struct Restart {
    /// What to start from now on, if that is to change.
    pub launch: Option<Launch>,
    /// Whether a service that runs is ended first. What is left of a lab node always is.
    pub kills: bool,
}

impl Mechanism for Restart {
    fn on_restart(&self) -> OnRestart {
        OnRestart::Ignore
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let (launch, kills) = (self.launch.clone(), self.kills);
        let Some(service) = context.nodes.service(context.target) else {
            let node = context.nodes.lab_node(context.target)?.1.clone();
            launch.iter().try_for_each(launch::require_program)?;
            return Ok(OneShot::boxed(move || restart_in_lab(&node, launch.as_ref())));
        };
        let incarnations = service.incarnations.clone();
        if launch.is_none() {
            service.require_killable()?;
        }
        if launch.is_some() || !service.is_adopted() {
            bail!(Refusal::bad_request(
                format!("{} decides how {} starts", incarnations.service, incarnations.node),
                "use a `command` fault, or have Landfall start the node"
            ));
        }
        context.processes()?;
        Ok(Box::new(ServiceRestart { incarnations, kills, armed_at: 0, starts: 0, evidence: None }))
    }
}

/// A kill, and then a start by the manager.
struct ServiceRestart {
    incarnations: Arc<Incarnations>,
    kills: bool,
    armed_at: Nanos,
    /// How many there had been by then.
    starts: u64,
    /// A pod's comes later than the arming.
    evidence: Option<Evidence>,
}

impl ServiceRestart {
    fn read_back(&self) -> Evidence {
        let incarnation = self.incarnations.latest();
        let started =
            Vec::from_iter(incarnation.is_running().then(|| incarnation.main.label.clone()));
        let missing = started.is_empty().into();
        read_back("new process", self.armed_at, started, missing)
    }

    fn has_started(&self) -> bool {
        self.evidence.is_some() || self.incarnations.starts() > self.starts
    }

    fn is_overdue(&self) -> bool {
        monotonic_now() - self.armed_at > nanos(LONGEST_BACK_OFF)
    }
}

impl Injector for ServiceRestart {
    /// Starting is slow, so all that restart together are killed first.
    fn pre_arm(&mut self, _lasts: Duration) -> Result<()> {
        (self.armed_at, self.starts) = (monotonic_now(), self.incarnations.starts());
        if self.kills { kill_service(&self.incarnations) } else { Ok(()) }
    }

    fn apply(&mut self) -> Result<()> {
        let latest = self.incarnations.start()?;
        self.evidence = (latest.pod.is_none() || latest.is_running()).then(|| self.read_back());
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.has_started() || self.is_overdue()
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        if self.armed_at == 0 {
            return Ok(Evidence::default());
        }
        if !self.has_started() && self.is_overdue() {
            self.incarnations.report_lost("the kubelet does not start its container again");
        }
        Ok(self.evidence.take().unwrap_or_else(|| self.read_back()))
    }
}

fn restart_in_lab(node: &Node, launch: Option<&Launch>) -> Result<Evidence> {
    let (armed_at, before) = (monotonic_now(), node.last_launch());
    node.cgroup.kill()?;
    let (pid, image) = node.start(launch.cloned(), launch.is_some())?;
    let running = node.cgroup.processes()?.contains(&pid);
    let started = Vec::from_iter(running.then(|| proc::label(pid)));
    let mut evidence = read_back("new process", armed_at, started, (!running).into());
    if let Some((launch, image)) = launch.zip(image) {
        evidence.gaps = mismatches(launch, &image);
        evidence.read_back.push(describe(&node.description.name, before.as_ref(), launch, &image));
    }
    Ok(evidence)
}

/// The kernel puts a script's interpreter before its command line.
fn is_script(launch: &Launch, image: &Image) -> bool {
    image.command_line.len() > launch.arguments.len() + 1
}

fn mismatches(launch: &Launch, image: &Image) -> Vec<String> {
    let words = [&[launch.program.to_string_lossy().into_owned()], &launch.arguments[..]].concat();
    let variables = launch.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let is_program = identity(&launch.program).is_ok_and(|found| found == image.identity);
    let checks = [
        ("program", is_program || is_script(launch, image)),
        ("command line", image.command_line.ends_with(&words)),
        ("environment", variables.eq(image.environment.iter().cloned())),
    ];
    let failed = checks.iter().filter(|(_, holds)| !holds);
    failed.map(|(what, _)| format!("the new process has another {what} than was asked")).collect()
}

fn describe(node: &str, before: Option<&Launch>, launch: &Launch, image: &Image) -> String {
    let mut program = image.executable.display().to_string();
    if is_script(launch, image) {
        program = format!("{} under {program}", launch.program.display());
    }
    let words = [vec![program], hide_in_arguments(&launch.arguments)].concat().join(" ");
    let old = before.map(|before| before.environment.clone()).unwrap_or_default();
    let new = &launch.environment;
    let set = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
    let set = set.map(|(name, _)| format!(", with a new {name}"));
    let unset = old.keys().filter(|name| !new.contains_key(*name));
    let unset = unset.map(|name| format!(", without {name}"));
    let same = (before == Some(launch)).then(|| ", just as before".to_owned());
    format!("{node} runs {words}{}", String::from_iter(set.chain(unset).chain(same)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_differs_from_its_launch_is_a_gap() {
        let environment = [("A".into(), "1".into())].into();
        let launch = Launch {
            program: "/bin/sh".into(),
            arguments: vec!["x".into()],
            environment,
            ..Launch::default()
        };
        let mut image = Image {
            executable: launch.program.clone(),
            identity: identity(&launch.program).unwrap(),
            command_line: vec!["/bin/sh".into(), "x".into()],
            environment: vec!["A=1".into()],
        };
        assert_eq!(mismatches(&launch, &image), [""; 0]);
        (image.identity, image.command_line[1], image.environment[0]) = Default::default();
        assert_eq!(mismatches(&launch, &image).len(), 3);
    }
}
