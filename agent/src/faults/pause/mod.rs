//! Pauses a target with SIGSTOP. The signals come from a process of its own, the pauser, whose
//! death for any reason has the kernel resume the target.

mod member;
pub mod pauser;

use std::sync::Arc;

use anyhow::Result;
use landfall_protocol::Evidence;

use super::Injector;
use crate::{
    conversation::Helper,
    lease::{Lease, LeaseMap},
    processes::Processes,
};

const MECHANISM: &str = "SIGSTOP";

pub struct Pause {
    pauser: Helper,
    lease: Arc<Lease>,
}

impl Pause {
    pub fn new(target: &Processes) -> Result<Self> {
        let (lease, lease_map) = LeaseMap::single()?;
        Ok(Self { pauser: Helper::start("pauser", &(target, lease_map))?, lease })
    }
}

impl Injector for Pause {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn strike(&mut self) -> Result<()> {
        self.pauser.ask(&())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.pauser.dismiss().unwrap_or_else(|error| Evidence {
            gaps: vec![format!("{error:#} during the fault, which resumed the target")],
            ..Evidence::without_escapes_measured(MECHANISM, 0, 0)
        }))
    }
}
