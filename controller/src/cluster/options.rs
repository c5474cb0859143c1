//! The `[cluster]` table: how many nodes there are, where, and how each is started.

use std::{collections::BTreeMap, ops::Range, path::Path, time::Duration};

use landfall_protocol::{Filesystem, LabNetwork, Persistence, VolumeSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    backends::backend_for,
    planned::{Cluster, IpVersion, check_template},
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

/// A scenario or an arm can give any of these keys anew.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "cluster")]
pub struct RawCluster {
    /// How many nodes the lab has.
    #[schemars(range(min = 1, max = 128))]
    nodes: Option<Spanned<u32>>,
    /// Nodes on hosts, or units or containers, in place of a lab.
    node: Option<Spanned<Vec<RawSite>>>,
    /// Keys for every node that leaves them out.
    each: Option<RawSite>,
    /// The program and its arguments, with placeholders such as {name}.
    start: Option<Spanned<Vec<Spanned<String>>>>,
    /// More arguments.
    #[serde(default)]
    arguments: Vec<Spanned<String>>,
    /// Environment variables.
    #[serde(default)]
    env: BTreeMap<String, Spanned<String>>,
    /// Programs that start goes on to run.
    needs: Option<Vec<String>>,
    /// How one node is written in {peers}.
    peer: Option<Spanned<String>>,
    /// Which address placeholders and clients use.
    ip: Option<Spanned<IpVersion>>,
    /// A namespace for each node, or one for all.
    network: Option<Network>,
    /// Whether a run stores what each node did.
    observe: Option<bool>,
    /// Puts each data folder on a volume.
    volume: Option<Spanned<RawVolume>>,
    /// Whether volumes are synced before the workload.
    sync_setup: Option<bool>,
    /// How long the nodes may take to serve.
    ready_within: Option<Spanned<Time>>,
}

impl RawCluster {
    /// With `over`'s keys in place of these. Its arguments and variables are added.
    pub fn overlaid(mut self, over: &Self) -> Self {
        let over = over.clone();
        if over.start.is_some() {
            self.arguments.clear();
        }
        self.arguments.extend(over.arguments);
        self.env.extend(over.env);
        Self {
            nodes: over.nodes.or(self.nodes.filter(|_| over.node.is_none())),
            node: over.node.or(self.node),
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
        let Some(list) = &self.node else { return Ok(()) };
        let unmet = self.unmet_requirement(&self.sites(folder)?);
        unmet.map_or(Ok(()), |cause| Err(list.error(cause, "leave that key out")))
    }

    fn sites(&self, folder: &Path) -> Result<Vec<Site>, PlanError> {
        let Some(list) = &self.node else { return Ok(Vec::new()) };
        let count = Spanned::new(list.span(), list.get_ref().len() as u32);
        within("the number of nodes", &count, 1..=MOST_NODES)?;
        sites::check(list, &self.each.clone().unwrap_or_default(), folder)
    }

    fn unmet_requirement(&self, sites: &[Site]) -> Option<String> {
        let (runs_already, listed) = (!backend_for(sites).features().starts_nodes, sites.len());
        sites.first()?;
        let wanted = self.nodes.as_ref().map_or(listed, |nodes| *nodes.get_ref() as usize);
        if wanted > listed || (runs_already && wanted != listed) {
            return Some(format!("`nodes` is {wanted}, and {listed} nodes are listed"));
        }
        if self.network.is_some() {
            return Some("`network` is for a lab, and these nodes are on hosts".into());
        }
        let given = [
            ("start", self.start.is_some()),
            ("arguments", !self.arguments.is_empty()),
            ("env", !self.env.is_empty()),
            ("volume", self.volume.is_some()),
        ];
        let (key, _) = given.into_iter().find(|(_, is_given)| *is_given && runs_already)?;
        Some(format!("`{key}` cannot apply to nodes that Landfall does not start"))
    }

    /// `place` is that of the scenario which runs on it.
    pub fn check(self, place: Range<usize>, folder: &Path) -> Result<Cluster, PlanError> {
        let sites = self.sites(folder)?;
        let (unmet_requirement, features) =
            (self.unmet_requirement(&sites), backend_for(&sites).features());
        let runs_already = !features.starts_nodes;
        let listed = self.node.map(|list| Spanned::new(list.span(), sites.len() as u32));
        let no_start = runs_already.then(|| Spanned::new(place.clone(), Vec::new()));
        let Some((raw_nodes, raw_start)) = self.nodes.or(listed).zip(no_start.or(self.start))
        else {
            let cause = "this scenario's cluster lacks `nodes` or `start`";
            let help = "give both under [cluster], or list its units or containers as `node`";
            return Err(PlanError::new(place, cause, help));
        };
        let nodes = within("nodes", &raw_nodes, 1..=MOST_NODES)?;
        let ids = (1..=nodes).map(NodeId::numbered);
        let network = match self.network {
            Some(Network::Loopback) => LabNetwork::Loopback,
            _ => LabNetwork::Bridge,
        };
        let (start, help) = (raw_start.get_ref(), "list the program and then its arguments");
        let program = start.first().map(|program| program.get_ref().clone()).unwrap_or_default();
        require(runs_already || !program.is_empty(), &raw_start, "start names no program", help)?;
        let checked = |text: &Spanned<String>, also| {
            text.blame(check_template("start", text.get_ref(), also))
                .map(|()| text.get_ref().clone())
        };
        let template = |text| checked(text, &["peers"]);
        let environment = self.env.iter().map(|(name, value)| Ok((name.clone(), template(value)?)));
        let arguments = start.iter().skip(1).chain(&self.arguments).map(template);
        let ready_within = self.ready_within.map(|time| positive("ready_within", &time));
        let fits = network == LabNetwork::Bridge || nodes as usize <= MOST_SHARING_MEMBERS;
        let cause = format!("loopback takes at most {MOST_SHARING_MEMBERS} nodes");
        require(fits, &raw_nodes, cause, "use fewer, or network = \"bridge\"")?;
        if let Some(ip) = &self.ip {
            let fits = *ip.get_ref() == IpVersion::V4 || network == LabNetwork::Bridge;
            let cause = "loopback has only one IPv6 address, and each node needs its own";
            require(fits, ip, cause, "use ip = \"v4\", or network = \"bridge\"")?;
        }
        Ok(Cluster {
            nodes: ids.clone().collect(),
            features,
            sites: ids.zip(sites).collect(),
            unmet_requirement,
            key_prefix: String::new(),
            program,
            observe: self.observe.unwrap_or(nodes <= MOST_OBSERVED_BY_DEFAULT),
            ready_within: ready_within.unwrap_or(Ok(DEFAULT_READY_WITHIN))?,
            arguments: arguments.collect::<Result<_, _>>()?,
            environment: environment.collect::<Result<_, PlanError>>()?,
            peer: self.peer.as_ref().map_or(Ok("{host}".into()), |peer| checked(peer, &[]))?,
            network,
            sync_setup: self.sync_setup.unwrap_or(true),
            needs: self.needs.unwrap_or_default(),
            folder: folder.into(),
            volume: self.volume.map(RawVolume::check).transpose()?,
            ip: self.ip.map(Spanned::into_inner).unwrap_or_default(),
        })
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { persistence = \"ext4\", size = \"1GiB\" }"
)]
#[schemars(rename = "volume")]
struct RawVolume {
    /// By default Landfall's own, which has a journal.
    filesystem: Option<Filesystem>,
    /// Such as 2GiB.
    size: Option<Parsed<Bytes>>,
    /// What a power loss may do to a journalled volume. By default all that POSIX allows.
    persistence: Option<Persistence>,
    /// How much memory its journal may take. By default 256MiB.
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
