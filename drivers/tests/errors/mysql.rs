//! Once COMMIT is sent, only a deadlock says that nothing happened.

use landfall_checker::Model;
use landfall_drivers::Fate;
use serde_json::{Value, json};

use crate::{
    assert_fails, assert_only_an_unsent_write_is_definite,
    proxy::{Loss, Proxy},
    request,
    server::{Server, System},
};

const MYSQL: System = System { driver: "mysql", model: Model::Set };
const START: &str = r#"set -- --no-defaults --datadir="$PWD/db" --user="$(id -un)" --innodb-log-file-size=8M
    mariadb-install-db "$@" --skip-test-db
    exec mariadbd "$@" --bind-address="$IP" --port="$PORT" --socket="$PWD/socket" --skip-name-resolve"#;

fn start() -> Server {
    Server::start(MYSQL, &format!("{START} --skip-grant-tables"))
}

/// Statements without the driver.
fn sql(server: &Server, statements: &str) -> String {
    server.shell(&format!(r#"mariadb --no-defaults -S socket -N landfall -e "{statements}""#))
}

#[test]
#[ignore = "needs MariaDB"]
fn only_an_unsent_write_is_definite() {
    assert_only_an_unsent_write_is_definite(start(), "add", "COMMIT");
}

#[test]
#[ignore = "needs MariaDB"]
fn a_failure_before_the_commit_is_definite_and_leaves_nothing_and_each_model_is_served() {
    let server = start();
    let mut client = server.client(Model::Set, json!({}));
    client.prepare(&[]).unwrap();
    let (proxy, add) = (Proxy::before(&server), request("add", "lost-key", json!(1)));
    proxy.lose_the_answer_to("lost-key", Loss::HangUp);
    assert_fails(proxy.client(Model::Set).call(&add), Fate::Definite, "");
    assert_eq!(sql(&server, "SELECT count(*) FROM landfall_sets"), "0");
    assert_eq!(client.call(&add), Ok(Value::Null));
    assert_fails(client.call(&add), Fate::Definite, "1062");
    assert_eq!(client.leads_in_term(), Ok(Some(0)));
    crate::assert_serves_registers_and_transactions(&server);
    sql(&server, "SET GLOBAL read_only = ON");
    assert_eq!(client.leads_in_term(), Ok(None));
    assert_fails(client.call(&request("add", "lost-key", json!(2))), Fate::Definite, "read-only");
    assert_eq!(client.call(&request("read", "lost-key", Value::Null)), Ok(json!([1])));
}

#[test]
#[ignore = "needs MariaDB"]
fn it_takes_a_password_and_tls() {
    let script = format!(
        r#"echo "GRANT ALL ON *.* TO tester IDENTIFIED BY '$(cat right)' REQUIRE X509;" >init
        {START} --init-file="$PWD/init" --ssl-ca="$PWD/ca.crt" --ssl-cert="$PWD/server.crt" --ssl-key="$PWD/server.key""#
    );
    crate::access::assert_it_takes_a_password_and_tls(MYSQL, &script, ["add", "read"]);
}
