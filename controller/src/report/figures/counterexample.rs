//! A violation's operations as bars in time, or its transactions as a cycle.

use std::collections::BTreeSet;

use landfall_checker::Operation;
use maud::{Markup, html};

use super::{WIDTH, at, clipped};
use crate::{
    base::text::precise,
    oracles::Violation,
    report::evidence::{brief, call_of, result_of},
};

const ROW: f64 = 40.0;
const MOST_BARS: usize = 16;
const BOX: f64 = 250.0;
const LINE: f64 = 16.0;
const MOST_STEPS: usize = 6;
/// Longer cycles are drawn in several rows.
const BOXES_IN_A_ROW: usize = 3;

pub fn draw(violation: &Violation) -> Option<Markup> {
    if !violation.cycle.is_empty() {
        return Some(cycle(violation));
    }
    violation.operations.rchunks(MOST_BARS).next().map(bars)
}

/// Only the order of starts and ends matters, and they can be microseconds or minutes apart.
fn bars(operations: &[Operation]) -> Markup {
    let ends = operations.iter().flat_map(|op| [Some(op.invoke_ts), op.complete_ts]).flatten();
    let times = Vec::from_iter(BTreeSet::from_iter(ends));
    let (left, right, bottom) = (150.0, WIDTH - 40.0, operations.len() as f64 * ROW + 6.0);
    let x = |time| {
        left + times.partition_point(|it| *it < time) as f64 / times.len().max(2) as f64
            * (right - left)
    };
    html! {
        figure.bars {
            svg viewBox={ "0 0 " (WIDTH) " " (bottom + 18.0) } role="img" aria-label="The counterexample's operations" {
                @for (time, index) in times.iter().zip(0..) {
                    line.grid x1=(at(x(*time))) x2=(at(x(*time))) y1="0" y2=(bottom) {}
                    @if index % times.len().div_ceil(14) == 0 {
                        text.faint x=(at(x(*time))) y=(bottom + 13.0) text-anchor="middle" { (precise(*time)) }
                    }
                }
                @for (op, row) in operations.iter().zip(0..) {
                    @let (y, start) = (f64::from(row) * ROW, x(op.invoke_ts));
                    @let end = op.complete_ts.map_or(right, x);
                    @let class = if op.timeout_marker { "unknown" } else if op.error.is_some() { "failed" } else { "ok" };
                    @let is_late = start > WIDTH / 2.0;
                    text.strong x="0" y=(y + 31.0) { "op " (op.op_id) @if let Some(node) = &op.node_seen { " on " (node) } }
                    rect class=(class) x=(at(start)) y=(y + 21.0) width=(at((end - start).max(3.0))) height="12" rx="3" {}
                    text x=(at(if is_late { end } else { start })) y=(y + 16.0) text-anchor=[is_late.then_some("end")] {
                        (clipped(&format!("{} → {}", call_of(op), result_of(op)), 88))
                    }
                }
            }
            figcaption { "Each bar runs from a call to its answer. They are in order, and not to scale." }
        }
    }
}

/// Boxes follow one another like words, and an arrow along the left leads from the last to the first.
fn cycle(violation: &Violation) -> Markup {
    let find = |id| violation.operations.iter().find(|op| op.op_id == id);
    let steps_of = |op: &Operation| {
        let steps = op.output.as_array().or(op.input.as_array()).into_iter().flatten();
        Vec::from_iter(steps.take(MOST_STEPS).map(|step| {
            clipped(&format!("{} {} {}", brief(&step[0]), brief(&step[1]), brief(&step[2])), 38)
        }))
    };
    let edges = &violation.cycle;
    let tallest =
        edges.iter().filter_map(|edge| find(edge.from)).map(|op| steps_of(op).len()).max();
    let height = (tallest.unwrap_or(0) + 1) as f64 * LINE + 14.0;
    let (gap, row_height) = (130.0, height + 56.0);
    let corner = |index: usize| {
        let (column, row) = ((index % BOXES_IN_A_ROW) as f64, (index / BOXES_IN_A_ROW) as f64);
        (70.0 + column * (BOX + gap), 6.0 + row * row_height)
    };
    html! {
        figure.cycle {
            svg viewBox={ "0 0 " (WIDTH) " " (edges.len().div_ceil(BOXES_IN_A_ROW) as f64 * row_height) }
                role="img" aria-label="The dependency cycle" {
                @for (index, edge) in edges.iter().enumerate() {
                    @let ((x, y), next) = (corner(index), (index + 1) % edges.len());
                    @let ((to_x, to_y), middle) = (corner(next), height / 2.0);
                    rect.box x=(x) y=(y) width=(BOX) height=(height) rx="6" {}
                    text.strong x=(x + 10.0) y=(y + LINE + 2.0) { "op " (edge.from) }
                    @for (step, line) in find(edge.from).map(steps_of).unwrap_or_default().iter().zip(2..) {
                        text x=(x + 10.0) y=(y + f64::from(line) * LINE + 2.0) { (step) }
                    }
                    @let label = format!("{} {}", edge.kind, if edge.key.is_null() { String::new() } else { clipped(&brief(&edge.key), 14) });
                    @if to_x > x {
                        path.edge d={ "M" (x + BOX) " " (y + middle) "H" (to_x) } {}
                        text.strong.failed x=(x + BOX + gap / 2.0) y=(y + middle - 6.0) text-anchor="middle" { (label) }
                    } @else {
                        @let side = if next == 0 { 14.0 } else { 40.0 };
                        path.edge d={ "M" (x + BOX / 2.0) " " (y + height) "v28H" (side) "V" (to_y + middle) "H" (to_x) } {}
                        text.strong.failed x=(x + BOX / 2.0 + 8.0) y=(y + height + 20.0) { (label) }
                    }
                    path.failed d={ "M" (to_x) " " (to_y + middle) "l-10 -5v10z" } {}
                }
            }
            figcaption {
                "Each arrow says that one transaction comes before another. "
                "ww: the next overwrote it. wr: the next read it. rw: it missed what the next wrote."
            }
        }
    }
}
