//! Locks. Each client asks until it is granted one, renews a lease for a while, and releases.

use landfall_checker::History;
use landfall_drivers::{CallError, Fate, Request};
use landfall_protocol::Nanos;
use serde_json::{Value, json};

use crate::workloads::{
    generator::{ClientState, Generator},
    spec::{Answer, Object, Properties, Reads, Workload, is_success_of},
};

/// A client that has been in doubt about a mutex tries a release in one turn of so many.
const DOUBT_ONE_IN: u8 = 8;
/// In a client's memory, its name as an owner. No key is called so.
const OWNER: &str = "";
const NOT_THE_HOLDER: &str = "it does not hold the lock";

pub struct Lease;
/// It never expires, so each client keeps one name as its owner and can always release it.
pub struct Mutex;

impl Workload for Mutex {
    fn properties(&self) -> Properties {
        let usual = Properties::of(&[("acquire", 1), ("release", 1)]);
        Properties { reads: Reads::None, usual_keys: 1, usual_clients_per_key: Some(4), ..usual }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        let is_own = object.value == input["owner"];
        let output = Lease.apply(object, op_type, input)?;
        Some(if op_type == "release" { is_own.into() } else { output })
    }

    fn write_input(&self, value: u64, _: Nanos) -> Value {
        json!({ "owner": value })
    }

    /// An acquire that timed out can land at any later time, also after a release has found nothing.
    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let (_, key) = generator.draw(client);
        let input = client
            .seen
            .entry(OWNER.into())
            .or_insert_with(|| self.write_input(generator.new_value(), 0))
            .clone();
        let has_doubt = client.seen.contains_key(&key) && client.random.u8(..DOUBT_ONE_IN) == 0;
        match &client.pending {
            Some(claim) => generator.request("release", &claim.key, input),
            None => generator.request(if has_doubt { "release" } else { "acquire" }, &key, input),
        }
    }

    /// To the checker, a release that is refused has found the lock free. Here another may hold it.
    fn interpret(&self, request: &Request, answer: Answer) -> Answer {
        match answer {
            Ok(Value::Bool(false)) if request.op_type == "release" => {
                Err(CallError { fate: Fate::Definite, message: NOT_THE_HOLDER.into() })
            }
            other => other,
        }
    }

    /// `pending` is the call by which the client may hold a lock, and `seen` has the keys in doubt.
    fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        let is_open = result.as_ref().is_err_and(|error| !error.is_definite());
        let may_hold = match request.op_type.as_str() {
            "acquire" => is_open || result.is_ok_and(|output| output != false),
            _ => result.is_err_and(|error| error.message != NOT_THE_HOLDER),
        };
        if is_open {
            client.seen.insert(request.key.clone(), true.into());
        }
        client.pending = may_hold.then_some(request);
    }

    fn audit_load(&self, history: &History) -> Option<(bool, String)> {
        Lease.audit_load(history)
    }
}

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

    /// A lock that nobody else wants cannot have two holders.
    fn audit_load(&self, history: &History) -> Option<(bool, String)> {
        let acquires = || history.rows().filter(|op| op.op_type() == "acquire");
        let granted = acquires().filter(|op| is_success_of(*op, "acquire")).count();
        let refused = acquires().filter(|op| op.is_refusal()).count();
        let (is_contended, mut evidence) =
            (refused >= granted, format!("{granted} locks were granted and {refused} refused"));
        if !is_contended {
            evidence += ", and as many have to be (use fewer keys or more clients)";
        }
        Some((is_contended, evidence))
    }
}
