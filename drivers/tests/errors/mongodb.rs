//! A write is definite only if its server has refused it, or its transaction was not committed.

use landfall_checker::Model;
use landfall_drivers::Fate;
use landfall_testkit::eventually;
use serde_json::{Value, json};

use crate::{
    assert_fails, assert_only_an_unsent_write_is_definite,
    proxy::{Loss, Proxy},
    request,
    server::{Server, System},
};

const MONGODB: System = System { driver: "mongodb", model: Model::Set };
const MONGOD: &str = r#"mongod --dbpath . --bind_ip "$IP" --port "$PORT" --nounixsocket --setParameter enableTestCommands=1"#;

/// A script that sends a command without the driver. Debian's Python has the client.
fn command(arguments: &str) -> String {
    let client = "pymongo.MongoClient('$IP', $PORT, directConnection=True)";
    format!(r#"/usr/bin/python3 -c "import pymongo; {client}.admin.command({arguments})""#)
}

/// Transactions need a replica set.
fn start() -> Server {
    let initiate =
        command("'replSetInitiate', dict(_id='rs', members=[dict(_id=0, host='$IP:$PORT')])");
    Server::start(MONGODB, &format!("{initiate} &\nexec {MONGOD} --replSet rs"))
}

#[test]
#[ignore = "needs MongoDB"]
fn only_an_unsent_write_is_definite() {
    assert_only_an_unsent_write_is_definite(start(), "add", "$push");
}

#[test]
#[ignore = "needs MongoDB"]
fn a_refusal_or_an_abort_is_definite_and_nothing_is_sent_twice_unless_that_is_asked_for() {
    let server = start();
    let mut client = server.client(Model::Set, json!({}));
    client.prepare(&[]).unwrap();
    assert_eq!(client.leads_in_term(), Ok(Some(1)));
    crate::assert_serves_registers_and_transactions(&server);
    let fail_once = |name: &str, how: &str| {
        server.shell(&command(&format!("'configureFailPoint', 'failCommand', mode=dict(times=1), data=dict(failCommands=['{name}'], {how})")));
    };
    let add = |value| request("add", "k", json!(value));
    fail_once("update", "errorCode=10107");
    assert_fails(client.call(&add(1)), Fate::Definite, "NotWritablePrimary");
    fail_once("update", "writeConcernError=dict(code=189, errmsg='stepped down')");
    assert_fails(client.call(&add(2)), Fate::Unknown, "stepped down");
    fail_once("update", "closeConnection=True");
    assert_eq!(
        server.client(Model::Set, json!({ "retries": true })).call(&add(3)),
        Ok(Value::Null)
    );
    assert_eq!(client.call(&request("read", "k", Value::Null)), Ok(json!([2, 3])));

    let append = |value| request("txn", "", json!([["append", format!("t{value}"), value]]));
    let mut client = server.client(Model::ListAppend, json!({}));
    fail_once("commitTransaction", "errorCode=251");
    assert_fails(client.call(&append(1)), Fate::Definite, "NoSuchTransaction");
    fail_once("commitTransaction", "writeConcernError=dict(code=189, errmsg='stepped down')");
    assert_fails(client.call(&append(2)), Fate::Unknown, "stepped down");
    for (value, words, fate) in
        [(3, "$push", Fate::Definite), (4, "commitTransaction", Fate::Unknown)]
    {
        let proxy = Proxy::before(&server);
        proxy.lose_the_answer_to(words, Loss::HangUp);
        assert_fails(proxy.client(Model::ListAppend).call(&append(value)), fate, "");
        assert_eq!(proxy.times_sent(), 1);
    }
    let mut lists = || {
        [1, 2, 3, 4].map(|it| {
            client.call(&request("txn", "", json!([["r", format!("t{it}"), null]]))).unwrap()[0][2]
                .clone()
        })
    };
    eventually("the commits show", || lists() == [json!([]), json!([2]), json!([]), json!([4])]);
}

#[test]
#[ignore = "needs MongoDB"]
fn it_takes_a_password_and_tls() {
    let script = format!(
        "{MONGOD} &\n{}\nkill $!\nwait\nexec {MONGOD} --auth --tlsMode requireTLS --tlsCertificateKeyFile server.pem --tlsCAFile ca.crt",
        command("'createUser', 'tester', pwd='$(cat right)', roles=['root']")
    );
    crate::access::assert_it_takes_a_password_and_tls(MONGODB, &script, ["add", "read"]);
}
