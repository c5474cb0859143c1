//! What a scenario takes of its hosts and nodes, and why some cannot run it.

use landfall_protocol::{Adopted, Capability, Filesystem, Probe, Refusal, VolumeSpec};

use super::scenario::Scenario;
use crate::{
    cluster::Cluster,
    faults::{Needs, VolumeNeed},
    oracles::Collect,
};

impl Scenario {
    pub fn capabilities(&self) -> impl Iterator<Item = Capability> {
        let triggers = self.possible_faults().filter_map(|fault| fault.when.as_ref()?.needs());
        let volume = self.volume.map(|spec| spec.filesystem.capability());
        let effects =
            self.possible_faults().flat_map(|fault| &fault.action.needs.capabilities).copied();
        effects.chain(triggers).chain([Capability::Lab]).chain(volume)
    }

    /// The plan's own, or else the one that its faults need, if any.
    pub(super) fn volume_for_faults(&self) -> Result<Option<VolumeSpec>, Refusal> {
        let needing = |need| self.possible_faults().find(|it| it.action.needs.volume == Some(need));
        let needs_any = self.possible_faults().any(|fault| fault.action.needs.volume.is_some());
        let usual = needs_any.then(|| VolumeSpec::of(Filesystem::Journalled));
        let Some(mut spec) = self.cluster.volume.or(usual) else { return Ok(None) };
        // Nodes that run already are on the volumes that their user has made.
        let starts_nodes = self.cluster.features.starts_nodes;
        let is_open = spec.is_journalled() && spec.persistence.is_none() && spec.journal.is_none();
        if is_open && (needing(VolumeNeed::Real).is_some() || !starts_nodes) {
            spec.filesystem = Filesystem::Ext4;
        }
        let (unmet, sort) = match spec.is_journalled() {
            true => (needing(VolumeNeed::Real), "a real filesystem"),
            false => {
                (needing(VolumeNeed::Journalled).filter(|_| starts_nodes), "a journalled volume")
            }
        };
        if let Some(fault) = unmet {
            let cause =
                format!("its {} needs {sort}, and its volume is {}", fault.kind, spec.filesystem);
            return Err(Refusal::bad_request(
                cause,
                "change cluster.volume, or give that fault a scenario of its own",
            ));
        }
        spec.check().map(Some)
    }

    /// The first capability that it needs and the host lacks, with what to do about it.
    pub fn lacking(&self, host: &str, probes: &[Probe]) -> Option<String> {
        let is_needed = |probe: &&Probe| self.capabilities().any(|need| need == probe.capability);
        let Probe { capability, detail, help, .. } =
            probes.iter().filter(|it| !it.works).find(is_needed)?;
        let help = help.as_deref().unwrap_or_default();
        Some(format!("{host} lacks \"{capability}\" ({detail}); {help}"))
    }

    /// Its own, and that of its baseline runs.
    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        [&self.cluster].into_iter().chain(self.baseline.iter().map(|(_, cluster)| cluster))
    }

    /// Why the plan alone rules it out on its nodes.
    pub fn unmet_requirement(&self) -> Option<String> {
        let of_faults = self.possible_faults().find_map(|fault| fault.action.needs.own_nodes);
        let has_prefix = |word: &String| word.contains("{prefix}");
        let reads_every_key = self.oracles.iter().any(|oracle| match oracle.collects() {
            Some(Collect::OnNodes { command, .. }) => !command.words.iter().any(has_prefix),
            _ => false,
        });
        let of_oracles = reads_every_key
            .then_some("an oracle's command would read the keys of other runs; give it {prefix}");
        let on_shared_data =
            of_faults.or(of_oracles).filter(|_| !self.cluster.features.starts_nodes);
        let of_clusters = self.clusters().find_map(|cluster| cluster.unmet_requirement.clone());
        of_clusters.or(self.unmet_by_pods().or(on_shared_data).map(String::from))
    }

    /// What cannot be done to pods, or only to them.
    fn unmet_by_pods(&self) -> Option<&'static str> {
        let needs =
            |wanted: fn(&Needs) -> bool| self.possible_faults().any(|it| wanted(&it.action.needs));
        if !self.cluster.features.has_pods {
            return needs(|it| it.pods).then_some("it deletes a pod, and its nodes are no pods");
        }
        let limits = [
            (
                self.volume.is_some(),
                "its fault needs a volume that Landfall makes, and a pod's volumes are Kubernetes's",
            ),
            (
                needs(|it| it.program.is_some()) || !self.actions.is_empty(),
                "it runs a program beside a node, which the agent for pods does not do",
            ),
            (
                needs(|it| it.client_packets),
                "it faults the packets of clients, which reach a pod through the agent",
            ),
        ];
        limits.into_iter().find_map(|(applies, why)| applies.then_some(why))
    }

    /// Why its faults on files and disks cannot reach these nodes.
    pub fn out_of_reach(&self, adopted: &[Adopted]) -> Option<String> {
        let needs_files =
            self.volume.is_some() || self.possible_faults().any(|it| it.action.needs.files);
        adopted.iter().find_map(|Adopted { node, no_files, on_volume, .. }| match no_files {
            Some(why) if needs_files => Some(format!("the files of {} are out of reach: {why}", node.name)),
            None if self.volume.is_some() && !on_volume => Some(format!(
                "the data folder of {} is not a volume that Landfall made; see `landfall volume create`",
                node.name
            )),
            _ => None,
        })
    }
}
