//! `[[cluster.node]]`: where a node is, if not in a lab, and what runs it, if not Landfall.

use std::{
    net::IpAddr,
    path::{Component, Path, PathBuf},
};

use landfall_protocol::Service;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    host::{Host, Route, Upload},
    pods::Pods,
};
use crate::syntax::{PlanError, Spanned, require};

#[derive(Clone, PartialEq)]
pub struct Site {
    pub host: Host,
    /// Where clients and peers reach it, if the plan says.
    pub address: Option<IpAddr>,
    pub service: Option<Service>,
    /// Where to look for its host and its service, if it is a pod.
    pub pods: Option<Pods>,
    pub data: Option<PathBuf>,
    pub log: Option<PathBuf>,
}

/// # Node
///
/// `[[cluster.node]]` says where one node is. With `unit`, `container` or `service`, the node runs
/// already. Landfall then leaves it running, and starts it at the end if it is down. Each run puts
/// a new prefix before its keys, and leaves those keys behind. For such nodes:
///
/// - A scenario cannot change `start`, `arguments`, `env`, `volume` or the number of nodes.
/// - A transient unit and a container with `--rm` are refused, since a crash would remove them. A
///   container has to keep its address through a restart.
/// - Landfall calls off the restart that systemd or Docker would make during a kill, a stop or a
///   power loss. A manager that is quicker, as with `RestartSec=0`, leaves the fault unproven.
///   These faults are refused for a container whose network another container uses.
/// - A fault on packets, syscalls or clocks, or a limit, is armed again after a restart. It is not
///   proven if the new process did any work before that.
/// - Logs come from the journal or from Docker. journald's rate limit can drop lines. Docker's exit
///   code 128 + N is read as signal N.
/// - A power loss needs `data` on a volume from `landfall volume create`. Damage to files needs
///   `for`, since later runs would inherit it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "site")]
pub struct RawSite {
    /// `[user@]host` for ssh. Without `host` or `via`, the node is on this host.
    host: Option<Spanned<String>>,
    /// The ssh command with its options, such as `["ssh", "-F", "ssh_config"]`.
    ssh: Option<Spanned<Vec<String>>>,
    /// In place of `host`, a command that runs the words after it on the host, such as `["docker",
    /// "exec", "-i", "box"]`.
    via: Option<Spanned<Vec<String>>>,
    /// Whether the agent is started through `sudo -n`.
    sudo: Option<Spanned<bool>>,
    /// `false` forbids a temporary agent. A path names the agent to upload in place of `landfall`
    /// itself.
    upload: Option<RawUpload>,
    /// Where clients and peers reach the node. By default its only address, or else the address
    /// that ssh went to.
    address: Option<IpAddr>,
    /// Its systemd unit.
    unit: Option<Spanned<String>>,
    /// Its Docker container.
    container: Option<Spanned<String>>,
    /// Its Compose service, which has one container.
    service: Option<Spanned<String>>,
    /// The Compose project, if several have that service.
    project: Option<Spanned<String>>,
    /// Its data folder as it sees it. One of its processes has to write or stand there, and no
    /// other process may write there.
    data: Option<Spanned<PathBuf>>,
    /// A file that it logs to, in its data folder or below `/var/log`.
    log: Option<Spanned<PathBuf>>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`upload` is true, false or the path of an agent")]
enum RawUpload {
    Allowed(bool),
    File(PathBuf),
}

pub fn check(
    nodes: &Spanned<Vec<RawSite>>,
    each: &RawSite,
    folder: &Path,
) -> Result<Vec<Site>, PlanError> {
    let sites = nodes.get_ref().iter().map(|node| node.clone().over(each.clone()).check(folder));
    let sites: Vec<_> = sites.collect::<Result<_, _>>()?;
    let services = sites.iter().filter(|site| site.service.is_some()).count();
    let cause = "some nodes name a `unit`, `container` or `service`, and some do not";
    require([0, sites.len()].contains(&services), nodes, cause, "name one for each, or for none")?;
    for (position, site) in sites.iter().enumerate() {
        let is_alike = |other: &Site| match &site.service {
            Some(_) => (&other.host, &other.service) == (&site.host, &site.service),
            None => (&other.host, other.address) == (&site.host, site.address),
        };
        let duplicate = sites[..position].iter().position(is_alike);
        let cause = format!("n{} is where n{} is", position + 1, duplicate.unwrap_or(0) + 1);
        require(duplicate.is_none(), nodes, cause, "give each its own host, address or service")?;
    }
    Ok(sites)
}

pub fn require_whole_path(path: &Spanned<PathBuf>) -> Result<(), PlanError> {
    let climbs = path.get_ref().components().any(|part| part == Component::ParentDir);
    let help = "give the whole path, as the node sees it";
    require(path.get_ref().is_absolute() && !climbs, path, "it is relative, or has a `..`", help)
}

pub fn require_command(words: &Spanned<Vec<String>>) -> Result<(), PlanError> {
    let is_named = words.get_ref().first().is_some_and(|program| !program.is_empty());
    require(is_named, words, "this names no program", "list it and then its arguments")
}

impl RawSite {
    fn over(self, each: Self) -> Self {
        let has_route = self.host.is_some() || self.via.is_some();
        let has_service = self.unit.is_some() || self.container.is_some() || self.service.is_some();
        Self {
            host: self.host.or(each.host.filter(|_| !has_route)),
            via: self.via.or(each.via.filter(|_| !has_route)),
            ssh: self.ssh.or(each.ssh),
            sudo: self.sudo.or(each.sudo),
            upload: self.upload.or(each.upload),
            address: self.address.or(each.address),
            unit: self.unit.or(each.unit.filter(|_| !has_service)),
            container: self.container.or(each.container.filter(|_| !has_service)),
            service: self.service.or(each.service.filter(|_| !has_service)),
            project: self.project.or(each.project),
            data: self.data.or(each.data),
            log: self.log.or(each.log),
        }
    }

