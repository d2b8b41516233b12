//! Making datatypes, and asking about them. A constructor `is_large` if its name ends in `_c`.

use super::prelude::*;
use mpi_core::{Bounds, Distribution, Numbers, Order, Recipe};
pub use mpi_core::{TypeClass, Unit};

type Old<'a> = &'a Rc<Datatype>;
type New = Slot<Datatype>;

fn make(is_large: bool, recipe: Recipe, out: New) -> Result {
    let datatype = Datatype::new(recipe)?;
    if is_large {
        datatype.face().is_large.set(true);
    }
    out.set(datatype)
}

impl From<Slice<Int>> for Counts {
    fn from(counts: Slice<Int>) -> Self {
        Self::Narrow(counts)
    }
}

fn numbers(counts: impl Into<Counts>) -> Result<Numbers> {
    match counts.into() {
        Counts::Narrow(all) => all.read().map(Numbers::from),
        Counts::Wide(all) => all.read().map(Numbers::from),
    }
}

fn order_of(order: Int) -> Result<Order> {
    match order {
        ORDER_C => Ok(Order::C),
        ORDER_FORTRAN => Ok(Order::Fortran),
        _ => Err(error!(Arg, "{order} is no array order")),
    }
}

pub fn contiguous(_: Mpi, is_large: bool, count: i64, old: Old, out: New) -> Result {
    let old = old.clone();
    make(is_large, Recipe::Contiguous { count, old }, out)
}

pub fn vector<N: Into<i64>>(
    _: Mpi,
    is_large: bool,
    unit: Unit,
    count: N,
    len: N,
    stride: i64,
    old: Old,
    out: New,
) -> Result {
    let (count, len, old) = (count.into(), len.into(), old.clone());
    let recipe = Recipe::Vector {
        count,
        len,
        stride,
        unit,
        old,
    };
    make(is_large, recipe, out)
}

pub fn indexed<N>(
    _: Mpi,
    is_large: bool,
    unit: Unit,
    _: N,
    lens: impl Into<Counts>,
    at: Counts,
    old: Old,
    out: New,
) -> Result {
    let (lens, at, old) = (numbers(lens)?, numbers(at)?, old.clone());
    let recipe = Recipe::Indexed {
        lens,
        at,
        unit,
        old,
    };
    make(is_large, recipe, out)
}

pub fn indexed_block(
    _: Mpi,
    is_large: bool,
    unit: Unit,
    _: i64,
    len: i64,
    at: Counts,
    old: Old,
    out: New,
) -> Result {
    let (at, old) = (numbers(at)?, old.clone());
    make(is_large, Recipe::IndexedBlock { len, at, unit, old }, out)
}

pub fn structure<N>(
    mpi: Mpi,
    is_large: bool,
    _: N,
    lens: impl Into<Counts>,
    at: Counts,
    members: Slice<Handle>,
    out: New,
) -> Result {
    let (lens, at, members) = (numbers(lens)?, numbers(at)?, objects(mpi, members)?);
    make(is_large, Recipe::Struct { lens, at, members }, out)
}

pub fn subarray(
    _: Mpi,
    is_large: bool,
    _: Int,
    sizes: Counts,
    lens: Counts,
    starts: Counts,
    order: Int,
    old: Old,
    out: New,
) -> Result {
    let (sizes, lens, starts) = (numbers(sizes)?, numbers(lens)?, numbers(starts)?);
    let (order, old) = (order_of(order)?, old.clone());
    let recipe = Recipe::Subarray {
        sizes,
        lens,
        starts,
        order,
        old,
    };
    make(is_large, recipe, out)
}

