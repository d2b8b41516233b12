//! The constructors of datatypes.

use super::Datatype;
use super::form::{Form, too_large};
use super::named::{Named, TypeClass};
use crate::error::Result;
use std::rc::Rc;

type Old = Rc<Datatype>;

/// The call that makes a datatype, with its arguments as they were given.
#[expect(missing_docs, reason = "the fields are the standard's arguments")]
#[derive(Clone)]
pub enum Recipe {
    /// It is predefined.
    Named(Named),
    /// `MPI_Type_create_f90_real` and its like. It is predefined too, and stands for `name`.
    Kind {
        class: TypeClass,
        precision: i32,
        range: i32,
        name: Named,
    },
    /// `MPI_Type_dup`.
    Dup(Old),
    /// `MPI_Type_contiguous`.
    Contiguous { count: i64, old: Old },
    /// `MPI_Type_vector` and `MPI_Type_create_hvector`.
    Vector {
        count: i64,
        len: i64,
        stride: i64,
        unit: Unit,
        old: Old,
    },
    /// `MPI_Type_indexed` and `MPI_Type_create_hindexed`.
    Indexed {
        lens: Numbers,
        at: Numbers,
        unit: Unit,
        old: Old,
    },
    /// `MPI_Type_create_indexed_block` and `MPI_Type_create_hindexed_block`.
    IndexedBlock {
        len: i64,
        at: Numbers,
        unit: Unit,
        old: Old,
    },
    /// `MPI_Type_create_struct`.
    Struct {
        lens: Numbers,
        at: Numbers,
        members: Vec<Old>,
    },
    /// `MPI_Type_create_subarray`.
    Subarray {
        sizes: Numbers,
        lens: Numbers,
        starts: Numbers,
        order: Order,
        old: Old,
    },
    /// `MPI_Type_create_darray`. Each dimension is dealt out to its number of `processes`.
    Darray {
        size: i32,
        rank: i32,
        sizes: Numbers,
        ways: Vec<Distribution>,
        processes: Vec<i32>,
        order: Order,
        old: Old,
    },
    /// `MPI_Type_create_resized`.
    Resized { lower: i64, extent: i64, old: Old },
}

/// What a stride or displacement counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Extents of the old datatype.
    Elements,
    /// Bytes.
    Bytes,
}

/// The order of an array's dimensions.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// The last varies fastest.
    C,
    /// The first varies fastest.
    Fortran,
}

/// How one dimension is dealt out, with the length of a block unless that is the default.
#[derive(Clone, Copy, PartialEq)]
pub enum Distribution {
    /// One block each.
    Block(Option<i32>),
    /// Round and round.
    Cyclic(Option<i32>),
    /// Not at all. The length is ignored.
    Whole(Option<i32>),
}

/// An array argument. There may be millions of numbers, so narrow ones stay so.
#[derive(Clone)]
pub enum Numbers {
    /// Four bytes each.
    Narrow(Vec<i32>),
    /// Eight bytes each.
    Wide(Vec<i64>),
}

impl From<Vec<i32>> for Numbers {
    fn from(numbers: Vec<i32>) -> Self {
        Self::Narrow(numbers)
    }
}

impl From<Vec<i64>> for Numbers {
    fn from(numbers: Vec<i64>) -> Self {
        Self::Wide(numbers)
    }
}

impl Numbers {
    /// How many there are.
    #[expect(clippy::len_without_is_empty, reason = "nobody asks")]
    pub fn len(&self) -> usize {
        match self {
            Self::Narrow(numbers) => numbers.len(),
            Self::Wide(numbers) => numbers.len(),
        }
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = i64> + ExactSizeIterator + Clone {
        (0..self.len()).map(move |index| match self {
            Self::Narrow(numbers) => numbers[index].into(),
            Self::Wide(numbers) => numbers[index],
        })
    }
}

/// The datatypes that a recipe is made of, as a slice of either kind.
macro_rules! parts {
    ($recipe:expr, $one:path) => {
        match $recipe {
            Self::Named(_) | Self::Kind { .. } => Default::default(),
            Self::Struct { members, .. } => members,
            Self::Dup(old)
            | Self::Contiguous { old, .. }
            | Self::Vector { old, .. }
            | Self::Indexed { old, .. }
            | Self::IndexedBlock { old, .. }
            | Self::Subarray { old, .. }
            | Self::Darray { old, .. }
            | Self::Resized { old, .. } => $one(old),
        }
    };
}

impl Recipe {
    /// The datatypes that it is made of.
    pub fn parts(&self) -> &[Old] {
        parts!(self, std::slice::from_ref)
    }

