//! A message is certainly not in a queue only if it was not sent, or the broker has returned it.

use landfall_checker::Model;
use landfall_drivers::Fate;
use landfall_testkit::eventually;
use serde_json::{Value, json};

use crate::{
    assert_fails,
    proxy::{Loss, Proxy},
    request,
    server::{Server, System},
};

const AMQP: System = System { driver: "amqp", model: Model::Queue };
/// Erlang would leave a port mapper running, for the whole host, so the node gets one of its own.
const START: &str = r#"export HOME="$PWD" LANG=C.UTF-8 ERL_EPMD_ADDRESS="$IP" ERL_EPMD_PORT=$((20000 + $$ % 1500 * 2))
    export RABBITMQ_NODENAME="rabbit@$IP" RABBITMQ_USE_LONGNAME=true RABBITMQ_DIST_PORT=$((ERL_EPMD_PORT + 1))
    export RABBITMQ_CONFIG_FILE="$PWD/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$PWD/plugins"
    export RABBITMQ_MNESIA_BASE="$PWD/db" RABBITMQ_LOG_BASE="$PWD" RABBITMQ_LOGS=-
    printf "%s\n" "loopback_users = none" "distribution.listener.interface = $IP" >>rabbitmq.conf
    epmd &
    exec rabbitmq-server"#;

#[test]
#[ignore = "needs RabbitMQ"]
fn only_an_unsent_or_returned_message_is_definite() {
    let mut server = Server::start(
        AMQP,
        &format!(r#"echo "listeners.tcp.1 = $IP:$PORT" >rabbitmq.conf; {START}"#),
    );
    let mut observer = server.client(Model::Queue, json!({}));
    let (enqueue, dequeue) =
        (request("enqueue", "k", json!("marked")), request("dequeue", "k", Value::Null));
    assert_fails(observer.call(&enqueue), Fate::Definite, "returned");
    observer.prepare(&["k".into()]).unwrap();
    for loss in [Loss::HangUp, Loss::Silence] {
        let proxy = Proxy::before(&server);
        let mut client = proxy.client(Model::Queue);
        proxy.lose_the_answer_to("marked", loss);
        assert_fails(client.call(&enqueue), Fate::Unknown, "");
        eventually("it is delivered", || observer.call(&dequeue) == Ok(json!("marked")));
        assert_eq!((client.call(&dequeue), proxy.times_sent()), (Ok(Value::Null), 1));
    }

    observer.call(&enqueue).unwrap();
    let proxy = Proxy::before(&server);
    proxy.lose_the_answer_to("landfall.k", Loss::HangUp);
    assert_fails(proxy.client(Model::Queue).call(&dequeue), Fate::Unknown, "");
    eventually("what did not arrive is delivered again", || {
        observer.call(&dequeue) == Ok(json!("marked"))
    });
    server.stop();
    eventually("all its processes have ended", || {
        std::net::TcpStream::connect((server.ip, crate::server::PORT)).is_err()
    });
    assert_fails(server.client(Model::Queue, json!({})).call(&enqueue), Fate::Definite, "refused");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn it_takes_a_password_and_tls() {
    let script = format!(
        r#"printf "%s\n" "listeners.tcp = none" "listeners.ssl.1 = $IP:$PORT" \
        "default_user = tester" "default_pass = $(cat right)" "ssl_options.cacertfile = $PWD/ca.crt" \
        "ssl_options.certfile = $PWD/server.crt" "ssl_options.keyfile = $PWD/server.key" \
        "ssl_options.verify = verify_peer" "ssl_options.fail_if_no_peer_cert = true" >rabbitmq.conf
        {START}"#
    );
    crate::access::assert_it_takes_a_password_and_tls(AMQP, &script, ["enqueue", "dequeue"]);
}
