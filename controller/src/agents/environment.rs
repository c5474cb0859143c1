//! All that a run depends on outside this process, so that a test can fake it.

use anyhow::Result;
use landfall_drivers::Driver;
use landfall_protocol::Event;

use super::Agent;
use crate::{
    cluster::Host,
    runtime::{Clock, SystemClock},
    workloads::WorkloadOptions,
};

pub type EventSink = Box<dyn FnMut(Event) + Send>;

pub trait Environment: Sync {
    fn clock(&self) -> &dyn Clock;

    /// With `verbose`, the agent logs its steps.
    fn connect(&self, host: &Host, verbose: bool, on_event: EventSink) -> Result<Agent>;

    /// The client of the system under test.
    fn driver(&self, workload: &WorkloadOptions) -> Box<dyn Driver>;
}

pub struct RealEnvironment;

impl Environment for RealEnvironment {
    fn clock(&self) -> &dyn Clock {
        &SystemClock
    }

    fn connect(&self, host: &Host, verbose: bool, on_event: EventSink) -> Result<Agent> {
        Agent::connect(host, verbose, on_event)
    }

    fn driver(&self, workload: &WorkloadOptions) -> Box<dyn Driver> {
        workload.make(&workload.driver)
    }
}
