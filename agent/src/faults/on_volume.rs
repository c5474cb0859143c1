//! A fault that a journalled volume carries out by itself, under a lease.

use std::sync::Arc;

use anyhow::Result;
use landfall_protocol::Evidence;

use super::injector::Injector;
use crate::{
    safety::Lease,
    volume::{FileFault, Journalled},
};

pub struct OnVolume {
    volume: Arc<Journalled>,
    lease: Arc<Lease>,
    number: u64,
}

impl OnVolume {
    pub fn boxed(volume: &Arc<Journalled>, fault: FileFault) -> Result<Box<dyn Injector>> {
        let lease = Lease::standalone()?;
        volume.require_mounted()?;
        let number = volume.add_fault(fault, lease.map_id)?;
        Ok(Box::new(Self { volume: volume.clone(), lease, number }))
    }
}

impl Injector for OnVolume {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        self.volume.remove_fault(self.number)
    }
}
