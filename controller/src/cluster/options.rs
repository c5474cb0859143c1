//! The `[cluster]` table: how many nodes there are, where, and how each is started.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use landfall_protocol::{Filesystem, LabNetwork, Persistence, VolumeSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    actions::{RawAction, RawInit},
    backends::backend_for,
    planned::{Cluster, IpVersion},
    pods::RawPods,
    roles::{NodeRole, ONLY_ROLE, RawRole, Words, check_user},
    sites::{self, RawSite, Site},
};
use crate::{
    base::{Bytes, NodeId, Time},
    syntax::{Parsed, PlanError, Spanned, positive, require, within},
};

/// Each observed node adds a little to every syscall of the host.
const MOST_OBSERVED_BY_DEFAULT: u32 = 16;
/// A partition takes two programs on the top cgroup for each, of the 64 that the kernel allows.
pub const MOST_SHARING_MEMBERS: usize = 16;
const MOST_NODES: u32 = 128;
const DEFAULT_READY_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Network {
    Bridge,
    Loopback,
}

/// # Cluster
///
/// `[cluster]` describes the nodes, which are named `n1`, `n2` and so on. Commands, `files`, `env`
/// and `peer` can hold these placeholders. Write `{{word}}` for the text `{word}`. JSON and
/// `${variable}` need no escaping.
///
/// - `{name}`, `{index}` and `{role}` are such as `n2`, `2` and `node`.
/// - `{ip}` is the node's address. `{host}` is the same, in brackets if it is IPv6.
/// - `{data}` is the node's data folder and working directory. `{folder}` is the plan's folder.
/// - `{peers}` is `peer` for every member, joined by commas, and `{others}` leaves this node out.
///   `{peers.ROLE}` and `{others.ROLE}` list one role.
/// - `{n1}` is that node's `{host}`. `{n1.name}`, `{n1.ip}` and `{n1.data}` give the rest. In an
///   action, `{leader}` works in the same way.
/// - `{prefix}` stands before each key in a cluster that runs already, and is otherwise empty.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "cluster")]
pub struct RawCluster {
    /// How many nodes there are. Required without `role` or `node`.
    #[schemars(range(min = 1, max = 128))]
    nodes: Option<Spanned<u32>>,
    /// How many more nodes an action can add. They are numbered after all others.
    #[schemars(range(max = 127))]
    spares: Option<Spanned<u32>>,
    /// Groups of nodes that run different programs, in place of `nodes`.
    #[serde(default)]
    role: Vec<RawRole>,
    /// Nodes on other hosts, or systemd units or containers, in place of a lab.
    node: Option<Spanned<Vec<RawSite>>>,
    /// Keys for every entry of `node` that leaves them out.
    each: Option<RawSite>,
    /// Kubernetes pods, in place of a lab.
    pods: Option<Spanned<RawPods>>,
    /// The command of a node. It has to stay in the foreground, and log to stdout or stderr. A name
    /// is looked up on `PATH`, and a relative path starts at the plan's folder.
    start: Option<Words>,
    /// More arguments for `start`.
    #[serde(default)]
    arguments: Vec<Spanned<String>>,
    /// More arguments for a node's first start alone, such as one that founds the cluster.
    first_arguments: Option<Vec<Spanned<String>>>,
    /// A command that runs in `{data}` before a node's first start. A sweep runs it once and copies
    /// the result, unless a copy could differ or is over 256 MiB.
    setup: Option<Words>,
    /// Texts to write into `{data}` before `setup`, by their paths there. Only the node's user can
    /// read them. A text that begins with `#!` can be run.
    #[serde(default)]
    files: BTreeMap<PathBuf, Spanned<String>>,
    /// A command that forms the cluster.
    init: Option<RawInit>,
    /// What an operator does. A scenario schedules these, and a sweep tries faults inside them.
    #[serde(default)]
    action: Vec<RawAction>,
    /// Who nodes, drivers and commands run as: a name, an id or `UID:GID`. By default whoever ran
    /// `sudo`.
    user: Option<Spanned<String>>,
    /// Environment variables. A node inherits only `PATH`.
    #[serde(default)]
    env: BTreeMap<String, Spanned<String>>,
    /// Programs that `start` goes on to run. If one is missing, the scenario is `INCONCLUSIVE-env`.
    needs: Option<Vec<String>>,
    /// How one node is written in `{peers}`. By default `"{host}"`.
    peer: Option<Spanned<String>>,
    /// Which address placeholders and clients use. By default `v4`.
    ip: Option<Spanned<IpVersion>>,
    /// `bridge`, the default, gives each node a network namespace. `loopback` puts up to 16 in one,
    /// with node N on 127.0.0.N. A fault's `peer` can then name only nodes.
    network: Option<Network>,
    /// Whether a run stores each node's syscalls, files and traffic. By default it does for up to
    /// 16 nodes.
    observe: Option<bool>,
    /// Puts each data folder on a volume. A scenario whose faults need volumes gets them anyway.
    volume: Option<Spanned<RawVolume>>,
    /// Whether volumes are synced before the workload. With `false`, what the nodes write in their
    /// first start is under test too. True by default.
    sync_setup: Option<bool>,
    /// How long the nodes may take to serve, and each step of their set-up. By default 30 s.
    ready_within: Option<Spanned<Time>>,
}

