//! What the controller asks of a Kubernetes API server, through the user's own `kubectl`.

use std::{
    io::{Read, Seek},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::Pod;
use serde::Deserialize;

use crate::{
    base::UserError,
    cluster::Kubernetes,
    runtime::{interrupt, poll_for},
};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub struct Listed {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Empty until it is scheduled.
    #[serde(default)]
    pub node_name: String,
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    container_port: u16,
    protocol: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(default)]
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
struct ContainerStatus {
    state: State,
}

#[derive(Deserialize)]
struct State {
    running: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct List {
    items: Vec<Listed>,
}

impl Listed {
    /// An evicted pod stays listed for a while.
    pub fn has_ended(&self) -> bool {
        ["Failed", "Succeeded"].contains(&self.status.phase.as_str())
    }

    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
            && self.metadata.deletion_timestamp.is_none()
            && self.status.container_statuses.iter().all(|it| it.state.running.is_some())
    }

    pub fn tcp_ports(&self) -> Vec<u16> {
        let declared = self.spec.containers.iter().flat_map(|container| &container.ports);
        declared.filter(|port| port.protocol == "TCP").map(|port| port.container_port).collect()
    }
}

pub fn list(access: &Kubernetes, namespace: &str, selector: &str) -> Result<Vec<Listed>> {
    let words = ["get", "pods", &format!("--selector={selector}"), "--output=json"];
    let listed = serde_json::from_str::<List>(&run(access, namespace, &words)?);
    Ok(listed.context("kubectl gave no list of pods")?.items)
}

pub fn get(access: &Kubernetes, pod: &Pod) -> Result<Listed> {
    let text = run(access, &pod.namespace, &["get", "pod", &pod.name, "--output=json"])?;
    serde_json::from_str(&text).context("kubectl gave no pod")
}

/// The agent reads back that it has gone.
pub fn delete(access: &Kubernetes, pod: &Pod) -> Result<()> {
    run(access, &pod.namespace, &["delete", "pod", &pod.name, "--wait=false"]).map(drop)
}

/// The words that carry stdin and stdout to the agent in this pod.
pub fn bridge(access: &Kubernetes, agent: &str) -> Command {
    let mut command = command(access, &access.agent_namespace);
    command.args(["exec", "--stdin", agent, "--container=agent", "--", "landfall-agent", "bridge"]);
    command
}

/// What to do about kubectl's complaint.
pub fn help_for(complaint: &str) -> &'static str {
    let says = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
    if says(&["Forbidden", "forbidden"]) {
        "have the chart's `testers` list you, and its `namespaces` the pods' namespace"
    } else if says(&["Unauthorized", "must be logged in"]) {
        "log in again, since the API server does not take your token or certificate"
    } else {
        "make `kubectl get pods` work there without a prompt"
    }
}

fn command(access: &Kubernetes, namespace: &str) -> Command {
    let mut command = super::remote::command_in(&access.folder, &access.kubectl);
    command.arg(format!("--namespace={namespace}"));
    command
}

fn run(access: &Kubernetes, namespace: &str, words: &[&str]) -> Result<String> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = command(access, namespace);
    command
        .args(words)
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let mut child = command.spawn().map_err(|error| {
        let cause = format!("cannot run {}: {error}", access.kubectl[0]);
        UserError::new(cause, "install it, or correct the command")
    })?;
    let is_over = || interrupt::requested() || !matches!(child.try_wait(), Ok(None));
    let was_in_time = poll_for(TIMEOUT, is_over);
    child.kill()?;
    let status = child.wait()?;
    interrupt::require_none()?;
    let read = |mut file: std::fs::File| -> Result<String> {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    };
    if status.success() {
        return read(stdout);
    }
    // The lines before the last are those of its retries.
    let complaint = match read(stderr)?.trim().lines().last() {
        Some(line) if was_in_time => line.to_owned(),
        _ if was_in_time => status.to_string(),
        _ => format!("no answer in {} s", TIMEOUT.as_secs()),
    };
    let cause = format!("kubectl cannot {} in {namespace}: {complaint}", words[..2].join(" "));
    bail!(UserError::new(cause, help_for(&complaint)))
}