pub fn darray(
    _: Mpi,
    is_large: bool,
    size: Int,
    rank: Int,
    _: Int,
    sizes: Counts,
    ways: Slice<Int>,
    lens: Slice<Int>,
    processes: Slice<Int>,
    order: Int,
    old: Old,
    out: New,
) -> Result {
    let ways = std::iter::zip(ways.read()?, lens.read()?).map(|(way, len)| {
        let len = Some(len).filter(|&len| len != DISTRIBUTE_DFLT_DARG);
        match way {
            DISTRIBUTE_BLOCK => Ok(Distribution::Block(len)),
            DISTRIBUTE_CYCLIC => Ok(Distribution::Cyclic(len)),
            DISTRIBUTE_NONE => Ok(Distribution::Whole(len)),
            _ => Err(error!(Arg, "{way} is no distribution")),
        }
    });
    let (sizes, ways, processes) = (
        numbers(sizes)?,
        ways.collect::<Result<_>>()?,
        processes.read()?,
    );
    let (order, old) = (order_of(order)?, old.clone());
    let recipe = Recipe::Darray {
        size,
        rank,
        sizes,
        ways,
        processes,
        order,
        old,
    };
    make(is_large, recipe, out)
}

pub fn resized(_: Mpi, is_large: bool, old: Old, lower: i64, extent: i64, out: New) -> Result {
    let old = old.clone();
    make(is_large, Recipe::Resized { lower, extent, old }, out)
}

pub fn type_dup(mpi: Mpi, old: Old, out: New) -> Result {
    let (duplicate, face) = (Datatype::new(Recipe::Dup(old.clone()))?, old.face());
    let copied = (face.attributes).copy_to(mpi, face.handle.get(), &duplicate.face().attributes);
    out.set_or_null(copied.is_ok().then(|| duplicate.into()))
        .and(copied)
}

pub fn type_commit(_: Mpi, datatype: New) -> Result {
    datatype.get().map(|it| it.commit())
}

pub fn type_free(mpi: Mpi, handle: New) -> Result {
    let datatype = handle.get()?;
    ensure!(
        datatype.name().is_none(),
        Type,
        "a predefined datatype cannot be freed"
    );
    datatype.face().attributes.clear(mpi, handle.handle())?;
    handle.take().map(drop)
}

/// The standard counts these as predefined, so the same arguments give the same handle.
pub fn kind(mpi: Mpi, class: TypeClass, precision: Int, range: Int, out: New) -> Result {
    ensure!(
        (precision, range) != (UNDEFINED, UNDEFINED),
        Arg,
        "neither a precision nor a range is given"
    );
    let name = class.selected(precision, range);
    let name = name.ok_or_else(|| error!(Arg, "no kind has so much precision and range"))?;
    let datatype = Datatype::new(Recipe::Kind {
        class,
        precision,
        range,
        name,
    })?;
    let mut kinds = mpi.kinds.borrow_mut();
    let known = kinds.entry([class as Int, precision, range]);
    out.set_handle(*known.or_insert_with(|| mpi.datatypes.add(datatype)))
}

pub fn type_match_size(_: Mpi, class: Int, size: Int, out: New) -> Result {
    let name = match class {
        TYPECLASS_INTEGER => TypeClass::Integer.of_size(size as usize),
        TYPECLASS_REAL => TypeClass::Real.of_size(size as usize),
        TYPECLASS_COMPLEX => TypeClass::Complex.of_size(size as usize),
        _ => None,
    };
    let name = name.ok_or_else(|| error!(Arg, "class {class} has no datatype of {size} bytes"))?;
    out.set_handle(handle_of_named(name))
}

pub fn type_get_value_index(_: Mpi, value: Old, index: Old, out: New) -> Result {
    let pair = (value.name().zip(index.name())).and_then(|(value, index)| value.paired_with(index));
    out.set_handle(pair.map_or(DATATYPE_NULL, handle_of_named))
}

pub fn type_size(_: Mpi, datatype: Old, size: CountOut) -> Result {
    size.set_or_undefined(Some(datatype.size()))
}

pub fn extent_of(
    _: Mpi,
    bounds: fn(&Datatype) -> Bounds,
    datatype: Old,
    lower: CountOut,
    extent: CountOut,
) -> Result {
    lower.set(bounds(datatype).lower)?;
    extent.set(bounds(datatype).extent())
}

pub fn type_extent(_: Mpi, datatype: Old, extent: CountOut) -> Result {
    extent.set(datatype.extent())
}

pub fn type_lb(_: Mpi, datatype: Old, lower: CountOut) -> Result {
    lower.set(datatype.bounds().lower)
}

