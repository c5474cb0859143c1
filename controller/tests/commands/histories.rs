//! `check` and `export` as a user meets them.

use std::{
    fs::{self, File},
    io::Write,
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
};

use flate2::{Compression, write::GzEncoder};
use tempfile::TempDir;

use crate::support::{Finished, LANDFALL, Running, assert_refused};

/// A folder of histories, in which commands run.
struct Folder(TempDir);

impl Folder {
    fn with(name: &str, history: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), history).unwrap();
        Self(folder)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(LANDFALL);
        command.current_dir(&self.0).args(words.split(' '));
        command
    }

    fn run(&self, words: &str) -> Finished {
        Running::start(&mut self.command(words)).finish()
    }
}

/// One successful call after another, each as its key, type, input and output.
fn lines(calls: &[[&str; 4]]) -> String {
    let line = |([key, name, input, output], id): (&[&str; 4], u64)| {
        format!(
            r#"{{"op_id":{id},"process_id":1,"invoke_ts":{id}0,"complete_ts":{id}5,"key":"{key}","op_type":"{name}","input":{input},"output":{output}}}"#
        ) + "\n"
    };
    calls.iter().zip(1..).map(line).collect()
}

#[test]
fn no_command_exits_0_when_its_output_was_lost() {
    let folder =
        Folder::with("h", lines(&[["k", "write", "1", "null"], ["k", "read", "null", "1"]]));
    let check = "check h --model register";
    for words in [check, &format!("{check} --json"), "export h", "plan schema", "--help", "-V"] {
        let run = |stdout: Stdio| folder.command(words).stdout(stdout).output().unwrap();
        assert_eq!(run(Stdio::null()).status.code(), Some(0), "{words}");

        let full = run(File::options().write(true).open("/dev/full").unwrap().into());
        let told = String::from_utf8(full.stderr).unwrap();
        assert_eq!(full.status.code(), Some(2), "{words}");
        assert!(told.contains("cannot write the output: No space left"), "{words}: {told}");

        // A reader that leaves has what it wanted.
        // Unlike closing a pipe, this holds even while another test's child has a copy.
        let (unread, _reader) = UnixStream::pair().unwrap();
        unread.shutdown(Shutdown::Write).unwrap();
        assert_eq!(run(OwnedFd::from(unread).into()).status.code(), Some(0), "{words}");
    }
    let read_only = File::open("/dev/null").unwrap();
    assert_eq!(folder.command(check).stdout(read_only).status().unwrap().code(), Some(2));
}

#[test]
fn a_gz_file_is_unpacked_whole_or_refused() {
    let history = lines(&[["k", "read", "null", "null"], ["k", "read", "null", "5"]]);
    let member = |line: &str| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(line.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    // As `gzip >>` leaves it, with the violation in the second member.
    let packed: Vec<u8> = history.split_inclusive('\n').flat_map(member).collect();
    let code = |name: &str, bytes: &[u8]| {
        Folder::with(name, bytes).run(&format!("check {name} --model register")).code
    };
    assert_eq!(code("h.gz", &packed), Some(1));
    assert_eq!(code("h.gz", &packed[..packed.len() - 20]), Some(2));
    assert_eq!(code("h.jsonl", &packed), Some(2));
}

#[test]
fn check_takes_what_is_known_of_the_start() {
    let register = Folder::with("h", lines(&[["k", "read", "null", "-1"]]));
    let bank = Folder::with("h", lines(&[["k", "read", "null", "[-2,9]"]]));
    for (folder, options, code) in [
        (&register, "register", 1),
        (&register, "register --initial -1", 0),
        (&register, "register --initial red", 2),
        (&register, "register --total 7", 2),
        (&bank, "bank --total 7", 1),
        (&bank, "bank --allow-negative", 3),
        (&bank, "bank --allow-negative --total 7", 0),
        (&bank, "bank --allow-negative --total 8", 1),
    ] {
        assert_eq!(folder.run(&format!("check h --model {options}")).code, Some(code), "{options}");
    }
}

#[test]
fn knossos_gets_a_file_for_each_key_and_a_violation_that_it_cannot_see_is_told() {
    let calls =
        [["x", "write", "1", "null"], ["y", "write", "1", "null"], ["x", "read", "null", "null"]];
    let folder = Folder::with("h", lines(&calls));
    let run = folder.run("export h --knossos out");
    let listing =
        "out/key-1.edn: cas-register, key \"x\"\nout/key-2.edn: cas-register, key \"y\"\n";
    assert_eq!((run.code, &*run.stdout), (Some(0), listing));
    assert_eq!(folder.run("check out/key-1.edn --model cas-register").code, Some(1));
    assert_refused(&folder.run("export h --knossos out"), "out is not empty", "new folder");

    for (expected, code) in [("[2,3]", 0), ("[1,3]", 3)] {
        let folder = Folder::with("h", lines(&[calls[0], ["x", "cas", expected, "false"]]));
        let run = folder.run("export h --knossos out --json");
        assert_eq!((run.code, run.json()["keeps_verdict"] == true), (Some(code), code == 0));
    }
}
