//! PostgreSQL, whose work is done by forked children that are not root.

use std::{
    env,
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Child, Command},
    time::UNIX_EPOCH,
};

use landfall_testkit::eventually;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::{during, support::number};

const NOBODY: u32 = 65_534;

struct Server {
    postmaster: Child,
    programs: PathBuf,
    folder: TempDir,
}

impl Server {
    fn start() -> Self {
        let path = env::var_os("PATH").unwrap();
        let found = env::split_paths(&path).find(|folder| folder.join("initdb").exists());
        let programs = found.expect("no initdb on PATH");
        let folder = TempDir::new().unwrap();
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        let command = |name: &str, words: &str| {
            let mut command = Command::new(programs.join(name));
            command.args(words.split(' ')).current_dir(&folder).uid(NOBODY).gid(NOBODY);
            command.env_clear();
            command
        };
        let made = command("initdb", "-A trust -U tester --no-sync -D data").output().unwrap();
        assert!(made.status.success(), "{made:?}");
        let log = File::create(folder.path().join("log")).unwrap();
        let mut start = command("postgres", "-D data -c listen_addresses= -c autovacuum=off -k");
        let postmaster = start.arg(folder.path()).stderr(log).spawn().unwrap();
        let server = Self { postmaster, programs, folder };
        eventually("a server", || server.sql("create table numbers (n int)").is_ok());
        server
    }

    fn sql(&self, statement: &str) -> Result<String, String> {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.args(["-XAt", "-U", "tester", "-d", "postgres", "-c", statement, "-h"]);
        let output = psql.arg(self.folder.path()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.postmaster.id() as i32), Signal::SIGQUIT);
        _ = self.postmaster.wait();
    }
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn each_backend_that_is_forked_during_a_fault_is_hit() {
    let server = Server::start();
    let (pid, insert) = (server.postmaster.id(), "insert into numbers values (1)");
    let table = server.sql("select pg_relation_filepath('numbers')").unwrap();
    let fault = format!(
        "fail --pid {pid} --syscall write,fallocate --errno ENOSPC --path {}",
        table.trim()
    );
    let evidence = during(&fault, || {
        for _ in 0..5 {
            assert!(server.sql(insert).unwrap_err().contains("No space left on device"));
        }
    });
    assert_eq!(number(&evidence["landed"]), 5);
    assert_eq!(evidence["by_process"].as_object().unwrap().len(), 5);
    server.sql(insert).unwrap();

    let fault = format!("fail --pid {pid} --syscall sync --errno EIO --path pg_wal/* --count 1");
    let evidence = during(&fault, || {
        server.sql(insert).unwrap_err();
        eventually("recovery", || server.sql(insert).is_ok());
    });
    let log = fs::read_to_string(server.folder.path().join("log")).unwrap();
    let panics = Vec::from_iter(log.lines().filter(|line| line.contains("PANIC:  could not f")));
    assert_eq!((panics.len(), number(&evidence["landed"])), (1, 1), "{log}");
    let (_, after) = panics[0].split_once('[').unwrap();
    let process = format!("postgres ({})", after.split_once(']').unwrap().0);
    assert_eq!(evidence["by_process"][process], 1);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn each_backend_has_the_wrong_time_until_the_heal() {
    let server = Server::start();
    let days_ahead = || {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
        let days =
            server.sql(&format!("select round((extract(epoch from now()) - {now}) / 86400)"));
        days.unwrap().trim().parse::<i64>().unwrap()
    };
    let fault = format!("clock --pid {} --offset -3d", server.postmaster.id());
    let evidence = during(&fault, || assert_eq!([days_ahead(), days_ahead()], [-3; 2]));
    assert_eq!(
        evidence["read_back"][0],
        "inside the target, the wall clock was off by -259200.000 s"
    );
    assert_eq!(days_ahead(), 0);
}
