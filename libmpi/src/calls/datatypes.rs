//! Making datatypes, and asking about them.

use super::*;
use crate::datatype::{Bounds, Datatype, Form, Recipe, too_large};

/// Makes a datatype. `shape` gets the datatypes that it is made of.
fn make(
    mpi: Mpi,
    (combiner, integers, addresses, handles): (Int, &[&[Int]], &[Aint], &[Handle]),
    out: Out<Handle>,
    shape: impl FnOnce(&[Rc<Datatype>]) -> Result<Form>,
) -> Result {
    let mut datatypes = Vec::with_capacity(handles.len());
    for &handle in handles {
        datatypes.push(mpi.datatypes.get(handle)?);
    }
    let recipe = Recipe {
        combiner,
        integers: integers.concat(),
        addresses: addresses.to_vec(),
        datatypes,
    };
    let mut form = shape(&recipe.datatypes)?;
    if form.size() == 0 && !keeps_bounds_when_empty(&recipe) {
        form = Form::basic(0, 1);
    }
    out.fill(|| Ok(mpi.datatypes.add(Datatype::new(form, Rc::new(recipe)))))
}

/// The standard leaves open the bounds of a datatype with no data. These are MPICH's.
fn keeps_bounds_when_empty(recipe: &Recipe) -> bool {
    match recipe.combiner {
        COMBINER_RESIZED | COMBINER_SUBARRAY => true,
        COMBINER_VECTOR | COMBINER_HVECTOR | COMBINER_INDEXED_BLOCK | COMBINER_HINDEXED_BLOCK => {
            recipe.datatypes[0].form.size() > 0
        }
        _ => false,
    }
}

/// The datatype that this one is only another name for, or else itself.
fn original(datatype: &Datatype) -> &Datatype {
    let recipe = &datatype.recipe;
    match (recipe.combiner, &recipe.integers[..]) {
        (COMBINER_DUP, _) | (COMBINER_CONTIGUOUS, [1]) => original(&recipe.datatypes[0]),
        _ => datatype,
    }
}

/// The bytes that `count` elements span.
fn span(of: &Form, count: Int) -> Result<Aint> {
    of.extent().checked_mul(count as Aint).ok_or_else(too_large)
}

fn block_length(len: Int) -> Result<usize> {
    ensure!(len >= 0, ERR_ARG, "the block length {len} is negative");
    Ok(len as usize)
}

fn block(of: &Form, len: Int) -> Result<Form> {
    match block_length(len)? {
        0 => Ok(of.none()),
        len => of.contiguous(len),
    }
}

/// Blocks at `displacements`. `lens` and `of` have an entry for each block, or one for all.
fn blocks(
    of: &[Rc<Datatype>],
    lens: &[Int],
    displacements: impl Iterator<Item = Aint> + Clone,
) -> Result<Form> {
    if lens == [0] {
        let none = of[0].form.none();
        return Form::join(displacements.map(|at| (&none, 1, at)));
    }
    lens.iter()
        .try_for_each(|&len| block_length(len).map(drop))?;
    let blocks = displacements.zip(lens.iter().cycle().zip(of.iter().cycle()));
    let blocks = blocks.map(|(at, (&len, of))| (&of.form, len as usize, at));
    Form::join(blocks.filter(|&(_, len, _)| len > 0))
}

/// As [`blocks`], with displacements that count elements.
fn indexed(of: &[Rc<Datatype>], lens: &[Int], indices: &[Int]) -> Result<Form> {
    let form = &of[0].form;
    indices
        .iter()
        .try_for_each(|&index| span(form, index).map(drop))?;
    blocks(
        of,
        lens,
        indices.iter().map(|&index| form.extent() * index as Aint),
    )
}

fn subarray(of: &Form, [sizes, lens, starts]: [&[Int]; 3], order: Int) -> Result<Form> {
    ensure!(
        matches!(order, ORDER_C | ORDER_FORTRAN),
        ERR_ARG,
        "{order} is no array order"
    );
    ensure!(!sizes.is_empty(), ERR_ARG, "an array needs a dimension");
    let mut fastest_first = Vec::from_iter(0..sizes.len());
    if order == ORDER_C {
        fastest_first.reverse();
    }
    fastest_first.into_iter().try_fold(of.clone(), |row, axis| {
        let (size, len, start) = (sizes[axis], lens[axis], starts[axis]);
        let fits = (0..=size).contains(&len) && (0..=size - len).contains(&start);
        ensure!(
            fits,
            ERR_ARG,
            "{len} elements from {start} do not fit in {size}"
        );
        block(&row, len)?
            .shifted(span(&row, start)?)?
            .resized(0, span(&row, size)?)
    })
}

