//! The deletion of a Kubernetes pod.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use landfall_protocol::{Fault, Pod, Refusal, Service, Target, nanos};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    base::Time,
    faults::spec::{
        Action, Effect, FaultContext, FaultSpec, Healed, Inject, InjectHost, Injection, Kind,
        Layout,
    },
};

const USUAL_LIMIT: Duration = Duration::from_mins(2);

/// The pod gets its own grace period. `landed` counts the pods that were found gone. In a plan, the
/// fault lasts until a replacement has started on the same Kubernetes node, and that is the node
/// from then on.
#[derive(Args, Deserialize, JsonSchema)]
pub struct Deletion {
    /// How long that may take [default: 2m]
    #[arg(long, value_name = "TIME")]
    #[schemars(description = "How long the pod may take to go and be replaced. By default 2 min.")]
    done_within: Option<Time>,
}

#[derive(Args)]
pub struct Aim {
    /// The pod
    #[arg(long, value_name = "NAMESPACE/NAME[/CONTAINER]")]
    pod: Pod,
}

impl Deletion {
    fn limit(&self) -> Result<Duration, Refusal> {
        self.done_within.map_or(Ok(USUAL_LIMIT), |time| time.positive("done_within"))
    }
}

impl FaultSpec for (Deletion,) {
    fn action(self, _: &FaultContext) -> Result<Action, Refusal> {
        let fault = Fault::Deletion { within: nanos(self.0.limit()?) };
        let mut action = Action::new(&[], move |placement| {
            let targets = placement.targets()?;
            let effects = targets.iter().map(|node| Effect::on(node, fault.clone())).collect();
            Ok(Layout { healed: Healed::WhenOver, ..Layout::on(targets, effects) })
        });
        action.needs.pods = true;
        Ok(action)
    }
}

impl Inject for (Deletion,) {
    type Aim = (Aim,);

    fn injection(self, (aim,): Self::Aim, kind: Kind, _: &dyn InjectHost) -> Result<Injection> {
        let (target, limit) = (Target::Service(Service::Pod(aim.pod)), self.0.limit()?);
        Injection::single(kind, target, Fault::Deletion { within: nanos(limit) }, limit)
    }
}
