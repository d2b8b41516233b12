//! The driver, on the transport that `DEVMPI_TRANSPORT` names.

mod commands;
mod feed;
mod load;
#[path = "../../../kernel-sim/examples/mailbox/transport.rs"]
mod mailbox;
mod matching;
mod memory;
#[path = "../model/mod.rs"]
mod model;
mod peer_exit;
mod processes;
mod requests;
mod shm;
mod slots;
mod support;
