//! `landfall report` on a sweep's shards. Each is the stored sweep of format 1, with a share of its points.

use std::{fs, path::Path, process::Command};

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    sessions::unpack,
    support::{Finished, LANDFALL, Running, assert_refused, files_in},
};

/// The folders `a` and `b` are the shards 1/2 and 2/2. Each has passed the one point of its share.
struct Shards(TempDir);

impl Shards {
    fn new() -> Self {
        let shards = Self(TempDir::new().unwrap());
        for (name, shard, own, other) in [("a", "1/2", 1, 3), ("b", "2/2", 3, 1)] {
            unpack(shards.0.path());
            fs::rename(shards.0.path().join("sweep"), shards.0.path().join(name)).unwrap();
            // An attempt that logs something new would call for further ones.
            let logs = files_in(&shards.0.path().join(name).join("logs"));
            logs.iter().for_each(|log| fs::write(log, "").unwrap());
            shards.edit(&format!("{name}/sweep.json"), |record| {
                let [own, other] =
                    [own, other].map(|it| record["entries"][it]["attempt"][0].clone());
                record["discovery"] =
                    json!({ "points": [own], "of_others": [other], "blind_spots": [] });
                (record["shard"], record["has_ended"]) = (shard.into(), true.into());
            });
        }
        shards
    }

