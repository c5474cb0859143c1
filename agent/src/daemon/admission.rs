//! Who may use the socket. The kernel tells what a peer was when it connected, which a look at its
//! process id afterwards could not.

use std::{fs, os::unix::net::UnixStream};

use anyhow::{Context, Result, bail};
use landfall_protocol::Refusal;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::sys::peer_groups;

const GROUPS: &str = "/etc/group";

#[derive(Clone, Copy)]
pub struct Peer {
    pub uid: u32,
    /// Zero for one outside the agent's PID namespace.
    pub pid: u32,
}

pub struct Group {
    name: String,
    pub id: u32,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> Result<Self> {
        let peer = getsockopt(stream, PeerCredentials)?;
        Ok(Self { uid: peer.uid(), pid: peer.pid().cast_unsigned() })
    }
}

impl Group {
    /// By name or number. It reads the file, since a static program cannot load name services.
    pub fn find(name: &str) -> Result<Self> {
        let id = name.parse().ok().filter(|id| *id != u32::MAX);
        let id = id.or_else(|| id_in(&String::from_utf8_lossy(&fs::read(GROUPS).ok()?), name));
        let id = id.with_context(|| {
            format!("{GROUPS} has no group {name}: add it with groupadd, or give its number")
        })?;
        Ok(Self { name: name.into(), id })
    }

    fn has(&self, stream: &UnixStream) -> Result<bool> {
        Ok(getsockopt(stream, PeerCredentials)?.gid() == self.id
            || peer_groups(stream).context("cannot read the peer's groups")?.contains(&self.id))
    }
}

fn id_in(groups: &str, name: &str) -> Option<u32> {
    let mut entries = groups.lines().map(|line| line.split(':'));
    entries.find_map(|mut fields| (fields.next()? == name).then(|| fields.nth(1)?.parse().ok())?)
}

pub fn check(stream: &UnixStream, Peer { uid, .. }: Peer, group: Option<&Group>) -> Result<()> {
    match group {
        _ if uid == 0 => Ok(()),
        Some(group) if group.has(stream)? => Ok(()),
        Some(Group { name, .. }) => bail!(Refusal::bad_request(
            format!("user {uid} is neither root nor in the group {name}"),
            format!("use sudo, or add the user to {name} and log in again")
        )),
        None => bail!(Refusal::bad_request(
            format!("user {uid} is not root"),
            "use sudo, or start the agent with --group"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_found_by_its_whole_name() {
        let groups = "root:x:0:\nlandfall-old:x:7:landfall\n+\nlandfall:x:998:ann,bo\n";
        let ids = ["landfall", "land", "ann", "+"].map(|name| id_in(groups, name));
        assert_eq!(ids, [Some(998), None, None, None]);
    }
}
