//! Redis checks for each of its refusals before it runs a command, or a script with a shebang.

use std::{fs, time::Duration};

use landfall_checker::Model;
use landfall_drivers::{Endpoint, Fate, Peer, Request, by_name};
use landfall_testkit::eventually;
use serde_json::{Value, json};

use crate::{
    assert_fails, assert_only_an_unsent_write_is_definite, request,
    server::{PORT, Server, System},
};

const REDIS: System = System { driver: "redis", model: Model::Set };
const START: &str = r#"mkdir -p data
    exec redis-server --bind "$IP" --port "$PORT" --dir data --save "" --protected-mode no \
        --enable-debug-command yes"#;

/// A command without the driver.
fn command(server: &Server, words: &str) -> String {
    let mut client = redis::Client::open((server.ip.to_string(), PORT)).unwrap();
    let answer: redis::Value =
        redis::Cmd::new().arg(Vec::from_iter(words.split('|'))).query(&mut client).unwrap();
    format!("{answer:?}")
}

/// One of each that the driver has. Each would change something on a server from `with_a_lock`.
fn writes() -> [Request; 8] {
    let lease = json!({ "owner": 1, "ttl": 1_000_000_000_000_u64 });
    [
        request("write", "a", json!(1)),
        request("cas", "b", json!([null, 1])),
        request("add", "c", json!(1)),
        request("inc", "d", json!(1)),
        request("append", "e", json!(1)),
        request("acquire", "f", lease.clone()),
        request("renew", "lock", lease.clone()),
        request("release", "lock", lease),
    ]
}

fn with_a_lock() -> Server {
    let server = Server::start(REDIS, START);
    command(&server, "SET|lock|1");
    server
}

#[test]
#[ignore = "needs Redis"]
fn only_an_unsent_write_is_definite() {
    assert_only_an_unsent_write_is_definite(Server::start(REDIS, START), "add", "SADD");
}

#[test]
#[ignore = "needs Redis"]
fn a_refused_write_is_definite_and_changes_nothing() {
    let server = with_a_lock();
    let (before, mut client) =
        (command(&server, "DEBUG|DIGEST"), server.client(Model::Set, json!({})));
    let mut assert_refused = |code| {
        writes().iter().for_each(|write| assert_fails(client.call(write), Fate::Definite, code));
        assert_eq!(command(&server, "DEBUG|DIGEST"), before);
    };
    // Nobody listens on the next port.
    let follow_nobody = format!("REPLICAOF|{}|{}", server.ip, PORT + 1);
    for (code, cause, undo) in [
        ("OOM", "CONFIG|SET|maxmemory|1", "CONFIG|SET|maxmemory|0"),
        ("NOREPLICAS", "CONFIG|SET|min-replicas-to-write|1", "CONFIG|SET|min-replicas-to-write|0"),
        ("READONLY", &follow_nobody, "REPLICAOF|NO|ONE"),
    ] {
        command(&server, cause);
        assert_refused(code);
        command(&server, undo);
    }

    fs::remove_dir_all(server.folder.path().join("data")).unwrap();
    command(&server, "CONFIG|SET|save|3600 1");
    command(&server, "BGSAVE");
    eventually("the save fails", || command(&server, "INFO").contains("bgsave_status:err"));
    assert_refused("MISCONF");

    command(&server, "CONFIG|SET|stop-writes-on-bgsave-error|no|replica-read-only|no");
    command(&server, &follow_nobody);
    command(&server, "CONFIG|SET|replica-serve-stale-data|no");
    assert_refused("MASTERDOWN");
}

#[test]
#[ignore = "needs Redis"]
fn a_write_while_it_loads_is_definite_and_changes_nothing() {
    let mut server = with_a_lock();
    command(&server, "DEBUG|POPULATE|10000|key|2000");
    command(&server, "CONFIG|SET|rdbcompression|no");
    command(&server, "SAVE");
    let before = command(&server, "DEBUG|DIGEST");
    server.stop();
    server.run(&format!(
        "{START} --key-load-delay 20000 --loading-process-events-interval-bytes 1024"
    ));
    let mut client = server.client(Model::Set, json!({}));
    eventually("it loads", || client.ready().is_err_and(|it| it.message.contains("LOADING")));
    writes().iter().for_each(|write| assert_fails(client.call(write), Fate::Definite, "LOADING"));
    command(&server, "CONFIG|SET|key-load-delay|0");
    server.await_ready();
    assert_eq!(command(&server, "DEBUG|DIGEST"), before);
}

