//! Starts a lab node again, as it was or with another program, arguments or environment.

use std::sync::Arc;

use anyhow::Result;
use landfall_protocol::{Evidence, Launch, monotonic_now};

use super::{Injector, read_back};
use crate::{
    lab::Node,
    launch::{self, Image},
    processes,
    secrets::hide_in_arguments,
};

pub struct Restart {
    node: Arc<Node>,
    launch: Option<Launch>,
    evidence: Evidence,
}

impl Restart {
    pub fn new(node: &Arc<Node>, launch: Option<Launch>) -> Result<Self> {
        launch.iter().try_for_each(launch::require_program)?;
        Ok(Self { node: node.clone(), launch, evidence: Evidence::default() })
    }
}

impl Injector for Restart {
    fn strike(&mut self) -> Result<()> {
        let (armed_at, before) = (monotonic_now(), self.node.last_launch());
        self.node.cgroup.kill()?;
        let (pid, image) =
            self.node.start_reading_back(self.launch.clone(), self.launch.is_some())?;
        let running = self.node.cgroup.processes()?.contains(&pid);
        let started = Vec::from_iter(running.then(|| processes::label(pid)));
        self.evidence = read_back("new process", armed_at, started, (!running).into());
        if let Some((launch, image)) = self.launch.as_ref().zip(image) {
            let name = &self.node.description.name;
            self.evidence.gaps = mismatches(launch, &image);
            self.evidence.read_back = vec![describe(name, before.as_ref(), launch, &image)];
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.evidence)
    }
}

/// The kernel puts a script's interpreter before its command line.
fn is_script(launch: &Launch, image: &Image) -> bool {
    image.command_line.len() > launch.arguments.len() + 1
}

fn mismatches(launch: &Launch, image: &Image) -> Vec<String> {
    let words = [&[launch.program.to_string_lossy().into_owned()], &launch.arguments[..]].concat();
    let variables = launch.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let is_program = launch::identity(&launch.program).is_ok_and(|found| found == image.identity);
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
        let launch = Launch { program: "/bin/sh".into(), arguments: vec!["x".into()], environment };
        let mut image = Image {
            executable: launch.program.clone(),
            identity: launch::identity(&launch.program).unwrap(),
            command_line: vec!["/bin/sh".into(), "x".into()],
            environment: vec!["A=1".into()],
        };
        assert_eq!(mismatches(&launch, &image), [""; 0]);
        (image.identity, image.command_line[1], image.environment[0]) = Default::default();
        assert_eq!(mismatches(&launch, &image).len(), 3);
    }
}