pub fn type_ub(_: Mpi, datatype: Old, upper: CountOut) -> Result {
    upper.set(datatype.bounds().upper)
}

/// The handle of a predefined datatype, or else a new one that the program is to free.
pub fn handle_for(mpi: Mpi, datatype: &Datatype) -> Handle {
    match (datatype.recipe(), datatype.face()) {
        (Recipe::Named(name), _) => handle_of_named(*name),
        (Recipe::Kind { .. }, face) => face.handle.get(),
        (_, face) => {
            let twin = datatype.twin();
            twin.face().is_large.set(face.is_large.get());
            mpi.datatypes.add(twin)
        }
    }
}

const INTEGERS: usize = 0;
const ADDRESSES: usize = 1;
const LARGE_COUNTS: usize = 2;

/// The combiner of a datatype, and its constructor's integers, addresses and large counts.
fn decode(datatype: &Datatype) -> (Int, [Vec<i64>; 3]) {
    let (counts, spans) = match datatype.face().is_large.get() {
        true => (LARGE_COUNTS, LARGE_COUNTS),
        false => (INTEGERS, ADDRESSES),
    };
    let mut lists = [const { Vec::new() }; 3];
    let mut add = |list: usize, one: &[i64], arrays: &[&Numbers]| {
        lists[list].extend(
            one.iter()
                .copied()
                .chain(arrays.iter().flat_map(|it| it.iter())),
        );
    };
    let by_unit = |unit: &Unit, of_elements, of_bytes| match unit {
        Unit::Elements => (counts, of_elements),
        Unit::Bytes => (spans, of_bytes),
    };
    let code_of = |order: &Order| {
        i64::from(if *order == Order::C {
            ORDER_C
        } else {
            ORDER_FORTRAN
        })
    };
    let combiner = match datatype.recipe() {
        Recipe::Named(_) => COMBINER_NAMED,
        Recipe::Dup(_) => COMBINER_DUP,
        Recipe::Kind {
            class,
            precision,
            range,
            ..
        } => {
            let (skip, combiner) = match class {
                TypeClass::Integer => (1, COMBINER_F90_INTEGER),
                TypeClass::Real => (0, COMBINER_F90_REAL),
                TypeClass::Complex => (0, COMBINER_F90_COMPLEX),
            };
            add(INTEGERS, &[*precision, *range].map(i64::from)[skip..], &[]);
            combiner
        }
        Recipe::Contiguous { count, .. } => {
            add(counts, &[*count], &[]);
            COMBINER_CONTIGUOUS
        }
        Recipe::Vector {
            count,
            len,
            stride,
            unit,
            ..
        } => {
            let (list, combiner) = by_unit(unit, COMBINER_VECTOR, COMBINER_HVECTOR);
            add(counts, &[*count, *len], &[]);
            add(list, &[*stride], &[]);
            combiner
        }
        Recipe::Indexed { lens, at, unit, .. } => {
            let (list, combiner) = by_unit(unit, COMBINER_INDEXED, COMBINER_HINDEXED);
            add(counts, &[at.len() as i64], &[lens]);
            add(list, &[], &[at]);
            combiner
        }
        Recipe::IndexedBlock { len, at, unit, .. } => {
            let (list, combiner) = by_unit(unit, COMBINER_INDEXED_BLOCK, COMBINER_HINDEXED_BLOCK);
            add(counts, &[at.len() as i64, *len], &[]);
            add(list, &[], &[at]);
            combiner
        }
        Recipe::Struct { lens, at, .. } => {
            add(counts, &[at.len() as i64], &[lens]);
            add(spans, &[], &[at]);
            COMBINER_STRUCT
        }
        Recipe::Subarray {
            sizes,
            lens,
            starts,
            order,
            ..
        } => {
            add(INTEGERS, &[sizes.len() as i64], &[]);
            add(counts, &[], &[sizes, lens, starts]);
            add(INTEGERS, &[code_of(order)], &[]);
            COMBINER_SUBARRAY
        }
        Recipe::Darray {
            size,
            rank,
            sizes,
            ways,
            processes,
            order,
            ..
        } => {
            let ways = ways.iter().map(|way| match *way {
                Distribution::Block(len) => (DISTRIBUTE_BLOCK, len),
                Distribution::Cyclic(len) => (DISTRIBUTE_CYCLIC, len),
                Distribution::Whole(len) => (DISTRIBUTE_NONE, len),
            });
            let lens = ways.clone().map(|it| it.1.unwrap_or(DISTRIBUTE_DFLT_DARG));
            let rest = Vec::from_iter(ways.map(|it| it.0).chain(lens).chain(processes.clone()));
            add(
                INTEGERS,
                &[(*size).into(), (*rank).into(), sizes.len() as i64],
                &[],
            );
            add(counts, &[], &[sizes]);
            add(INTEGERS, &[], &[&rest.into()]);
            add(INTEGERS, &[code_of(order)], &[]);
            COMBINER_DARRAY
        }
        Recipe::Resized { lower, extent, .. } => {
            add(spans, &[*lower, *extent], &[]);
            COMBINER_RESIZED
        }
    };
    (combiner, lists)
}

