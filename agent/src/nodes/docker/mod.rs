//! Docker's engine as a service manager.

mod api;
mod logs;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail};
use landfall_protocol::{Exit, Refusal, Service};
use serde::Deserialize;

use self::api::{get, post};
use super::{
    logs::LogSink,
    service::{Names, ServiceManager, Status},
};
use crate::sys::Worker;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    id: String,
    name: String,
    state: State,
    restart_count: u32,
    config: Config,
    host_config: HostConfig,
    #[serde(default)]
    mounts: Vec<Mount>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    pid: u32,
    exit_code: i32,
    started_at: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    tty: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    auto_remove: bool,
    network_mode: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mount {
    source: PathBuf,
    destination: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    id: String,
    labels: Option<BTreeMap<String, String>>,
}

pub struct Docker;

impl ServiceManager for Docker {
    fn names(&self) -> Names {
        Names { kind: "docker", noun: "container", list_command: "docker ps" }
    }

    fn resolve(&self, service: &Service) -> Result<Option<String>> {
        let name = match service {
            Service::Container(name) => name.clone(),
            Service::Compose { project, service } => container_of(project.as_deref(), service)?,
            _ => return Ok(None),
        };
        let container = inspect(&name)?.ok_or_else(|| self.missing(&name))?;
        Ok(Some(container.name.trim_start_matches('/').into()))
    }

    fn find(&self, name: &str) -> Result<Option<Status>> {
        Ok(inspect(name)?.map(Into::into))
    }

    fn start(&self, name: &str) -> Result<()> {
        post(&format!("/containers/{name}/start"))
    }

    /// After passing on any signal, the engine leaves a container down at its next exit, unless the
    /// container has a stop signal of its own. Programs ignore SIGURG.
    fn skip_next_restart(&self, name: &str) {
        // `hold_down` gets its chance in any case.
        _ = post(&format!("/containers/{name}/kill?signal=SIGURG"));
    }

    fn hold_down(&self, name: &str, read_exit: &dyn Fn() -> Exit) -> Exit {
        // First, since the engine restarts a container soon after it shows the exit.
        _ = post(&format!("/containers/{name}/stop?t=0"));
        read_exit()
    }

    fn follow_logs(&self, name: &str, sink: LogSink) -> Result<Worker> {
        let container = inspect(name)?.ok_or_else(|| self.missing(name))?;
        logs::follow(name.into(), !container.config.tty, sink)
    }
}

fn inspect(name: &str) -> Result<Option<Container>> {
    get(&format!("/containers/{name}/json"))
}

impl From<Container> for Status {
    fn from(Container { id, state, restart_count, host_config, mounts, .. }: Container) -> Self {
        let exit = Exit::of_container(state.exit_code);
        let mode = host_config.network_mode;
        let mounts = mounts.into_iter().map(|mount| (mount.destination, mount.source));
        Self {
            id,
            pid: Some(state.pid).filter(|pid| *pid != 0),
            last_exit: (state.pid == 0).then_some(exit),
            started_at: state.started_at,
            restarts: restart_count,
            owns_network: mode != "host" && !mode.starts_with("container:"),
            is_transient: host_config.auto_remove,
            mounts: Some(mounts.collect()),
            pod: None,
        }
    }
}

/// The id of a Compose service's one container.
fn container_of(project: Option<&str>, service: &str) -> Result<String> {
    let label = |listed: &Listed, name: &str| {
        listed.labels.as_ref()?.get(&format!("com.docker.compose.{name}")).cloned()
    };
    let mut found: Vec<Listed> = get("/containers/json")?.unwrap_or_default();
    found.retain(|listed| {
        label(listed, "service").as_deref() == Some(service)
            && label(listed, "oneoff").as_deref() != Some("True")
    });
    let projects = Vec::from_iter(found.iter().filter_map(|it| label(it, "project"))).join(", ");
    found.retain(|it| project.is_none_or(|name| label(it, "project").as_deref() == Some(name)));
    let (cause, help) = match &found[..] {
        [only] => return Ok(only.id.clone()),
        [] if !projects.is_empty() => (
            format!("the Compose service {service} runs only in the projects {projects}"),
            "name one of those, or start yours",
        ),
        [] => (format!("no container of the Compose service {service} runs"), "start it first"),
        several => (
            format!("{} containers are of a Compose service {service}", several.len()),
            "name the project too, or name each container",
        ),
    };
    bail!(Refusal::bad_request(cause, help))
}