    fn check(self, folder: &Path) -> Result<Site, PlanError> {
        let service = self.service()?;
        for path in self.data.iter().chain(&self.log) {
            let help = "a node that Landfall starts has {data} and logs to its output";
            require(service.is_some(), path, "this is for a unit or a container", help)?;
            require_whole_path(path)?;
        }
        let (host, address) = (self.host(folder)?, self.address);
        let [data, log] = [self.data, self.log].map(|path| path.map(Spanned::into_inner));
        Ok(Site { host, address, service, pods: None, data, log })
    }

    fn host(&self, folder: &Path) -> Result<Host, PlanError> {
        self.ssh.iter().chain(&self.via).try_for_each(require_command)?;
        let route = match (&self.host, &self.via) {
            (Some(_), Some(via)) => {
                return Err(via.error("a node has both `host` and `via`", "keep one"));
            }
            (Some(name), None) => {
                let route = Route::ssh(self.ssh.clone().map(Spanned::into_inner), name.get_ref());
                route
                    .map_err(|cause| name.error(cause, "write it as for ssh, such as \"me@db1\""))?
            }
            (None, Some(via)) => Route::Via(via.get_ref().clone()),
            (None, None) => return Ok(Host::default()),
        };
        let upload = match self.upload.clone() {
            None | Some(RawUpload::Allowed(true)) => Upload::ThisProgram,
            Some(RawUpload::Allowed(false)) => Upload::Never,
            Some(RawUpload::File(path)) => Upload::File(folder.join(path)),
        };
        let sudo = self.sudo.as_ref().is_some_and(|sudo| *sudo.get_ref());
        Ok(Host { route, sudo, upload, folder: Some(folder.into()), audit_log: None })
    }

    fn service(&self) -> Result<Option<Service>, PlanError> {
        let project = self.project.clone().map(Spanned::into_inner);
        let compose = |service| Service::Compose { project: project.clone(), service };
        let kinds: [(_, &dyn Fn(String) -> Service); 3] = [
            (&self.unit, &Service::Unit),
            (&self.container, &Service::Container),
            (&self.service, &compose),
        ];
        let mut named = kinds.into_iter().filter_map(|(name, make)| Some((name.as_ref()?, make)));
        let Some((name, make)) = named.next() else { return Ok(None) };
        let cause = "a node has more than one of `unit`, `container` and `service`";
        require(named.next().is_none(), name, cause, "keep one")?;
        let service = make(name.get_ref().clone());
        name.blame(service.check())?;
        Ok(Some(service))
    }
}

#[cfg(test)]
pub mod tests {
    use std::fs;

