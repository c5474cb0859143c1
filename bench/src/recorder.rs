//! How fast a run records operations that cost nothing else, and whether its memory grows meanwhile.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{
    measure::resident_megabytes,
    session::Session,
    table::{self, A_SECOND, Bound, MEGABYTES, Row, SECONDS},
};

const LENGTH: Duration = Duration::from_secs(10);
const CLUSTER: &str = r#"nodes = 1, start = ["sleep", "600"], observe = false"#;
const SCENARIO: &str = r#"
    workload = { driver = "model", model = "register", clients = 4, rate = "max" }
    checkers = ["linearizable"]
    budget.smoke = { duration = "10s" }
"#;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, hide = true)]
    landfall: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let session = Session::new("S1")?;
    let mut command = session.command_for(&arguments.landfall, CLUSTER, SCENARIO)?;
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut progress =
        BufReader::new(child.stderr.take().context("no pipe")?).lines().map_while(Result::ok);
    progress
        .find(|line| line.contains("workload started"))
        .context("the workload never started")?;
    let [early, late] = [LENGTH / 10, LENGTH * 8 / 10].map(|pause| {
        thread::sleep(pause);
        resident_megabytes(child.id())
    });
    progress.find(|line| line.contains("all agree")).context("the workload never ended")?;
    let judging_began = Instant::now();
    progress.for_each(drop);
    child.wait()?;
    let judging = judging_began.elapsed().as_secs_f64();

    let run = &session.report()?["runs"][0];
    let (operations, lasted) =
        run["operations"]["ok"].as_f64().zip(run["workload_lasted"].as_f64()).context("no run")?;
    ensure!(run["checks"][0]["result"] == "valid", "the history is not whole: {}", run["checks"]);
    let bare = bare_appends(&session.artifact("history.jsonl"), &session.path("copy"))?;
    let page = session.page_megabytes()?;
    println!("{}", table::HEADING);
    for row in [
        Row::new("Operations recorded", operations / lasted * 1e9, A_SECOND)
            .beside("the same lines, only appended", bare)
            .target(Bound::AtLeast(100_000.0)),
        Row::new("Memory after 9 s", late?, MEGABYTES)
            .beside("after 1 s", early?)
            .ratio_target(Bound::AtMost(1.1)),
        Row::new(
            format!("Judging and reporting those {:.1} million", operations / 1e6),
            judging,
            SECONDS,
        ),
        Row::new("Their `report.html`", page, MEGABYTES),
    ] {
        println!("{row}");
    }
    Ok(())
}

/// Lines a second, with a write for each.
fn bare_appends(history: &Path, copy: &Path) -> Result<f64> {
    let (text, mut copy) =
        (fs::read_to_string(history)?, File::options().create(true).append(true).open(copy)?);
    let began = Instant::now();
    text.split_inclusive('\n').try_for_each(|line| copy.write_all(line.as_bytes()))?;
    let took = began.elapsed();
    Ok(text.lines().count() as f64 / took.as_secs_f64())
}
