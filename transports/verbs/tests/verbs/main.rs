//! What needs a verbs card or `verbs.h`. They run one at a time: `tests/system/verbs.sh` has
//! Soft-RoCE, and `tests/system/verbs_cards.sh` the stand-in.

mod card;
mod costs;
mod counted;
mod events;
mod faults;
mod layout;
mod remapping;
mod stand_in;
mod striping;
mod support;
