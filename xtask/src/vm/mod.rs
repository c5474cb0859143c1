//! Runs the agent's kernel tests in QEMU guests, on kernels other than the host's.

pub mod binaries;
pub mod guest;
pub mod image;
pub mod kernel;
pub mod tools;

use std::{collections::BTreeSet, thread, time::Instant};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use xshell::{Shell, cmd};

use self::{
    binaries::Binaries,
    guest::Guest,
    image::Image,
    kernel::{Kernel, Series},
    tools::{TOOLS, Tools},
};
use crate::{cpu::Cpu, folders};

/// Parts of tests' names: those that only a guest can run, and some for each mechanism that differs by kernel.
const BRIEF: &[&str] = &[
    "_a_tunnel",
    "_doubly_tagged_vlan",
    "the_users_netem",
    "every_capability_works_here",
    "loss::landed_equals_the_receivers_loss",
    "detour::landed_equals_the_duplicates",
    "detour::offloaded_tcp",
    "hooks::an_interface_that_appears",
    "hooks::the_users_qdiscs",
    "matching::ports_match_behind",
    "owners::two_processes_are_cut_apart",
    "effects::the_cheapest_mechanism",
    "effects::a_failed_write_writes_nothing",
    "effects::a_sync_that_lies",
    "effects::nth_and_count",
    "triggers::the_call_that_sets_off",
    "triggers::the_nth_call_of_a_function",
    "observe::",
    "bypasses::a_copy_is_a_write",
    "bypasses::requests_and_mappings",
    "effects::every_way_to_read_the_date",
    "effects::landed_equals_the_wrong_reads",
    "power::a_process_keeps_what_it_synced",
    "namespaces::a_labs_volume",
    "lasting::a_failed_writeback",
    "journalled::syncs::every_way_to_sync",
    "journalled::faults::an_error_reaches",
    "limits::a_cpu_limit",
    "limits::a_memory_limit",
];

#[derive(Args)]
pub struct Arguments {
    /// A kernel to boot; may be repeated
    #[arg(long = "kernel", value_name = "SERIES", default_values = ["6.1", "6.12"])]
    kernels: Vec<Series>,
    #[command(flatten)]
    tests: Tests,
}

#[derive(Args)]
pub struct Tests {
    /// Seconds after which a guest counts as hung
    #[arg(long, default_value_t = 7_200, value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_if("brief", "true", "1500"))]
    pub limit: u32,
    /// Run only the tests that need a guest, and some for each mechanism
    #[arg(long, conflicts_with = "arguments")]
    brief: bool,
    /// Passed on to the test binaries, such as a name to filter by. Their options go after `--`
    pub arguments: Vec<String>,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    ensure!(Cpu::HOST == Cpu::Amd64, "the guests run this host's programs, so it has to be x86-64");
    let kernels = install(shell, &arguments.kernels)?;
    let binaries = Binaries::build(shell, cmd!(shell, "cargo build"))?;
    run_tests(shell, (&kernels, &Tools::Host), &binaries, &arguments.tests, &[])
}

/// In a guest for each kernel, all at once.
pub fn run_tests(
    shell: &Shell,
    (kernels, tools): (&[Kernel], &Tools),
    binaries: &Binaries,
    tests: &Tests,
    qemu_options: &[&str],
) -> Result<()> {
    let passed_on =
        if tests.brief { brief(shell, binaries, tools.cpu())? } else { tests.arguments.clone() };
    let image = Image::assemble(shell, tools, binaries, &passed_on)?;

    let mut guests = Vec::new();
    for kernel in kernels {
        let guest = Guest::new(shell, kernel, &image.pack(shell, kernel)?, tests.limit);
        guests.push(guest.with(qemu_options));
    }

    // Each guest keeps one of the host's CPUs busy.
    let all_passed = thread::scope(|scope| {
        let runs = Vec::from_iter(guests.into_iter().map(|guest| scope.spawn(|| run_timed(guest))));
        let outcomes = Vec::from_iter(runs.into_iter().map(|run| run.join().expect("no panic")));
        outcomes.iter().for_each(|(_, summary)| eprintln!("{summary}"));
        outcomes.iter().all(|(has_passed, _)| *has_passed)
    });
    ensure!(all_passed, "the tests did not pass on every kernel");
    Ok(())
}

/// Gets all that [`run`] would by default.
pub fn download(shell: &Shell) -> Result<()> {
    install(shell, Series::value_variants()).map(drop)
}

fn install(shell: &Shell, series: &[Series]) -> Result<Vec<Kernel>> {
    folders::extend_path(shell)?;
    let tools = TOOLS.map(|(tool, package)| format!("{tool}:{package}"));
    cmd!(
        shell,
        "scripts/need qemu-system-x86_64:qemu-system-x86 cpio:cpio strip:binutils {tools...}"
    )
    .run()?;
    BTreeSet::from_iter(series).into_iter().map(|series| Kernel::fetch(shell, *series)).collect()
}

/// A test that was renamed would otherwise drop out unseen.
fn brief(shell: &Shell, binaries: &Binaries, cpu: Cpu) -> Result<Vec<String>> {
    let emulator = &cpu.emulator();
    let lists =
        binaries.tests.iter().map(|test| cmd!(shell, "env {emulator...} {test} --list").read());
    let listed = lists.collect::<Result<String, _>>()?;
    for name in BRIEF {
        ensure!(listed.contains(name), "no test is named {name:?}; correct BRIEF");
    }
    Ok(BRIEF.iter().map(ToString::to_string).collect())
}

/// Whether the guest passed, and a line that says so.
fn run_timed(mut guest: Guest) -> (bool, String) {
    let started = Instant::now();
    let outcome = guest.run();
    let heading = format!("Linux {}, {} s", guest.name, started.elapsed().as_secs());
    match outcome {
        Ok(()) => (true, format!("{heading}: passed")),
        Err(error) => (false, format!("{heading}: FAILED: {error:#}")),
    }
}
