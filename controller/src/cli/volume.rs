//! `landfall volume`

use std::path::{PathBuf, absolute};

use anyhow::Result;
use clap::{Args, Subcommand};
use landfall_protocol::{Filesystem, VolumeInfo, VolumeRequest, VolumeSpec};
use serde_json::json;

use super::{Output, agent_options::AgentOptions, outcome::Outcome};
use crate::{
    base::{Bytes, UserError, text::columns},
    runtime::print,
};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    agent: AgentOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Mount a new volume at an empty folder. It stays until it is removed
    Create {
        folder: PathBuf,
        /// ext4 or xfs
        #[arg(long, default_value_t = Filesystem::Ext4, value_name = "NAME")]
        filesystem: Filesystem,
        /// By default 1GiB
        #[arg(long, value_name = "BYTES")]
        size: Option<Bytes>,
    },
    /// Make all that is on a volume durable, such as a program's set-up before a power loss
    Sync { folder: PathBuf },
    /// Remove a volume with all that is on it
    Remove { folder: PathBuf },
    /// Show the host's volumes
    List,
}

pub fn run(Arguments { command, agent }: Arguments, output: Output) -> Result<Outcome> {
    let (request, done) = match command {
        Command::Create { folder, filesystem, size } => {
            let usual = VolumeSpec::of(filesystem);
            let size = size.map_or(usual.size, |Bytes(size)| size);
            let spec = VolumeSpec { size, ..usual }.check().map_err(UserError::from)?;
            (VolumeRequest::Create { folder: absolute(folder)?, spec }, None)
        }
        Command::Sync { folder } => (VolumeRequest::Sync(absolute(folder)?), Some("synced")),
        Command::Remove { folder } => (VolumeRequest::Remove(absolute(folder)?), Some("removed")),
        Command::List => (VolumeRequest::List, None),
    };
    let volumes = agent.connect(output)?.volumes(request)?;
    let row = |VolumeInfo { folder, spec, device, .. }: &VolumeInfo| {
        let device = device.as_ref().map_or("not mounted".into(), |it| it.display().to_string());
        let (folder, size) = (folder.display().to_string(), format!("{} MiB", spec.size >> 20));
        [folder, spec.filesystem.to_string(), size, done.map_or(device, Into::into)]
    };
    if output.json {
        print(json!({ "volumes": volumes }));
    } else if volumes.is_empty() {
        print("there is no volume");
    } else {
        print(columns(&Vec::from_iter(volumes.iter().map(row))));
    }
    Ok(Outcome::Holds)
}
