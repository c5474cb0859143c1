//! Finds the executable that the nodes run, before anything is made.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{outcome::Problem, plan::Plan};

pub struct Program {
    pub path: PathBuf,
    /// The nodes' `PATH`.
    pub search_path: String,
}

impl Program {
    /// A name is looked up on `PATH`, and a relative path starts at the plan's folder.
    pub fn find(plan: &Plan, plan_path: &Path) -> Result<Self> {
        let name = &plan.cluster.program;
        let search_path = env::var("PATH").unwrap_or_default();
        let plan_path = std::path::absolute(plan_path)?;
        let folder = plan_path.parent().unwrap_or(&plan_path);
        let path = which::which_in(name, Some(&search_path), folder).map_err(|_| {
            if name.contains('/') {
                let cause = format!("{} is not an executable file", folder.join(name).display());
                return Problem::new(cause, "build it, or correct the plan's cluster.start");
            }
            Problem::new(
                format!("the plan starts {name:?}, which is not on PATH ({search_path})"),
                "install it, or give its path in cluster.start; sudo replaces PATH unless it is \
                 run as `sudo env \"PATH=$PATH\" landfall ...`",
            )
        })?;
        Ok(Self { path: std::path::absolute(path)?, search_path })
    }
}
