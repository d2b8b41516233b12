//! Error handlers, classes and strings.

use super::*;
use crate::error::codes;
use crate::library::{Handler, HandlerFunction};

calls_at_any_time! {
    fn Error_class(code: Int, class: Out<Int>) {
        class.set(codes().describe(code)?.0)
    }

    fn Error_string(code: Int, string: Array<u8>[MAX_ERROR_STRING], len: Out<Int>) {
        len.set(string.write_text(codes().describe(code)?.1)?)
    }

    fn Add_error_class(class: Out<Int>) {
        class.fill(|| Ok(codes().add(None)))
    }

    fn Add_error_code(class: Int, code: Out<Int>) {
        ensure!(codes().describe(class)?.0 == class, ERR_ARG, "{class} is no error class");
        code.fill(|| Ok(codes().add(Some(class))))
    }

    fn Add_error_string(code: Int, string: Text) {
        let mut codes = codes();
        let added = codes.added(code).ok_or_else(|| error!(ERR_ARG, "code {code} was not added"))?;
        added.1 = String::from_utf8_lossy(&string.read()?).into();
        Ok(())
    }
}

calls! {
    fn Comm_create_errhandler(mpi, function: Option<HandlerFunction>, handler: Out<Handle>) {
        let function = function.ok_or_else(|| error!(ERR_ARG, "the function is null"))?;
        handler.set(mpi.handlers.add(Handler::Call(function)))
    }

    fn Comm_set_errhandler(mpi, comm: Handle, handler: Handle) on comm {
        mpi.handlers.get(handler)?;
        mpi.comms.get(comm)?.handler.set(handler);
        Ok(())
    }

    fn Comm_get_errhandler(mpi, comm: Handle, handler: Out<Handle>) on comm {
        handler.set(mpi.comms.get(comm)?.handler.get())
    }

    fn Comm_call_errhandler(mpi, comm: Handle, code: Int) on comm {
        mpi.handle(mpi.comms.get(comm)?.handles(), code);
        Ok(())
    }

    // The handler stays in its table, since communicators may still have it.
    fn Errhandler_free(mpi, handler: Out<Handle>) {
        mpi.handlers.get(handler.get()?)?;
        handler.set(ERRHANDLER_NULL)
    }
}