    /// Those that are neither empty nor members in blocks of length 0.
    pub(super) fn parts_with_data(&self) -> impl Iterator<Item = &Old> {
        let mut lens = match self {
            Self::Struct { lens, .. } => Some(lens.iter()),
            _ => None,
        };
        (self.parts().iter())
            .filter(move |it| lens.as_mut().and_then(Iterator::next) != Some(0) && it.size() > 0)
    }

    pub(super) fn parts_mut(&mut self) -> &mut [Old] {
        parts!(self, std::slice::from_mut)
    }

    pub(super) fn form(&self) -> Result<Form> {
        let of = self.parts();
        let form = match self {
            Self::Named(name) | Self::Kind { name, .. } => name.form(),
            Self::Dup(old) => old.form.clone(),
            Self::Contiguous { count, old } => old.form.contiguous(natural(*count)?)?,
            Self::Vector {
                count,
                len,
                stride,
                unit,
                old,
            } => {
                let stride = bytes(&old.form, *stride, *unit)?;
                block(&old.form, *len)?.repeat(natural(*count)?, stride)?
            }
            Self::Indexed { lens, at, unit, .. } => blocks(of, lens, at, *unit)?,
            Self::IndexedBlock { len, at, unit, .. } => blocks(of, &vec![*len].into(), at, *unit)?,
            Self::Struct { lens, at, .. } if of.iter().any(|it| is_marker(it)) => {
                return marked(of, lens, at);
            }
            Self::Struct { lens, at, .. } => {
                let form = blocks(of, lens, at, Unit::Bytes)?;
                // MPICH takes a struct of one datatype for an indexed one, which has no padding.
                match (of.iter()).all(|member| std::ptr::eq(original(member), original(&of[0]))) {
                    true => form,
                    false => form.padded()?,
                }
            }
            Self::Subarray {
                sizes,
                lens,
                starts,
                order,
                old,
            } => subarray(&old.form, [sizes, lens, starts], *order)?,
            Self::Darray {
                size,
                rank,
                sizes,
                ways,
                processes,
                order,
                old,
            } => darray(&old.form, [*size, *rank], (sizes, ways, processes), *order)?,
            Self::Resized { lower, extent, old } => {
                (old.form).resized(offset(*lower)?, offset(*extent)?)?
            }
        };
        match form.size() > 0 || self.keeps_bounds_when_empty() {
            true => Ok(form),
            false => Ok(Form::basic(0, 1)),
        }
    }

