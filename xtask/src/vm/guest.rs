//! One QEMU guest, from boot to verdict.

use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use super::kernel::Kernel;
use crate::cpu::Cpu;

/// Emulation needs neither root nor KVM. With a thread for each CPU, QEMU can go on running code that
/// the kernel has patched meanwhile, and attaching to a tracepoint then crashes the guest.
const ACCELERATOR: &str = "tcg,thread=single";
/// An oops is a panic, and a panic ends QEMU. Hardening guards nothing here, and is slow to emulate.
const KERNEL_OPTIONS: &str = "quiet oops=panic panic=-1 mitigations=off init_on_alloc=0";
/// How `timeout` exits when it has stopped its command.
const TIMED_OUT: i32 = 124;

pub struct Guest {
    pub name: &'static str,
    qemu: Command,
    verdict: PathBuf,
}

impl Guest {
    pub fn new(shell: &Shell, kernel: &Kernel, initramfs: &Path, seconds: u32) -> Self {
        let (program, seconds) = (kernel.program(), seconds.to_string());
        let verdict = initramfs.with_added_extension("verdict");
        // The kernel hands `verdict` on to the first process, as a variable.
        let (board, ports) = match kernel.cpu {
            Cpu::Amd64 => ("-serial chardev:verdict", "console=ttyS0 verdict=/dev/ttyS1"),
            Cpu::Arm64 => (
                "-machine virt -device virtio-serial-pci -device virtconsole,chardev=verdict",
                "console=ttyAMA0 verdict=/dev/hvc0",
            ),
        };
        let (machine, board) = (kernel.cpu.machine(), board.split(' '));
        let options = format!("{ports} {KERNEL_OPTIONS}");
        let qemu = cmd!(
            shell,
            "timeout --foreground --kill-after 10 {seconds}
             qemu-system-{machine} -accel {ACCELERATOR} -m 2048 -smp 2 -no-reboot
             -nodefaults -nic none -display none -chardev file,id=verdict,path={verdict}
             -serial stdio {board...} -kernel {program} -initrd {initramfs} -append {options}"
        );
        Self { name: kernel.version, qemu: qemu.into(), verdict }
    }

    /// Gives QEMU further options.
    pub fn with(mut self, options: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.qemu.args(options);
        self
    }

    /// Prints the console as it comes, each line after the guest's name.
    pub fn run(&mut self) -> Result<()> {
        let mut qemu = self.qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let console = BufReader::new(qemu.stdout.take().context("no console")?);
        for line in console.split(b'\n') {
            println!("{:<4} | {}", self.name, String::from_utf8_lossy(&line?).trim_end());
        }
        let status = qemu.wait()?;
        ensure!(status.code() != Some(TIMED_OUT), "the guest hung, or needs a higher --limit");
        ensure!(status.success(), "QEMU failed with {status}");
        match fs::read_to_string(&self.verdict)?.trim() {
            "passed" => Ok(()),
            "failed" => bail!("a test failed"),
            _ => bail!("the guest crashed before its tests were over"),
        }
    }
}
