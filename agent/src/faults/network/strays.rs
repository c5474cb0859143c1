//! The flows that passed a fault unharmed. They can be too many for one frame, so they wait here
//! for the controller to fetch them, apart from the evidence.

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use landfall_agent_common::packet::{Headers, Rule, StrayCount, StrayKey};
use landfall_protocol::Stray;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Strays(Arc<Mutex<Vec<Stray>>>);

impl Strays {
    pub fn add(&self, strays: Vec<Stray>) {
        self.0.lock().extend(strays);
    }

    /// Hands over up to a page of the flows of these traces.
    pub fn take(&self, traces: &[u64]) -> Vec<Stray> {
        let is_wanted = |stray: &mut Stray| traces.contains(&stray.trace);
        self.0.lock().extract_if(.., is_wanted).take(Stray::PAGE).collect()
    }
}

/// Takes a slot's flows out of the kernel's map.
pub fn drain(
    map: &mut HashMap<MapData, StrayKey, StrayCount>,
    slot: u32,
    rule: &Rule,
    trace: u64,
) -> Result<Vec<Stray>> {
    let keys: Vec<_> = map.keys().collect::<Result<_, _>>()?;
    let mut strays = Vec::new();
    for key in keys.iter().filter(|key| key.slot == slot) {
        let StrayCount { packets, fingerprints } = map.get(key, 0)?;
        map.remove(key)?;
        let (mut headers, outbound) = (Headers::default(), key.outbound != 0);
        key.flow.put_on(&mut headers);
        strays.push(Stray {
            trace,
            outbound,
            peer: IpAddr::from(headers.remote(outbound)),
            fits_ports: rule.fits_ports(&headers),
            packets,
            fingerprints: fingerprints.into_iter().filter(|it| *it != 0).collect(),
        });
    }
    Ok(strays)
}
