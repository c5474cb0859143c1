//! A write whose connection is lost may have been passed on to the leader.

use landfall_checker::Model;
use serde_json::{Value, json};

use crate::{
    assert_only_an_unsent_write_is_definite, request,
    server::{Server, System},
};

const ZOOKEEPER: System = System { driver: "zookeeper", model: Model::Set };
const START: &str = r#"printf "dataDir=$PWD\nadmin.enableServer=false\n" >>zoo.cfg
    exec java -Xmx128m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Dzookeeper.preAllocSize=256 \
        -cp "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar" org.apache.zookeeper.server.ZooKeeperServerMain zoo.cfg"#;

fn start() -> Server {
    Server::start(
        ZOOKEEPER,
        &format!(r#"printf "clientPortAddress=$IP\nclientPort=$PORT\n" >zoo.cfg; {START}"#),
    )
}

#[test]
#[ignore = "needs ZooKeeper"]
fn only_an_unsent_write_is_definite() {
    let server = start();
    // The first add to a set makes its znode too.
    let mut client = server.client(Model::Register, json!({}));
    for key in ["k1", "k2"] {
        client.call(&request("write", key, json!(0))).unwrap();
    }
    assert_only_an_unsent_write_is_definite(server, "add", "/7");
}

#[test]
#[ignore = "needs ZooKeeper"]
fn a_cas_swaps_only_what_it_expects_and_only_its_holder_releases_a_lock() {
    let server = start();
    let mut client = server.client(Model::Register, json!({}));
    let swaps = [json!([null, 1]), json!([null, 2]), json!([1, 3]), json!([1, 4])];
    assert_eq!(
        swaps.map(|pair| client.call(&request("cas", "k", pair)).unwrap()),
        [true, false, true, false]
    );
    assert_eq!(
        (client.call(&request("read", "k", Value::Null)), client.leads_in_term()),
        (Ok(json!(3)), Ok(Some(0)))
    );
    let turns = [
        ("acquire", 1),
        ("acquire", 2),
        ("release", 2),
        ("release", 1),
        ("release", 1),
        ("acquire", 2),
    ];
    let answers = turns.map(|(name, owner)| {
        client.call(&request(name, "lock", json!({ "owner": owner }))).unwrap()
    });
    assert_eq!(answers, [true, false, false, true, false, true]);
}

#[test]
#[ignore = "needs ZooKeeper"]
fn it_takes_a_password_and_tls() {
    let script = format!(
        r#"printf "%s\n" "secureClientPortAddress=$IP" "secureClientPort=$PORT" ssl.clientAuth=none \
        ssl.keyStore.location=server.pem ssl.trustStore.location=ca.crt ssl.trustStore.type=PEM \
        serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory >zoo.cfg
        {START}"#
    );
    crate::access::assert_it_takes_a_password_and_tls(ZOOKEEPER, &script, ["add", "read"]);
}
