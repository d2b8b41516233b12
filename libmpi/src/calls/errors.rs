//! Error handlers, classes and strings.

use super::prelude::*;
use crate::code::codes;
use crate::handler::{self, Handler};

pub fn error_class(code: Int, class: Out<Int>) -> Result {
    class.set(codes().describe(code)?.0)
}

pub fn error_string(code: Int, string: TextOut, len: Out<Int>) -> Result {
    len.set(string.write(codes().describe(code)?.1)?)
}

pub fn add_error_class(class: Out<Int>) -> Result {
    class.set(codes().add(None))
}

pub fn add_error_code(class: Int, code: Out<Int>) -> Result {
    let mut codes = codes();
    ensure!(
        codes.describe(class)?.0 == class,
        Arg,
        "{class} is no error class"
    );
    code.set(codes.add(Some(class)))
}

pub fn add_error_string(code: Int, string: &[u8]) -> Result {
    codes().added(code)?.1 = String::from_utf8_lossy(string).into();
    Ok(())
}

pub fn remove_error_class(class: Int) -> Result {
    codes().remove(class, true)
}

pub fn remove_error_code(code: Int) -> Result {
    codes().remove(code, false)
}

pub fn remove_error_string(code: Int) -> Result {
    add_error_string(code, b"")
}

fn add(handler: Option<Handler>, out: Out<Handle>) -> Result {
    out.set(handler::add(
        handler.ok_or_else(|| error!(Arg, "the function is null"))?,
    ))
}

pub fn create<T: Faced>(
    function: Option<callback::Comm_errhandler_function>,
    out: Out<Handle>,
) -> Result {
    add(function.map(|it| Handler::Call(T::NULL, it)), out)
}

pub fn file_create_errhandler(
    function: Option<callback::File_errhandler_function>,
    out: Out<Handle>,
) -> Result {
    add(function.map(Handler::CallWithFile), out)
}

pub fn set<T: Faced>(mpi: Mpi, owner: Handle, handler: Handle) -> Result {
    let owner = handler::owner::<T>(mpi, owner)?;
    (owner.get::<Face>().handler).set(Some(handler::check::<T>(handler)?));
    Ok(())
}

pub fn get<T: Faced>(mpi: Mpi, owner: Handle, out: Out<Handle>) -> Result {
    let handler = handler::owner::<T>(mpi, owner)?.get::<Face>().handler.get();
    out.set(handler.unwrap_or(ERRORS_ARE_FATAL))
}

pub fn call<T: Faced>(mpi: Mpi, owner: Handle, code: Int) -> Result {
    handler::invoke(Some(mpi), handler::owner::<T>(mpi, owner)?.get(), code);
    Ok(())
}

pub fn errhandler_free(handler: Out<Handle>) -> Result {
    handler::get(handler.get())?;
    handler.set(ERRHANDLER_NULL)
}
