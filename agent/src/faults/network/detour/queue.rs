//! The packets that one fault holds back, until each is due.

use std::collections::BTreeMap;

use landfall_protocol::Nanos;

use super::frame::Frame;

/// Whatever their number, so that offloaded packets cannot fill the host's memory.
const MAX_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Queue {
    /// By when each is due, and then by its place in the order of arrival.
    held: BTreeMap<(Nanos, u64), Frame>,
    bytes: usize,
}

impl Queue {
    pub fn has_room_for(&self, frame: &Frame) -> bool {
        self.bytes + frame.bytes.len() <= MAX_BYTES
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn hold(&mut self, frame: Frame, due: Nanos, place: u64) {
        self.bytes += frame.bytes.len();
        self.held.insert((due, place), frame);
    }

    pub fn frames_mut(&mut self) -> impl Iterator<Item = &mut Frame> {
        self.held.values_mut()
    }

    pub fn next_due(&self) -> Option<Nanos> {
        self.held.first_key_value().map(|((due, _), _)| *due)
    }

    /// The next packet that is due by then, after its due time and its place.
    pub fn release(&mut self, by: Nanos) -> Option<(Nanos, u64, Frame)> {
        let next = self.held.first_entry().filter(|next| next.key().0 <= by)?;
        let ((due, place), frame) = next.remove_entry();
        self.bytes -= frame.bytes.len();
        Some((due, place, frame))
    }
}
