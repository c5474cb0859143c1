//! The options that say which agent a command is to use.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Output;
use crate::{
    agents::Agent,
    base::UserError,
    cluster::{Host, Route},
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
}

#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, String> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.map(Words).ok_or_else(|| "give a program and its arguments, with closed quotes".into())
}

impl AgentOptions {
    pub fn host(self) -> Result<Host, UserError> {
        let route = match (self.agent, self.host, self.via) {
            (_, Some(name), _) => Route::ssh(self.ssh.map(|words| words.0), &name)
                .map_err(|cause| UserError::new(cause, "write it as for ssh, such as me@db1"))?,
            (_, _, Some(words)) => Route::Via(words.0),
            _ if self.sudo => {
                return Err(UserError::new("--sudo is for another host", "add --host or --via"));
            }
            (socket, ..) => socket.map_or(Route::Local, Route::Socket),
        };
        Ok(Host { route, sudo: self.sudo, ..Host::default() })
    }

    pub fn connect(self, output: Output) -> Result<Agent> {
        Agent::connect(&self.host()?, output.verbose, drop)
    }
}
