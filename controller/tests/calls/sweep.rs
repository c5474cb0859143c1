//! What a sweep makes of a server that keeps data in mapped memory.

use std::fs;

use crate::support::{TestDir, landfall, toy_to_sweep};

#[test]
#[ignore = "needs root"]
fn an_msync_gives_points_and_the_writes_before_it_are_out_of_reach() {
    let dir = TestDir::new();
    fs::write(dir.path("plan.toml"), toy_to_sweep("mapping")).unwrap();
    let [plan, out] = ["plan.toml", "out"].map(|name| dir.path(name).display().to_string());
    let finished = landfall(&["sweep", &plan, "--out", &out, "--budget=1s", "--jobs=1", "--json"]);
    let report = finished.json();
    let points = report["sweep"]["points"].as_array().unwrap();
    assert!(points.iter().any(|it| it["syscall"] == "msync" && it["file"] == "index"), "{report}");
    let headline = report["headline"].as_str().unwrap();
    assert!(headline.contains("out of reach: writable mapping on index"), "{headline}");
    assert_eq!(finished.code, Some(3));
}
