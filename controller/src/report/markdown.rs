//! Renders a page as Markdown, in which text from plans and nodes stays text.

use super::page::{Block, Page};
use crate::base::text::{joined, printable};

pub fn render(page: &Page) -> String {
    let blocks = page.0.iter().map(block).filter(|block| !block.is_empty());
    format!("{}\n", joined(blocks, "\n\n").trim_end())
}

fn block(block: &Block) -> String {
    let heading = |level: &usize, text| format!("{} {}", "#".repeat(*level), escape(text));
    match block {
        Block::Heading { level, text, .. } => heading(level, text),
        Block::Paragraph(text) => escape(text),
        Block::Bullets(items) => {
            joined(items.iter().map(|item| format!("- {}", escape(item))), "\n")
        }
        Block::Table(rows) => {
            let line = |row: &Vec<String>| {
                format!("| {} |", joined(row.iter().map(|it| escape(it)), " | "))
            };
            let mut lines = Vec::from_iter(rows.iter().map(line));
            lines.insert(1, format!("|{}", "---|".repeat(rows[0].len())));
            lines.join("\n")
        }
        Block::Code(text) => {
            let longest_run = text.split(|symbol| symbol != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(3.max(longest_run + 1));
            format!("{fence}\n{}\n{fence}", printable(text))
        }
        Block::Links(links) => {
            joined(links.iter().map(|(label, to)| format!("[{label}]({to})")), " · ")
        }
        Block::Figure(_) => String::new(),
        Block::Folded { level, title, page } => {
            format!("{}\n\n{}", heading(level, title), render(page).trim_end())
        }
    }
}

fn escape(text: &str) -> String {
    let symbols: Vec<char> = printable(text.trim()).replace('\n', " ").chars().collect();
    let mut escaped = String::new();
    for (at, symbol) in symbols.iter().enumerate() {
        let is_letter = |at: usize| symbols.get(at).is_some_and(|symbol| symbol.is_alphanumeric());
        let special = match symbol {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => true,
            '#' | '-' | '+' | '=' => at == 0 && symbols.len() > 1,
            // Inside a word it means nothing, and scenario names are full of them.
            '_' => !(is_letter(at.wrapping_sub(1)) && is_letter(at + 1)),
            _ => false,
        };
        escaped.extend(special.then_some('\\'));
        escaped.push(*symbol);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_become_markup() {
        let mut page = Page::default();
        page.table(["a_b"], [["<b>|[x](y)\n# _z_".into()]]);
        page.code("``` out");
        let expected =
            "| a_b |\n|---|\n| \\<b\\>\\|\\[x\\](y) # \\_z\\_ |\n\n````\n``` out\n````\n";
        assert_eq!(render(&page), expected);
    }
}
