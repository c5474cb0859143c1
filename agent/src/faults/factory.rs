//! Makes a fault's injector, wrapped so that it deals with the restarts of a service.

use anyhow::Result;

use super::{
    context::FaultContext,
    hold_down::HoldDown,
    injector::Injector,
    mechanism::{Mechanism, OnRestart},
    rearming::Rearming,
};

pub fn prepare(mechanism: Box<dyn Mechanism>, context: FaultContext) -> Result<Box<dyn Injector>> {
    let Some(service) = context.nodes.service(context.target) else {
        return mechanism.prepare(context);
    };
    let incarnations = service.incarnations.clone();
    match mechanism.on_restart() {
        OnRestart::Ignore => mechanism.prepare(context),
        OnRestart::Rearm { .. } => Ok(Box::new(Rearming::new(mechanism, incarnations, context)?)),
        OnRestart::HoldDown { is_certain } => {
            service.require_killable()?;
            let fault = mechanism.prepare(context)?;
            Ok(if service.is_adopted() {
                Box::new(HoldDown { fault, incarnations, is_certain })
            } else {
                fault
            })
        }
    }
}
