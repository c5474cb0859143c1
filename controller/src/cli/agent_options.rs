//! The options that say which agent a command is to use.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use landfall_protocol::Pod;

use super::Output;
use crate::{
    agents::{Agent, pods::AgentPods},
    base::{NodeId, UserError},
    cluster::{Host, Kubernetes, Route},
};

#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentOptions {
    /// Use the agent that serves on this socket, not a private one
    #[arg(long, global = true, value_name = "SOCKET", conflicts_with_all = ["host", "via"])]
    agent: Option<PathBuf>,
    /// Do it on this host, through ssh
    #[arg(long, global = true, value_name = "[USER@]HOST")]
    host: Option<String>,
    /// The ssh command with its options, such as 'ssh -F my-config'
    #[arg(long, global = true, requires = "host", value_name = "COMMAND", value_parser = words)]
    ssh: Option<Words>,
    /// Do it on the host where this command runs the words after it
    #[arg(long, global = true, conflicts_with = "host", value_name = "COMMAND", value_parser = words)]
    via: Option<Words>,
    /// Run the agent there through `sudo -n`
    #[arg(long, global = true)]
    sudo: bool,
    /// Use the agent on this node of a Kubernetes cluster. A --pod needs none
    #[arg(long, global = true, value_name = "NAME", conflicts_with_all = ["agent", "host", "via", "sudo"])]
    kubernetes_node: Option<String>,
    /// The kubectl command with its options, such as 'kubectl --context test'
    #[arg(long, global = true, value_name = "COMMAND", value_parser = words)]
    kubectl: Option<Words>,
    /// The namespace of the agent's pods [default: landfall]
    #[arg(long, global = true, value_name = "NAME")]
    agent_namespace: Option<String>,
}

#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, String> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.map(Words).ok_or_else(|| "give a program and its arguments, with closed quotes".into())
}

impl AgentOptions {
    /// The host of each of these pods, under the pod's name, or else the one that the options name.
    pub fn hosts_for(self, pods: &[Pod]) -> Result<Vec<(NodeId, Host)>> {
        let is_named = self.agent.is_some() || self.host.is_some() || self.via.is_some();
        if pods.is_empty() || is_named || self.kubernetes_node.is_some() || self.sudo {
            return Ok(vec![("".into(), self.host()?)]);
        }
        let access = &self.kubernetes();
        let agents = AgentPods::find(access)?;
        pods.iter().map(|pod| Ok((pod.to_string().into(), agents.beside(pod)?))).collect()
    }

    fn kubernetes(&self) -> Kubernetes {
        let kubectl = self.kubectl.clone().map(|words| words.0);
        Kubernetes::new(kubectl, self.agent_namespace.clone(), ".".into())
    }

    pub fn host(self) -> Result<Host> {
        if let Some(node) = &self.kubernetes_node {
            return AgentPods::find(&self.kubernetes())?.on_node(node);
        }
        let route = match (self.agent, self.host, self.via) {
            (_, Some(name), _) => Route::ssh(self.ssh.map(|words| words.0), &name)
                .map_err(|cause| UserError::new(cause, "write it as for ssh, such as me@db1"))?,
            (_, _, Some(words)) => Route::Via(words.0),
            _ if self.sudo => {
                bail!(UserError::new("--sudo is for another host", "add --host or --via"));
            }
            (socket, ..) => socket.map_or(Route::Local, Route::Socket),
        };
        Ok(Host { route, sudo: self.sudo, ..Host::default() })
    }

    pub fn connect(self, output: Output) -> Result<Agent> {
        Agent::connect(&self.host()?, output.verbose, drop)
    }
}
