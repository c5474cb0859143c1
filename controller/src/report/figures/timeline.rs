//! A run from left to right: faults on top, and below them a lane for each node, with its writes,
//! its reads and its latency.

use landfall_protocol::Nanos;
use maud::{Markup, html};

use super::{WIDTH, at, clipped};
use crate::{
    base::text::{joined, milliseconds, seconds},
    facts::{Fact, Outcomes},
    judge::{Column, JudgedRun, Timeline},
    proof::JudgedFault,
    report::evidence::{label, sentence},
};

const LEFT: f64 = 132.0;
const RIGHT: f64 = WIDTH - 62.0;
const FAULT_ROW: f64 = 24.0;
const MOST_FAULT_ROWS: usize = 6;
/// A lane has three of these.
const STRIP: f64 = 26.0;
const LANE: f64 = 3.0 * STRIP;
/// Above each lane, for its events.
const MARGIN: f64 = 18.0;
const LETTER: f64 = 6.4;

struct Chart<'a> {
    run: &'a JudgedRun,
    timeline: &'a Timeline,
    /// The most writes in one column, and the most reads.
    busiest: [u64; 2],
    /// The ends of the latency scale, as powers of ten.
    decades: [f64; 2],
}

pub fn draw(run: &JudgedRun) -> Option<Markup> {
    let timeline = &run.timeline;
    let columns = || timeline.lanes.iter().flat_map(|(_, columns)| columns);
    let most =
        |side: fn(&Column) -> Outcomes| columns().map(side).map(Outcomes::total).max().unwrap_or(0);
    let busiest =
        Some([most(|it| it.writes), most(|it| it.reads)]).filter(|most| *most != [0; 2])?;
    let quickest = columns().filter_map(|column| column.p50).min().unwrap_or(1).max(1);
    let slowest = columns().filter_map(|column| column.p99).max().unwrap_or(1).max(1);
    let low = (quickest as f64).log10().floor();
    let decades = [low, (slowest as f64).log10().ceil().max(low + 1.0)];
    let chart = Chart { run, timeline, busiest, decades };

    let (faults, rows) = chart.faults();
    let top = rows as f64 * FAULT_ROW;
    let bottom = top + timeline.lanes.len() as f64 * (LANE + MARGIN);
    let witness = run.violations().next().into_iter().flat_map(|violation| {
        let operations = violation.operations.iter().map(|op| op.invoke_ts);
        operations.chain(violation.sightings.iter().map(|it| it.at))
    });
    Some(html! {
        figure.timeline {
            svg viewBox={ "0 0 " (WIDTH) " " (bottom + 20.0) } role="img" aria-label={ "Timeline of " (run.name) } {
                @for ((node, columns), index) in timeline.lanes.iter().zip(0..) {
                    g transform={ "translate(0 " (top + MARGIN + f64::from(index) * (LANE + MARGIN)) ")" } {
                        (chart.lane(node, columns))
                        (chart.events(node))
                    }
                }
                (faults)
                (chart.axis(bottom))
                @if let Some(x) = witness.max().map(|time| at(chart.x(time))) {
                    line.proof x1=(x) x2=(x) y1=(top) y2=(bottom) {}
                }
            }
            figcaption {
                @for (class, sign, meaning) in [
                    ("ok", "■", "succeeded"), ("failed", "■", "failed"), ("unknown", "■", "unknown"),
                    ("p50", "━", "p50 and p99 latency, log scale"), ("fault", "■", "fault"), ("leader", "★", "new leader"),
                    ("exit", "✕", "exit"), ("start", "▶", "start"), ("witness", "◆", "witness of a fault"), ("proof", "┆", "witness of the violation"),
                ] {
                    span { i class=(class) { (sign) } (meaning) } " "
                }
            }
        }
    })
}

