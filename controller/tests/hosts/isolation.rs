//! The stand-ins do what real hosts do, and none of it reaches the machine.

use std::{fs, path::Path};

use landfall_testkit::eventually;

use crate::machines::{Site, stdout_of};

#[test]
#[ignore = "needs root"]
fn hosts_take_logins_and_keep_their_files_to_themselves() {
    let site = Site::new(2);
    assert_eq!(stdout_of(&site.ssh("h1", "touch /etc/only-on-h1; hostname")), "h1");
    assert!(site.host(1).path("/etc/only-on-h1").exists());
    assert!(!site.host(2).path("/etc/only-on-h1").exists());
    assert!(!Path::new("/etc/only-on-h1").exists());
    assert!(stdout_of(&site.ssh("admin@h2", "sudo -n etcd --version")).starts_with("etcd"));
    assert_eq!(stdout_of(&site.ssh("guest@h2", "sudo -n true || id -un")), "guest");

    let agent = site.host(1).start_agent();
    let members = fs::read_to_string(site.host(1).cgroup().join("cgroup.procs")).unwrap();
    assert!(members.lines().any(|pid| pid == agent.to_string()));
    drop(site);
    assert!(fs::read_link(format!("/proc/{agent}/exe")).is_err());
}

#[test]
#[ignore = "needs root"]
fn systemd_runs_units_and_has_no_hold_on_the_machine() {
    let site = Site::with_systemd(1);
    let host = site.host(1);
    assert_eq!(stdout_of(&site.ssh("h1", "cat /proc/1/comm")), "systemd");
    host.shell("systemd-run --unit greeter sh -c 'echo hello; exec sleep 60'");
    eventually("the journal has it", || host.shell("journalctl -u greeter").contains(": hello"));
    assert!(host.cgroup().join("system.slice/greeter.service").exists());

    let services = host.shell("systemctl list-units --type service --plain --no-legend");
    let names = Vec::from_iter(services.lines().flat_map(|line| line.split(' ').next()));
    assert_eq!(names, ["greeter.service", "ssh.service", "systemd-journald.service"]);
    let writable = "/proc/sys/kernel/panic /proc/sysrq-trigger /sys/kernel /dev/kmsg";
    assert_eq!(host.shell(&format!("for it in {writable}; do [ ! -w $it ] || echo $it; done")), "");
    let capabilities = host.shell("awk '/CapBnd/ { print $2 }' /proc/1/status");
    let (module, boot, time) = (1 << 16, 1 << 22, 1 << 25);
    assert_eq!(u64::from_str_radix(&capabilities, 16).unwrap() & (module | boot | time), 0);
}
