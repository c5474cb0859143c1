//! Holds the agent and the controller to the layers of `docs/architecture.md`.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// A folder imports only those before it, so there is no circle.
const AGENT: &str = "sys arch safety target bpf tracer volume nodes faults daemon";
const CONTROLLER: &str = "base syntax workloads cluster faults facts proof oracles plan judge report \
                          reference runtime store agents run session search cli";
/// The first of the controller's folders that may touch anything outside its memory.
const FIRST_WITH_IO: &str = "runtime";
const IO: &str = "fs thread process current_dir var_os stdin stdout stderr println eprintln UdpSocket \
                  TcpStream Instant SystemTime monotonic_now Connection nix procfs canonicalize \
                  metadata try_exists is_file is_dir read_dir";

/// A source file without its tests, comments and strings.
struct Source {
    /// From `src/` on.
    path: PathBuf,
    tokens: Vec<String>,
}

impl Source {
    fn parse(path: &str, text: &str) -> Self {
        let text = text.replace("pub mod tests {", "mod tests {");
        let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let mut tokens = Vec::new();
        flatten(text.parse().unwrap(), &mut tokens);
        Self { path: path.into(), tokens }
    }

    fn folder(&self) -> &str {
        self.path.iter().next().unwrap().to_str().unwrap()
    }

    fn has(&self, word: &str) -> bool {
        self.tokens.iter().any(|token| token == word)
    }

    /// The names that it takes from its crate's root, through `crate::` or enough `super::`.
    fn imports(&self) -> BTreeSet<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        let roots = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
        let tokens = Vec::from_iter(self.tokens.iter().map(String::as_str));
        let mut names = BTreeSet::new();
        for start in 0..tokens.len() {
            let Some(rest) = roots.iter().find_map(|it| tokens[start..].strip_prefix(&it[..]))
            else {
                continue;
            };
            if rest[0] != "{" {
                names.insert(rest[0]);
                continue;
            }
            let mut open = 0;
            for pair in rest.windows(2) {
                open += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
                match (open, pair) {
                    (0, _) => break,
                    (1, ["{" | ",", name]) if *name != "}" => _ = names.insert(*name),
                    _ => {}
                }
            }
        }
        names
    }
}

fn flatten(stream: proc_macro2::TokenStream, tokens: &mut Vec<String>) {
    for tree in stream {
        let proc_macro2::TokenTree::Group(group) = tree else {
            tokens.push(tree.to_string());
            continue;
        };
        tokens.push("{".into());
        flatten(group.stream(), tokens);
        tokens.push("}".into());
    }
}

/// Those in the crate's folders.
fn sources(package: &str) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(package).join("src");
    let (mut unseen, mut found) = (vec![root.clone()], Vec::new());
    while let Some(path) = unseen.pop() {
        let own = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if path.file_stem().unwrap() == "tests" || ["lib.rs", "main.rs"].contains(&own) {
            continue;
        } else if path.is_dir() {
            unseen.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if own.ends_with(".rs") {
            found.push(Source::parse(own, &fs::read_to_string(&path).unwrap()));
        }
    }
    assert!(found.len() > 10, "{} has no source", root.display());
    found
}

fn upward_imports(sources: &[Source], layers: &str) -> Vec<String> {
    let rank = |name: &str| layers.split_whitespace().position(|layer| layer == name);
    let upward = sources.iter().flat_map(|source| {
        let own = rank(source.folder()).expect("each folder has a place among the layers");
        let imports = source.imports().into_iter();
        let upward = imports.filter(move |name| rank(name).is_none_or(|other| other > own));
        upward.map(|name| format!("{} imports {name}", source.path.display()))
    });
    upward.collect()
}

#[test]
fn no_folder_imports_one_that_comes_after_it() {
    assert_eq!(upward_imports(&sources("agent"), AGENT), [""; 0]);
    assert_eq!(upward_imports(&sources("controller"), CONTROLLER), [""; 0]);
}

#[test]
fn an_upward_import_would_be_noticed_however_it_is_written() {
    for (path, text) in [
        ("low/a.rs", "use crate::{low::{b, c}, high::D};"),
        ("low/a.rs", "fn f() { crate::high::g(); }"),
        ("low/a.rs", "use super::super::high::D;"),
        ("low/mod.rs", "use super::{high::D};"),
    ] {
        let found = upward_imports(&[Source::parse(path, text)], "low high");
        assert_eq!(found, [format!("{path} imports high")]);
    }
}

#[test]
fn a_run_does_not_depend_on_its_judge() {
    for source in sources("controller").iter().filter(|it| ["agents", "run"].contains(&it.folder()))
    {
        let upward = source.imports().into_iter().find(|it| ["judge", "report"].contains(it));
        assert_eq!(upward, None, "{}", source.path.display());
    }
}

#[test]
fn from_the_plan_down_to_the_report_there_is_no_io_or_thread() {
    let pure = Vec::from_iter(CONTROLLER.split_whitespace().take_while(|it| *it != FIRST_WITH_IO));
    let mut found = Vec::new();
    for source in sources("controller").iter().filter(|source| pure.contains(&source.folder())) {
        let words = IO.split_whitespace().filter(|word| source.has(word));
        found.extend(words.map(|word| format!("{} uses {word}", source.path.display())));
    }
    assert_eq!(found, [""; 0]);
}

/// A precision of two digits is not that of a number.
#[test]
fn no_format_cuts_a_text_as_that_could_leave_a_part_of_a_secret() {
    let cuts = |token: &String| {
        let mut rests = token.split(":.").skip(1);
        token.ends_with('"')
            && rests.any(|it| it.bytes().take_while(u8::is_ascii_digit).count() > 1)
    };
    for source in [sources("controller"), sources("drivers")].iter().flatten() {
        let found = source.tokens.iter().find(|token| cuts(token));
        assert_eq!(found, None, "use `cut` in {}", source.path.display());
    }
}

#[test]
fn the_agent_has_unsafe_only_in_sys_and_arch() {
    for source in sources("agent").iter().filter(|it| !["sys", "arch"].contains(&it.folder())) {
        assert!(!source.has("unsafe"), "{}", source.path.display());
    }
}
