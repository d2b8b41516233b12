//! The tests that every [`Transport`](crate::transport::Transport) must pass.
//!
//! Give [`conformance_tests!`](crate::conformance_tests) a function that opens the ports of a job
//! of any size, in rank order, and it writes one `#[test]` for each of the [`behaviours`]:
//!
//! ```
//! use kernel_sim::transport::torus::{Parameters, Torus};
//!
//! kernel_sim::conformance_tests!(|size| {
//!     let ring = size.to_string().parse().unwrap();
//!     Torus::new(ring, Parameters::BLUE_GENE_P, 0).1
//! });
//! ```
//!
//! One thread polls all the ports in turn, so a transport may run in virtual time. Only a drop
//! runs on a second thread, since it may linger until its peers have read. The suite gives up
//! after a minute in which nothing that it waits for has happened.

pub mod behaviours;
mod group;
mod ledger;
mod payloads;

use crate::Port;

/// Opens every port of a job of the given size, in rank order.
pub type Open<'a> = &'a dyn Fn(u32) -> Vec<Port>;

/// Runs one behaviour, and panics if the transport lacks it.
pub type Behaviour = fn(Open);

/// Makes the two ways to run the suite from one list.
macro_rules! suite {
    ($($behaviour:ident)+) => {
        /// Every behaviour by name, for a machine that has no test harness.
        pub const ALL: &[(&str, Behaviour)] = &[$((stringify!($behaviour), behaviours::$behaviour)),+];

        /// Writes one `#[test]` for each behaviour of the [`conformance`](crate::conformance) suite.
        #[macro_export]
        macro_rules! conformance_tests {
            ($open:expr) => {$(
                #[test]
                fn $behaviour() {
                    $crate::conformance::behaviours::$behaviour(&$open);
                }
            )+};
        }
    };
}

suite! {
    a_transport_describes_itself
    messages_of_every_size_arrive_whole
    messages_and_offers_keep_their_order
    a_receiver_may_take_one_message_a_poll
    a_full_queue_pair_refuses_and_drops_nothing
    every_rank_may_connect_to_every_other_at_once
    a_peer_that_does_not_poll_holds_up_nobody_else
    every_kind_of_source_reaches_every_kind_of_sink
    a_pull_may_take_the_front_of_an_offer_or_nothing
    offers_may_be_pulled_in_any_order
    large_transfers_cross_in_both_directions
    unpulled_offers_stay_open_and_hold_up_nothing
    puts_gets_and_atomics_reach_only_what_is_exposed
    a_faulting_source_fails_both_sides
    a_faulting_sink_fails_only_the_pull
    a_dropped_port_delivers_what_it_accepted
    a_port_dropped_before_its_peer_polled_delivers_too
    losing_a_peer_ends_its_transfers_first
    a_peer_that_left_before_any_contact_is_lost
    losing_one_peer_leaves_the_others
    an_idle_port_can_sleep
    a_sleeper_wakes_for_arrivals_and_transfers
    a_sleeper_wakes_for_room
    a_sleeper_wakes_for_a_loss
}
