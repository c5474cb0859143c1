//! A lease: each client asks until it is granted, renews for a while, and releases.

use landfall_checker::History;
use landfall_drivers::Request;
use landfall_protocol::Nanos;
use serde_json::{Value, json};

use crate::workloads::{
    generator::{ClientState, Generator},
    spec::{Answer, Object, Properties, Reads, Workload, is_success_of},
};

pub struct Lease;

impl Workload for Lease {
    fn properties(&self) -> Properties {
        // A lease is held for several turns of its client, and has competing clients on each node.
        let usual = Properties::of(&[("acquire", 1), ("release", 1), ("renew", 4)]);
        Properties { reads: Reads::None, has_ttl: true, usual_clients_per_key: Some(3), ..usual }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        let holder = &mut object.value;
        let (is_free, is_own) = (holder.is_null(), *holder == input["owner"]);
        match op_type {
            "acquire" if is_free => *holder = input["owner"].clone(),
            "release" if is_own => *holder = Value::Null,
            _ => {}
        }
        match op_type {
            "acquire" => Some(is_free.into()),
            "renew" => Some(is_own.into()),
            _ => (op_type == "release").then_some(Value::Null),
        }
    }

    fn write_input(&self, value: u64, ttl: Nanos) -> Value {
        json!({ "ttl": ttl, "owner": value })
    }

    /// A lease that is in doubt is released, so that others need not wait for it.
    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let ((_, key), [releases, renewals]) =
            (generator.draw(client), ["release", "renew"].map(|it| generator.weight(it)));
        let would_renew = client.random.u32(..releases + renewals) >= releases;
        match client.pending.clone() {
            None => generator.write(&key),
            Some(claim) if would_renew && client.seen[&claim.key] == true => {
                Request { op_type: "renew".into(), ..claim }
            }
            Some(claim) => {
                generator.request("release", &claim.key, json!({ "owner": claim.input["owner"] }))
            }
        }
    }

    /// `pending` is the call by which the client may hold a lease, and `seen` says if it surely does.
    fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        let is_sure = result.as_ref().is_ok_and(|output| *output != false);
        let may_hold = match request.op_type.as_str() {
            "acquire" => is_sure || result.is_err_and(|error| !error.is_definite()),
            other => other == "renew",
        };
        client.seen.insert(request.key.clone(), is_sure.into());
        client.pending = may_hold.then_some(request);
    }

    /// A lease that nobody else wants cannot have two holders.
    fn audit_load(&self, history: &History) -> Option<(bool, String)> {
        let acquires = || history.rows().filter(|op| op.op_type() == "acquire");
        let granted = acquires().filter(|op| is_success_of(*op, "acquire")).count();
        let refused = acquires().filter(|op| op.is_refusal()).count();
        let (is_contended, mut evidence) =
            (refused >= granted, format!("{granted} leases were granted and {refused} refused"));
        if !is_contended {
            evidence += ", and as many have to be (use fewer keys or more clients)";
        }
        Some((is_contended, evidence))
    }
}
