//! Jepsen's EDN as it is written.

use crate::support::{exported, read};

#[test]
fn keys_become_tuples_and_a_process_ends_with_its_timeout() {
    let history = r#"
{"op_id":1,"process_id":7,"invoke_ts":1,"op_type":"write","key":"x","input":"a\"b","timeout_marker":true,"error":"late"}
{"op_id":3,"process_id":8,"invoke_ts":5,"complete_ts":6,"op_type":"read","key":"x","output":{"1":2,"a b":null}}
{"op_id":2,"process_id":7,"invoke_ts":3,"complete_ts":5,"op_type":"cas","key":"y","input":[1,2],"output":false,"node_seen":"n1"}"#;
    let expected = r#"{:index 0, :time 1, :type :invoke, :process 0, :f :write, :key "x", :value ["x" "a\"b"], :landfall {:session 7 :ns 1 :tuple true}}
{:index 1, :time 1, :type :info, :process 0, :f :write, :key "x", :value ["x" "a\"b"], :error "late", :landfall {:session 7 :ns 1 :tuple true}}
{:index 2, :time 3, :type :invoke, :process 1, :f :cas, :key "y", :value ["y" [1 2]], :node "n1", :landfall {:session 7 :ns 3 :tuple true}}
{:index 3, :time 5, :type :invoke, :process 2, :f :read, :key "x", :value ["x" nil], :landfall {:session 8 :ns 5 :tuple true}}
{:index 4, :time 5, :type :fail, :process 1, :f :cas, :key "y", :value ["y" [1 2]], :node "n1", :landfall {:session 7 :ns 5 :tuple true :output false}}
{:index 5, :time 6, :type :ok, :process 2, :f :read, :key "x", :value ["x" {1 2 "a b" nil}], :landfall {:session 8 :ns 6 :tuple true}}
"#;
    assert_eq!(exported(history), expected);
}

#[test]
fn transactions_have_the_keywords_that_elle_reads() {
    let history = r#"[{"type":"invoke","value":[["append",1,2],["r",1,null]]},
                      {"type":"ok","value":[["append",1,2],["r",1,[2]]]}]"#;
    let completion = ":type :ok, :process 0, :f :txn, :value [[:append 1 2] [:r 1 [2]]],";
    assert!(exported(history).contains(completion), "{}", exported(history));
}

#[test]
fn one_key_has_no_tuples_and_a_write_completes_with_what_it_wrote() {
    let history = r#"{"op_id":1,"process_id":1,"invoke_ts":1,"complete_ts":2,"op_type":"write","key":"x","input":5,"output":"OK"}"#;
    assert!(exported(history).contains(r#":type :ok, :process 0, :f :write, :key "x", :value 5,"#));
}

#[test]
fn tuples_are_recognised_for_every_model() {
    let key_and_input = |edn: &str| {
        let operation = read(edn).operations().next().unwrap();
        format!("{} {}", operation.key, operation.input)
    };
    assert_eq!(key_and_input("{:type :invoke :f :acquire :value [3 nil]}"), "3 null");
    assert_eq!(
        key_and_input("{:type :invoke :f :txn :value [3 [[:r 1 nil]]]}"),
        r#"null [["r",[3,1],null]]"#
    );
    assert_eq!(key_and_input("{:type :invoke :f :add :value [3 4]}"), "null [3,4]");
    assert_eq!(
        key_and_input("{:type :invoke :value [[:r 1 nil] [:r 2 nil]]}"),
        r#"null [["r",1,null],["r",2,null]]"#
    );
}