impl RawCluster {
    /// With `over`'s keys in place of these. Its arguments, files and variables are added, and
    /// so are its roles and actions unless they have the name of one that is there.
    pub fn overlaid(mut self, over: &Self) -> Self {
        let over = over.clone();
        if over.start.is_some() {
            self.arguments.clear();
        }
        self.arguments.extend(over.arguments);
        self.env.extend(over.env);
        self.files.extend(over.files);
        if over.node.is_some() || over.pods.is_some() {
            (self.node, self.pods) = (None, None);
        }
        let keeps_count = over.node.is_none() && over.role.is_empty();
        for role in over.role {
            match self.role.iter_mut().find(|own| own.name.get_ref() == role.name.get_ref()) {
                Some(own) => *own = own.clone().overlaid(&role),
                None => self.role.push(role),
            }
        }
        self.action
            .retain(|own| over.action.iter().all(|it| it.name.get_ref() != own.name.get_ref()));
        self.action.extend(over.action);
        Self {
            nodes: over.nodes.or(self.nodes.filter(|_| keeps_count)),
            spares: over.spares.or(self.spares),
            first_arguments: over.first_arguments.or(self.first_arguments),
            setup: over.setup.or(self.setup),
            init: over.init.or(self.init),
            user: over.user.or(self.user),
            node: over.node.or(self.node),
            pods: over.pods.or(self.pods),
            each: over.each.or(self.each),
            start: over.start.or(self.start),
            needs: over.needs.or(self.needs),
            peer: over.peer.or(self.peer),
            ip: over.ip.or(self.ip),
            network: over.network.or(self.network),
            observe: over.observe.or(self.observe),
            volume: over.volume.or(self.volume),
            sync_setup: over.sync_setup.or(self.sync_setup),
            ready_within: over.ready_within.or(self.ready_within),
            ..self
        }
    }

    /// In the plan's own table, keys that contradict each other are a mistake.
    pub fn check_alone(&self, folder: &Path) -> Result<(), PlanError> {
        let place =
            self.node.as_ref().map(|it| it.span()).or(self.pods.as_ref().map(|it| it.span()));
        let Some(key) = place.map(|place| Spanned::new(place, ())) else { return Ok(()) };
        let unmet = self.unmet_requirement(&self.sites(folder)?);
        unmet.map_or(Ok(()), |cause| Err(key.error(cause, "leave that key out")))
    }

    fn sites(&self, folder: &Path) -> Result<Vec<Site>, PlanError> {
        if let Some(pods) = &self.pods {
            require(self.node.is_none(), pods, "a cluster has both `node` and `pods`", "keep one")?;
            let counts = self.roles(0..0).into_iter().filter_map(|role| role.nodes);
            let count = counts.map(|it| it.into_inner().min(MOST_NODES) as usize).sum();
            require(
                count > 0,
                pods,
                "the plan does not say how many pods there are",
                "set `nodes`",
            )?;
            return Ok(vec![pods.get_ref().site(folder)?; count]);
        }
        let Some(list) = &self.node else { return Ok(Vec::new()) };
        let count = Spanned::new(list.span(), list.get_ref().len() as u32);
        within("the number of nodes", &count, 1..=MOST_NODES)?;
        sites::check(list, &self.each.clone().unwrap_or_default(), folder)
    }

