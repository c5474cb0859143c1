//! Where the skills come from: this binary, or a checkout.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use include_dir::{Dir, DirEntry, include_dir};

use crate::base::UserError;

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/../skills");

/// Each with what it is for.
pub const SKILLS: [(&str, &str); 2] = [
    ("designing-distributed-system-tests", "design a test plan for a distributed system"),
    ("executing-distributed-system-tests", "execute such a plan"),
];
/// Below the home folder.
pub const SHARE: &str = ".local/share/landfall";

pub struct Source {
    /// Where the links lead.
    pub folder: PathBuf,
    /// What to write there, unless it is a checkout's.
    pub files: Vec<(PathBuf, &'static [u8])>,
}

impl Source {
    pub fn choose(home: &Path, checkout: Option<&Path>) -> Result<Self> {
        let (folder, help) = match checkout {
            Some(checkout) => {
                (super::folder(checkout)?.join("skills"), "give a checkout of Landfall")
            }
            None if has_clone(home) => (store(home), "update that clone with `git pull --ff-only`"),
            None => {
                let (folder, mut files) = (store(home), Vec::new());
                collect(&EMBEDDED, &folder, &mut files);
                return Ok(Self { folder, files });
            }
        };
        if !has_clone(home) && super::changes::resolve(&store(home)).starts_with(&folder) {
            let cause = format!("{} is the installed copy, and no checkout", folder.display());
            bail!(UserError::new(cause, "leave --from out"));
        }
        let mut wanted = SKILLS.iter().map(|(name, _)| folder.join(name).join("SKILL.md"));
        if let Some(missing) = wanted.find(|path| !path.is_file()) {
            bail!(UserError::new(format!("there is no {}", missing.display()), help));
        }
        Ok(Self { folder, files: Vec::new() })
    }
}

pub fn store(home: &Path) -> PathBuf {
    home.join(SHARE).join("skills")
}

/// Whether a checkout, or a link into one, is where the copy would go.
pub fn has_clone(home: &Path) -> bool {
    // An unpacked archive has no .git.
    let has = |name: &&str| home.join(SHARE).join(name).symlink_metadata().is_ok();
    [".git", "INSTALL.md"].iter().any(has) || store(home).is_symlink()
}

fn collect(from: &'static Dir, to: &Path, files: &mut Vec<(PathBuf, &'static [u8])>) {
    for entry in from.entries() {
        match entry {
            DirEntry::Dir(folder) => collect(folder, to, files),
            DirEntry::File(file) => files.push((to.join(file.path()), file.contents())),
        }
    }
}
