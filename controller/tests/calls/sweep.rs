//! What a sweep makes of a server that keeps data in mapped memory.

use std::fs;

use crate::support::{Turn, landfall};

const MAPPING: &str = concat!(
    "format = 1\nfolder = '",
    env!("CARGO_MANIFEST_DIR"),
    "/tests/method'
    cluster = { nodes = 1, start = ['python3', '{folder}/toy.py', 'server', 'mapping', '{ip}'] }
    claim = [{ id = 'C1', category = 'safety', text = 'It works.' }]
    [[scenario]]
    id = 'S1'
    name = 'toy'
    falsifies = ['C1']
    checkers = ['linearizable']
    workload = { driver = 'stdio', model = 'register', mix = { read = 1, write = 1 }, options.run = ['python3', 'toy.py', 'driver', 'none'] }
    budget.smoke.duration = '700ms'"
);

#[test]
#[ignore = "needs root"]
fn an_msync_gives_points_and_the_writes_before_it_are_out_of_reach() {
    let turn = Turn::take();
    fs::write(turn.path("plan.toml"), MAPPING).unwrap();
    let [plan, out] = ["plan.toml", "out"].map(|name| turn.path(name).display().to_string());
    let finished = landfall(&["sweep", &plan, "--out", &out, "--budget=1s", "--jobs=1", "--json"]);
    let report = finished.json();
    let points = report["sweep"]["points"].as_array().unwrap();
    assert!(points.iter().any(|it| it["syscall"] == "msync" && it["file"] == "index"), "{report}");
    let headline = report["headline"].as_str().unwrap();
    assert!(headline.contains("out of reach: writable mapping on index"), "{headline}");
    assert_eq!(finished.code, Some(3));
}
