//! The bytes of one file. Copies share their pages until one of them writes.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, OnceLock},
};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The unit in which space is allocated, in bytes.
pub const PAGE: u64 = 4096;
pub(crate) static ZEROES: [u8; PAGE as usize] = [0; PAGE as usize];

/// A sparse file.
#[derive(Clone, Default)]
pub struct Contents {
    length: u64,
    /// By their numbers. `None` is allocated and not yet written.
    pages: BTreeMap<u64, Option<Arc<Page>>>,
}

#[derive(Clone)]
struct Page {
    bytes: [u8; PAGE as usize],
    /// `None` for a page of zeroes, which equals a hole.
    digest: OnceLock<Option<u64>>,
}

/// `range` in parts that each lie within one `unit`.
pub(crate) fn split(range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    let units = if range.is_empty() { 0..0 } else { range.start / unit..range.end.div_ceil(unit) };
    units.map(move |number| range.start.max(number * unit)..range.end.min((number + 1) * unit))
}

fn pages_of(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE).max(range.start / PAGE)
}

fn within_page(part: &Range<u64>) -> Range<usize> {
    let start = part.start % PAGE;
    start as usize..(start + part.end - part.start) as usize
}

impl Contents {
    /// In bytes.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// How many pages it takes.
    pub fn pages(&self) -> u64 {
        self.pages.len() as u64
    }

    /// Up to `most` bytes, fewer at the end of the file.
    pub fn read(&self, offset: u64, most: u64) -> Vec<u8> {
        let range = offset..offset.saturating_add(most).min(self.length).max(offset);
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        for part in split(range, PAGE) {
            let page = self.pages.get(&(part.start / PAGE)).and_then(Option::as_ref);
            bytes.extend_from_slice(&page.map_or(&ZEROES, |page| &page.bytes)[within_page(&part)]);
        }
        bytes
    }

    /// Where the next written page begins, from `offset` on.
    pub fn next_data(&self, offset: u64) -> Option<u64> {
        let (number, _) = self.pages.range(offset / PAGE..).find(|(_, page)| page.is_some())?;
        Some(offset.max(number * PAGE)).filter(|start| *start < self.length)
    }

    /// The same for a hole. The end of the file counts as one.
    pub fn next_hole(&self, offset: u64) -> Option<u64> {
        let number = (offset / PAGE..).find(|number| !self.is_written(*number))?;
        (offset < self.length).then(|| (number * PAGE).clamp(offset, self.length))
    }

    pub(crate) fn is_written(&self, page: u64) -> bool {
        self.pages.get(&page).is_some_and(Option::is_some)
    }

    /// How many more pages it takes to hold this range.
    pub(crate) fn pages_lacking(&self, range: &Range<u64>) -> u64 {
        let wanted = pages_of(range);
        wanted.end - wanted.start - self.pages.range(wanted).count() as u64
    }

    /// Leaves the length as it is.
    pub(crate) fn put(&mut self, offset: u64, data: &[u8]) {
        for part in split(offset..offset + data.len() as u64, PAGE) {
            let blank = || Arc::new(Page { bytes: ZEROES, digest: OnceLock::new() });
            let slot = self.pages.entry(part.start / PAGE).or_default();
            let page = Arc::make_mut(slot.get_or_insert_with(blank));
            let source = (part.start - offset) as usize..(part.end - offset) as usize;
            page.bytes[within_page(&part)].copy_from_slice(&data[source]);
            page.digest.take();
        }
    }

    pub(crate) fn set_length(&mut self, length: u64) {
        let shrinks = length <= self.length;
        self.length = length;
        if shrinks {
            self.punch(length..u64::MAX);
        }
    }

    pub(crate) fn extend_to(&mut self, length: u64) {
        self.length = self.length.max(length);
    }

    /// Frees the pages within the range, and zeroes its share of those at its edges.
    pub(crate) fn punch(&mut self, range: Range<u64>) {
        let touched = Vec::from_iter(self.pages.range(pages_of(&range)).map(|(number, _)| *number));
        for number in touched {
            let part = range.start.max(number * PAGE)..range.end.min((number + 1) * PAGE);
            if part.end - part.start == PAGE {
                self.pages.remove(&number);
            } else if self.is_written(number) {
                self.put(part.start, &ZEROES[within_page(&part)]);
            }
        }
    }

    pub(crate) fn allocate(&mut self, range: &Range<u64>) {
        pages_of(range).for_each(|number| _ = self.pages.entry(number).or_default());
    }

    /// The same for files that read the same.
    pub fn digest(&self) -> u64 {
        let written = self.pages.iter().filter_map(|(number, page)| {
            let Page { bytes, digest } = page.as_deref()?;
            let digest = (*digest.get_or_init(|| (*bytes != ZEROES).then(|| xxh3_64(bytes))))?;
            Some(xxh3_64_with_seed(&digest.to_le_bytes(), *number))
        });
        written.fold(xxh3_64(&self.length.to_le_bytes()), u64::wrapping_add)
    }
}