fn tell<T: Copy>(bounds: Bounds, lower: Out<T>, extent: Out<T>, widen: fn(Aint) -> T) -> Result {
    lower.set(widen(bounds.lower))?;
    extent.set(widen(bounds.extent()))
}

calls! {
    fn Type_contiguous(mpi, count: Int, old: Handle, out: Out<Handle>) {
        make(mpi, (COMBINER_CONTIGUOUS, &[&[count]], &[], &[old]), out, |of| {
            of[0].form.contiguous(natural(count)?)
        })
    }

    fn Type_vector(mpi, count: Int, len: Int, stride: Int, old: Handle, out: Out<Handle>) {
        make(mpi, (COMBINER_VECTOR, &[&[count, len, stride]], &[], &[old]), out, |of| {
            block(&of[0].form, len)?.repeat(natural(count)?, span(&of[0].form, stride)?)
        })
    }

    fn Type_create_hvector(mpi, count: Int, len: Int, stride: Aint, old: Handle, out: Out<Handle>) {
        make(mpi, (COMBINER_HVECTOR, &[&[count, len]], &[stride], &[old]), out, |of| {
            block(&of[0].form, len)?.repeat(natural(count)?, stride)
        })
    }

    fn Type_indexed(mpi, count: Int, lens: Array<Int>[count], at: Array<Int>[count], old: Handle,
                    out: Out<Handle>) {
        let (lens, at) = (&lens.read()?, &at.read()?);
        make(mpi, (COMBINER_INDEXED, &[&[count], lens, at], &[], &[old]), out, |of| {
            indexed(of, lens, at)
        })
    }

    fn Type_create_indexed_block(mpi, count: Int, len: Int, at: Array<Int>[count], old: Handle,
                                 out: Out<Handle>) {
        let at = &at.read()?;
        make(mpi, (COMBINER_INDEXED_BLOCK, &[&[count, len], at], &[], &[old]), out, |of| {
            indexed(of, &[len], at)
        })
    }

    fn Type_create_hindexed(mpi, count: Int, lens: Array<Int>[count], at: Array<Aint>[count],
                            old: Handle, out: Out<Handle>) {
        let (lens, at) = (&lens.read()?, &at.read()?);
        make(mpi, (COMBINER_HINDEXED, &[&[count], lens], at, &[old]), out, |of| {
            blocks(of, lens, at.iter().copied())
        })
    }

    fn Type_create_hindexed_block(mpi, count: Int, len: Int, at: Array<Aint>[count], old: Handle,
                                  out: Out<Handle>) {
        let at = &at.read()?;
        make(mpi, (COMBINER_HINDEXED_BLOCK, &[&[count, len]], at, &[old]), out, |of| {
            blocks(of, &[len], at.iter().copied())
        })
    }

    fn Type_create_struct(mpi, count: Int, lens: Array<Int>[count], at: Array<Aint>[count],
                          old: Array<Handle>[count], out: Out<Handle>) {
        let (lens, at) = (&lens.read()?, &at.read()?);
        make(mpi, (COMBINER_STRUCT, &[&[count], lens], at, &old.read()?), out, |of| {
            let form = blocks(of, lens, at.iter().copied())?;
            // MPICH takes a struct of one datatype for an indexed one, which has no padding.
            match of.iter().all(|member| std::ptr::eq(original(member), original(&of[0]))) {
                true => Ok(form),
                false => form.padded(),
            }
        })
    }

    fn Type_create_subarray(mpi, count: Int, sizes: Array<Int>[count], lens: Array<Int>[count],
                            starts: Array<Int>[count], order: Int, old: Handle, out: Out<Handle>) {
        let (sizes, lens, starts) = (&sizes.read()?, &lens.read()?, &starts.read()?);
        let integers = [&[count][..], sizes, lens, starts, &[order]];
        make(mpi, (COMBINER_SUBARRAY, &integers, &[], &[old]), out, |of| {
            subarray(&of[0].form, [sizes, lens, starts], order)
        })
    }

    fn Type_create_resized(mpi, old: Handle, lower: Aint, extent: Aint, out: Out<Handle>) {
        make(mpi, (COMBINER_RESIZED, &[], &[lower, extent], &[old]), out, |of| {
            of[0].form.resized(lower, extent)
        })
    }

    fn Type_dup(mpi, old: Handle, out: Out<Handle>) {
        let original = mpi.datatypes.get(old)?;
        let datatypes = vec![original.clone()];
        let recipe = Recipe { combiner: COMBINER_DUP, datatypes, ..Recipe::default() };
        let duplicate = original.duplicate(Rc::new(recipe));
        out.fill(|| {
            original.attributes.copy_to(mpi, old, &duplicate.attributes)?;
            Ok(mpi.datatypes.add(duplicate))
        })
    }

    fn Type_commit(mpi, datatype: Out<Handle>) {
        mpi.datatypes.get(datatype.get()?)?.is_committed.set(true);
        Ok(())
    }

    fn Type_free(mpi, handle: Out<Handle>) {
        let datatype = mpi.datatypes.get(handle.get()?)?;
        ensure!(datatype.predefined.is_none(), ERR_TYPE, "a predefined datatype cannot be freed");
        datatype.attributes.clear(mpi, handle.get()?)?;
        mpi.datatypes.remove(handle.get()?)?;
        handle.set(DATATYPE_NULL)
    }

    fn Type_size(mpi, datatype: Handle, size: Out<Int>) {
        size.set(narrow(mpi.datatypes.get(datatype)?.form.size()))
    }

    fn Type_size_x(mpi, datatype: Handle, size: Out<Count>) {
        size.set(mpi.datatypes.get(datatype)?.form.size() as Count)
    }

    fn Type_get_extent(mpi, datatype: Handle, lower: Out<Aint>, extent: Out<Aint>) {
        tell(mpi.datatypes.get(datatype)?.form.bounds, lower, extent, |it| it)
    }

    fn Type_get_extent_x(mpi, datatype: Handle, lower: Out<Count>, extent: Out<Count>) {
        tell(mpi.datatypes.get(datatype)?.form.bounds, lower, extent, |it| it as Count)
    }

    fn Type_get_true_extent(mpi, datatype: Handle, lower: Out<Aint>, extent: Out<Aint>) {
        tell(mpi.datatypes.get(datatype)?.form.true_bounds, lower, extent, |it| it)
    }

    fn Type_get_true_extent_x(mpi, datatype: Handle, lower: Out<Count>, extent: Out<Count>) {
        tell(mpi.datatypes.get(datatype)?.form.true_bounds, lower, extent, |it| it as Count)
    }

    fn Type_get_envelope(mpi, datatype: Handle, integers: Out<Int>, addresses: Out<Int>,
                         datatypes: Out<Int>, combiner: Out<Int>) {
        let recipe = &mpi.datatypes.get(datatype)?.recipe;
        integers.set(recipe.integers.len() as Int)?;
        addresses.set(recipe.addresses.len() as Int)?;
        datatypes.set(recipe.datatypes.len() as Int)?;
        combiner.set(recipe.combiner)
    }

    fn Type_get_contents(mpi, datatype: Handle, integer_room: Int, address_room: Int,
                         datatype_room: Int, integers: Array<Int>[integer_room],
                         addresses: Array<Aint>[address_room],
                         datatypes: Array<Handle>[datatype_room]) {
        let recipe = &mpi.datatypes.get(datatype)?.recipe;
        ensure!(recipe.combiner != COMBINER_NAMED, ERR_TYPE, "the datatype is predefined");
        integers.write(&recipe.integers)?;
        addresses.write(&recipe.addresses)?;
        let handles = recipe.datatypes.iter().map(|part| {
            let renew = || mpi.datatypes.add(part.duplicate(part.recipe.clone()));
            part.predefined.unwrap_or_else(renew)
        });
        datatypes.write(&Vec::from_iter(handles))
    }

    fn Type_match_size(_mpi, class: Int, size: Int, datatype: Out<Handle>) {
        datatype.set(match (class, size) {
            (TYPECLASS_INTEGER, 1) => INTEGER1,
            (TYPECLASS_INTEGER, 2) => INTEGER2,
            (TYPECLASS_INTEGER, 4) => INTEGER4,
            (TYPECLASS_INTEGER, 8) => INTEGER8,
            (TYPECLASS_REAL, 4) => REAL4,
            (TYPECLASS_REAL, 8) => REAL8,
            (TYPECLASS_REAL, 16) => REAL16,
            (TYPECLASS_COMPLEX, 8) => COMPLEX8,
            (TYPECLASS_COMPLEX, 16) => COMPLEX16,
            (TYPECLASS_COMPLEX, 32) => COMPLEX32,
            _ => return Err(error!(ERR_ARG, "class {class} has no datatype of {size} bytes")),
        })
    }
}
