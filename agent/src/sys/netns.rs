//! Network namespaces, held by descriptor. A namespace that the agent makes has no name and no
//! mount, so it vanishes with its last user, however the agent ends.

use std::{
    fs::{self, File},
    net::IpAddr,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{
            fs::{MetadataExt, OpenOptionsExt},
            net::UnixDatagram,
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::Refusal;
use nix::{
    ifaddrs::getifaddrs,
    net::if_::if_nametoindex,
    sched::{CloneFlags, setns, unshare},
    sys::statfs::{NSFS_MAGIC, fstatfs},
};

use super::{socket::namespace_cookie, worker::on_new_thread};

#[derive(Clone)]
pub struct Netns {
    file: Arc<File>,
    /// Where it was found, if it outlives the agent.
    origin: Option<PathBuf>,
}

impl Netns {
    pub fn create() -> Result<Self> {
        let file = on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        Ok(Self { file: Arc::new(file), origin: None })
    }

    /// The agent's namespace.
    pub fn own() -> Result<Self> {
        Self::open("/proc/self/ns/net".as_ref())
    }

    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |why: String| {
            let cause = format!("{} is not a network namespace: {why}", path.display());
            Refusal::bad_request(cause, "give a name from `ip netns list`, or /proc/PID/ns/net")
        };
        // Without the flag, a path to a FIFO would block for ever.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = Arc::new(opened.map_err(|error| refuse(error.to_string()))?);
        if !is_network_namespace(&file) {
            bail!(refuse("it is some other kind of file".into()));
        }
        Ok(Self { file, origin: Some(path.into()) })
    }

    /// The namespace with this inode: at `path`, or wherever else a name or a process keeps it.
    pub fn find(path: &Path, inode: u64) -> Option<Self> {
        let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
        let named = entries("/run/netns").map(|entry| entry.path());
        let of_processes = entries("/proc").map(|entry| entry.path().join("ns/net"));
        let paths = [path.to_owned()].into_iter().chain(named).chain(of_processes);
        let mut found = paths.filter_map(|path| Self::open(&path).ok());
        found.find(|netns| netns.inode().is_ok_and(|other| other == inode))
    }

    /// What the kernel programs know the namespace by.
    pub fn cookie(&self) -> Result<u64> {
        Ok(namespace_cookie(&self.enter(|| Ok(UnixDatagram::unbound()?))?)?)
    }

    pub fn origin(&self) -> Option<&Path> {
        self.origin.as_deref()
    }

    /// A path that another process on this host can open while the agent holds the namespace.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into()
    }

    pub fn inode(&self) -> Result<u64> {
        Ok(self.file.metadata()?.ino())
    }

    pub fn holds(&self, pid: u32) -> bool {
        let theirs = fs::metadata(format!("/proc/{pid}/ns/net"));
        theirs.is_ok_and(|theirs| self.inode().is_ok_and(|ours| ours == theirs.ino()))
    }

    /// The addresses at which other namespaces and hosts can reach it.
    pub fn addresses(&self) -> Result<Vec<IpAddr>> {
        let mut addresses = Vec::new();
        for found in
            self.enter(|| Ok(getifaddrs()?.filter_map(|one| one.address).collect::<Vec<_>>()))?
        {
            addresses.extend(found.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip())));
            addresses.extend(found.as_sockaddr_in6().map(|v6| IpAddr::from(v6.ip())));
        }
        addresses.retain(|address| !address.is_loopback());
        Ok(addresses)
    }

    pub fn interface_index(&self, name: &str) -> Result<u32> {
        self.enter(|| if_nametoindex(name).with_context(|| format!("no interface {name}")))
    }

    /// Runs `work` inside the namespace, on a thread that ends with it.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            setns(self, CloneFlags::CLONE_NEWNET).context("cannot enter the namespace")?;
            work()
        })
    }
}

impl PartialEq for Netns {
    fn eq(&self, other: &Self) -> bool {
        self.inode().is_ok_and(|ours| other.inode().is_ok_and(|theirs| ours == theirs))
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[expect(unsafe_code, reason = "no crate in use wraps this request")]
fn is_network_namespace(file: &File) -> bool {
    fstatfs(file).is_ok_and(|found| found.filesystem_type() == NSFS_MAGIC)
        // SAFETY: on a namespace file, the request takes no argument.
        && unsafe { libc::ioctl(file.as_raw_fd(), libc::NS_GET_NSTYPE) } == libc::CLONE_NEWNET
}
