//! The tree that broadcasts go down and reductions come up.

use super::Team;

/// How many subtrees make up a subtree, as a power of two.
#[derive(Clone, Copy)]
pub enum Radix {
    Narrow = 2,
    Wide = 3,
    /// One level for all the ranks of a group.
    Flat = crate::board::MAX_RANKS.ilog2() as isize,
}

/// A rank's place in a k-nomial tree. Counted from the root, every subtree is a stretch of ranks
/// that begins with its own root, so a reduction keeps the ranks' order.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    team: &'a Team,
    /// This rank, counted from the root.
    place: usize,
    /// The bits in each digit of a place.
    bits: usize,
    /// The levels below this rank: how many of the last digits of `place` are zero.
    depth: usize,
}

impl<'a> Tree<'a> {
    #[inline(always)]
    pub fn new(team: &'a Team, root: usize, radix: Radix) -> Self {
        let mut tree = Self {
            team,
            place: team.below(root),
            bits: radix as usize,
            depth: 0,
        };
        while tree.span(tree.depth) < team.size && tree.climb() == 0 {
            tree.depth += 1;
        }
        tree
    }

    /// The most ranks in a subtree of `depth` levels.
    #[inline(always)]
    fn span(self, depth: usize) -> usize {
        1 << (depth * self.bits)
    }

    /// The distance to the root of the subtree that has one more level.
    #[inline(always)]
    fn climb(self) -> usize {
        self.place & (self.span(self.depth + 1) - 1)
    }

    #[inline(always)]
    pub fn parent(self) -> Option<usize> {
        (self.place != 0).then(|| self.team.below(self.climb()))
    }

    /// The ranks in this one's subtree.
    #[inline(always)]
    pub fn size(self) -> usize {
        self.span(self.depth).min(self.team.size - self.place)
    }

    /// The children of each level, each with the size of its subtree. The nearest come first.
    #[inline(always)]
    pub fn levels(self) -> impl DoubleEndedIterator<Item = impl Iterator<Item = (usize, usize)>> {
        (0..self.depth).map(move |level| {
            let (span, size) = (self.span(level), self.size());
            let distances = (1..self.span(1)).map(move |digit| digit * span);
            (distances.take_while(move |&distance| distance < size))
                .map(move |distance| (self.team.above(distance), span.min(size - distance)))
        })
    }

    #[inline(always)]
    pub fn children(self) -> impl Iterator<Item = (usize, usize)> {
        self.levels().flatten()
    }
}
