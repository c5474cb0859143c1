//! The CPUs that Landfall is built for, and what each tool calls them.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Cpu {
    #[value(alias = "x86_64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Cpu {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As `uname -m` and QEMU name it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// As Rust names it.
    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// The command for a GNU tool, such as `strip`, that works on this CPU's programs.
    pub fn tool(self, name: &str) -> String {
        if self == Self::HOST {
            name.into()
        } else {
            format!("{}-linux-gnu-{name}", self.machine())
        }
    }

    /// What runs this CPU's static programs here, if they need anything.
    pub fn emulator(self) -> Option<String> {
        (self != Self::HOST).then(|| format!("qemu-{}", self.machine()))
    }
}
