//! The cluster's one key and its users, all made anew for each cluster.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use xshell::{Shell, cmd};

use super::{control_plane, node};

/// The user who has only what the chart gives to testers.
pub const TESTER: &str = "tester";

pub struct Credentials {
    /// Serves the API server and the kubelet, and signs the tokens of service accounts.
    pub key: PathBuf,
    pub certificate: PathBuf,
    /// The API server's list of users.
    pub tokens: PathBuf,
    /// A kubeconfig, which the cluster's own parts use too.
    pub admin: PathBuf,
    /// A kubeconfig.
    pub tester: PathBuf,
}

impl Credentials {
    /// The kubeconfigs go in `public`. They are of no use outside the cluster's network namespace.
    pub fn make(shell: &Shell, private: &Path, public: &Path) -> Result<Self> {
        let (key, certificate) = (private.join("key.pem"), private.join("certificate.pem"));
        let names = format!("subjectAltName=IP:{},IP:{}", control_plane::ADDRESS, node::ADDRESS);
        cmd!(shell, "openssl ecparam -genkey -name prime256v1 -noout -out {key}").quiet().run()?;
        cmd!(
            shell,
            "openssl req -x509 -key {key} -subj /CN=test -addext {names} -out {certificate}"
        )
        .quiet()
        .run()?;
        let authority = cmd!(shell, "openssl base64 -A -in {certificate}").read()?;

        let mut users = String::new();
        let mut add_user = |name: &str, group: &str| -> Result<PathBuf> {
            let token = cmd!(shell, "openssl rand -hex 16").read()?;
            users += &format!("{token},{name},{name},{group}\n");
            let server = format!("https://{}:6443", control_plane::ADDRESS);
            let cluster = json!({"server": server, "certificate-authority-data": authority});
            let kubeconfig = json!({
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": name, "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
                "current-context": "test",
            });
            let path = public.join(format!("{name}.kubeconfig"));
            shell.write_file(&path, format!("{kubeconfig:#}\n"))?;
            Ok(path)
        };
        let (admin, tester) = (add_user("admin", "system:masters")?, add_user(TESTER, "users")?);
        let tokens = private.join("tokens.csv");
        shell.write_file(&tokens, users)?;
        Ok(Self { key, certificate, tokens, admin, tester })
    }
}
