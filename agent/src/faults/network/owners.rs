//! Faults on, or between, processes that share a namespace with others. The kernel programs learn
//! of new sockets as they are made; those that exist already are read from `/proc`.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    net::{IpAddr, SocketAddr},
    os::unix::fs::MetadataExt,
};

use anyhow::{Context, Result, bail};
use aya::{
    EbpfLoader,
    maps::{self, MapData},
    programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, CgroupSock},
};
use landfall_agent_common::{
    lineage::process_key,
    packet::{
        Address, Headers,
        owners::{
            self, Claim, Claims, Endpoint, FIRST_PEER, REMEMBERED, STRANGER, Setup, Socket, TARGET,
        },
    },
};
use landfall_protocol::Refusal;
use procfs::process::{FDTarget, Process};

use crate::{
    bpf::{Loaded, offsets},
    faults::lost_track_of,
    sys::{Cgroup, Netns, proc},
    target::Processes,
};

const PROGRAMS: [&str; 3] = ["landfall_socket", "landfall_bind4", "landfall_bind6"];
const PACKET_PROGRAMS: [(&str, CgroupSkbAttachType); 2] = [
    ("landfall_sends", CgroupSkbAttachType::Egress),
    ("landfall_gets", CgroupSkbAttachType::Ingress),
];
const MAX_PARTIES: u32 = 256;
const ONLY_IF_NEW: u64 = 1;

pub struct Party {
    pub name: String,
    pub processes: Processes,
}

pub struct Parties {
    /// Absent if the target is the whole namespace.
    pub target: Option<Party>,
    pub peers: Vec<Party>,
}

/// What the kernel programs have been told and have noted.
pub struct SocketOwners {
    sockets: maps::HashMap<MapData, u64, Socket>,
    bound: maps::HashMap<MapData, Endpoint, Claim>,
    connected: maps::HashMap<MapData, Endpoint, Claim>,
}

impl Claims for SocketOwners {
    fn bound(&self, endpoint: &Endpoint) -> Option<Claim> {
        self.bound.get(endpoint, 0).ok()
    }

    fn connected(&self, endpoint: &Endpoint) -> Option<Claim> {
        self.connected.get(endpoint, 0).ok()
    }
}

pub fn configure<'a>(loader: &mut EbpfLoader<'a>, setup: &'a Setup) {
    loader.override_global("OWNERS", setup, true).map_max_entries("PARTIES", MAX_PARTIES);
    for map in ["SOCKETS", "BOUND", "CONNECTED"] {
        loader.map_max_entries(map, REMEMBERED);
    }
}

impl Parties {
    fn owners(&self) -> impl Iterator<Item = (u32, &Party)> {
        (TARGET..).zip(&self.target).chain((FIRST_PEER..).zip(&self.peers))
    }

    /// The name of what the kernel counted a peer by.
    pub fn name_peer(&self, peer: Address) -> Option<String> {
        let mut peers = (FIRST_PEER..).zip(&self.peers);
        peers.find(|(owner, _)| owners::as_peer(*owner) == peer).map(|(_, it)| it.name.clone())
    }

    /// What the kernel programs know each party by, unless it is gone.
    pub fn keys(&self) -> Vec<Option<u64>> {
        self.owners().map(|(_, party)| key(&party.processes).ok()).collect()
    }

    /// The parties that are no longer what the programs were told, and those that hold a socket
    /// which the programs took for somebody else's, as when it was passed to them.
    pub fn gaps(
        &self,
        keys_then: &[Option<u64>],
        netns: &Netns,
        socket_owners: &SocketOwners,
    ) -> Result<Vec<String>> {
        let (mut gaps, mut unchanged) = (Vec::new(), Vec::new());
        for (party, (then, now)) in self.owners().zip(keys_then.iter().zip(self.keys())) {
            match now {
                Some(_) if *then == now => unchanged.push(party),
                Some(_) => gaps.push(lost_track_of(&party.1.name)),
                None => {}
            }
        }
        let owner_of = held_sockets(unchanged.iter().copied());
        let taken_for = |inode: &u64, endpoint: &Endpoint| match socket_owners.sockets.get(inode, 0)
        {
            Ok(socket) => socket.owner,
            Err(_) => socket_owners.holder(endpoint, true).owner as u32,
        };
        let sockets = netns.enter(sockets_here)?;
        for (owner, Party { name, .. }) in unchanged {
            let mut own = sockets.iter().filter(|(inode, _)| owner_of.get(inode) == Some(&owner));
            if let Some((_, endpoint)) = own.find(|(inode, at)| taken_for(inode, at) != owner) {
                let port = endpoint.port;
                gaps.push(format!("{name} holds a socket on port {port} that was not followed"));
            }
        }
        Ok(gaps)
    }

    pub fn setup(&self, netns: &Netns) -> Result<Setup> {
        let sockets = offsets::get()?.sockets;
        let mut setup = Setup { netns: netns.cookie()?, sockets, ..Setup::default() };
        for (_, Party { name, processes }) in self.owners() {
            let members = processes.list()?;
            if !members.is_empty() && !members.iter().any(|pid| netns.holds(*pid)) {
                let cause = format!("{name} is not in the target's network namespace");
                bail!(Refusal::bad_request(cause, "name that peer by its address"));
            }
            if matches!(processes, Processes::Tree { .. }) {
                processes.require_kernel_ids()?;
                setup.lineage = offsets::get()?.scope.lineage;
            }
        }
        Ok(setup)
    }

