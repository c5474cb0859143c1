use super::*;
use crate::{
    base::NodeId,
    plan::tests::{PLAN, parsed, refusal, some_lab_nodes},
};

const ROLES: &str = "[[cluster.role]]\nname = 'data'\nnodes = 2\nspares = 1\n\
    [[cluster.role]]\nname = 'arbiter'\nnodes = 1\nclients = false\nstart = ['vote']\npeer = '{ip}'\n";

fn with(cluster: &str) -> String {
    PLAN.replace("nodes = 3\n", "").replace("[[claim]]", &format!("{cluster}\n[[claim]]"))
}

#[test]
fn nodes_are_numbered_through_the_roles_and_placeholders_list_the_members() {
    let cluster = &parsed(&with(ROLES)).scenarios[0].cluster;
    let programs =
        Vec::from_iter(cluster.nodes.iter().map(|node| &*cluster.role_of(node).start[0]));
    assert_eq!(
        (programs, &cluster.spares[..]),
        (vec!["db", "db", "vote", "db"], &[NodeId::numbered(4)][..])
    );
    let (nodes, members, leader) = (some_lab_nodes(4), cluster.first_members(), "n2".into());
    let around = Surroundings { leader: Some(&leader), ..Surroundings::new(&nodes, &members) };
    for (template, text) in [
        ("{peers}", "n1=10.0.0.1:1,n2=10.0.0.2:1,10.0.0.3"),
        ("{others.data} {peers.arbiter}", "n2=10.0.0.2:1 10.0.0.3"),
        ("{role} {n4} {n3.role} {leader} {leader.data}", "data 10.0.0.4 arbiter 10.0.0.2 /data/n2"),
    ] {
        assert_eq!(cluster.fill(template, around, &"n1".into()), text);
    }
}

#[test]
fn mistakes_in_roles_and_actions_are_named() {
    let action = |keys: &str| format!("{ROLES}[[cluster.action]]\nname = 'a'\n{keys}");
    for (cluster, cause) in [
        (ROLES.replace("arbiter", "data"), "the role data is there twice"),
        (ROLES.replace("arbiter", "leader"), "cannot name a role"),
        (ROLES.replace("arbiter", "n7"), "cannot name a role"),
        (ROLES.replace("spares = 1", "clients = false"), "no role serves clients"),
        (ROLES.replace("nodes = 2", ""), "the role data lacks `nodes`"),
        (ROLES.replace("spares = 1", "spares = 127"), "over 128 nodes"),
        (format!("nodes = 4\n{ROLES}"), "the roles have 3 nodes"),
        (format!("{ROLES}files = {{ '../a' = '' }}"), "not a file of the data folder"),
        (format!("{ROLES}files = {{ a = '{{leader}}' }}"), "{leader}"),
        (format!("{ROLES}setup = ['x', '{{n5}}']"), "{n5}"),
        (format!("{ROLES}user = ''"), "names no user"),
        (format!("init = {{ on = 'n9', run = ['x'] }}\n{ROLES}"), "no node \"n9\""),
        (action(""), "the action does nothing"),
        (action("run = ['x']\non = 'datum'"), "datum"),
        (action("change = 'add'\non = 'arbiter'"), "no spare node"),
        (action("run = ['x']\nfirst_arguments = ['y']"), "starts no node"),
    ] {
        let error = refusal(&with(&cluster));
        assert!(error.replace('\\', "").contains(cause), "{error} lacks {cause}");
    }
}
