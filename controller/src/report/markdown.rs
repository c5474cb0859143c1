//! Builds Markdown in which text from plans and nodes stays text.

use crate::text::{joined, printable};

#[derive(Default)]
pub struct Markdown(String);

impl Markdown {
    pub fn heading(&mut self, level: usize, text: &str) {
        self.block(&format!("{} {}", "#".repeat(level), escape(text)));
    }

    pub fn paragraph(&mut self, text: &str) {
        self.block(&escape(text));
    }

    pub fn bullets(&mut self, items: impl IntoIterator<Item = impl AsRef<str>>) {
        self.block(&joined(
            items.into_iter().map(|item| format!("- {}", escape(item.as_ref()))),
            "\n",
        ));
    }

    /// The first row is the header.
    pub fn table<const N: usize>(&mut self, rows: &[[String; N]]) {
        let line = |row: &[String; N]| {
            format!("| {} |", joined(row.iter().map(|cell| escape(cell)), " | "))
        };
        let mut lines: Vec<_> = rows.iter().map(line).collect();
        lines.insert(1, format!("|{}", "---|".repeat(N)));
        self.block(&lines.join("\n"));
    }

    pub fn code(&mut self, text: &str) {
        let longest_run = text.split(|symbol| symbol != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(3.max(longest_run + 1));
        self.block(&format!("{fence}\n{}\n{fence}", printable(text)));
    }

    /// Labels and targets are the program's own, never a user's text.
    pub fn links(&mut self, links: &[(&str, String)]) {
        self.block(&joined(
            links.iter().map(|(label, target)| format!("[{label}]({target})")),
            " · ",
        ));
    }

    pub fn finish(self) -> String {
        format!("{}\n", self.0.trim_end())
    }

    fn block(&mut self, block: &str) {
        if !block.is_empty() {
            self.0 += block;
            self.0 += "\n\n";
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
        let mut page = Markdown::default();
        page.table(&[["a_b".into()], ["<b>|[x](y)\n# _z_".into()]]);
        page.code("``` out");
        let expected =
            "| a_b |\n|---|\n| \\<b\\>\\|\\[x\\](y) # \\_z\\_ |\n\n````\n``` out\n````\n";
        assert_eq!(page.finish(), expected);
    }
}