    /// The programs come first, so that no socket falls between them and the reading.
    pub fn follow(&self, netns: &Netns, loaded: &mut Loaded) -> Result<SocketOwners> {
        let mut keys: maps::HashMap<_, u64, u32> = loaded.map("PARTIES")?;
        for (owner, Party { name, processes }) in self.owners() {
            if keys.insert(key(processes)?, owner, ONLY_IF_NEW).is_err() {
                let cause = format!("{name} is named twice");
                bail!(Refusal::bad_request(cause, "name it once, as the target or as a peer"));
            }
        }
        // At the top cgroup, because another process that takes over a party's port has to be
        // noticed too.
        let top = File::open(Cgroup::top()?.0)?;
        for name in PROGRAMS {
            let program: &mut CgroupSock = loaded.program(name)?;
            program.load().context("the kernel refused a socket program")?;
            program.attach(&top, CgroupAttachMode::Single).context("cannot follow new sockets")?;
        }
        for (name, side) in PACKET_PROGRAMS {
            let program: &mut CgroupSkb = loaded.program(name)?;
            program.load().context("the kernel refused a socket program")?;
            program.attach(&top, side, CgroupAttachMode::Single)?;
        }

        let mut socket_owners = SocketOwners {
            sockets: loaded.take_map("SOCKETS")?,
            bound: loaded.take_map("BOUND")?,
            connected: loaded.take_map("CONNECTED")?,
        };
        for address in netns.addresses()? {
            let marker = Endpoint { address: address.into(), ..Endpoint::default() };
            socket_owners.bound.insert(marker, Claim::default(), 0)?;
        }
        let (owner_of, sockets) = (held_sockets(self.owners()), netns.enter(sockets_here)?);
        for (endpoint, owner) in endpoints(&sockets, &owner_of) {
            // Older than all that the programs note. The narrower an endpoint, the better its
            // claim.
            let narrowness = [endpoint.address != Address::default(), endpoint.remote_port != 0];
            let since = 1 + narrowness.into_iter().map(u64::from).sum::<u64>();
            let map = if endpoint.remote_port == 0 {
                &mut socket_owners.bound
            } else {
                &mut socket_owners.connected
            };
            _ = map.insert(endpoint, Claim { since, owner: owner.into() }, ONLY_IF_NEW);
        }
        let with_port = BTreeSet::from_iter(sockets.iter().map(|(inode, _)| *inode));
        for (inode, owner) in owner_of {
            let has_port = with_port.contains(&inode).into();
            _ = socket_owners.sockets.insert(inode, Socket { owner, has_port }, ONLY_IF_NEW);
        }
        Ok(socket_owners)
    }
}

/// The owner of each socket that one of the parties holds, by its inode.
fn held_sockets<'a>(parties: impl Iterator<Item = (u32, &'a Party)>) -> HashMap<u64, u32> {
    // A party that cannot be listed has ended.
    let members = parties.map(|(owner, it)| (owner, it.processes.list().unwrap_or_default()));
    let mut members = Vec::from_iter(members);
    // Where one party holds another, the smaller one wins.
    members.sort_by_key(|(_, pids)| Reverse(pids.len()));
    let sockets = |(owner, pids): (u32, Vec<u32>)| {
        pids.into_iter().flat_map(socket_inodes).map(move |inode| (inode, owner))
    };
    members.into_iter().flat_map(sockets).collect()
}

/// The parties' endpoints, and those of other processes on the same ports.
fn endpoints(sockets: &[(u64, Endpoint)], owner_of: &HashMap<u64, u32>) -> Vec<(Endpoint, u32)> {
    let owned = |(inode, endpoint): &(u64, Endpoint)| {
        (*endpoint, owner_of.get(inode).copied().unwrap_or(STRANGER))
    };
    let mut endpoints = Vec::from_iter(sockets.iter().map(owned));
    let of_parties = endpoints.iter().filter(|(_, owner)| *owner != STRANGER);
    let ports = BTreeSet::from_iter(of_parties.map(|(endpoint, _)| endpoint.port));
    endpoints.retain(|(endpoint, owner)| {
        // A connection that a party accepted since its descriptors were read looks like another
        // process's.
        let is_connection = endpoint.protocol == Headers::TCP && endpoint.remote_port != 0;
        *owner != STRANGER || (ports.contains(&endpoint.port) && !is_connection)
    });
    endpoints
}

/// What the kernel programs know a party by.
fn key(processes: &Processes) -> Result<u64> {
    Ok(match processes {
        Processes::Tree { root, started } => process_key(*root, *started),
        Processes::Cgroup(cgroup) => fs::metadata(&cgroup.0)?.ino(),
    })
}

pub fn socket_inodes(pid: u32) -> Vec<u64> {
    let inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    proc::descriptors(pid).filter_map(|fd| inode(fd.target)).collect()
}

/// Each socket of this thread's namespace that a process holds, with its inode.
fn sockets_here() -> Result<Vec<(u64, Endpoint)>> {
    let thread = Process::new(nix::unistd::gettid().as_raw())?;
    let endpoint = |protocol, local: SocketAddr, remote: SocketAddr| {
        let address = Some(local.ip().to_canonical()).filter(|ip: &IpAddr| !ip.is_unspecified());
        let address = address.map(Address::from).unwrap_or_default();
        Endpoint { address, protocol, port: local.port(), remote_port: remote.port() }
    };
    // The IPv6 tables are missing where IPv6 is turned off.
    let tcp = thread.tcp()?.into_iter().chain(thread.tcp6().unwrap_or_default());
    let udp = thread.udp()?.into_iter().chain(thread.udp6().unwrap_or_default());
    let tcp = tcp.map(|it| (it.inode, endpoint(Headers::TCP, it.local_address, it.remote_address)));
    let udp = udp.map(|it| (it.inode, endpoint(Headers::UDP, it.local_address, it.remote_address)));
    Ok(tcp.chain(udp).filter(|(inode, _)| *inode != 0).collect())
}
