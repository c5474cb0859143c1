//! The same drops in nftables: to and from a list of IPv4 peers.

use std::{io::Write, net::IpAddr, process::Command};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::link::{self, Link};
use crate::rounds::seconds;

pub const ADD_TABLE: &str = "add table ip bench
add chain ip bench output { type filter hook output priority 0; }
add chain ip bench input { type filter hook input priority 0; }
";
pub const REMOVE_RULES: &str = "flush table ip bench";
pub const REMOVE_TABLE: &str = "delete table ip bench";

/// A rule for each peer and direction.
pub fn add_rules(peers: &[IpAddr]) -> String {
    peers.iter().map(|peer| add_drop(&peer.to_string())).collect()
}

/// One rule for each direction, on a set.
pub fn add_set(peers: &[IpAddr]) -> String {
    let elements = Vec::from_iter(peers.iter().map(IpAddr::to_string)).join(", ");
    format!("add set ip bench peers {{ type ipv4_addr; elements = {{ {elements} }}; }}\n")
        + &add_drop("@peers")
}

fn add_drop(peer: &str) -> String {
    format!(
        "add rule ip bench output ip daddr {peer} drop\nadd rule ip bench input ip saddr {peer} drop\n"
    )
}

/// A new link with these additions to the table at its near end.
pub fn link_with(additions: &str) -> Result<Link> {
    let (link, mut script) = (Link::new()?, NamedTempFile::new()?);
    write!(script, "{ADD_TABLE}{additions}")?;
    link.near.enter(|| link::run(Command::new("nft").arg("--file").arg(script.path())))?;
    Ok(link)
}

/// The seconds that one `nft` command takes at the near end.
pub fn time(link: &Link, script: &str) -> Result<f64> {
    link.near.enter(|| seconds(|| link::run(Command::new("nft").arg(script))))
}
