//! C callbacks that call Fortran's, which take every argument by reference and return their error
//! code in the last. Those of operations and error handlers are the same in both languages.

use crate::arguments::{Argument, Integer, address_of, get};
use crate::constants::MPI_SUCCESS;
use crate::{attributes, predefined};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ptr::{self, null_mut};
use std::sync::Mutex;

/// What libmpi keeps as the `extra_state` of a Fortran caller.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Callbacks {
    /// The addresses of the subroutines, in the order of the call's parameters.
    subroutines: [usize; 3],
    extra_state: isize,
}

impl Callbacks {
    /// For a key or a data representation. Nothing tells us when libmpi has finished with one, so
    /// equal ones share their memory.
    pub unsafe fn for_ever<T: Integer>(given: &[Argument], extra_state: Argument) -> Argument {
        static ALL: Mutex<BTreeSet<&Callbacks>> = Mutex::new(BTreeSet::new());
        let wanted = Self {
            subroutines: std::array::from_fn(|at| given.get(at).map_or(0, |&it| it as usize)),
            extra_state: get::<T>(extra_state).widen(),
        };
        let mut all = ALL.lock().expect("nothing panics under it");
        let kept = all.get(&wanted).copied();
        let kept = kept.unwrap_or_else(|| Box::leak(Box::new(wanted)));
        all.insert(kept);
        ptr::from_ref(kept).cast_mut().cast()
    }

    /// For a generalized request, which frees them. As in MPICH and Open MPI, its subroutines get the
    /// caller's own variable, and programs rely on that to change it.
    pub fn for_request(subroutines: [Argument; 3], extra_state: Argument) -> Argument {
        let callbacks = Self {
            subroutines: subroutines.map(|it| it as usize),
            extra_state: extra_state as isize,
        };
        Box::into_raw(Box::new(callbacks)).cast()
    }
}

/// Calls a subroutine with these arguments and `IERROR`, and gives that.
macro_rules! call {
    ($address:expr $(, $argument:expr)+) => {{
        type Subroutine = unsafe extern "C" fn($(call!(@type $argument),)+ *mut c_int);
        let mut code = MPI_SUCCESS;
        std::mem::transmute::<Argument, Subroutine>($address as Argument)($($argument,)+ &mut code);
        code
    }};
    (@type $argument:expr) => { Argument };
}

pub unsafe extern "C" fn copy<T: Integer>(
    mut owner: c_int,
    mut key: c_int,
    state: &Callbacks,
    attribute: Argument,
    copy: *mut Argument,
    flag: *mut c_int,
) -> c_int {
    let old = attributes::value(attribute);
    let [mut extra, mut value, mut copied] = [state.extra_state, old, 0].map(T::narrow);
    let code = call!(
        state.subroutines[0],
        address_of(&mut owner),
        address_of(&mut key),
        address_of(&mut extra),
        address_of(&mut value),
        address_of(&mut copied),
        flag.cast()
    );
    if code == MPI_SUCCESS && *flag != 0 {
        // A pointer that C set stays one, unless the subroutine changed it.
        let is_c_pointer = old == attribute as isize && copied.widen() == T::narrow(old).widen();
        copy.write(if is_c_pointer {
            attribute
        } else {
            attributes::keep(copied)
        });
    }
    code
}

pub unsafe extern "C" fn delete<T: Integer>(
    mut owner: c_int,
    mut key: c_int,
    attribute: Argument,
    state: &Callbacks,
) -> c_int {
    let [mut value, mut extra] = [attributes::value(attribute), state.extra_state].map(T::narrow);
    let code = call!(
        state.subroutines[1],
        address_of(&mut owner),
        address_of(&mut key),
        address_of(&mut value),
        address_of(&mut extra)
    );
    if code == MPI_SUCCESS {
        attributes::release(attribute);
    }
    code
}

pub unsafe extern "C" fn grequest_query(state: &Callbacks, status: Argument) -> c_int {
    call!(state.subroutines[0], state.extra_state as Argument, status)
}

pub unsafe extern "C" fn grequest_free(state: Box<Callbacks>) -> c_int {
    call!(state.subroutines[1], state.extra_state as Argument)
}

pub unsafe extern "C" fn grequest_cancel(state: &Callbacks, mut is_complete: c_int) -> c_int {
    let extra = state.extra_state as Argument;
    call!(state.subroutines[2], extra, address_of(&mut is_complete))
}

/// The C function for a data representation's first or second `subroutine`.
pub fn conversion<const WHICH: usize>(subroutine: Argument) -> Argument {
    match predefined::is_null_conversion(subroutine) {
        true => null_mut(),
        false => convert::<WHICH> as Argument,
    }
}

unsafe extern "C" fn convert<const WHICH: usize>(
    user_buffer: Argument,
    mut datatype: c_int,
    mut count: c_int,
    file_buffer: Argument,
    mut position: i64,
    state: &Callbacks,
) -> c_int {
    let mut extra = state.extra_state;
    call!(
        state.subroutines[WHICH],
        user_buffer,
        address_of(&mut datatype),
        address_of(&mut count),
        file_buffer,
        address_of(&mut position),
        address_of(&mut extra)
    )
}

pub unsafe extern "C" fn datarep_extent(
    mut datatype: c_int,
    extent: Argument,
    state: &Callbacks,
) -> c_int {
    let mut extra = state.extra_state;
    call!(
        state.subroutines[2],
        address_of(&mut datatype),
        extent,
        address_of(&mut extra)
    )
}
