//! Real servers on the journalled volume.

use std::fs;

use crate::{assert_passes, failing_state, plan, run, support::TestDir};

/// An example's cluster and claims, with one scenario.
fn example(file: &str, driver: &str, keys: &str) -> String {
    let text = fs::read_to_string(format!("../examples/{file}")).unwrap();
    format!(
        "{}[[scenario]]\nid = 'S1'\nname = 'writes_survive'\nfalsifies = ['C1']\n\
         workload = {{ driver = '{driver}', model = 'set' }}\ncheckers = ['no-lost-ack']\n\
         budget.smoke.duration = '1500ms'\n\
         fault = [{{ kind = 'power-loss', target = 'all', at = '1s', for = '50ms' }}]\n{keys}",
        text.split_once("[[scenario]]").unwrap().0
    )
}

#[test]
#[ignore = "needs root"]
fn sqlite_with_a_rollback_journal_needs_extra_to_keep_a_commit() {
    let with =
        |level| plan("sqlite.py", &["journal_mode=DELETE", level], "crash_states.count = 40");
    let dir = TestDir::new();
    let session = run(&dir, &with("synchronous=FULL"));
    failing_state(&dir, &session, "the removal of `sets.db-journal` was lost");
    assert_passes(&TestDir::new(), &with("synchronous=EXTRA"), 40);
}

#[test]
#[ignore = "needs root"]
fn sqlite_keeps_its_commits_with_a_log_and_mapped_pages() {
    let pragmas =
        ["journal_mode=WAL", "mmap_size=1000000", "synchronous=FULL", "wal_autocheckpoint=50"];
    assert_passes(&TestDir::new(), &plan("sqlite.py", &pragmas, "crash_states.count = 40"), 40);
}

#[test]
#[ignore = "needs root and the servers"]
fn redis_refuses_an_append_that_reads_as_zeroes_under_both_models() {
    let keys = "cluster.arguments = ['--appendonly', 'yes', '--appendfsync', 'always']\ncrash_states.count = 200";
    let dir = TestDir::new();
    let session = run(&dir, &example("redis/plan.toml", "redis", keys));
    assert_eq!(failing_state(&dir, &session, "Bad file format")["ext4"]["result"], "shown");
    for words in ["no-recovery", "under both models", "blame: SUT"] {
        assert!(session.stdout.contains(words), "{words}: {}", session.stdout);
    }
}

#[test]
#[ignore = "needs root and the servers"]
fn postgres_recovers_from_each_state() {
    // The example's scenarios with a power loss have a start of their own.
    let text = std::fs::read_to_string("../examples/postgres/plan.toml").unwrap();
    let start = &text.parse::<toml::Table>().unwrap()["scenario"][5]["cluster"]["start"];
    let keys = format!(
        "cluster.start = {start}\ncluster.arguments = ['-c', 'shared_buffers=512kB']\ncrash_states.count = 20"
    );
    assert_passes(&TestDir::new(), &example("postgres/plan.toml", "postgres", &keys), 20);
}

#[test]
#[ignore = "needs root and the servers"]
fn three_etcd_nodes_that_are_cut_at_one_instant_recover() {
    let keys = "cluster.arguments = ['--election-timeout=300', '--heartbeat-interval=30']\ncrash_states.count = 8";
    assert_passes(&TestDir::new(), &example("etcd/plan.toml", "etcd", keys), 8);
}
