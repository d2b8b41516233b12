//! The fast path of puts, gets and accumulates: bytes side by side, a mapped target, and valid
//! arguments. Each function either does all of its call or nothing.

use super::Window;
use super::action::{Action, MAX_ELEMENT_BYTES};
use super::control::Control;
use crate::datatype::Named;
use crate::kernel::Builtin;
use kernel_sim::memory::{Sink, Source};

/// A rank, and a displacement in its units.
pub type Place = (usize, isize);

impl Window {
    #[inline(always)]
    fn mapped(&self, (rank, displacement): Place, len: usize) -> Option<(Sink<'_>, &Control)> {
        let member = self.members.get(rank)?;
        let (memory, control) = (member.memory.as_ref()?.sink(), member.control.as_ref()?);
        let offset = usize::try_from(displacement)
            .ok()?
            .checked_mul(member.unit)?;
        let is_inside = offset.checked_add(len)? <= memory.source().len();
        if !is_inside || !self.epochs.admits(member) {
            return None;
        }
        Some((memory.part(offset, len), control))
    }

    /// A quicker [`put`](Self::put).
    #[inline(always)]
    pub fn try_put(&self, origin: Source, place: Place) -> Option<()> {
        self.mapped(place, origin.len())?.0.copy_from(origin);
        Some(())
    }

    /// A quicker [`get`](Self::get).
    #[inline(always)]
    pub fn try_get(&self, origin: Sink, place: Place) -> Option<()> {
        origin.copy_from(self.mapped(place, origin.source().len())?.0.source());
        Some(())
    }

    /// A quicker [`accumulate`](Self::accumulate) of `element`s that have no padding.
    #[inline(always)]
    pub fn try_update(
        &self,
        (op, element): (Builtin, Named),
        operand: Source,
        result: Option<Sink>,
        place: Place,
    ) -> Option<()> {
        let action = Action::new(Some(op), element, result.is_some()).ok()?;
        self.try_apply(action, operand, result, place)
    }

    /// A quicker [`compare_and_swap`](Self::compare_and_swap) of the new value and the expected one.
    #[inline(always)]
    pub fn try_swap(
        &self,
        element: Named,
        values: [Source; 2],
        result: Sink,
        place: Place,
    ) -> Option<()> {
        let (action, mut operand) = (
            Action::new(None, element, true).ok()?,
            [0; 2 * MAX_ELEMENT_BYTES],
        );
        let len = result.source().len();
        values[0].copy_to(&mut operand[..len]);
        values[1].copy_to(&mut operand[len..][..len]);
        self.try_apply(action, operand[..2 * len].into(), Some(result), place)
    }

    #[inline(always)]
    fn try_apply(
        &self,
        action: Action,
        operand: Source,
        result: Option<Sink>,
        place: Place,
    ) -> Option<()> {
        let len = result.map_or(operand.len(), |it| it.source().len());
        let (theirs, control) = self.mapped(place, len)?;
        let _guard = control.try_guard(self.comm.rank)?;
        if let Some(result) = result {
            result.copy_from(theirs.source());
        }
        action.apply(theirs, operand);
        Some(())
    }
}
