//! An agent for pods touches nothing else on its node. Its list of namespaces would mean little if
//! a request could name a process, a cgroup or a folder.

use anyhow::{Result, bail};
use landfall_protocol::{Fault, Refusal, Request, Service, Target};

pub fn require_only_pods(request: &Request) -> Result<()> {
    let targets = match request {
        Request::Hello { .. }
        | Request::Clock
        | Request::Probe(_)
        | Request::Describe
        | Request::FindProgram { .. }
        | Request::Cleanup
        | Request::WatchStarvation
        | Request::StartNode { launch: None, .. }
        | Request::DestroyLab
        | Request::Readdress(_)
        | Request::Arm { .. }
        | Request::Over(_)
        | Request::Heal(_)
        | Request::Strays(_) => Vec::new(),
        Request::Adopt(adoption) => vec![Target::Service(adoption.service.clone())],
        Request::Addresses(target) | Request::Pod(target) => vec![target.clone()],
        Request::Prepare { fault: Fault::Command(_) | Fault::Relaunch(_), .. }
        | Request::StartNode { .. }
        | Request::SetUpNode { .. }
        | Request::CreateLab { .. }
        | Request::Listens(_)
        | Request::Volumes(_)
        | Request::Crashes { .. } => {
            bail!(refusal("it makes no labs or volumes, and runs no programs"))
        }
        Request::Prepare { target, fault: Fault::Packets(fault) } => {
            [std::slice::from_ref(target), &fault.packets.peer_targets].concat()
        }
        Request::Prepare { target, .. } => vec![target.clone()],
    };
    // Without a lab, each node is a pod that has been admitted.
    let is_pod = |it: &Target| matches!(it, Target::Node(_) | Target::Service(Service::Pod(_)));
    match targets.iter().find(|target| !is_pod(target)) {
        Some(other) => bail!(refusal(&format!("{other} is none"))),
        None => Ok(()),
    }
}

fn refusal(why: &str) -> Refusal {
    Refusal::bad_request(format!("this agent faults only pods, and {why}"), "name a pod")
}

#[cfg(test)]
mod tests {
    use landfall_protocol::{PacketEffect, PacketSelection, VolumeRequest};

    use super::*;

    #[test]
    fn whatever_could_reach_the_node_itself_is_refused() {
        let pod = Target::Service(Service::Pod("db/a".parse().unwrap()));
        let prepare = |target: &Target, fault| Request::Prepare { target: target.clone(), fault };
        require_only_pods(&prepare(&pod, Fault::Kill)).unwrap();
        for other in [
            Target::Process(2),
            Target::Cgroup("/sys/fs/cgroup/kubepods".into()),
            Target::Netns("/proc/1/ns/net".into()),
            Target::Folder("/var".into()),
            Target::Service(Service::Unit("kubelet".into())),
        ] {
            let as_peer =
                PacketSelection { peer_targets: vec![other.clone()], ..Default::default() };
            for request in
                [prepare(&other, Fault::Kill), prepare(&pod, PacketEffect::Drop.on(as_peer))]
            {
                assert!(require_only_pods(&request).is_err(), "{request:?}");
            }
        }
        assert!(require_only_pods(&Request::Volumes(VolumeRequest::List)).is_err());
    }
}