#[test]
#[ignore = "needs Redis"]
fn a_write_that_no_replica_confirms_is_unknown_whatever_wait_says() {
    let server = with_a_lock();
    let mut client = server.client(Model::Set, json!({ "wait": 1 }));
    assert_fails(client.call(&request("add", "k", json!(1))), Fate::Unknown, "fewer than 1");
    assert_eq!(client.call(&request("read", "k", Value::Null)), Ok(json!([1])));

    command(&server, "ACL|SETUSER|default|-wait");
    for write in writes() {
        let before = command(&server, "DEBUG|DIGEST");
        assert_fails(client.call(&write), Fate::Unknown, "wait");
        assert_ne!(command(&server, "DEBUG|DIGEST"), before, "{write:?}");
    }
}

#[test]
#[ignore = "needs Redis"]
fn it_takes_a_password_and_tls() {
    let script = format!(
        r#"{START} --port 0 --tls-port "$PORT" --user default off --user tester on ">$(cat right)" "~*" +@all \
        --tls-cert-file "$PWD/server.crt" --tls-key-file "$PWD/server.key" --tls-ca-cert-file "$PWD/ca.crt""#
    );
    crate::access::assert_it_takes_a_password_and_tls(REDIS, &script, ["add", "read"]);
}

#[test]
#[ignore = "needs Valkey"]
fn a_write_that_asks_for_durability_is_acknowledged_only_once_it_is_synced() {
    let server = Server::start(
        REDIS,
        &(START.replace("redis-server", "valkey-server") + " --appendonly yes"),
    );
    let mut client = server.client(Model::Set, json!({ "wait_aof": true }));
    assert_eq!(client.call(&request("add", "k", json!(1))), Ok(Value::Null));
    command(&server, "CONFIG|SET|appendfsync|no");
    assert_fails(client.call(&request("add", "k", json!(2))), Fate::Unknown, "has not synced");
}

#[test]
#[ignore = "needs Redis"]
fn a_redirect_is_followed_only_to_a_node_of_the_cluster() {
    let script = format!(r#"{START} --cluster-enabled yes --cluster-announce-ip "$IP""#);
    let servers = [0; 2].map(|_| Server::unstarted(REDIS));
    let [from, to] = &servers.map(|mut server| {
        server.run(&script);
        server.await_ready();
        server
    });
    command(from, "CLUSTER|ADDSLOTSRANGE|0|16383");
    command(from, &format!("CLUSTER|MEET|{}|{PORT}", to.ip));
    eventually("they agree", || {
        [from, to].iter().all(|it| command(it, "CLUSTER|INFO").contains("state:ok"))
    });
    let client = |server: &Server, known: &[&Server]| {
        let mut endpoint = Endpoint::alone(server.ip, Duration::from_secs(4));
        endpoint.cluster =
            known.iter().map(|it| Peer { ip: it.ip, ..endpoint.cluster[0].clone() }).collect();
        by_name("redis", json!({ "port": PORT, "cluster": true }), Model::Set)
            .unwrap()
            .client(&endpoint)
    };
    let add = request("add", "k", json!(1));
    assert_fails(client(to, &[to]).call(&add), Fate::Definite, "no node of the cluster");
    assert_fails(
        to.client(Model::Set, json!({})).call(&add),
        Fate::Definite,
        "set the option `cluster`",
    );
    assert_eq!(client(to, &[from, to]).call(&add), Ok(Value::Null));

    let ask = |server: &Server, words: &str| {
        server.shell(&format!(r#"redis-cli -h "$IP" -p "$PORT" {words}"#))
    };
    let slot = ask(from, "CLUSTER KEYSLOT moving");
    ask(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", ask(from, "CLUSTER MYID")));
    ask(from, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", ask(to, "CLUSTER MYID")));
    assert_eq!(
        client(from, &[from, to]).call(&request("add", "moving", json!(1))),
        Ok(Value::Null)
    );
    assert_eq!([ask(from, "KEYS '*'"), ask(to, "KEYS '*'")], ["k", "moving"]);
}
