//! Finds a fault's mechanism, a probe, a helper program or a kind of undo in the list of families.

use anyhow::{Context, Result};
use landfall_protocol::{Capability, Fault, Probe};

use crate::{
    faults::{FAMILIES, KILLER, Mechanism, ProbeLab, VICTIM},
    nodes::Downtime,
    safety::{UNDO_HELPER, UndoKind},
    tracer::TRACER,
    volume::{VOLUME_SERVER, Volume},
};

pub fn mechanism(fault: &Fault) -> Result<Box<dyn Mechanism>> {
    let found = FAMILIES.iter().find_map(|family| (family.mechanism)(fault.clone()));
    found.context("this agent has no mechanism for that fault")
}

pub fn probe(capability: Capability) -> Result<Probe> {
    let mut probes = FAMILIES.iter().flat_map(|family| family.probes);
    let found = probes.find(|probe| probe.0 == capability).copied().map(ProbeLab::run);
    found.with_context(|| format!("this agent has no probe for {capability:?}"))
}

pub fn run_helper(name: &str) -> Result<()> {
    let own = FAMILIES.iter().flat_map(|family| family.helpers).copied();
    let mut all = [UNDO_HELPER, TRACER, KILLER, VICTIM, VOLUME_SERVER].into_iter().chain(own);
    let found = all.find(|helper| helper.name == name);
    (found.with_context(|| format!("there is no helper {name}"))?.run)()
}

pub fn undo_kinds() -> Vec<UndoKind> {
    let own = FAMILIES.iter().flat_map(|family| family.undo_kinds).copied();
    [UndoKind::of::<Volume>(), UndoKind::of::<Downtime>()].into_iter().chain(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::safety::undo::{self, Undo};

    const VOLUME: &str = r#"{"folder":"/v","spec":{"filesystem":"ext4","size":1},"home":"none"}"#;

    fn read(record: &str) -> Result<String> {
        undo::register(undo_kinds());
        let undo: Undo = serde_json::from_str(&record.replace("VOLUME", VOLUME))?;
        undo.describe()
    }

    #[test]
    fn each_record_that_an_earlier_agent_wrote_is_understood() {
        let outage = r#"{"outage":{"volume":VOLUME,"was_frozen":false,
            "processes":{"Tree":{"root":7,"started":9}}}}"#;
        let filter = r#"{"filter":{"netns":"/n","netns_inode":1,
            "mark":{"place":{"index":2,"interface":"eth0","outbound":true},"handle":3}}}"#;
        for (record, meaning) in [
            (r#"{"cgroup":"/c"}"#, "cgroup /c"),
            (r#"{"folder":"/f"}"#, "folder /f"),
            (r#"{"volume":VOLUME}"#, "the volume at /v"),
            (r#"{"closed_gate":VOLUME}"#, "the writeback failure of the volume at /v"),
            (r#"{"closed_gate":[VOLUME,"/g"]}"#, "the writeback failure of the volume at /v"),
            (outage, "the power loss of the volume at /v"),
            (r#"{"shutdown":VOLUME}"#, "the shutdown of the volume at /v"),
            (r#"{"down":{"systemd":"a.service"}}"#, "the downtime of unit a.service"),
            (r#"{"down":{"docker":"1f"}}"#, "the downtime of container 1f"),
            (filter, "tc filter on eth0 outbound in /n"),
            (r#"{"settings":[{"file":"/cpu.max","value":"max"}]}"#, "the limit in /cpu.max"),
        ] {
            assert_eq!(read(record).unwrap(), meaning);
        }
    }

    #[test]
    fn a_record_of_an_unknown_kind_is_an_error() {
        assert_eq!(read(r#"{"new":1}"#).unwrap_err().to_string(), "unknown kind of change `new`");
    }
}
