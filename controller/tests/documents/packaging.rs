use std::{fs, path::Path};

use regex::Regex;
use serde_json::Value;
use yaml_rust2::YamlLoader;

use super::{entries, root};

fn json(path: &Path) -> Value {
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn is_a_name(name: &str) -> bool {
    name.len() <= 64 && Regex::new("^[a-z0-9]+(-[a-z0-9]+)*$").unwrap().is_match(name)
}

#[test]
fn each_skill_has_valid_frontmatter_and_evals() {
    let skills = entries(&root().join("skills"));
    assert_eq!(skills.len(), 2);
    for folder in skills {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let text = fs::read_to_string(folder.join("SKILL.md")).unwrap();
        let (yaml, body) = text.strip_prefix("---\n").unwrap().split_once("\n---\n").unwrap();
        let head = YamlLoader::load_from_str(yaml).unwrap().remove(0);
        let known =
            ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];
        assert!(head.as_hash().unwrap().keys().all(|key| known.contains(&key.as_str().unwrap())));
        assert!(head["name"].as_str() == Some(name) && is_a_name(name));
        for (key, longest) in [("description", 1024), ("compatibility", 500)] {
            assert!((1..=longest).contains(&head[key].as_str().unwrap().chars().count()), "{key}");
        }
        assert!(body.lines().count() < 500);

        let home = root().join("evals").join(name);
        let evals = json(&home.join("evals.json"));
        assert_eq!(evals["skill_name"], name);
        for (id, eval) in (1..).zip(evals["evals"].as_array().unwrap()) {
            assert_eq!(eval["id"], id);
            assert!(eval["prompt"].is_string() && eval["expected_output"].is_string());
            for file in eval["files"].as_array().unwrap() {
                assert!(home.join(file.as_str().unwrap()).is_file(), "{file}");
            }
        }
    }
}

#[test]
fn the_marketplace_offers_this_release_of_the_plugin() {
    let [plugin, marketplace] = ["plugin.json", "marketplace.json"]
        .map(|name| json(&root().join(".claude-plugin").join(name)));
    assert!([&plugin, &marketplace].iter().all(|it| is_a_name(it["name"].as_str().unwrap())));
    assert_eq!(plugin["version"], env!("CARGO_PKG_VERSION"));
    assert!(marketplace["owner"]["name"].is_string());
    let offer = &marketplace["plugins"][0];
    assert!(offer["name"] == plugin["name"] && offer["source"] == "./");
}
