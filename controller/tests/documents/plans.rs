use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use toml::{Table, Value};

use super::{blocks, files, root};

const AROUND: &str = r#"
format = 1
cluster = { nodes = 3, start = ["db"] }
claim = [{ id = "C1", category = "safety", text = "It holds." }]
[[scenario]]
id = "S1"
name = "it_holds"
falsifies = ["C1"]
budget.smoke.duration = "60s"
"#;
/// A snippet is part of a scenario of one of these sorts.
const SORTS: [&str; 2] = [
    "workload = { driver = 'etcd', model = 'register' }\ncheckers = ['no-lost-ack']",
    "command = { run = ['fuzz'], checked = 'done', violation.crash = 'crash' }",
];

/// What it printed, or else its error.
fn landfall_plan(command: &str, plan: Option<&Path>) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_landfall"))
        .args(["plan", command])
        .args(plan)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

static SCHEMA: LazyLock<serde_json::Value> =
    LazyLock::new(|| landfall_plan("schema", None).unwrap().parse().unwrap());

fn completed(snippet: &str, sort: &str) -> String {
    let mut plan: Table = format!("{AROUND}{sort}").parse().unwrap();
    for (key, value) in snippet.parse::<Table>().unwrap() {
        let (place, keys) = match (key.as_str(), value) {
            ("scenarios_from", _) => continue,
            ("scenario", Value::Table(keys)) => (&mut plan["scenario"][0], keys),
            ("cluster", Value::Table(keys))
                if !keys.contains_key("node") && !keys.contains_key("pods") =>
            {
                (&mut plan["cluster"], keys)
            }
            (_, value) if SCHEMA["properties"].get(&key).is_some() => {
                plan.insert(key, value);
                continue;
            }
            (_, value) => (&mut plan["scenario"][0], Table::from_iter([(key, value)])),
        };
        place.as_table_mut().unwrap().extend(keys);
    }
    plan.to_string()
}

fn snippets() -> Vec<String> {
    let (mut plans, file) = (Vec::new(), tempfile::NamedTempFile::new().unwrap());
    for (path, text) in files("md") {
        for snippet in blocks(&text, "toml") {
            let read = |sort| {
                let text = completed(&snippet, sort);
                fs::write(&file, &text).unwrap();
                landfall_plan("check", Some(file.path())).map(|_| text)
            };
            let plan = read(SORTS[0]).or_else(|error| read(SORTS[1]).or(Err(error)));
            plans.push(
                plan.unwrap_or_else(|error| panic!("{error}\nin {}\n{snippet}", path.display())),
            );
        }
    }
    plans
}

fn whole_plans() -> Vec<PathBuf> {
    let markdown =
        files("md").into_iter().filter(|(_, it)| !blocks(it, "toml landfall").is_empty());
    let is_plan = |path: &Path| {
        path.parent() != Some(root())
            && !["Cargo.toml", "bugs.toml", "findings.toml"].iter().any(|it| path.ends_with(it))
    };
    let toml = files("toml").into_iter().filter(|(path, _)| is_plan(path));
    markdown.chain(toml).map(|(path, _)| path).collect()
}

#[test]
fn every_plan_and_snippet_parses_and_those_in_markdown_are_complete() {
    assert!(snippets().len() > 20);
    let plans = whole_plans();
    assert!(plans.contains(&root().join("docs/testing-plans/etcd.md")));
    for path in plans {
        landfall_plan("check", Some(&path)).unwrap();
        if path.extension().unwrap() == "md" && !path.ends_with("plan-template.md") {
            landfall_plan("lint", Some(&path)).unwrap();
        }
    }
}

#[test]
#[ignore = "needs jsonschema"]
fn another_validator_accepts_them_by_the_schema_and_rejects_mistakes() {
    let folder = tempfile::tempdir().unwrap();
    let schema = folder.path().join("schema.json");
    fs::write(&schema, SCHEMA.to_string()).unwrap();
    let complaints = |plans: &[String]| {
        let mut command = Command::new("jsonschema");
        for (number, plan) in plans.iter().enumerate() {
            let path = folder.path().join(number.to_string());
            fs::write(&path, serde_json::to_vec(&plan.parse::<Table>().unwrap()).unwrap()).unwrap();
            command.arg("-i").arg(path);
        }
        let output = command.arg(&schema).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
    };
    let toml_of = |path: PathBuf| match fs::read_to_string(&path).unwrap() {
        text if path.extension().unwrap() == "md" => blocks(&text, "toml landfall").concat(),
        text => text,
    };
    assert_eq!(
        complaints(&Vec::from_iter(whole_plans().into_iter().map(toml_of).chain(snippets()))),
        None
    );
    for (mistake, named) in [
        ("[cluster]\nnodse = 3", "nodse"),
        ("fault = [{ kind = 'kill', errno = 'EIO' }]", "errno"),
        ("recover_within = 5", "string"),
    ] {
        assert!(complaints(&[completed(mistake, SORTS[0])]).unwrap().contains(named), "{mistake}");
    }
}
