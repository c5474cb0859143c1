use std::{fs, path::Path};

use pulldown_cmark::{Event, Tag, TagEnd};

use super::{events, files, root};

fn anchors(markdown: &str) -> Vec<String> {
    let (mut found, mut text) = (Vec::new(), String::new());
    for event in events(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(words) | Event::Code(words) => text += &words,
            Event::End(TagEnd::Heading(_)) => {
                let kept =
                    text.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "");
                found.push(kept.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    found
}

#[test]
fn every_link_leads_somewhere_and_none_out_of_a_skill() {
    let (mut count, mut broken) = (0, Vec::new());
    for (path, text) in files("md") {
        // A skill is installed by itself.
        let is_a_home = |folder: &&Path| *folder == root() || folder.join("SKILL.md").exists();
        let home = path.ancestors().find(is_a_home).unwrap().canonicalize().unwrap();
        for event in events(&text) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = target.canonicalize().is_ok_and(|it| it.starts_with(&home))
                && (anchor.is_empty()
                    || anchors(&fs::read_to_string(&target).unwrap())
                        .iter()
                        .any(|it| it == anchor));
            count += 1;
            if !is_there && !file.starts_with("https://") {
                broken.push(format!("{}: {dest_url}", path.display()));
            }
        }
    }
    assert!(count > 100 && broken.is_empty(), "{broken:#?}");
}