    fn unmet_requirement(&self, sites: &[Site]) -> Option<String> {
        let (runs_already, listed) = (!backend_for(sites).features().starts_nodes, sites.len());
        sites.first()?;
        let roles = self.roles(0..0);
        let count =
            |given: &Option<Spanned<u32>>| given.as_ref().map_or(0, |it| *it.get_ref() as usize);
        let wanted =
            roles.iter().map(|role| count(&role.nodes) + count(&role.spares)).sum::<usize>();
        if wanted > listed || (runs_already && wanted != listed) {
            return Some(format!("`nodes` is {wanted}, and {listed} nodes are listed"));
        }
        if self.network.is_some() {
            return Some("`network` is for a lab, and these nodes are on hosts".into());
        }
        if self.pods.is_some() && self.ip.is_some() {
            return Some("`ip` cannot apply to pods, which clients reach through the agent".into());
        }
        let key = roles.iter().find_map(RawRole::key_for_own_nodes);
        let key = key.or(self.volume.as_ref().map(|_| "volume"));
        let key = key.or(self.init.as_ref().map(|_| "init")).filter(|_| runs_already)?;
        Some(format!("`{key}` cannot apply to nodes that Landfall does not start"))
    }

    /// Each with what it takes from this table. Without any, this table makes one.
    fn roles(&self, place: Range<usize>) -> Vec<RawRole> {
        let Self { start, arguments, first_arguments, setup, files, env, user, peer, .. } =
            self.clone();
        let name = Spanned::new(place, ONLY_ROLE.into());
        let (nodes, spares, clients) = Default::default();
        let mut shared = RawRole {
            name,
            nodes,
            spares,
            clients,
            start,
            arguments,
            first_arguments,
            setup,
            files,
            env,
            user,
            peer,
        };
        if self.role.is_empty() {
            let spares = self.spares.as_ref().map_or(0, |spares| *spares.get_ref());
            let listed = self.node.as_ref().map(|list| {
                Spanned::new(list.span(), (list.get_ref().len() as u32).saturating_sub(spares))
            });
            return vec![RawRole {
                nodes: self.nodes.clone().or(listed),
                spares: self.spares.clone(),
                ..shared
            }];
        }
        // They go last, and to a role with a `start` of its own too.
        let for_all = std::mem::take(&mut shared.arguments);
        let complete = |role| {
            let mut role = shared.clone().overlaid(role);
            role.arguments.extend(for_all.clone());
            role
        };
        self.role.iter().map(complete).collect()
    }

    /// The roles with no more than their names and nodes, and the spares.
    fn number_nodes(
        &self,
        roles: &[RawRole],
        runs_already: bool,
    ) -> Result<(Vec<NodeRole>, Vec<NodeId>), PlanError> {
        let (mut bare, mut spares, mut count) = (Vec::<NodeRole>::new(), Vec::new(), 0);
        let mut take = |name, number: &Spanned<u32>, least| {
            let first = count + 1;
            count += within(name, number, least..=MOST_NODES)?;
            let cause = format!("the cluster has over {MOST_NODES} nodes");
            require(count <= MOST_NODES, number, cause, "use fewer")?;
            Ok::<_, PlanError>(Vec::from_iter((first..=count).map(NodeId::numbered)))
        };
        for role in roles {
            let name = role.name.get_ref().clone();
            let Some(number) = role.nodes.as_ref().filter(|_| runs_already || role.start.is_some())
            else {
                return Err(match self.role.is_empty() {
                    true => role.name.error(
                        "this scenario's cluster lacks `nodes` or `start`",
                        "give both under [cluster], or list its units or containers as `node`",
                    ),
                    false => role
                        .name
                        .error(format!("the role {name} lacks `nodes` or `start`"), "give both"),
                });
            };
            role.check_name()?;
            let is_new = bare.iter().all(|earlier| earlier.name != name);
            require(
                is_new,
                &role.name,
                format!("the role {name} is there twice"),
                "give each its own name",
            )?;
            let (nodes, serves_clients) = (take("nodes", number, 1)?, role.clients != Some(false));
            bare.push(NodeRole { name, nodes, serves_clients, ..NodeRole::default() });
        }
        let first_members = bare.iter().map(|role| role.nodes.len() as u32).sum::<u32>();
        for (role, bare) in roles.iter().zip(&mut bare) {
            let own = role.spares.as_ref().map_or(Ok(Vec::new()), |it| take("spares", it, 0))?;
            bare.nodes.extend(own.clone());
            spares.extend(own);
        }
        if let Some(nodes) = &self.nodes {
            let (fits, cause) = (
                *nodes.get_ref() == first_members,
                format!("the roles have {first_members} nodes"),
            );
            require(fits, nodes, cause, "give each role its `nodes`, and leave this out")?;
        }
        if let Some(spares) = self.spares.as_ref().filter(|_| !self.role.is_empty()) {
            return Err(spares.error("a spare needs a role", "give `spares` to one of the roles"));
        }
        let serves = bare.iter().any(|role| role.serves_clients);
        require(serves, &roles[0].name, "no role serves clients", "leave one's `clients` out")?;
        Ok((bare, spares))
    }

