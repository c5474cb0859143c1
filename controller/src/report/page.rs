//! A document as data, so that Markdown and HTML say the same, and each escapes text by itself.

use maud::Markup;

#[derive(Default)]
pub struct Page(pub Vec<Block>);

pub enum Block {
    /// A table's cell that holds the anchor becomes a link to it.
    Heading { level: usize, text: String, anchor: Option<String> },
    /// Plain text.
    Paragraph(String),
    /// Never empty.
    Bullets(Vec<String>),
    /// The first row is the header.
    Table(Vec<Vec<String>>),
    /// Shown as it is, line by line.
    Code(String),
    /// Labels and targets are the program's own, or ids, and never a user's free text.
    Links(Vec<(String, String)>),
    /// HTML alone has it.
    Figure(Markup),
    /// HTML shows only its title at first.
    Folded { level: usize, title: String, page: Page },
}

impl Page {
    pub fn heading(&mut self, level: usize, text: &str) {
        self.0.push(Block::Heading { level, text: text.into(), anchor: None });
    }

    /// A heading that a table's cell with this very id leads to.
    pub fn anchored(&mut self, level: usize, id: &str, text: &str) {
        self.0.push(Block::Heading { level, text: text.into(), anchor: Some(id.into()) });
    }

    pub fn paragraph(&mut self, text: &str) {
        self.0.push(Block::Paragraph(text.into()));
    }

    pub fn bullets(&mut self, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned()));
        self.0.extend((!items.is_empty()).then_some(Block::Bullets(items)));
    }

    /// A table without rows is left out.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows = [header.map(String::from)].into_iter().chain(rows).map(Vec::from);
        let rows = Vec::from_iter(rows);
        self.0.extend((rows.len() > 1).then_some(Block::Table(rows)));
    }

    /// Without rows, the heading is left out too.
    pub fn titled_table<const N: usize>(
        &mut self,
        title: &str,
        header: [&str; N],
        rows: Vec<[String; N]>,
    ) {
        if !rows.is_empty() {
            self.heading(2, title);
            self.table(header, rows);
        }
    }

    pub fn code(&mut self, text: &str) {
        self.0.push(Block::Code(text.into()));
    }

    pub fn links<'a>(&mut self, links: impl IntoIterator<Item = (&'a str, String)>) {
        self.0
            .push(Block::Links(links.into_iter().map(|(label, to)| (label.into(), to)).collect()));
    }

    /// For a part whose links lead from another folder.
    pub fn linked_from(&mut self, folder: &str, fill: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        fill(self);
        for block in &mut self.0[start..] {
            if let Block::Links(links) = block {
                links.iter_mut().for_each(|(_, to)| to.insert_str(0, folder));
            }
        }
    }

    pub fn figure(&mut self, figure: Option<Markup>) {
        self.0.extend(figure.map(Block::Figure));
    }

    pub fn folded(&mut self, level: usize, title: &str, fill: impl FnOnce(&mut Self)) {
        let mut page = Self::default();
        fill(&mut page);
        self.0.push(Block::Folded { level, title: title.into(), page });
    }
}
