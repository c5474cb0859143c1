//! Renders a page as one HTML file that loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::page::{Block, Page};
use crate::{base::text::printable, judge::JudgedSession};

const STYLE: &str = include_str!("style.css");
const LONG_CELL: usize = 60;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// All before the page's first section is the decision.
pub fn render(page: &Page, session: &JudgedSession) -> String {
    let anchors = Vec::from_iter(page.0.iter().filter_map(|block| match block {
        Block::Heading { anchor, .. } => anchor.as_deref(),
        _ => None,
    }));
    let lead = page.0.iter().take_while(|block| !matches!(block, Block::Heading { level: 2, .. }));
    let ((decision, rest), status) = (page.0.split_at(lead.count()), session.status.to_string());
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (status) ": " (session.name()) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header class=[tone(&status)] { (blocks(decision, &anchors)) }
                main { (blocks(rest, &anchors)) }
            }
        }
    };
    printable(&document.into_string()) + "\n"
}

fn blocks(all: &[Block], anchors: &[&str]) -> Markup {
    html! {
        @for block in all {
            @match block {
                Block::Heading { level: 1, text, .. } => h1 { (text) },
                Block::Heading { level: 2, text, anchor } => h2 id=[anchor] { (text) },
                Block::Heading { level: 3, text, anchor } => h3 id=[anchor] { (text) },
                Block::Heading { text, .. } => h4 { (text) },
                Block::Paragraph(text) => p { (text) },
                Block::Bullets(items) => ul { @for item in items { li { (item) } } },
                Block::Table(rows) => div.scrolls { (table(rows, anchors)) },
                Block::Code(text) => pre { (text) },
                Block::Links(links) => nav { @for (label, to) in links { a href=(to) { (label) } " " } },
                Block::Figure(figure) => (figure),
                Block::Folded { title, page, .. } => details { summary { (title) } (blocks(&page.0, anchors)) },
            }
        }
    }
}

fn table(rows: &[Vec<String>], anchors: &[&str]) -> Markup {
    // A phone shows each row of such a table as a card. Others scroll, as a map has to.
    let has_prose = rows[0].len() > 3 && rows.iter().flatten().any(|cell| cell.len() > LONG_CELL);
    html! {
        table.cards[has_prose] {
            thead { tr { @for cell in &rows[0] { th scope="col" { (cell) } } } }
            tbody {
                @for row in &rows[1..] {
                    tr {
                        @for (cell, label) in row.iter().zip(&rows[0]) {
                            td.short[cell.len() <= 12] data-label=[has_prose.then_some(label)] {
                                @if let Some(tone) = tone(cell) {
                                    span.badge.(tone) { (cell) }
                                } @else if anchors.contains(&cell.as_str()) {
                                    a href={ "#" (cell) } { (cell) }
                                } @else {
                                    @for part in cell.split_inclusive('_') { (part) @if part.ends_with('_') { wbr; } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// The colour of a cell that is a verdict, a status or a state.
fn tone(word: &str) -> Option<&'static str> {
    match word {
        "DONE" | "PASS-smoke" | "PASS-hardening" | "met" | "valid" | "covered" | "more"
        | "passed" | "kept" => Some("good"),
        "FAIL"
        | "FAIL-reproducible"
        | "FAIL-nondeterministic"
        | "invalid"
        | "confirmed"
        | "failed"
        | "lost"
        | "torn"
        | "less" => Some("bad"),
        "NOT-RUN" | "NOT MET" | "OPEN" | "BLOCKED" | "DONE_WITH_CONCERNS" | "PARTIAL-surface"
        | "PARTIAL-model" | "undecided" | "not reached" | "missing" | "unfinished" => Some("open"),
        _ => (word.starts_with("INCONCLUSIVE") && !word.contains(' ')).then_some("open"),
    }
}
