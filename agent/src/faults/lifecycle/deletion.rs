//! Reads back the deletion of a pod. The controller asks for it, with its user's rights.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::Result;
use landfall_protocol::{Evidence, Nanos, monotonic_now};

use crate::{
    faults::{FaultContext, Injector, Mechanism, OnRestart, read_back},
    nodes::{Incarnations, LivePod},
};

pub struct Deletion {
    pub within: Nanos,
}

impl Mechanism for Deletion {
    fn on_restart(&self) -> OnRestart {
        OnRestart::Ignore
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        context.processes()?;
        let (service, pod) = context.nodes.pod(context.target)?;
        let (incarnations, is_node) = (service.incarnations.clone(), service.is_adopted());
        Ok(Box::new(Deleting { incarnations, is_node, within: self.within, pod, armed: None }))
    }
}

struct Deleting {
    incarnations: Arc<Incarnations>,
    /// A run needs a replacement to go on with.
    is_node: bool,
    within: Nanos,
    pod: LivePod,
    /// When, and how many starts there had been by then.
    armed: Option<(Nanos, u64)>,
}

impl Deleting {
    fn is_replaced(&self, starts: u64) -> bool {
        self.incarnations.is_gone(&self.pod) && self.incarnations.starts() > starts
    }
}

impl Injector for Deleting {
    fn apply(&mut self) -> Result<()> {
        // Another fault may have replaced the pod since, or be holding it down.
        self.pod = self.incarnations.start()?.pod.clone().unwrap_or(self.pod.clone());
        self.incarnations.may_lose_pod.store(true, Relaxed);
        self.armed = Some((monotonic_now(), self.incarnations.starts()));
        Ok(())
    }

    fn is_over(&self) -> bool {
        let Some((armed_at, starts)) = self.armed else { return false };
        let is_done = if self.is_node {
            self.is_replaced(starts)
        } else {
            self.incarnations.is_gone(&self.pod)
        };
        is_done || monotonic_now() - armed_at >= self.within
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Some((armed_at, starts)) = self.armed else { return Ok(Evidence::default()) };
        let Self { incarnations, pod, is_node, .. } = &*self;
        incarnations.may_lose_pod.store(!is_node, Relaxed);
        let (name, is_gone) = (format!("pod {}", pod.status.pod), incarnations.is_gone(pod));
        let gone = Vec::from_iter(is_gone.then(|| name.clone()));
        let mut evidence = read_back("deletion", armed_at, gone, (!is_gone).into());
        if self.is_replaced(starts) {
            let next = incarnations.latest().pod.clone().filter(|it| !incarnations.is_gone(it));
            let next = next.map(|it| format!("{name} was replaced by a new {}", it.status.pod));
            evidence.read_back.extend(next);
        } else if is_gone && *is_node {
            let cause = "no replacement of its pod started on the same Kubernetes node in time";
            evidence.gaps.push(cause.into());
            incarnations.report_lost(cause);
        }
        Ok(evidence)
    }
}