    fn edit(&self, file: &str, change: impl FnOnce(&mut Value)) {
        let mut value = self.read(file).parse().unwrap();
        change(&mut value);
        fs::write(self.0.path().join(file), value.to_string()).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    /// The first read of that scenario gives a value that nobody wrote.
    fn spoil(&self, folder: &str, scenario: &str) {
        let file = format!("{folder}/artifacts/{scenario}/run-1/history.jsonl");
        let read = Regex::new(r#"("op_type":"read".*"output":)null(,"error":null)"#).unwrap();
        let history = self.read(&file);
        fs::write(self.0.path().join(file), &*read.replace(&history, "${1}777$2")).unwrap();
    }

    fn landfall(&self, words: &str) -> Finished {
        Running::start(Command::new(LANDFALL).current_dir(&self.0).args(words.split(' '))).finish()
    }

    /// The exit code and the report.
    fn merge(&self, words: &str) -> (i32, Value) {
        let run = self.landfall(&format!("report --json {words}"));
        (run.code.unwrap(), run.json())
    }
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn only_all_shards_together_are_done() {
    let shards = Shards::new();
    let (code, report) = shards.merge("b a");
    assert_eq!((code, &report["status"]), (0, &json!("DONE")), "{}", report["headline"]);
    assert_eq!(column(&report["sweep"]["points"], "scenario"), json!(["1:P1", "2:P3"]));

    let (code, alone) = shards.merge("a");
    assert_eq!((code, &alone["sweep"]["shard"]), (3, &json!("1/2")));
    assert!(alone["headline"].to_string().contains("this is only shard 1/2"));
}

#[test]
fn a_missing_or_unfinished_shard_is_named() {
    let shards = Shards::new();
    let (code, report) = shards.merge("a --out merged");
    assert_eq!((code, &report["status"]), (3, &json!("INCONCLUSIVE")));
    assert!(report["headline"].to_string().contains("missing shards: 2/2"));
    assert_eq!(column(&report["sweep"]["points"], "state"), json!(["passed", "untried"]));
    assert!(shards.read("merged/findings/junit.xml").contains(r#"<error message="it is missing""#));

    for (key, value) in [("has_ended", json!(false)), ("discovery", Value::Null)] {
        let shards = Shards::new();
        shards.edit("b/sweep.json", |record| record[key] = value);
        let (code, report) = shards.merge("a b");
        assert_eq!((code, &report["status"]), (3, &json!("INCONCLUSIVE")), "{key}");
        assert!(report["headline"].to_string().contains("unfinished shards: 2/2"), "{key}");
    }
}

#[test]
fn a_point_that_its_own_shard_has_not_found_is_untried() {
    let shards = Shards::new();
    shards.edit("a/sweep.json", |record| {
        let others = record["discovery"]["of_others"].as_array_mut().unwrap();
        others[0]["patience_ms"] = 1.into();
        let mut rare = others[0].clone();
        rare["file"] = "snapshot".into();
        others.push(rare);
    });
    let (code, report) = shards.merge("a b");
    assert_eq!((code, &report["status"]), (3, &json!("DONE_WITH_CONCERNS")));
    let points = &report["sweep"]["points"];
    assert_eq!(column(points, "state"), json!(["untried", "passed", "passed"]));
    assert!(points[0]["reason"].to_string().contains("has not observed it"), "{points}");
}

#[test]
fn equal_findings_are_joined_and_link_to_their_shards_files() {
    let shards = Shards::new();
    for (folder, scenario) in [("a", "P1"), ("b", "P1"), ("b", "P3")] {
        shards.spoil(folder, scenario);
    }
    let (code, report) = shards.merge("a b --out deep/merged");
    let causes = &report["sweep"]["causes"];
    assert_eq!((code, column(causes, "scenarios")), (1, json!([["1:P1", "2:P1"], ["2:P3"]])));

    let (page, link) = (
        shards.read("deep/merged/findings/report.html"),
        Regex::new(r#"href="(\.[^"]*)"#).unwrap(),
    );
    let links = Vec::from_iter(link.captures_iter(&page).map(|it| it[1].to_owned()));
    assert!(links.iter().any(|it| it.contains("/b/") && it.ends_with("P3/run-1/history.jsonl")));
    let leads_somewhere =
        |it: &String| shards.0.path().join("deep/merged/findings").join(it).exists();
    assert!(links.iter().all(leads_somewhere), "{links:?}");
    assert_refused(&shards.landfall("report a b --out deep/merged"), "not empty", "new folder");
}

#[test]
fn a_duplicate_or_a_stranger_is_refused_and_nothing_is_written() {
    let refuses = |shards: &Shards, folders: &str, cause: &str| {
        assert_refused(&shards.landfall(&format!("report {folders} --out merged")), cause, "");
        assert!(!shards.0.path().join("merged").exists());
    };
    for (file, pointer, value, cause) in [
        ("sweep", "/shard", "1/2", "a and b are both shard 1/2"),
        ("sweep", "/shard", "2/3", "they are 1/2 and 2/3"),
        ("session", "/scenarios/0", "S2", "they swept S1 and S2"),
        ("session", "/landfall", "9.0.0", "by Landfall 0.1.0 and 9.0.0"),
        ("session", "/programs/2/sha256", "0", "different builds of node.py"),
    ] {
        let shards = Shards::new();
        shards
            .edit(&format!("b/{file}.json"), |it| *it.pointer_mut(pointer).unwrap() = value.into());
        refuses(&shards, "a b", cause);
    }
    let shards = Shards::new();
    refuses(&shards, "a b ./a", "./a is given twice");
    refuses(&shards, "a run", "run is no shard");
    refuses(&shards, "a c", "c is not a session folder");

    let plan = shards.0.path().join("b/plan.toml");
    fs::write(&plan, shards.read("b/plan.toml").replace("rate = 60", "rate = 61")).unwrap();
    shards.edit("b/session.json", |it| it["plan_sha256"] = sha256(&plan).into());
    refuses(&shards, "a b", "their plans differ");
}

fn sha256(file: &Path) -> String {
    let output = Command::new("sha256sum").arg(file).output().unwrap().stdout;
    String::from_utf8(output[..64].into()).unwrap()
}

#[test]
fn a_shard_that_cannot_exist_is_refused() {
    let shards = Shards::new();
    for (shard, cause) in [
        ("0/4", "from 1 to 4, so there is no shard 0"),
        ("5/4", "no shard 5"),
        ("1/0", "shards, not 0"),
        ("2", "K/N"),
        ("-1/2", "K/N"),
        ("1/2/3", "K/N"),
    ] {
        let run = shards.landfall(&format!("sweep plan.toml --shard={shard}"));
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{run:?}");
    }
}
