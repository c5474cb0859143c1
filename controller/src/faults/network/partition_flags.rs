//! `landfall inject partition`: its members, and which links between them are cut.

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use fastrand::Rng;
use landfall_protocol::{Pod, Service, Target};

use super::{
    links::Arrow,
    members::Network,
    partition::{Division, OneWay, ShapeName, cut_packets},
    scope::Scope,
    shapes::Cut,
};
use crate::{
    base::{NodeId, UserError, text::list},
    cluster::{MOST_SHARING_MEMBERS, Member, Naming},
    faults::spec::{Inject, InjectHost, Injection, Kind, Length, Seed, cgroup, compose, netns},
    syntax::{Kinds, Parsed},
};

#[derive(Args)]
#[command(group = ArgGroup::new("members").required(true))]
#[command(group = ArgGroup::new("division").required(true))]
pub struct Members {
    /// A member: a name from `ip netns`, or a path such as /proc/PID/ns/net. Repeat it for each
    #[arg(long, group = "members", value_name = "NAME")]
    netns: Vec<String>,
    /// A member: a process tree, in the same namespace as the others. Repeat it for each
    #[arg(long, group = "members")]
    pid: Vec<u32>,
    /// A member: a cgroup v2 folder, in the same namespace as the others. Repeat it for each
    #[arg(long, group = "members", value_name = "PATH")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cgroup: Vec<String>,
    /// A member: a systemd service, in the same namespace as the others. Repeat it for each
    #[arg(long, group = "members", value_name = "NAME")]
    unit: Vec<String>,
    /// A member: a Docker container. Repeat it for each
    #[arg(long, group = "members", value_name = "NAME")]
    container: Vec<String>,
    /// A member: the container of a Compose service. Repeat it for each
    #[arg(long, group = "members", value_name = "[PROJECT/]NAME")]
    service: Vec<String>,
    /// A member: a Kubernetes pod. Repeat it for each
    #[arg(long, group = "members", value_name = "NAMESPACE/NAME[/CONTAINER]")]
    pod: Vec<Pod>,
    /// Which links to cut
    #[arg(long, group = "division", value_name = "NAME")]
    shape: Option<ShapeName>,
    /// The member that the shape is built around; can be repeated
    #[arg(long = "target", conflicts_with_all = ["groups", "links"], value_name = "MEMBER")]
    targets: Vec<String>,
    #[command(flatten)]
    one_way: OneWay,
}

/// Each member's id, by the word that the command line names it with.
type Words = Vec<(String, NodeId)>;

impl Inject for (Division, Scope) {
    type Aim = (Members, Length, Seed);

    fn injection(self, aim: Self::Aim, kind: Kind, host: &dyn InjectHost) -> Result<Injection> {
        let (aim, Length { lasts }, Seed { seed }) = aim;
        let (words, mut network) = aim.members(host)?;
        let (cut, mut packets) =
            (aim.cut(self.0, &words, seed)?, cut_packets(self.1, aim.shape, lasts)?);
        packets.at_both_ends = !aim.pod.is_empty();
        // Only here can it be seen whether one such member holds another.
        let is_local = |it: &Member| matches!(it.target, Target::Process(_) | Target::Cgroup(_));
        let is_visible = !host.is_remote() || !network.members.iter().any(is_local);
        let cause = "on another host, members cannot be processes or cgroups";
        ensure!(is_visible, UserError::new(cause, "use --unit"));
        if network.naming == Naming::Address {
            read_addresses(&mut network.members, host)?;
        }
        let shaped = aim.shape.and_then(|shape| Kind::named(shape.to_possible_value()?.get_name()));
        let (kind, layout) = (shaped.unwrap_or(kind), network.partition(cut, &packets, true));
        Ok(Injection { kind, layout, lasts, members: network.members, caveat: None })
    }
}

