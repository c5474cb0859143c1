//! `landfall inject partition`: cuts links as a run does, and proves it by the same rules.

use std::{fs, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use fastrand::Rng;
use landfall_protocol::{PacketEffect, PacketFault, PacketSelection, Service, Target};
use serde_json::json;

use super::{Findings, Injection, carry_out, options, packets::Scope};
use crate::{
    agent::Agent,
    judge::{Intent, combine},
    network::{
        Arrow, Cut, DEFAULT_FLAP, MOST_SHARING_MEMBERS, Member, Naming, Network, Shape, check_flap,
        check_partition_flap, check_partition_length,
    },
    outcome::Problem,
    plan::Kind,
    report::link_rows,
    session::Link,
    text::list,
};

#[derive(Args)]
#[command(group = ArgGroup::new("members").required(true))]
#[command(group = ArgGroup::new("division").required(true))]
pub struct Arguments {
    /// A member: a name from `ip netns`, or a path such as /proc/PID/ns/net. Repeat it for each
    #[arg(long, group = "members", value_name = "NAME")]
    netns: Vec<String>,
    /// A member: a process tree, in the same namespace as the others. Repeat it for each
    #[arg(long, group = "members")]
    pid: Vec<u32>,
    /// A member: a cgroup v2 folder, in the same namespace as the others. Repeat it for each
    #[arg(long, group = "members", value_name = "PATH")]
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
    /// Which links to cut
    #[arg(long, group = "division", value_name = "NAME")]
    shape: Option<ShapeName>,
    /// The member that the shape is built around; can be repeated
    #[arg(long = "target", conflicts_with_all = ["groups", "links"], value_name = "MEMBER")]
    targets: Vec<String>,
    /// For the shape one-way: which of the target's packets are lost [default: out]
    #[arg(long)]
    direction: Option<Way>,
    /// Members that lose their links to other groups. Repeat it for each group
    #[arg(long = "group", group = "division", value_name = "MEMBER,..")]
    groups: Vec<String>,
    /// A link to cut, such as 'a -> b' or 'a <-> b'; can be repeated
    #[arg(long = "link", group = "division", value_name = "LINK")]
    links: Vec<Arrow<String>>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ShapeName {
    /// Each target reaches no other member
    Isolate,
    /// Two halves, with the targets in the smaller
    Halves,
    /// The largest minority, with the targets in it, and the rest
    Minority,
    /// No group has a majority
    Majority,
    /// The target reaches two halves that do not reach each other
    Bridge,
    /// Each member reaches a different majority, made of its nearest neighbours
    Ring,
    /// The targets' packets to the rest are lost, or those from the rest
    OneWay,
    /// Isolate, on and off: by default a second of each
    Flapping,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Way {
    Out,
    In,
}

/// A partition that is ready but for its members' addresses, which only an agent can read.
pub struct Partition {
    kind: Kind,
    network: Network,
    cut: Cut,
    packets: PacketSelection,
    span: Duration,
}

impl Arguments {
    pub fn check(self) -> Result<Partition> {
        let (words, network) = self.members()?;
        let (kind, cut) = self.cut(&words)?;
        let Scope { ports, flap, lasting } = self.scope;
        let flap = flap.or((kind == Kind::Flapping).then_some(DEFAULT_FLAP));
        let packets = PacketSelection { ports, flap, ..PacketSelection::default() };
        let fault = PacketFault { effect: PacketEffect::Drop, packets };
        let flaps = |flap| check_partition_flap(flap).and(check_flap(flap, lasting.span));
        check_partition_length(lasting.span)
            .and(flap.map_or(Ok(()), flaps))
            .and(fault.check())
            .map_err(Problem::from)?;
        Ok(Partition { kind, network, cut, packets: fault.packets, span: lasting.span })
    }

    /// The members, and the words that the command line names them by.
    fn members(&self) -> Result<(Vec<String>, Network)> {
        let namespaces = self.netns.iter().map(|name| (name.clone(), options::netns(name)));
        let processes = self.pid.iter().map(|pid| (pid.to_string(), Ok(Target::Process(*pid))));
        let cgroups = self.cgroup.iter().map(|path| (path.clone(), options::cgroup(path.as_ref())));
        let units = self.unit.iter().map(|name| (name, Service::Unit(name.clone())));
        let containers = self.container.iter().map(|name| (name, Service::Container(name.clone())));
        let services = self.service.iter().map(|name| (name, options::compose(name)));
        let services = units.chain(containers).chain(services);
        let services = services.map(|(name, service)| (name.clone(), Ok(Target::Service(service))));
        let lie_apart =
            [&self.netns, &self.container, &self.service].iter().any(|it| !it.is_empty());
        let naming = if lie_apart { Naming::Address } else { Naming::Socket };
        let (mut words, mut members) = (Vec::new(), Vec::<Member>::new());
        for (word, target) in namespaces.chain(processes).chain(cgroups).chain(services) {
            let target = target?;
            let is_new = members.iter().all(|member| member.target != target);
            ensure!(is_new, Problem::new(format!("{word} is a member twice"), "name each once"));
            let is_apart =
                |other: &Member| !holds(&other.target, &target) && !holds(&target, &other.target);
            let cause = format!("{word} holds another member, or is inside one");
            ensure!(
                members.iter().all(is_apart),
                Problem::new(cause, "name members that lie apart")
            );
            let cause = format!("over {MOST_SHARING_MEMBERS} members in one namespace");
            let has_room = naming == Naming::Address || members.len() < MOST_SHARING_MEMBERS;
            ensure!(has_room, Problem::new(cause, "name fewer"));
            // By socket, an agent reports a peer under this name.
            let name = if naming == Naming::Socket { target.to_string() } else { word.clone() };
            members.push(Member { name, target, addresses: Vec::new() });
            words.push(word);
        }
        Ok((words, Network { members, naming }))
    }

    fn cut(&self, words: &[String]) -> Result<(Kind, Cut), Problem> {
        if self.direction.is_some() && self.shape != Some(ShapeName::OneWay) {
            return Err(Problem::new("only the shape one-way has a direction", "leave it out"));
        }
        if let Some(name) = self.shape {
            let (kind, shape) = name.shape(self.direction);
            let targets = find_each_once(self.targets.iter().map(String::as_str), words)?;
            let random = &mut Rng::with_seed(self.scope.lasting.seed);
            return Ok((kind, shape.cut(words.len(), &targets, random)?));
        }
        let arrows = self.links.iter().map(|arrow| arrow.try_map(|word| find(word, words)));
        let arrows: Vec<_> = arrows.collect::<Result<_, _>>()?;
        if let Some(first) = arrows.first().map(|arrow| arrow.from) {
            let links = arrows.into_iter().flat_map(Arrow::links);
            return Ok((Kind::Partition, Cut::along(&[first], links)));
        }
        if self.groups.len() < 2 {
            return Err(Problem::new("a partition needs two or more groups", "repeat --group"));
        }
        find_each_once(self.groups.iter().flat_map(|group| group.split(',')), words)?;
        let groups = self.groups.iter().map(|group| find_each_once(group.split(','), words));
        Ok((Kind::Partition, Cut::between(&groups.collect::<Result<Vec<_>, _>>()?)))
    }
}

impl ShapeName {
    fn shape(self, direction: Option<Way>) -> (Kind, Shape) {
        match self {
            Self::Isolate => (Kind::Isolate, Shape::Isolate),
            Self::Halves => (Kind::Halves, Shape::Halves),
            Self::Minority => (Kind::Minority, Shape::Minority),
            Self::Majority => (Kind::Majority, Shape::Majority),
            Self::Bridge => (Kind::Bridge, Shape::Bridge),
            Self::Ring => (Kind::Ring, Shape::Ring),
            Self::OneWay if direction == Some(Way::In) => (Kind::OneWay, Shape::Deaf),
            Self::OneWay => (Kind::OneWay, Shape::Mute),
            Self::Flapping => (Kind::Flapping, Shape::Isolate),
        }
    }
}

/// The outer one's effects would take the inner one's packets for its own.
fn holds(outer: &Target, inner: &Target) -> bool {
    let parent = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    match (outer, inner) {
        (Target::Process(outer), Target::Process(inner)) => {
            std::iter::successors(parent(inner), parent).any(|ancestor| ancestor == *outer)
        }
        (Target::Cgroup(outer), Target::Cgroup(inner)) => {
            let real = outer.canonicalize().ok().zip(inner.canonicalize().ok());
            real.is_some_and(|(outer, inner)| inner.starts_with(outer))
        }
        _ => false,
    }
}

fn find(word: &str, words: &[String]) -> Result<usize, Problem> {
    words.iter().position(|member| member == word.trim()).ok_or_else(|| {
        Problem::new(format!("{word:?} is not a member"), format!("use one of {}", list(words)))
    })
}

fn find_each_once<'a>(
    wanted: impl Iterator<Item = &'a str>,
    words: &[String],
) -> Result<Vec<usize>, Problem> {
    let mut found = Vec::new();
    for word in wanted {
        let member = find(word, words)?;
        if found.contains(&member) {
            return Err(Problem::new(format!("{word} is named twice"), "name each once"));
        }
        found.push(member);
    }
    Ok(found)
}

impl Partition {
    pub(super) fn inject(mut self, agent: &Injection) -> Result<Findings> {
        let (station, members) = (&agent.fleet.stations()[0], &mut self.network.members);
        // Only here can it be seen whether one such member holds another.
        let is_local = |it: &Member| matches!(it.target, Target::Process(_) | Target::Cgroup(_));
        let cause = "on another host, members cannot be processes or cgroups";
        ensure!(
            !station.host.is_remote() || !members.iter().any(is_local),
            Problem::new(cause, "use --unit")
        );
        if self.network.naming == Naming::Address {
            read_addresses(members, &station.agent)?;
        }
        let Self { kind, network, cut, packets, span } = self;
        let mut effects = network.cut(&cut.links, &packets);
        network.trace(&mut effects, &cut.links, &packets);
        let parts = carry_out(agent, effects, span)?;
        let evidence = combine(&parts).context("the agent gave no evidence")?;

        let name = |member: &usize| network.members[*member].name.clone();
        let [targets, must_hit] =
            [cut.targets, cut.cut_off].map(|members| Vec::from_iter(members.iter().map(name)));
        let links: Vec<_> =
            cut.links.iter().map(|(from, to)| Link { from: name(from), to: name(to) }).collect();
        let intent = Intent {
            members: &network.members,
            must_hit: &must_hit,
            at_either_end: true,
            links: &links,
        };
        Ok(Findings {
            kind,
            doubts: intent.doubts(&evidence, &parts),
            evidence,
            rows: [vec![["targets".into(), list(&targets)]], link_rows(&links, &parts)].concat(),
            fields: json!({ "targets": targets, "links": links, "parts": parts }),
        })
    }
}

/// An address that two members have would cut links that are meant to stay.
fn read_addresses(members: &mut [Member], agent: &Agent) -> Result<()> {
    for position in 0..members.len() {
        let (name, target) = (&members[position].name, &members[position].target);
        let addresses = agent.addresses(target.clone())?;
        let cause = format!("{name} has no address but those of loopback");
        ensure!(
            !addresses.is_empty(),
            Problem::new(cause, "give it one, or use --pid or --cgroup")
        );
        for other in &members[..position] {
            if let Some(shared) = addresses.iter().find(|one| other.addresses.contains(one)) {
                bail!(Problem::new(
                    format!("{} and {name} both have the address {shared}", other.name),
                    "in one namespace use --pid or --cgroup; otherwise `inject drop --peer`"
                ));
            }
        }
        members[position].addresses = addresses;
    }
    Ok(())
}
