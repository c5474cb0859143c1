//! `landfall skills`, in home folders of the tests' own.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::{Finished, LANDFALL, Running, assert_refused};

const SKILLS: [&str; 2] =
    ["designing-distributed-system-tests", "executing-distributed-system-tests"];
const SHARE: &str = ".local/share/landfall";
const FILE: &str = ".local/share/landfall/skills/designing-distributed-system-tests/SKILL.md";
const LINK: &str = ".claude/skills/designing-distributed-system-tests";
const RECORD: &str = ".local/state/landfall/skills.json";
const START: &str = "<!-- landfall:start -->";
const END: &str = "<!-- landfall:end -->";

struct Home(TempDir);

/// Each file's contents and each link's target. A folder has neither.
type Tree = BTreeMap<PathBuf, (Option<Vec<u8>>, Option<PathBuf>)>;

fn tree(root: &Path) -> Tree {
    let (mut found, mut folders) = (Tree::new(), vec![root.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(root).unwrap().into();
            found.insert(name, (fs::read(&path).ok(), fs::read_link(&path).ok()));
            folders.extend((path.is_dir() && !path.is_symlink()).then_some(path));
        }
    }
    found
}

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn place(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn tree(&self) -> Tree {
        tree(self.0.path())
    }

    fn checkout(&self, folder: &str) {
        self.write(&format!("{folder}/.git/HEAD"), "");
        for name in SKILLS {
            self.write(&format!("{folder}/skills/{name}/SKILL.md"), "the checkout's");
        }
    }

    fn try_to(&self, words: &str) -> Finished {
        let mut command = Command::new(LANDFALL);
        command.current_dir(&self.0).env("HOME", self.0.path()).env_remove("SUDO_UID");
        Running::start(command.args(["skills", "--json"]).args(words.split(' '))).finish()
    }

    #[track_caller]
    fn skills(&self, words: &str) -> Value {
        let run = self.try_to(words);
        assert_eq!(run.code, Some(0), "{run:?}");
        run.json()
    }

    #[track_caller]
    fn assert_stopped_by(&self, cause: &str, advice: &str) {
        let before = self.tree();
        assert_refused(&self.try_to("install"), cause, advice);
        assert!(self.tree() == before, "it changed something despite {cause}");
    }
}

#[test]
fn install_gives_each_agent_the_skills_once_and_uninstall_leaves_nothing() {
    let home = Home::new();
    assert_eq!(home.skills("install")["version"], env!("CARGO_PKG_VERSION"));
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("../skills");
    for name in SKILLS {
        for agent in [".claude", ".agents"] {
            assert!(
                tree(&home.path(&format!("{agent}/skills/{name}"))) == tree(&shipped.join(name))
            );
        }
        assert!(home.read("AGENTS.md").contains(&format!("~/{SHARE}/skills/{name}/SKILL.md")));
    }
    let installed = home.tree();
    assert_eq!(home.skills("install")["changed"], json!([]));
    fs::remove_file(home.path(FILE)).unwrap();
    assert_eq!(
        home.skills("install")["changed"],
        json!([{ "path": home.path(FILE), "action": "created" }])
    );
    assert!(home.tree() == installed);
    for _ in 0..2 {
        assert_eq!(home.skills("uninstall")["kept"], json!([]));
        assert_eq!(home.tree(), Tree::new());
    }
}

#[test]
fn an_update_replaces_and_removes_an_older_releases_files() {
    let (home, obsolete) = (Home::new(), &FILE.replace("SKILL.md", "obsolete.md"));
    home.skills("install");
    let (installed, mut record) = (home.tree(), home.read(RECORD).parse::<Value>().unwrap());
    for name in [FILE, obsolete] {
        home.write(name, "older");
        record["files"][home.path(name).to_str().unwrap()] =
            hex::encode(Sha256::digest("older")).into();
    }
    home.write(RECORD, record.to_string());
    home.skills("install");
    assert!(home.tree() == installed);
}