    /// The standard leaves open the bounds of a datatype with no data. These are MPICH's.
    fn keeps_bounds_when_empty(&self) -> bool {
        match self {
            Self::Vector { old, .. } | Self::IndexedBlock { old, .. } => old.size() > 0,
            Self::Contiguous { .. } | Self::Indexed { .. } | Self::Struct { .. } => false,
            _ => true,
        }
    }
}

/// The datatype that this one is only another name for, or else itself.
fn original(datatype: &Datatype) -> &Datatype {
    match datatype.recipe() {
        Recipe::Dup(old) | Recipe::Contiguous { count: 1, old } => original(old),
        _ => datatype,
    }
}

fn offset(number: i64) -> Result<isize> {
    number.try_into().map_err(|_| too_large())
}

fn natural(count: i64) -> Result<usize> {
    ensure!(count >= 0, Count, "the count {count} is negative");
    offset(count).map(isize::cast_unsigned)
}

/// The bytes that `count` units span.
fn bytes(of: &Form, count: i64, unit: Unit) -> Result<isize> {
    match unit {
        Unit::Bytes => offset(count),
        Unit::Elements => (of.extent().checked_mul(offset(count)?)).ok_or_else(too_large),
    }
}

fn block_length(len: i64) -> Result<usize> {
    ensure!(len >= 0, Arg, "the block length {len} is negative");
    natural(len)
}

fn block(of: &Form, len: i64) -> Result<Form> {
    match block_length(len)? {
        0 => Ok(of.none()),
        len => of.contiguous(len),
    }
}

/// Blocks `at` some displacements. `lens` and `of` have an entry for each block, or one for all.
fn blocks(of: &[Old], lens: &Numbers, at: &Numbers, unit: Unit) -> Result<Form> {
    let Some(first) = of.first() else {
        return Ok(Form::basic(0, 1));
    };
    (at.iter()).try_for_each(|at| bytes(&first.form, at, unit).map(drop))?;
    let scale = if unit == Unit::Bytes {
        1
    } else {
        first.extent()
    };
    let displacements = at.iter().map(|at| at as isize * scale);
    if lens.iter().eq([0]) {
        let none = first.form.none();
        return Form::join(displacements.map(|at| (&none, 1, at)));
    }
    lens.iter()
        .try_for_each(|len| block_length(len).map(drop))?;
    let blocks = displacements.zip(lens.iter().cycle().zip(of.iter().cycle()));
    let blocks = blocks.map(|(at, (len, of))| (&of.form, len as usize, at));
    Form::join(blocks.filter(|&(_, len, _)| len > 0))
}

fn subarray(of: &Form, [sizes, lens, starts]: [&Numbers; 3], order: Order) -> Result<Form> {
    let mut fastest_first = Vec::from_iter(sizes.iter().zip(lens.iter().zip(starts.iter())));
    ensure!(!fastest_first.is_empty(), Arg, "an array needs a dimension");
    if order == Order::C {
        fastest_first.reverse();
    }
    (fastest_first.into_iter()).try_fold(of.clone(), |row, (size, (len, start))| {
        let fits = (0..=size).contains(&len) && (0..=size - len).contains(&start);
        ensure!(
            fits,
            Arg,
            "{len} elements from {start} do not fit in {size}"
        );
        block(&row, len)?
            .shifted(bytes(&row, start, Unit::Elements)?)?
            .resized(0, bytes(&row, size, Unit::Elements)?)
    })
}

/// Whether it is MPI-1's `MPI_LB` or `MPI_UB`.
fn is_marker(datatype: &Datatype) -> bool {
    matches!(datatype.name(), Some(Named::LB | Named::UB))
}

/// A struct whose markers set its bounds.
fn marked(of: &[Old], lens: &Numbers, at: &Numbers) -> Result<Form> {
    let form = blocks(of, lens, at, Unit::Bytes)?;
    let places = |marker| {
        let blocks = of.iter().zip(lens.iter().zip(at.iter()));
        let marked = blocks.filter(move |(of, (len, _))| of.name() == Some(marker) && *len > 0);
        marked.map(|(_, (_, at))| at as isize)
    };
    let lower = places(Named::LB).min().unwrap_or(form.bounds.lower);
    let upper = places(Named::UB).max().unwrap_or(form.bounds.upper);
    form.resized(lower, upper.checked_sub(lower).ok_or_else(too_large)?)
}

fn darray(
    of: &Form,
    [size, rank]: [i32; 2],
    (sizes, ways, processes): (&Numbers, &[Distribution], &[i32]),
    order: Order,
) -> Result<Form> {
    ensure!(
        (0..size).contains(&rank),
        Arg,
        "there is no rank {rank} among {size}"
    );
    let places = processes.iter().try_fold(1_i32, |all, &more| {
        all.checked_mul(more).filter(|_| more > 0)
    });
    ensure!(
        places == Some(size),
        Arg,
        "the grid {processes:?} does not have {size} processes"
    );
    // The grid's last dimension varies fastest, whatever the array's order.
    let (mut rank, mut fastest_first) = (i64::from(rank), Vec::new());
    for ((len, &way), &processes) in sizes.iter().zip(ways).zip(processes).rev() {
        let processes = i64::from(processes);
        fastest_first.push((len, way, processes, rank % processes));
        rank /= processes;
    }
    if order == Order::Fortran {
        fastest_first.reverse();
    }
    (fastest_first.into_iter()).try_fold(of.clone(), |row, (len, way, processes, place)| {
        ensure!(len >= 0, Arg, "the size {len} is negative");
        let share = (len - 1) / processes + 1;
        let dealt = match way {
            Distribution::Whole(_) => len.max(1),
            Distribution::Block(dealt) => dealt.map_or(share.max(1), i64::from),
            Distribution::Cyclic(dealt) => dealt.map_or(1, i64::from),
        };
        let is_enough = dealt > 0 && (matches!(way, Distribution::Cyclic(_)) || dealt >= share);
        ensure!(
            is_enough,
            Arg,
            "blocks of {dealt} cannot cover {len} elements"
        );
        let span = |count| bytes(&row, count, Unit::Elements);
        let (first, period) = (len.min(place * dealt), len.max(1).min(processes * dealt));
        let (rounds, rest) = ((len - first) / period, (len - first) % period);
        let (whole, rest) = (block(&row, dealt.min(len))?, block(&row, rest.min(dealt))?);
        let whole = whole.repeat(natural(rounds)?, span(period)?)?;
        let both = [
            (&whole, 1, span(first)?),
            (&rest, 1, span(first + rounds * period)?),
        ];
        Form::join(both.into_iter())?.resized(0, span(len)?)
    })
}