impl Chart<'_> {
    fn x(&self, time: Nanos) -> f64 {
        let span = &self.timeline.span;
        let share =
            (time.clamp(span.start, span.end) - span.start) as f64 / (span.end - span.start) as f64;
        LEFT + share * (RIGHT - LEFT)
    }

    /// Its left edge and its width.
    fn extent(&self, from: Nanos, to: Nanos) -> (f64, f64) {
        (self.x(from), (self.x(to) - self.x(from)).max(1.5))
    }

    /// Each takes the first row with room for its label. Where none has, it goes without.
    fn faults(&self) -> (Markup, usize) {
        let mut row_ends: Vec<f64> = Vec::new();
        let bars = self.run.faults.iter().filter_map(|fault| {
            let (left, width) = fault.in_force().map(|it| self.extent(*it.start(), *it.end()))?;
            let label = label(fault);
            let label_width = label.len() as f64 * LETTER;
            let label_left = left.min(WIDTH - label_width);
            let free = row_ends.iter().position(|end| *end <= label_left);
            let row = free.or((row_ends.len() < MOST_FAULT_ROWS).then_some(row_ends.len()));
            if let Some(row) = row {
                row_ends.resize(row_ends.len().max(row + 1), 0.0);
                row_ends[row] = (left + width).max(label_left + label_width + LETTER);
            }
            let y = row.unwrap_or(MOST_FAULT_ROWS - 1) as f64 * FAULT_ROW;
            Some(html! {
                g class=(if fault.proven { "fault" } else { "unproven" }) {
                    title { (sentence(fault)) }
                    rect x=(at(left)) y=(y + 16.0) width=(at(width)) height="5" {}
                    @if row.is_some() { text.strong x=(at(label_left)) y=(y + 12.0) { (label) } }
                }
            })
        });
        (html! { @for bar in bars { (bar) } }, row_ends.len())
    }

    fn lane(&self, node: &str, columns: &[Column]) -> Markup {
        let width = (RIGHT - LEFT) / columns.len() as f64;
        let left = |index: usize| LEFT + index as f64 * width;
        let curve = |latency: fn(&Column) -> Option<Nanos>| {
            let points = columns.iter().enumerate().filter_map(|(index, column)| {
                let [low, high] = self.decades;
                let y =
                    LANE - STRIP * ((latency(column)?.max(1) as f64).log10() - low) / (high - low);
                let joins = index > 0 && latency(&columns[index - 1]).is_some();
                let (command, x) = (if joins { "L" } else { "M" }, left(index) + width / 2.0);
                Some(format!("{command}{} {}h0", at(x), at(y)))
            });
            joined(points, "")
        };
        let faults = self.run.faults.iter().filter(|fault| fault.hits(node));
        let windows = faults.filter_map(JudgedFault::in_force);
        let shades = windows.map(|it| ("window", self.extent(*it.start(), *it.end())));
        let shades =
            shades.chain(self.run.stalls.iter().map(|it| ("stall", self.extent(it.start, it.end))));
        let [low, high] = self.decades.map(|decade| {
            format!("{:?}", std::time::Duration::from_nanos(10_u64.pow(decade as u32)))
        });
        html! {
            rect.lane x=(LEFT) width=(RIGHT - LEFT) height=(LANE) {}
            @for (class, (left, width)) in shades { rect class=(class) x=(at(left)) width=(at(width)) height=(LANE) {} }
            (self.strip("writes", 0, &Vec::from_iter(columns.iter().map(|it| it.writes))))
            (self.strip("reads", 1, &Vec::from_iter(columns.iter().map(|it| it.reads))))
            path.p99 d=(curve(|column| column.p99)) {}
            path.p50 d=(curve(|column| column.p50)) {}
            text.strong x="0" y=(LANE / 2.0 + 8.0) font-size="15" { (node) }
            text.faint x=(LEFT - 4.0) y=(LANE - 8.0) text-anchor="end" { "latency" }
            text.faint x=(RIGHT + 4.0) y=(LANE - STRIP + 9.0) { (high) }
            text.faint x=(RIGHT + 4.0) y=(LANE) { (low) }
            @for (index, it) in columns.iter().enumerate().filter(|(_, it)| it.all.total() > 0) {
                rect.hover x=(at(left(index))) width=(at(width)) height=(LANE) {
                    title {
                        (seconds(self.timeline.span.start + index as u64 * self.timeline.width)) ": "
                        @for (name, own) in [("writes ", it.writes), ("; reads ", it.reads)] {
                            (name) (own.ok) " ok, " (own.failed) " failed, " (own.unknown) " unknown"
                        }
                        @if let Some((p50, p99)) = it.p50.zip(it.p99) { "; p50 " (milliseconds(p50)) ", p99 " (milliseconds(p99)) }
                    }
                }
            }
        }
    }

    /// Stacked bars, in the lane's strip of that number.
    fn strip(&self, name: &str, number: usize, columns: &[Outcomes]) -> Markup {
        let (base, busiest) = ((number + 1) as f64 * STRIP, self.busiest[number]);
        let width = (RIGHT - LEFT) / columns.len() as f64;
        // Errors are few where clients wait for their timeouts, and still have to show.
        let heights = |it: &Outcomes| {
            let height = |count: u64| (count as f64 / busiest as f64 * (STRIP - 2.0)).max(3.0);
            [it.ok, it.failed, it.unknown].map(|count| if count > 0 { height(count) } else { 0.0 })
        };
        let bars = |layer: usize| {
            let filled =
                columns.iter().map(heights).enumerate().filter(|(_, all)| all[layer] > 0.0);
            String::from_iter(filled.map(|(index, all)| {
                let (left, base) =
                    (LEFT + index as f64 * width, base - all[..layer].iter().sum::<f64>());
                let [x, y, height, width] = [left, base, all[layer], width - 0.6].map(at);
                format!("M{x} {y}v-{height}h{width}V{y}z")
            }))
        };
        html! {
            g class=(name) {
                @for (class, layer) in ["ok", "failed", "unknown"].into_iter().zip(0..) { path class=(class) d=(bars(layer)) {} }
                line.grid x1=(LEFT) x2=(RIGHT) y1=(base) y2=(base) {}
                text.faint x=(LEFT - 4.0) y=(base - 8.0) text-anchor="end" { (name) ", " (busiest * 1_000_000_000 / self.timeline.width) "/s" }
            }
        }
    }

    fn events(&self, lane: &str) -> Markup {
        let mut events = self.run.events.iter();
        let end = events
            .find(|it| matches!(it.fact, Fact::TearingDown | Fact::Replaying | Fact::Exploring));
        let facts = self.run.events.iter().filter_map(|event| {
            let (node, class, sign) = match &event.fact {
                Fact::Leader { node, .. } => (node, "leader", "★"),
                Fact::NodeExited { node, .. } => (node, "exit", "✕"),
                Fact::NodeStarted { node, .. } if event.at > self.timeline.span.start => {
                    (node, "start", "▶")
                }
                _ => return None,
            };
            (node == lane && end.is_none_or(|end| event.at < end.at))
                .then(|| (event.at, class, sign, event.fact.to_string()))
        });
        let witnesses = self.run.faults.iter().flat_map(|fault: &JudgedFault| &fault.witnesses);
        let sightings =
            witnesses.filter_map(|witness| witness.seen.as_ref()).filter(|seen| seen.node == lane);
        let mut marks = Vec::from_iter(
            facts.chain(sightings.map(|it| (it.at, "witness", "◆", it.text.clone()))),
        );
        marks.sort_by_key(|(time, ..)| *time);
        // Marks that would cover one another stand side by side.
        let mut free_from = f64::MIN;
        let places = Vec::from_iter(marks.iter().map(|(time, ..)| {
            let x = self.x(*time).max(free_from.min(self.x(*time) + 26.0));
            free_from = x + 13.0;
            x
        }));
        html! {
            @for (index, (time, class, sign, told)) in marks.iter().enumerate() {
                text class=(class) x=(at(places[index])) y="-3" text-anchor="middle" { (sign) title { (seconds(*time)) ": " (told) } }
                @let room = (places.get(index + 1).unwrap_or(&WIDTH) - places[index] - 24.0) / LETTER;
                @if room >= 12.0 && (*class == "witness" || marks.len() < 12) {
                    // Of marks that stand together, the witness has the most to say.
                    @let mut near = marks[..=index].iter().zip(&places).rev().take_while(|(_, x)| places[index] - **x < 30.0);
                    @let told = near.find(|(mark, _)| mark.1 == "witness").map_or(told, |(mark, _)| &mark.3);
                    text.faint x=(at(places[index] + 10.0)) y="-4" { (clipped(told, room as usize)) }
                }
            }
        }
    }

    fn axis(&self, y: f64) -> Markup {
        let span = &self.timeline.span;
        let mut steps = (8..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        let step = steps.find(|step| (span.end - span.start) / step <= 14).unwrap_or(Nanos::MAX);
        html! {
            @for time in (span.start.div_ceil(step)..=span.end / step).map(|tick| tick * step) {
                line.grid x1=(at(self.x(time))) x2=(at(self.x(time))) y1=(y) y2=(y + 5.0) {}
                text.faint x=(at(self.x(time))) y=(y + 16.0) text-anchor="middle" { (time as f64 / 1e9) " s" }
            }
        }
    }
}