/// Reports the lengths of the lists that a call has places for. The others must be empty.
fn envelope(
    datatype: &Datatype,
    lens: &[CountOut],
    datatypes: CountOut,
    combiner: Out<Int>,
) -> Result {
    let (code, lists) = decode(datatype);
    check_form(&lists, lens.len())?;
    (lens.iter().zip(lists)).try_for_each(|(len, list)| len.set(list.len()))?;
    datatypes.set(datatype.recipe().parts().len())?;
    combiner.set(code)
}

fn check_form(lists: &[Vec<i64>], places: usize) -> Result {
    let fits = lists[places..].iter().all(Vec::is_empty);
    ensure!(
        fits,
        Type,
        "the datatype has large counts: use the call that ends in _c"
    );
    Ok(())
}

fn contents(mpi: Mpi, datatype: &Datatype, arrays: &[Counts], datatypes: Slice<Handle>) -> Result {
    let ((combiner, lists), parts) = (decode(datatype), datatype.recipe().parts());
    ensure!(
        combiner != COMBINER_NAMED,
        Type,
        "the datatype is predefined"
    );
    check_form(&lists, arrays.len())?;
    (arrays.iter().zip(lists)).try_for_each(|(array, list)| array.write(list))?;
    // No handle is made unless there is room for them all.
    datatypes.write(parts.iter().map(|_| DATATYPE_NULL))?;
    datatypes.write(parts.iter().map(|part| handle_for(mpi, part)))
}

pub fn type_get_envelope(
    _: Mpi,
    datatype: Old,
    integers: CountOut,
    addresses: CountOut,
    datatypes: CountOut,
    combiner: Out<Int>,
) -> Result {
    envelope(datatype, &[integers, addresses], datatypes, combiner)
}

pub fn type_get_envelope_c(
    _: Mpi,
    datatype: Old,
    integers: CountOut,
    addresses: CountOut,
    counts: CountOut,
    datatypes: CountOut,
    combiner: Out<Int>,
) -> Result {
    envelope(
        datatype,
        &[integers, addresses, counts],
        datatypes,
        combiner,
    )
}

pub fn type_get_contents(
    mpi: Mpi,
    datatype: Old,
    _: i64,
    _: i64,
    _: i64,
    integers: Slice<Int>,
    addresses: Counts,
    datatypes: Slice<Handle>,
) -> Result {
    contents(mpi, datatype, &[integers.into(), addresses], datatypes)
}

pub fn type_get_contents_c(
    mpi: Mpi,
    datatype: Old,
    _: i64,
    _: i64,
    _: i64,
    _: i64,
    integers: Slice<Int>,
    addresses: Counts,
    counts: Counts,
    datatypes: Slice<Handle>,
) -> Result {
    contents(
        mpi,
        datatype,
        &[integers.into(), addresses, counts],
        datatypes,
    )
}

/// MPI-1's form, of which Fortran keeps 32 bits.
pub fn address(location: Choice, address: CountOut) -> Result {
    crate::argument::note_old_address(location.address());
    super::setup::get_address(location, address)
}