impl Members {
    fn members(&self, host: &dyn InjectHost) -> Result<(Words, Network)> {
        let namespaces = self.netns.iter().map(|name| (name.clone(), netns(name)));
        let processes = self.pid.iter().map(|pid| (pid.to_string(), Ok(Target::Process(*pid))));
        let cgroups = self.cgroup.iter().map(|path| (path.clone(), cgroup(path.as_ref())));
        let units = self.unit.iter().map(|name| (name, Service::Unit(name.clone())));
        let containers = self.container.iter().map(|name| (name, Service::Container(name.clone())));
        let services = self.service.iter().map(|name| (name, compose(name)));
        let services = units.chain(containers).chain(services);
        let services = services.map(|(name, service)| (name.clone(), Ok(Target::Service(service))));
        let pods = self
            .pod
            .iter()
            .map(|pod| (pod.to_string(), Ok(Target::Service(Service::Pod(pod.clone())))));
        let lie_apart = !self.pod.is_empty()
            || [&self.netns, &self.container, &self.service].iter().any(|it| !it.is_empty());
        let naming = if lie_apart { Naming::Address } else { Naming::Socket };
        let (mut words, mut members) = (Vec::new(), Vec::<Member>::new());
        for (word, target) in namespaces.chain(processes).chain(cgroups).chain(services).chain(pods)
        {
            let target = target?;
            let is_new = members.iter().all(|member| member.target != target);
            ensure!(is_new, UserError::new(format!("{word} is a member twice"), "name each once"));
            let is_apart = |other: &Member| {
                !host.holds(&other.target, &target) && !host.holds(&target, &other.target)
            };
            let cause = format!("{word} holds another member, or is inside one");
            let help = "name members that lie apart";
            ensure!(members.iter().all(is_apart), UserError::new(cause, help));
            let cause = format!("over {MOST_SHARING_MEMBERS} members in one namespace");
            let has_room = naming == Naming::Address || members.len() < MOST_SHARING_MEMBERS;
            ensure!(has_room, UserError::new(cause, "name fewer"));
            // By socket, an agent reports a peer under this name.
            let id = NodeId::from(if lie_apart { word.clone() } else { target.to_string() });
            members.push(Member { id: id.clone(), target, addresses: Vec::new() });
            words.push((word, id));
        }
        Ok((words, Network { members, naming }))
    }

    fn cut(&self, division: Division, words: &Words, seed: u64) -> Result<Cut<NodeId>> {
        let (Division { groups, links }, direction) = (division, self.one_way.direction);
        let fits = direction.is_none() || self.shape == Some(ShapeName::OneWay);
        ensure!(fits, UserError::new("only the shape one-way has a direction", "leave it out"));
        if let Some(name) = self.shape {
            let all = Vec::from_iter(words.iter().map(|(_, id)| id.clone()));
            let targets = find_each_once(&self.targets, words)?;
            return Ok(name.shape(direction).cut(&all, &targets, &mut Rng::with_seed(seed))?);
        }
        let arrows = links.iter().map(|Parsed(arrow)| arrow.try_map(|word| find(word, words)));
        let arrows: Vec<_> = arrows.collect::<Result<_, _>>()?;
        if let Some(first) = arrows.first().map(|arrow| arrow.from.clone()) {
            return Ok(Cut::along(&[first], arrows.into_iter().flat_map(Arrow::links)));
        }
        let cause = "a partition needs two or more groups";
        ensure!(groups.len() > 1, UserError::new(cause, "repeat --group"));
        find_each_once(groups.iter().flat_map(|group| &group.0), words)?;
        let groups = groups.iter().map(|group| find_each_once(&group.0, words));
        Ok(Cut::between(&groups.collect::<Result<Vec<_>>>()?))
    }
}

fn find(word: &str, words: &Words) -> Result<NodeId, UserError> {
    let found = words.iter().find(|(own, _)| own == word.trim()).map(|(_, id)| id.clone());
    let help = || format!("use one of {}", list(words.iter().map(|(word, _)| word)));
    found.ok_or_else(|| UserError::new(format!("{word:?} is not a member"), help()))
}

fn find_each_once<'a>(
    wanted: impl IntoIterator<Item = &'a String>,
    words: &Words,
) -> Result<Vec<NodeId>> {
    let mut found = Vec::new();
    for word in wanted {
        let member = find(word, words)?;
        let cause = format!("{word} is named twice");
        ensure!(!found.contains(&member), UserError::new(cause, "name each once"));
        found.push(member);
    }
    Ok(found)
}

/// An address that two members have would cut links that are meant to stay.
fn read_addresses(members: &mut [Member], host: &dyn InjectHost) -> Result<()> {
    for position in 0..members.len() {
        let (name, target) = (&members[position].id, &members[position].target);
        let addresses = host.addresses(target)?;
        let cause = format!("{name} has no address but those of loopback");
        let help = "give it one, or use --pid or --cgroup";
        ensure!(!addresses.is_empty(), UserError::new(cause, help));
        for other in &members[..position] {
            if let Some(shared) = addresses.iter().find(|one| other.addresses.contains(one)) {
                let cause = format!("{} and {name} both have the address {shared}", other.id);
                let help = "in one namespace use --pid or --cgroup; otherwise `inject drop --peer`";
                bail!(UserError::new(cause, help));
            }
        }
        members[position].addresses = addresses;
    }
    Ok(())
}
