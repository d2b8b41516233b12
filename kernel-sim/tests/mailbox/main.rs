//! The conformance suite, on the example transport and on flawed forms of it.

#[path = "../../examples/mailbox/transport.rs"]
mod example;
mod flawed;

kernel_sim::conformance_tests!(example::Mailboxes::ports);