    /// `place` is that of the scenario which runs on it.
    pub fn check(self, place: Range<usize>, folder: &Path) -> Result<Cluster, PlanError> {
        let sites = self.sites(folder)?;
        let (unmet_requirement, features) =
            (self.unmet_requirement(&sites), backend_for(&sites).features());
        let raw_roles = self.roles(place);
        let (roles, spares) = self.number_nodes(&raw_roles, !features.starts_nodes)?;
        let raw_nodes = raw_roles[0].nodes.clone().expect("it was numbered");
        let nodes = roles.iter().map(|role| role.nodes.len() as u32).sum::<u32>();
        let ids = (1..=nodes).map(NodeId::numbered);
        let network = match self.network {
            Some(Network::Loopback) => LabNetwork::Loopback,
            _ => LabNetwork::Bridge,
        };
        let ready_within = self.ready_within.map(|time| positive("ready_within", &time));
        let fits = network == LabNetwork::Bridge || nodes as usize <= MOST_SHARING_MEMBERS;
        let cause = format!("loopback takes at most {MOST_SHARING_MEMBERS} nodes");
        require(fits, &raw_nodes, cause, "use fewer, or network = \"bridge\"")?;
        if let Some(ip) = &self.ip {
            let fits = *ip.get_ref() == IpVersion::V4 || network == LabNetwork::Bridge;
            let cause = "loopback has only one IPv6 address, and each node needs its own";
            require(fits, ip, cause, "use ip = \"v4\", or network = \"bridge\"")?;
        }
        let mut cluster = Cluster {
            nodes: ids.clone().collect(),
            spares,
            roles,
            init: None,
            actions: Vec::new(),
            user: self.user.map(check_user).transpose()?,
            features,
            sites: ids.zip(sites).collect(),
            unmet_requirement,
            key_prefix: String::new(),
            observe: self.observe.unwrap_or(nodes <= MOST_OBSERVED_BY_DEFAULT),
            ready_within: ready_within.unwrap_or(Ok(DEFAULT_READY_WITHIN))?,
            network,
            sync_setup: self.sync_setup.unwrap_or(true),
            needs: self.needs.unwrap_or_default(),
            folder: folder.into(),
            volume: self.volume.map(RawVolume::check).transpose()?,
            ip: self.ip.map(Spanned::into_inner).unwrap_or_default(),
        };
        let roles = raw_roles.into_iter().zip(cluster.roles.clone());
        cluster.roles =
            roles.map(|(raw, bare)| raw.check(bare, &cluster)).collect::<Result<_, _>>()?;
        if !features.starts_nodes {
            cluster.roles.iter_mut().for_each(|role| role.start.clear());
        }
        cluster.init = self.init.map(|init| init.check(&cluster)).transpose()?;
        for action in self.action {
            cluster.actions.push(action.check(&cluster)?);
        }
        Ok(cluster)
    }
}

/// # Volume
///
/// `volume` is a filesystem that Landfall makes for each data folder, and whose power it can cut.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { persistence = \"ext4\", size = \"1GiB\" }"
)]
#[schemars(rename = "volume")]
struct RawVolume {
    /// `journalled`, the default, is Landfall's own. It keeps its files in memory and needs
    /// `/dev/fuse`. The others need their `mkfs`, and that much room in `/var/tmp`.
    filesystem: Option<Filesystem>,
    /// How much the files may take. By default `"1GiB"`. At least 16 MiB for ext4, and 300 MiB for
    /// XFS.
    size: Option<Parsed<Bytes>>,
    /// What a power loss may do to a journalled volume. By default `posix`.
    persistence: Option<Persistence>,
    /// How much memory the journal may take, from 1 MiB. By default `"256MiB"`. A full journal
    /// drops its oldest part, where the power can then not be cut. Crash states take as much again.
    journal: Option<Parsed<Bytes>>,
}

impl RawVolume {
    fn check(raw: Spanned<Self>) -> Result<VolumeSpec, PlanError> {
        let Self { filesystem, size, persistence, journal } = *raw.get_ref();
        let [size, journal] = [size, journal].map(|given| given.map(|Parsed(Bytes(it))| it));
        let usual = VolumeSpec::of(filesystem.unwrap_or_default());
        // One that is asked for by name is never swapped for a real one.
        let is_named = filesystem == Some(Filesystem::Journalled);
        let persistence = persistence.or(is_named.then(Persistence::default));
        let size = size.unwrap_or(usual.size);
        raw.blame(VolumeSpec { size, persistence, journal, ..usual }.check())
    }
}