#[test]
fn agents_md_comes_back_byte_for_byte() {
    let originals: [&[u8]; 7] = [
        b"",
        b"a\n",
        b"a\n\n",
        b"a\r\nb",
        b"\xef\xbb\xbf",
        b"\xef\xbb\xbfa\r\n",
        b"caf\xe9 <!-- landfall:end -->",
    ];
    let home = Home::new();
    home.checkout("checkout");
    symlink("dotfiles/agents", home.path("AGENTS.md")).unwrap();
    for original in originals {
        home.write("dotfiles/agents", original);
        fs::set_permissions(home.path("AGENTS.md"), Permissions::from_mode(0o600)).unwrap();
        let before = home.tree();
        home.skills("install --from checkout");
        let file = fs::read(home.path("dotfiles/agents")).unwrap();
        let text = String::from_utf8_lossy(&file);
        assert!(file.starts_with(original) && text.matches(START).count() == 1, "{text}");
        let crlf = if original.contains(&b'\r') { text.matches('\n').count() } else { 0 };
        assert_eq!(text.matches("\r\n").count(), crlf);
        home.skills("uninstall");
        assert_eq!(home.tree(), before);
        assert_eq!(home.path("AGENTS.md").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    home.write("AGENTS.md", "before");
    home.skills("install --from checkout");
    home.write("AGENTS.md", (home.read("AGENTS.md") + "after\n").replace('\n', "\r\n"));
    home.skills("uninstall");
    assert_eq!(home.read("AGENTS.md"), "before\r\nafter\r\n");
}

#[test]
fn edits_stop_an_install_and_outlive_an_uninstall() {
    let (home, notes) = (Home::new(), &FILE.replace("SKILL.md", "notes.md"));
    home.skills("install");
    let agents = home.read("AGENTS.md").replace(END, &format!("mine\n{END}"));
    for (name, text) in [(FILE, "mine"), (notes, "mine"), ("AGENTS.md", &agents)] {
        home.write(name, text);
    }
    fs::remove_file(home.path(LINK)).unwrap();
    home.assert_stopped_by("SKILL.md was edited", "move those");
    home.assert_stopped_by("AGENTS.md was edited inside the block", "out of the block");
    symlink("elsewhere", home.path(LINK)).unwrap();

    assert_eq!(home.skills("uninstall")["kept"].as_array().unwrap().len(), 3);
    assert_eq!([FILE, notes, "AGENTS.md"].map(|name| home.read(name)), ["mine", "mine", &agents]);
    assert!(home.path(LINK).is_symlink() && !home.path(".agents").exists());
}

#[test]
fn what_is_not_landfalls_stops_an_install() {
    for (name, contents, cause) in [
        (FILE, "mine".to_owned(), "SKILL.md is not Landfall's"),
        (&format!("{LINK}/SKILL.md"), "mine".into(), "system-tests is not Landfall's"),
        ("AGENTS.md", format!("{START}\nmine\n{END}\n"), "a block that is not Landfall's"),
        ("AGENTS.md", format!("a\n{START}\n"), "not one pair, on line 2"),
        ("AGENTS.md", format!("{END}\n{START}\n"), "not one pair"),
        ("AGENTS.md", format!("{START}\n{END}\n").repeat(2), "not one pair"),
        ("AGENTS.md", "a\0".into(), "is not UTF-8"),
        (RECORD, "{".into(), "is damaged"),
        // Found only once the files have been written.
        (".claude", "a file".into(), "nothing was changed"),
    ] {
        let home = Home::new();
        home.write(name, contents);
        home.assert_stopped_by(cause, "");
    }
    for (link, target, cause) in [
        ("AGENTS.md", "absent", "is a link to nothing"),
        (LINK, "absent", "is not Landfall's"),
        (FILE.trim_end_matches("/SKILL.md"), "", "is behind a link of yours"),
    ] {
        let home = Home::new();
        symlink(home.path(target), home.place(link)).unwrap();
        home.assert_stopped_by(cause, "");
    }
}

#[test]
fn a_checkout_takes_the_copys_place_in_every_link_and_block() {
    let home = Home::new();
    home.checkout("checkout");
    home.write("project/AGENTS.md", "ours\n");
    fs::create_dir_all(home.path(".claude/skills")).unwrap();
    symlink("../.claude/skills", home.place(".agents/skills")).unwrap();
    let before = home.tree();
    assert_refused(&home.try_to("install --from project"), "there is no", "a checkout");
    home.skills("install --project project");
    assert!(!home.path("AGENTS.md").exists());
    assert_refused(&home.try_to(&format!("install --from {SHARE}")), "installed copy", "--from");
    home.skills("install --from checkout");
    assert_eq!(home.read(&format!("{LINK}/SKILL.md")), "the checkout's");
    assert!(home.read("project/AGENTS.md").contains("~/checkout/skills/"));
    assert!(!home.path(SHARE).exists());
    home.skills("uninstall");
    assert_eq!(home.tree(), before);
}

#[test]
fn a_clone_and_what_was_made_by_hand_stay_as_they_are() {
    let home = Home::new();
    home.checkout(SHARE);
    symlink(home.path(FILE).parent().unwrap(), home.place(LINK)).unwrap();
    home.write("AGENTS.md", format!("{START}\nby hand\n{END}\n"));
    let (before, clone) = (home.tree(), tree(&home.path(SHARE)));
    let installed = home.skills("install");
    assert_eq!(["changed", "kept"].map(|list| installed[list].as_array().unwrap().len()), [3, 2]);
    assert_eq!(tree(&home.path(SHARE)), clone);
    home.skills("uninstall");
    assert_eq!(home.tree(), before);

    // A clone that has replaced the copy has the very files that are on record.
    for sign in [".git/HEAD", "INSTALL.md"] {
        let home = Home::new();
        home.skills("install");
        home.write(&format!("{SHARE}/{sign}"), "");
        let clone = tree(&home.path(SHARE));
        home.skills("uninstall");
        assert!(tree(&home.path(SHARE)) == clone && !home.path(LINK).is_symlink());
    }
}
