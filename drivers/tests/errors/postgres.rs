//! Once COMMIT is sent, only a serialization failure or a deadlock says that nothing happened.

use std::{process::Command, thread};

use landfall_checker::Model;
use landfall_drivers::Fate;
use landfall_testkit::eventually;
use serde_json::{Value, json};

use crate::{
    assert_fails, assert_only_an_unsent_write_is_definite,
    proxy::{Loss, Proxy},
    request,
    server::{PORT, Server, System},
};

const POSTGRES: System = System { driver: "postgres", model: Model::Set };
const INITDB: &str = "initdb --no-sync --auth trust --username postgres --locale C db
    echo \"host all,replication all 127.0.0.0/8 trust\" >>db/pg_hba.conf";

/// `setup` makes the folder `db`. PostgreSQL refuses to run as root.
fn with_setup(setup: &str) -> String {
    format!(
        r#"if [ "$(id -u)" = 0 ]; then
            chown -R 65534 .
            set -- setpriv --reuid 65534 --regid 65534 --clear-groups
        fi
        exec "$@" sh -ec '{setup}
            exec postgres -D db -k "" -h "$IP" -p "$PORT" -c fsync=off -c checkpoint_timeout=1d'"#
    )
}

fn start(setup: &str) -> Server {
    Server::start(POSTGRES, &with_setup(setup))
}

fn with_tables() -> Server {
    let server = start(INITDB);
    server.client(Model::Set, json!({})).prepare(&[]).unwrap();
    server
}

/// Statements without the driver.
fn sql(server: &Server, statements: &str) -> String {
    let address = format!("postgres://postgres@{}:{PORT}/postgres", server.ip);
    let output = Command::new("psql").args(["-XAt", "-c", statements, &address]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_an_unsent_write_is_definite() {
    assert_only_an_unsent_write_is_definite(start(INITDB), "add", "COMMIT\0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failure_before_the_commit_or_an_abort_at_it_is_definite_and_leaves_nothing() {
    let server = with_tables();
    let (proxy, add) = (Proxy::before(&server), request("add", "k", json!(1)));
    proxy.lose_the_answer_to("INSERT", Loss::HangUp);
    assert_fails(proxy.client(Model::Set).call(&add), Fate::Definite, "closed");

    // It fails each COMMIT, with the key as the error's code.
    sql(
        &server,
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE USING ERRCODE = NEW.key; END';
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON landfall_sets INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION fail()",
    );
    let mut client = server.client(Model::Set, json!({}));
    // 40003 is of the same class as the first two, and means that the outcome is not known.
    for (code, fate) in [
        ("40001", Fate::Definite),
        ("40P01", Fate::Definite),
        ("40003", Fate::Unknown),
        ("58030", Fate::Unknown),
    ] {
        assert_fails(client.call(&request("add", code, json!(1))), fate, code);
    }
    assert_eq!(sql(&server, "SELECT count(*) FROM landfall_sets"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_is_ended_while_it_waits_for_a_standby_is_unknown() {
    let server = with_tables();
    sql(&server, "ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    sql(&server, "SELECT pg_reload_conf()");
    let mut client = server.client(Model::Set, json!({}));
    // A commit waits only once the checkpointer has read the new setting.
    let mut values = 0..;
    let failed = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let add = |value| Some((value, client.call(&request("add", "k", json!(value))).err()?));
            values.find_map(add).unwrap()
        });
        let end =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        eventually("a commit waits", || sql(&server, end) == "t");
        writer.join().unwrap()
    });
    assert_fails(Err(failed.1), Fate::Unknown, "");
    let find = format!("SELECT count(*) FROM landfall_sets WHERE element = '{}'", failed.0);
    eventually("the write shows", || sql(&server, &find) == "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_serves_what_is_serializable_and_leads_in_a_later_term_once_promoted() {
    let primary = with_tables();
    let txn = |steps| request("txn", "", steps);
    let mut writer = primary.client(Model::RwRegister, json!({}));
    writer.call(&txn(json!([["w", "a", 1]]))).unwrap();
    let standby = start(&format!(
        "pg_basebackup -h {} -p $PORT -U postgres -D db -R --no-sync --checkpoint fast",
        primary.ip
    ));
    let mut client = standby.client(Model::RwRegister, json!({ "isolation": "serializable" }));
    assert_eq!([writer.leads_in_term(), client.leads_in_term()], [Ok(Some(1)), Ok(None)]);
    assert_eq!(client.call(&request("read", "a", Value::Null)), Ok(json!(1)));
    assert_eq!(client.call(&txn(json!([["r", "a", null]]))), Ok(json!([["r", "a", 1]])));
    let two_keys = txn(json!([["r", "a", null], ["r", "b", null]]));
    let write = txn(json!([["w", "a", 2]]));
    assert_fails(client.call(&two_keys), Fate::Definite, "hot standby");
    assert_fails(client.call(&write), Fate::Definite, "hot standby");

    // These rows keep the checkpoint after the promotion from ending soon.
    sql(&primary, "CREATE TABLE ballast AS SELECT generate_series(1, 100000)");
    eventually("it has them", || sql(&standby, "SELECT to_regclass('ballast')") == "ballast");
    assert_eq!(sql(&standby, "SELECT pg_promote()"), "t");
    assert_eq!([writer.leads_in_term(), client.leads_in_term()], [Ok(Some(1)), Ok(Some(2))]);
    assert_eq!(client.call(&two_keys), Ok(json!([["r", "a", 1], ["r", "b", null]])));
    client.call(&write).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_takes_a_password_and_tls() {
    let script = with_setup(
        r#"initdb --no-sync --auth scram-sha-256 --username tester --pwfile right --locale C db
        cp server.crt server.key ca.crt db
        echo "hostssl all all all scram-sha-256 clientcert=verify-ca" >db/pg_hba.conf
        printf "ssl=on\nssl_ca_file=\047ca.crt\047\n" >>db/postgresql.conf"#,
    );
    crate::access::assert_it_takes_a_password_and_tls(POSTGRES, &script, ["add", "read"]);
}
