//! Serves controllers: the socket, admission, the audit log, and each connection's requests.

mod admission;
mod audit;
mod bridge;
mod confinement;
mod frame_reader;
mod registry;
mod serve;
mod server;
mod session;
mod socket;
mod timed_stream;

pub use self::{
    bridge::bridge,
    registry::{run_helper, undo_kinds},
    serve::{serve, serve_stdio},
};
