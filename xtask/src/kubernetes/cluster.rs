//! The cluster from start to end, as the first process of its namespaces.

use std::{
    fs, io,
    path::Path,
    process::{self, Command, Stdio},
    thread,
};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::{
    control_plane,
    credentials::{Credentials, TESTER},
    daemons::Daemons,
    node,
};

/// Runs the tests with these arguments. Without any, it only keeps the cluster up.
pub fn run(shell: &Shell, folder: &Path, tests: Option<&[String]>) -> Result<()> {
    ensure!(process::id() == 1, "--inside is only for the task's own use");
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(2);
    });
    // Until /proc is mounted anew, it gives the id that the host knows.
    let pid = fs::read_link("/proc/self")?;
    cmd!(shell, "mount -t proc proc /proc").quiet().run()?;
    // Only this namespace sees it. The path is short, since it has to hold a socket.
    let state = Path::new("/dev/shm");
    cmd!(shell, "mount -t tmpfs -o mode=700 tmpfs {state}").quiet().run()?;
    cmd!(shell, "ip link set lo up").quiet().run()?;
    let (host, guest) = (control_plane::ADDRESS, node::ADDRESS);
    cmd!(shell, "ip address add {host} dev lo").quiet().run()?;
    // QEMU listens on the guest's address. The guest would drop what also came from that address.
    cmd!(shell, "ip route add local {guest} dev lo src {host}").quiet().run()?;

    let credentials = Credentials::make(shell, state, folder)?;
    shell.set_var("KUBECONFIG", &credentials.admin);
    shell.set_var("LANDFALL_TESTER_KUBECONFIG", &credentials.tester);
    shell.set_var("KUBECACHEDIR", state.join("cache"));
    shell.set_var("TMPDIR", state);
    write_entrance(shell, &folder.join("enter"), &pid)?;

    let mut daemons = Daemons::new(folder);
    node::start(shell, &mut daemons, &credentials, folder, state)?;
    control_plane::start(shell, &mut daemons, &credentials, state)?;
    let outcome = install(shell, &mut daemons).and_then(|()| match tests {
        Some(arguments) => test(shell, folder, arguments).and(daemons.check()),
        None => {
            let enter = folder.join("enter");
            eprintln!("The cluster is up until you interrupt this. To use it:");
            eprintln!("  {} kubectl get pods --all-namespaces", enter.display());
            eprintln!("  {} on-node 'tail /var/log/kubelet.log'", enter.display());
            daemons.watch()
        }
    });
    if outcome.is_err() {
        save_logs(shell, folder);
    }
    outcome
}

fn install(shell: &Shell, daemons: &mut Daemons) -> Result<()> {
    cmd!(shell, "kubectl create namespace victims").run()?;
    cmd!(shell, "kubectl apply --filename examples/kubernetes/etcd.yaml").run()?;
    cmd!(
        shell,
        "helm install landfall packaging/helm/landfall --namespace landfall --create-namespace
         --set namespaces[0]=etcd,namespaces[1]=victims
         --set testers[0].kind=User,testers[0].name={TESTER}"
    )
    .run()?;
    let wait = || cmd!(shell, "kubectl wait --timeout 20s");
    daemons.wait_for("the node", wait().args(["--for=condition=Ready", "node/node"]))?;
    let three = "--for=jsonpath={.status.readyReplicas}=3";
    daemons.wait_for("etcd", wait().args([three, "--namespace=etcd", "statefulset/etcd"]))?;
    let agents = ["--for=condition=Ready", "--namespace=landfall", "pods", "--all"];
    daemons.wait_for("the agent", wait().args(agents))
}

fn test(shell: &Shell, folder: &Path, arguments: &[String]) -> Result<()> {
    // As cargo would.
    let _package = shell.push_dir("controller");
    let tests = cmd!(shell, "{folder}/tests --include-ignored --test-threads 1 {arguments...}");
    ensure!(Command::from(tests).stdin(Stdio::null()).status()?.success(), "a test failed");
    Ok(())
}

/// Writes a script that runs its arguments where the tests would run.
fn write_entrance(shell: &Shell, script: &Path, pid: &Path) -> Result<()> {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let as_root = quoted(&shell.current_dir().join("scripts/as-root").to_string_lossy());
    let mut command = format!("{as_root} nsenter --net --target {} env", pid.display());
    for name in ["PATH", "KUBECONFIG", "LANDFALL_TESTER_KUBECONFIG"] {
        command += &format!(" {name}={}", quoted(&shell.var(name)?));
    }
    // Once the cluster has ended, its id may be another process's.
    let network = quoted(&fs::read_link("/proc/self/ns/net")?.to_string_lossy());
    let found = format!("$({as_root} readlink /proc/{}/ns/net)", pid.display());
    let ended = "{ echo 'error: the cluster has ended' >&2; exit 2; }";
    let text =
        format!("#!/bin/sh\n[ \"{found}\" = {network} ] || {ended}\nexec {command} \"$@\"\n");
    shell.write_file(script, text)?;
    Ok(cmd!(shell, "chmod +x {script}").quiet().run()?)
}

/// Keeps what would end with the cluster, as far as it still answers.
fn save_logs(shell: &Shell, folder: &Path) {
    let on_node = "tail -n 2000 /var/log/*.log /var/log/pods/*/*/*.log";
    for (name, command) in [
        ("pods", cmd!(shell, "timeout 60 kubectl describe pods --all-namespaces")),
        ("on-node", cmd!(shell, "timeout 60 on-node {on_node}")),
    ] {
        if let Ok(text) = command.ignore_status().read() {
            _ = shell.write_file(folder.join(format!("{name}.log")), text);
        }
    }
}
