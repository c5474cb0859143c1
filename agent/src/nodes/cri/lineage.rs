//! Which pod has taken the place of one that is gone. A StatefulSet's has the same name. A
//! Deployment's has the same labels, and was made no earlier than the deletion began.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use super::api::Sandbox;
use crate::nodes::logs::time_of_day;

/// The kubelet adds labels with this prefix, and they differ from pod to pod.
const KUBELET_LABELS: &str = "io.kubernetes.";
/// For the time between the end of a grace period and the end of the sandbox.
const SLACK: Duration = Duration::from_secs(30);
/// A run asks only while its pod is down.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(7 * 24);

/// By the name that each was first given.
static FOLLOWED: Mutex<BTreeMap<String, Lineage>> = Mutex::new(BTreeMap::new());

struct Lineage {
    latest: Sandbox,
    /// The id of the sandbox before that one.
    previous: Option<String>,
    /// When following began, in the runtime's terms. Older pods are siblings.
    since: i64,
    /// How long its deletion can take.
    grace: Duration,
    /// When `latest` was first missed.
    gone_at: Option<SystemTime>,
    used_at: Instant,
}

pub fn runtime_time(time: SystemTime) -> i64 {
    time_of_day(time).as_nanos().try_into().unwrap_or(i64::MAX)
}

pub fn begin(name: &str, latest: Sandbox, grace: Duration) {
    let (since, used_at) = (runtime_time(SystemTime::now()), Instant::now());
    let mut followed = FOLLOWED.lock();
    followed.retain(|_, lineage| lineage.used_at.elapsed() < FORGOTTEN_AFTER);
    let lineage = Lineage { latest, previous: None, since, grace, gone_at: None, used_at };
    followed.insert(name.into(), lineage);
}

/// As of the last [`advance`]. It may be gone.
pub fn latest(name: &str) -> Option<Sandbox> {
    FOLLOWED.lock().get(name).map(|lineage| lineage.latest.clone())
}

/// The one among `ready` that the name stands for now.
pub fn advance(name: &str, ready: &[Sandbox]) -> Option<Sandbox> {
    let mut followed = FOLLOWED.lock();
    let lineage = followed.get_mut(name)?;
    let deleted_at = *lineage.gone_at.get_or_insert_with(SystemTime::now) - lineage.grace - SLACK;
    let since = lineage.since.max(runtime_time(deleted_at));
    let latest = &followed[name].latest;
    let is_taken = |sandbox: &Sandbox| {
        let is_anothers = |it: &Lineage| it.previous.as_ref() != Some(&latest.id);
        followed.values().any(|it| it.latest.id == sandbox.id && is_anothers(it))
    };
    let is_successor = |it: &&Sandbox| {
        it.created_at >= since
            && own_labels(latest).next().is_some()
            && own_labels(it).eq(own_labels(latest))
            && !is_taken(it)
    };
    let near = ready.iter().filter(|it| it.metadata.namespace == latest.metadata.namespace);
    let named = near.clone().find(|it| it.metadata.name == latest.metadata.name);
    let now = named.or_else(|| near.filter(is_successor).min_by_key(|it| it.created_at))?.clone();
    let lineage = followed.get_mut(name)?;
    if lineage.latest.id != now.id {
        lineage.previous = Some(std::mem::replace(&mut lineage.latest, now.clone()).id);
    }
    (lineage.gone_at, lineage.used_at) = (None, Instant::now());
    Some(now)
}

fn own_labels(sandbox: &Sandbox) -> impl Iterator<Item = (&String, &String)> {
    sandbox.labels.iter().filter(|(key, _)| !key.starts_with(KUBELET_LABELS))
}

#[cfg(test)]
mod tests {
    use super::{super::api::SandboxMetadata, *};

    /// An id is a name, with a `'` for each time that a pod of that name was made again.
    fn sandbox(id: &str, app: &str, is_new: bool) -> Sandbox {
        let name = id.trim_end_matches('\'').to_owned();
        let labels = [("app".into(), app.into()), ("io.kubernetes.pod.name".into(), name.clone())];
        Sandbox {
            id: id.into(),
            metadata: SandboxMetadata { name, uid: id.into(), namespace: "db".into() },
            created_at: if is_new { i64::MAX } else { 0 },
            labels: labels.into(),
            ..Sandbox::default()
        }
    }

    #[test]
    fn a_pod_is_followed_to_its_namesake_whatever_its_labels() {
        begin("s", sandbox("s", "v1", false), Duration::ZERO);
        assert_eq!(advance("s", &[]), None);
        assert_eq!(advance("s", &[sandbox("s'", "v2", true)]).unwrap().id, "s'");
    }

    #[test]
    fn a_pod_that_was_added_long_before_the_deletion_is_no_replacement() {
        begin("x", sandbox("x", "api", false), Duration::from_mins(5));
        FOLLOWED.lock().get_mut("x").unwrap().since = 0;
        let made = |id, minutes_ago| {
            let created_at = runtime_time(SystemTime::now() - Duration::from_mins(minutes_ago));
            Sandbox { created_at, ..sandbox(id, "api", false) }
        };
        assert_eq!(advance("x", &[made("y", 6)]), None);
        assert_eq!(advance("x", &[made("y", 6), made("z", 5)]).unwrap().id, "z");
    }

    #[test]
    fn each_new_pod_of_a_deployment_replaces_one_that_is_gone_and_no_sibling_does() {
        let [a, b, sibling] = ["a", "b", "sibling"].map(|id| sandbox(id, "web", false));
        begin("a", a, Duration::ZERO);
        begin("b", b, Duration::ZERO);
        let mut ready = vec![sibling, sandbox("stranger", "other", true)];
        assert_eq!(advance("a", &ready), None);
        ready.push(sandbox("c", "web", true));
        assert_eq!(advance("a", &ready).unwrap().id, "c");
        assert_eq!(advance("b", &ready), None);
        ready.push(sandbox("d", "web", true));
        assert_eq!(advance("b", &ready).unwrap().id, "d");
        assert_eq!(advance("a", &ready).unwrap().id, "c");
    }
}
