//! What the audit log records, and what the agent does without one.

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, symlink},
    process::Command,
    time::{Duration, SystemTime},
};

use landfall_protocol::{Fault, Request, Target, ToAgent, frame};
use landfall_testkit::{eventually, process::state};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    fixtures::{Daemon, Lab, answer, ask, cause, create_lab, entries},
    support::{AGENT, Agent, shell},
};

fn events(entries: &[Value]) -> String {
    Vec::from_iter(entries.iter().map(|entry| entry["event"].as_str().unwrap())).join(" ")
}

#[test]
#[ignore = "needs root"]
fn a_connection_is_on_record_from_its_start_to_its_end() {
    let (daemon, began) = (Daemon::start(&[]), SystemTime::now() - Duration::from_millis(1));
    let mut stream = daemon.greeted();
    frame::write(&mut stream, &ToAgent::Heartbeat).unwrap();
    frame::write(&mut stream, &ToAgent::Ping(1)).unwrap();
    let refusal = ask(&mut stream, Request::Heal(vec![7])).unwrap_err();
    frame::write(&mut stream, &json!({"request": "hunter2"})).unwrap();
    assert!(answer(&mut stream).unwrap_err().contains("hunter2"));
    daemon.await_ends(2);

    let entries = &daemon.entries()[2..];
    assert_eq!(events(entries), "admitted request request refused unreadable ended");
    for entry in entries {
        let time = humantime::parse_rfc3339(entry["time"].as_str().unwrap()).unwrap();
        assert!((began..SystemTime::now()).contains(&time), "{entry}");
        let who = ["agent", "connection", "uid", "pid"].map(|field| &entry[field]);
        assert_eq!(json!(who), json!([daemon.pid(), 2, 0, std::process::id()]));
        assert!(!entry.to_string().contains("hunter2"), "{entry}");
    }
    assert_eq!([2, 3].map(|line| &entries[line]["request"]), [&json!({"heal": [7]}); 2]);
    assert_eq!(entries[3]["refusal"]["cause"], refusal);

    // A rotation, and then a line that a full disk has cut short.
    fs::remove_file(&daemon.log).unwrap();
    let mut stream = daemon.greeted();
    assert_eq!(events(&daemon.entries()), "admitted request");
    assert_eq!(fs::metadata(&daemon.log).unwrap().mode() & 0o7777, 0o600);
    fs::File::create(&daemon.log).unwrap().write_all(b"{\"ti").unwrap();
    ask(&mut stream, Request::Clock).unwrap();
    assert!(fs::read_to_string(&daemon.log).unwrap().starts_with("{\"ti\n{\"time\""));
}

#[test]
#[ignore = "needs root"]
fn a_private_agent_records_a_request_before_it_acts_and_without_its_secrets() {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("audit.jsonl");
    let agent = Agent::from(Command::new(AGENT).args(["stdio", "--audit-log"]).arg(&log));
    let data = create_lab(&agent.connection, &[]);
    let mut launch = shell(&format!("cp {} new && mv new seen", log.display()));
    launch.arguments.extend(["--password", "hunter2"].map(String::from));
    launch.environment.insert("HOME".into(), "hunter2".into());
    agent.connection.start_node("a", Some(launch)).unwrap();

    eventually("the node's copy", || data.join("seen").exists());
    let seen = fs::read_to_string(data.join("seen")).unwrap();
    let launch = &entries(&seen)[3]["request"]["start_node"]["launch"];
    assert_eq!([&launch["arguments"][2], &launch["environment"]["HOME"]], ["--password", "***"]);
    assert!(!seen.contains("hunter2"), "{seen}");
}

#[test]
#[ignore = "needs root"]
fn without_its_log_the_agent_only_heals_and_removes() {
    let daemon = Daemon::start(&[]);
    let agent = daemon.bridge();
    let lab = Lab::start(&agent, &[]);
    let pause = agent.arm(Target::Node("a".into()), Fault::Pause);
    let [elsewhere, link] = ["elsewhere", "link"].map(|name| daemon.log.with_file_name(name));
    fs::write(&elsewhere, "").unwrap();
    symlink(&elsewhere, &link).and_then(|()| fs::rename(&link, &daemon.log)).unwrap();

    let refusal = cause(agent.connection.prepare(Target::Node("a".into()), Fault::Kill));
    assert!(refusal.contains("audit log") && refusal.contains("symbolic link"), "{refusal}");
    assert_eq!(agent.heal(pause).landed, 1);
    assert_ne!(state(lab.pid), Some('T'));
    agent.connection.destroy_lab().unwrap();
    assert!(lab.is_gone());
    ask(&mut daemon.greeted(), Request::Cleanup).unwrap();
    assert_eq!(fs::read(&elsewhere).unwrap(), b"");

    fs::remove_file(&daemon.log).unwrap();
    agent.connection.measure_clock().unwrap();
}
