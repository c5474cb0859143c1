//! `check` and `export` as a user meets them.

mod support;

use std::{
    fs::{self, File},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
};

use support::LANDFALL;
use tempfile::TempDir;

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

        // Unlike closing a pipe, this holds even while another test's child has a copy.
        let (unread, _reader) = UnixStream::pair().unwrap();
        unread.shutdown(Shutdown::Write).unwrap();
        assert_eq!(run(OwnedFd::from(unread).into()).status.code(), Some(2), "{words}");
    }
    let read_only = File::open("/dev/null").unwrap();
    assert_eq!(folder.command(check).stdout(read_only).status().unwrap().code(), Some(2));
}
