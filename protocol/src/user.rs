//! The user that a program runs as.

use std::{env, ffi::CString, os::unix::process::CommandExt, path::PathBuf, process::Command};

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, setgid, setgroups, setuid};

use crate::Refusal;

/// A user of this host.
#[derive(Clone, Debug)]
pub struct Account {
    /// The user's id.
    pub uid: u32,
    /// The id of the user's group.
    pub gid: u32,
    groups: Vec<Gid>,
    /// The name and the home folder, if the host lists the user.
    listed: Option<(String, PathBuf)>,
}

impl Account {
    /// From a name, an id, or `UID:GID`. An id need not be listed.
    pub fn named(name: &str) -> Result<Self, Refusal> {
        let unknown = || {
            let help = "give cluster.user the name or the id of one that it has";
            Refusal::bad_request(format!("this host has no user {name:?}"), help)
        };
        let (user, group) = name.split_once(':').map_or((name, None), |(a, b)| (a, Some(b)));
        let id = user.parse().ok().filter(|id| *id != u32::MAX).map(Uid::from_raw);
        let listed = id.map_or_else(|| User::from_name(user), User::from_uid).ok().flatten();
        let uid = listed.as_ref().map(|user| user.uid).or(id).ok_or_else(unknown)?.as_raw();
        let gid = match group {
            Some(number) => number.parse().map_err(|_| unknown())?,
            None => listed.as_ref().map_or(uid, |user| user.gid.as_raw()),
        };
        let of = |user: &User| getgrouplist(&CString::new(&*user.name).ok()?, gid.into()).ok();
        let groups = listed.as_ref().and_then(of).unwrap_or(vec![gid.into()]);
        Ok(Self { uid, gid, groups, listed: listed.map(|user| (user.name, user.dir)) })
    }

    /// Whoever started this process, through sudo or not, in a form that [`Self::named`] takes.
    /// `None` for root.
    pub fn invoker() -> Option<String> {
        if !geteuid().is_root() {
            return Some(geteuid().to_string());
        }
        let user = env::var("SUDO_UID").ok().filter(|id| id != "0")?;
        Some(env::var("SUDO_GID").map_or(user.clone(), |group| format!("{user}:{group}")))
    }

    /// The user's name, or else the id.
    pub fn name(&self) -> String {
        self.listed.as_ref().map_or(self.uid.to_string(), |(name, _)| name.clone())
    }

    /// Has the command run with the user's ids. It takes root, unless they are this process's.
    #[allow(unsafe_code, reason = "`Command::uid` drops the user's other groups, such as docker")]
    pub fn set_ids(&self, command: &mut Command) {
        let (uid, gid, groups) = (self.uid.into(), self.gid.into(), self.groups.clone());
        let change = move || {
            if geteuid() != uid {
                setgroups(&groups)?;
                setgid(gid)?;
                setuid(uid)?;
            }
            Ok(())
        };
        // SAFETY: it makes four system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(change) };
    }

    /// The same, and the command gets the variables of a login.
    pub fn impersonate_in(&self, command: &mut Command) {
        for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "HOME", "USER", "LOGNAME"] {
            command.env_remove(variable);
        }
        if let Some((name, home)) = &self.listed {
            command.env("HOME", home).env("USER", name).env("LOGNAME", name);
        }
        self.set_ids(command);
    }

    /// What to add to an error from starting a program as this user.
    pub fn advice(&self, error: &std::io::Error) -> String {
        if error.kind() != std::io::ErrorKind::PermissionDenied || self.uid == 0 {
            return String::new();
        }
        format!("; let the user {} reach and run it, or set cluster.user", self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_named_by_name_or_by_ids() {
        let ids = |name| Account::named(name).ok().map(|it| (it.name(), it.uid, it.gid));
        assert_eq!([ids("root"), ids("0")], [0; 2].map(|_| Some(("root".into(), 0, 0))));
        assert_eq!(ids("4000123:7"), Some(("4000123".into(), 4_000_123, 7)));
        for name in ["", "no such user", "root:wheel", "4294967295", "-1"] {
            assert_eq!(ids(name), None, "{name}");
        }
    }
}
