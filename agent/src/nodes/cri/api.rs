//! The three calls of the Container Runtime Interface that the agent makes. All of them only read.
//! The messages have the fields of `runtime.v1` that it needs.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use prost::Message;
use tokio::{net::UnixStream, runtime, time::timeout};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A flag for compression, and a length.
const FRAME_HEADER: usize = 5;
const NOT_FOUND: &str = "5";

#[derive(Clone, PartialEq, Message)]
pub struct Sandbox {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, required, tag = 2)]
    pub metadata: SandboxMetadata,
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(int64, tag = 4)]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = 5)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SandboxMetadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub uid: String,
    #[prost(string, tag = 3)]
    pub namespace: String,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, required, tag = 3)]
    pub metadata: ContainerMetadata,
    #[prost(int32, tag = 6)]
    pub state: i32,
    #[prost(btree_map = "string, string", tag = 9)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct ContainerMetadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(uint32, tag = 2)]
    pub attempt: u32,
}

#[derive(Message)]
pub struct Details {
    #[prost(message, required, tag = 1)]
    pub status: ContainerStatus,
    /// Under `info`, containerd and CRI-O both have JSON with a `pid`.
    #[prost(btree_map = "string, string", tag = 2)]
    pub verbose: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct ContainerStatus {
    #[prost(int32, tag = 3)]
    pub state: i32,
    #[prost(int64, tag = 5)]
    pub started_at: i64,
    #[prost(int32, tag = 7)]
    pub exit_code: i32,
    #[prost(message, repeated, tag = 14)]
    pub mounts: Vec<Mount>,
}

#[derive(Message)]
pub struct Mount {
    #[prost(string, tag = 1)]
    pub container_path: String,
    #[prost(string, tag = 2)]
    pub host_path: String,
}

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Sandbox>,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = 1)]
    items: Vec<Container>,
}

#[derive(Message)]
struct ListRequest {
    #[prost(message, required, tag = 1)]
    filter: Filter,
}

#[derive(Message)]
struct Filter {
    #[prost(string, tag = 3)]
    sandbox: String,
}

#[derive(Message)]
struct StatusRequest {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(bool, tag = 2)]
    verbose: bool,
}

pub const RUNNING: i32 = 1;
pub const EXITED: i32 = 2;
const READY: i32 = 0;

/// A sandbox is what a pod's containers share, such as their network.
pub fn ready_sandboxes(socket: &Path) -> Result<Vec<Sandbox>> {
    let listed: Sandboxes = call(socket, "ListPodSandbox", &())?.unwrap_or_default();
    Ok(listed.items.into_iter().filter(|sandbox| sandbox.state == READY).collect())
}

pub fn containers(socket: &Path, sandbox: &Sandbox) -> Result<Vec<Container>> {
    let request = ListRequest { filter: Filter { sandbox: sandbox.id.clone() } };
    Ok(call::<Containers>(socket, "ListContainers", &request)?.unwrap_or_default().items)
}

/// `None` if it has been removed.
pub fn details(socket: &Path, container: &Container) -> Result<Option<Details>> {
    call(socket, "ContainerStatus", &StatusRequest { id: container.id.clone(), verbose: true })
}

fn call<T: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
) -> Result<Option<T>> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async {
        timeout(TIMEOUT, exchange(socket, method, request.encode_to_vec())).await?
    });
    let failed = || format!("the container runtime on {} failed {method}", socket.display());
    let decode = |frame: Vec<u8>| T::decode(frame.get(FRAME_HEADER..).unwrap_or_default());
    answer.with_context(failed)?.map(decode).transpose().with_context(failed)
}

/// One call of gRPC, on a connection of its own, so that a restart of the runtime does no harm.
async fn exchange(socket: &Path, method: &str, request: Vec<u8>) -> Result<Option<Vec<u8>>> {
    let (mut client, connection) =
        h2::client::handshake(UnixStream::connect(socket).await?).await?;
    tokio::spawn(connection);
    let head = http::Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (response, mut upload) = client.send_request(head.body(())?, false)?;
    let length = u32::try_from(request.len())?.to_be_bytes();
    upload.send_data([&[0], &length[..], &request].concat().into(), true)?;

    let ((head, mut body), mut frame) = (response.await?.into_parts(), Vec::new());
    while let Some(piece) = body.data().await.transpose()? {
        body.flow_control().release_capacity(piece.len())?;
        frame.extend(piece);
    }
    // An error comes without a body, and so without trailers.
    let fields = body.trailers().await?.unwrap_or(head.headers);
    let field = |name| fields.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match field("grpc-status") {
        "0" => Ok(Some(frame)),
        NOT_FOUND => Ok(None),
        code => bail!("status {code}: {}", field("grpc-message")),
    }
}
