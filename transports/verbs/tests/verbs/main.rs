//! What needs a verbs card or `verbs.h`. `tests/system/verbs.sh` runs these, one at a time.

mod card;
mod costs;
mod events;
mod faults;
mod layout;
mod support;
