//! Counting the basic elements in a packed stream. Few programs ask, so a datatype keeps no list of
//! them: its recipe has their order.

use super::Datatype;
use super::recipe::Recipe;

const BYTES: usize = 0;
const ELEMENTS: usize = 1;

impl Datatype {
    /// How many basic elements `bytes` hold, if they hold whole ones.
    pub fn elements_in(&self, bytes: u64) -> Option<u64> {
        self.convert(bytes, BYTES)
    }

    /// The bytes that so many basic elements take.
    pub fn bytes_in(&self, elements: u64) -> Option<u64> {
        self.convert(elements, ELEMENTS)
    }

    /// The length of one, in each unit.
    fn lengths(&self) -> [u64; 2] {
        [self.form.size() as u64, self.form.elements as u64]
    }

    /// Turns an amount of `unit` into the other unit, unless that splits an element.
    fn convert(&self, amount: u64, unit: usize) -> Option<u64> {
        let (lengths, other) = (self.lengths(), 1 - unit);
        let Some(count) = amount.checked_div(lengths[unit]) else {
            return Some(amount);
        };
        let (whole, mut rest) = (count.checked_mul(lengths[other])?, amount % lengths[unit]);
        let more = match self.recipe.parts() {
            _ if rest == 0 => 0,
            members if let Recipe::Struct { lens, .. } = self.recipe() => {
                let blocks = std::iter::zip(members, lens.iter());
                let converted = blocks.map(|(member, len)| {
                    let part = rest.min(member.lengths()[unit] * len as u64);
                    rest -= part;
                    member.convert(part, unit)
                });
                converted.sum::<Option<u64>>()?
            }
            [old, ..] => old.convert(rest, unit)?,
            // A predefined datatype has one element, or two if it is a pair.
            [] => {
                let first = [self.form.first_size as u64, 1];
                (rest == first[unit]).then_some(first[other])?
            }
        };
        whole.checked_add(more)
    }
}
