//! Having a test here also makes cargo build the binary, with which the tests on hosts make packages.

use std::process::Command;

fn error_with(source_date: &str) -> String {
    let mut dist = Command::new(env!("CARGO_BIN_EXE_xtask"));
    dist.args(["dist", "--prebuilt", "/nowhere"]).env("SOURCE_DATE_EPOCH", source_date);
    let output = dist.output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn bad_input_is_named() {
    assert!(error_with("0").contains("there is no /nowhere/landfall"));
    assert!(error_with("today").contains(r#"SOURCE_DATE_EPOCH is "today""#));
}
