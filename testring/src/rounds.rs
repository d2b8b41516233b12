//! The measuring loop, and the check of what lands in the slots.
//!
//! The receiver holds the stopwatch, so it stops only when the data has arrived.

use crate::failure::{Corruption, Failure};
use crate::meter::{Measured, Meter};
use crate::plan::Plan;
use dev_mpi::Slot;

/// A ring of slots to one peer: inside this process, or behind a device file.
pub trait Slots {
    /// Arms the slots for `round`, and runs one `'g'`.
    async fn go(&mut self, round: u64) -> Result<(), Failure>;

    /// A slot and its bytes after a round, if the slots receive data that can be checked.
    fn landed(&self, index: usize) -> Option<(&Slot, &[u8])>;
}

pub async fn warm_up(slots: &mut impl Slots, plan: &Plan) -> Result<(), Failure> {
    for round in 0..plan.warm_up {
        slots.go(round).await?;
        check(slots, plan, round, plan.check)?;
    }
    Ok(())
}

/// Runs the rounds after the warm-up, on a `meter` that has been started.
pub async fn time(
    slots: &mut impl Slots,
    plan: &Plan,
    mut meter: Meter,
) -> Result<Measured, Failure> {
    let mut round = plan.warm_up;
    loop {
        slots.go(round).await?;
        check(slots, plan, round, plan.check)?;
        if meter.end_round() {
            check(slots, plan, round, true)?;
            return Ok(meter.finish());
        }
        round += 1;
    }
}

/// Checks every byte of `round` if `whole`, and otherwise the stamps.
fn check(slots: &impl Slots, plan: &Plan, round: u64, whole: bool) -> Result<(), Corruption> {
    let landed = (0..plan.nring).map_while(|index| slots.landed(index));
    for (index, (slot, bytes)) in landed.enumerate() {
        let number = plan.message(round, index);
        let checked: Result<(), Failure> = match (slot.bytes == plan.size as u64, whole) {
            (false, _) => Err(format!("offset {}: the message ends there", slot.bytes).into()),
            (true, true) => plan.pattern.check(number, bytes).map_err(Into::into),
            (true, false) => plan.pattern.check_stamps(number, bytes).map_err(Into::into),
        };
        checked.map_err(|damage| match round.checked_sub(plan.warm_up) {
            Some(timed) => Corruption(format!(
                "corrupt data in round {timed}, slot {index}, {damage}"
            )),
            None => Corruption(format!(
                "corrupt data in warm-up round {round}, slot {index}, {damage}"
            )),
        })?;
    }
    Ok(())
}