    use crate::{
        plan::{Plan, Scenario, tests::PLAN},
        store::load_plan,
    };

    pub fn on(cluster: &str, own_keys: &str) -> Result<Scenario, String> {
        let rest = PLAN[PLAN.find("[[claim]]").unwrap()..]
            .replace("checkers =", &format!("{own_keys}\ncheckers ="));
        let plan = Plan::of_text(
            &format!("format = 1\n[cluster]\n{cluster}\n{rest}"),
            "p".as_ref(),
            "/".as_ref(),
        );
        plan.map(|mut plan| plan.scenarios.remove(0)).map_err(|problem| problem.to_string())
    }

    const UNITS: &str = "each = { unit = 'db', sudo = true }\n\
        node = [{ host = 'a' }, { host = 'b', sudo = false }, { container = 'c' }]";

    #[test]
    fn a_node_takes_what_it_leaves_out_from_each() {
        let sites = on(UNITS, "").unwrap().cluster.sites;
        let told = sites
            .values()
            .map(|it| format!("{} {} {}", it.host, it.host.sudo, it.service.clone().unwrap()));
        assert_eq!(
            Vec::from_iter(told),
            ["a true unit db", "b false unit db", "this host false container c"]
        );
    }

    #[test]
    fn a_list_of_nodes_that_cannot_be_is_a_mistake() {
        for (cluster, cause) in [
            ("node = []", "cannot be 0"),
            ("node = [{ host = 'a' }]", "lacks `nodes` or `start`"),
            ("node = [{ unit = 'a' }, { host = 'b' }]", "and some do not"),
            ("node = [{ unit = 'a' }, { unit = 'a' }]", "n2 is where n1 is"),
            ("node = [{ unit = 'a', container = 'a' }]", "more than one"),
            ("node = [{ unit = 'a', host = 'a', via = ['b'] }]", "both `host` and `via`"),
            ("node = [{ unit = 'a', data = '/a/../etc' }]", "has a `..`"),
            ("node = [{ host = 'a', data = '/a' }]", "for a unit or a container"),
            ("node = [{ unit = 'a' }]\nstart = ['db']", "`start` cannot apply"),
        ] {
            let error = on(cluster, "").err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_scenario_that_does_not_fit_the_nodes_is_no_mistake_but_cannot_run() {
        for (keys, why) in
            [("cluster.nodes = 5", "`nodes` is 5"), ("cluster.env.A = 'b'", "`env` cannot")]
        {
            assert!(on(UNITS, keys).unwrap().cluster.unmet_requirement.unwrap().contains(why));
        }
        let started = "start = ['db']\nnode = [{ host = 'a' }, { host = 'b' }, { host = 'c' }, { host = 'd' }]";
        let cluster = on(started, "cluster.nodes = 3").unwrap().cluster;
        assert_eq!((cluster.unmet_requirement, cluster.sites.len()), (None, 3));
    }

    #[test]
    fn included_scenarios_run_on_the_including_cluster_and_its_copy_stands_alone() {
        let folder = tempfile::tempdir().unwrap();
        let load = |name: &str, text: &str| {
            fs::write(folder.path().join(name), text).unwrap();
            load_plan(&folder.path().join(name))
        };
        load("lab.toml", PLAN).unwrap();
        let text =
            format!("format = 1\r\nscenarios_from = 'lab.toml' # these\r\n[cluster]\r\n{UNITS}");
        let plan = load("units.toml", &text).unwrap();
        let chained = load("third.toml", &text.replace("lab.toml", "units.toml"));
        assert!(chained.err().unwrap().to_string().contains("`scenarios_from` too"));
        fs::remove_file(folder.path().join("lab.toml")).unwrap();
        let scenario = &load("copy.toml", &plan.text).unwrap().scenarios[0];
        assert!(!scenario.cluster.features.starts_nodes && scenario.faults.len() == 1);
    }
}
