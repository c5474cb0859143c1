//! Reads plans from their files.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    base::UserError,
    plan::{Plan, include, lint, source},
};

const MAX_BYTES: u64 = 1 << 20;

/// Whether some user may not read the file.
pub fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| about.mode() & 0o044 != 0o044)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, UserError> {
    let name = path.display();
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let help = "give the path of a TOML plan";
    read.map_err(|error| UserError::new(format!("cannot read {name}: {error}"), help))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(UserError::new(format!("{name} is over 1 MiB"), "split the plan in several"));
    }
    Ok(bytes)
}

fn read_toml(path: &Path) -> Result<String, UserError> {
    source::decode(&read_bytes(path)?, path)
}

fn folder_of(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    Ok(absolute.parent().unwrap_or(&absolute).into())
}

pub fn load_plan(path: &Path) -> Result<Plan> {
    let (mut text, mut is_private) = (read_toml(path)?, is_private(path));
    let home = folder_of(path)?;
    if let Some(name) = include::included(&text) {
        let other = home.join(name.get_ref());
        text = include::resolve(text, &name, path, &read_toml(&other)?, &other)?;
        is_private |= self::is_private(&other);
    }
    Ok(Plan { is_private, ..Plan::of_text(&text, path, &home)? })
}

/// A session's copy, of a plan whose file was in `home`.
pub fn load_plan_copy(path: &Path, home: &Path) -> Result<Plan> {
    Ok(Plan::of_text(&read_toml(path)?, path, home)?)
}

/// With the file that they are in: under `scenarios_from`, the plan that has the scenarios.
pub fn lint_plan(path: &Path) -> Result<(PathBuf, Vec<lint::Finding>)> {
    if let Some(name) = read_toml(path).ok().and_then(|toml| include::included(&toml)) {
        load_plan(path)?;
        return lint_plan(&path.with_file_name("").join(name.get_ref()));
    }
    let text = source::text_of(&read_bytes(path)?, path)?;
    Ok((path.into(), lint::of_text(&text, path, &folder_of(path)?)?))
}
