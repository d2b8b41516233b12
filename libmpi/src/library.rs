//! The library's state: the engine, and a table for each kind of handle.

use crate::abi::{self, *};
use crate::attribute::{self, Attributes};
use crate::code;
use crate::ffi::{Aint, Allocations, FileHandle, Handle, Int};
use crate::table::{Named, Table};
use mpi_core::{Builtin, Class, Engine, Extension, Result};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::thread::{self, ThreadId};

/// It derefs to [`mpi_core::Mpi`].
pub type Mpi = &'static Library;

/// What the interface keeps with a communicator, datatype, file, window or session.
#[derive(Default)]
pub struct Face {
    /// It is null once the handle is freed.
    pub handle: Cell<Handle>,
    /// Its error handler, if it was given or has inherited one.
    pub handler: Cell<Option<Handle>>,
    pub attributes: Attributes,
    /// Whether a datatype was made with large counts.
    pub is_large: Cell<bool>,
    /// A window's size and displacement unit, to which its attributes point.
    pub dimensions: (Cell<Aint>, Cell<Int>),
}

/// What has a table in the library.
pub trait Object: Named {
    /// Its handle's type in C.
    type Stored: Copy + From<Handle> + Into<Handle>;

    fn table(mpi: Mpi) -> &'static Table<Self>;
}

/// An object that has a [`Face`].
pub trait Faced: Object {
    fn extension(&self) -> &Extension;

    fn face(&self) -> &Face {
        self.extension().get()
    }
}

/// Each line has the kind's name in the table of calls, its type, its table, its handle's type and
/// null value, its error class, its noun, and where it keeps its face.
macro_rules! objects {
    ($($kind:ident = $type:ty, $table:ident, $stored:ty, $null:ident, $class:ident, $noun:literal
       $(, $($extension:ident).+)?;)*) => {
        $(
            pub type $kind = $type;

            impl Named for $type {
                const NULL: Handle = $null;
                const CLASS: Class = Class::$class;
                const NOUN: &'static str = $noun;

                $(fn set_handle(&self, handle: Handle) {
                    self.$($extension).+.get::<Face>().handle.set(handle);
                })?
            }

            impl Object for $type {
                type Stored = $stored;

                #[inline(always)]
                fn table(mpi: Mpi) -> &'static Table<Self> {
                    &mpi.$table
                }
            }

            $(impl Faced for $type {
                fn extension(&self) -> &Extension {
                    &self.$($extension).+
                }
            })?
        )*

        /// Callbacks and other threads may come in wherever the engine waits or calls the program,
        /// so the library's parts are cells, each borrowed only for a moment.
        pub struct Library {
            engine: Engine,
            pub thread_level: Int,
            pub main_thread: Cell<ThreadId>,
            /// That of `MPI_FILE_NULL`, whose error handler each new file inherits.
            pub null_file: Extension,
            pub representations: RefCell<Vec<mpi_core::Representation>>,
            pub allocations: RefCell<Allocations>,
            /// The datatypes of Fortran's kinds, by class, precision and range.
            pub kinds: RefCell<std::collections::BTreeMap<[Int; 3], Handle>>,
            $(pub $table: Table<$type>,)*
        }

        impl Library {
            fn new(engine: Engine, thread_level: Int) -> Self {
                Self {
                    engine,
                    thread_level,
                    main_thread: Cell::new(thread::current().id()),
                    null_file: Extension::default(),
                    representations: RefCell::default(),
                    allocations: RefCell::default(),
                    kinds: RefCell::default(),
                    $($table: Table::default(),)*
                }
            }
        }
    };
}

objects! {
    Comm = mpi_core::Comm, comms, Int, COMM_NULL, Comm, "communicator", extension;
    Datatype = mpi_core::Datatype, datatypes, Int, DATATYPE_NULL, Type, "datatype", extension;

    File = OpenFile, files, FileHandle, FILE_NULL, File, "file", extension;

    Group = mpi_core::Group, groups, Int, GROUP_NULL, Group, "group";
    Key = attribute::Key, keys, Int, KEYVAL_INVALID, Keyval, "attribute key";
    Message = mpi_core::Matched, messages, Int, MESSAGE_NULL, Request, "message";
    Op = mpi_core::Op, ops, Int, OP_NULL, Op, "operation";

    Session = OpenSession, sessions, Int, SESSION_NULL, Session, "session", extension;

    Win = mpi_core::Window, windows, Int, WIN_NULL, Win, "window", comm.extension;
}

/// A file that the program has opened.
pub struct OpenFile {
    pub core: Rc<mpi_core::File>,
    pub amode: Int,
    /// The result of a split collective that has yet to be ended.
    pub split: Cell<Option<(mpi_core::Direction, mpi_core::Status)>>,
    /// It is also that of the file's communicator.
    pub extension: Extension,
}

/// `MPI_Session`.
#[derive(Default)]
pub struct OpenSession {
    pub thread_level: usize,
    /// It serves the communicators that come from the session's groups.
    pub buffer: mpi_core::SendBuffer,
    pub extension: Extension,
}

impl std::ops::Deref for Library {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

const OPERATIONS: [(Handle, Builtin); 14] = [
    (MAX, Builtin::Max),
    (MIN, Builtin::Min),
    (SUM, Builtin::Sum),
    (PROD, Builtin::Prod),
    (LAND, Builtin::Land),
    (BAND, Builtin::Band),
    (LOR, Builtin::Lor),
    (BOR, Builtin::Bor),
    (LXOR, Builtin::Lxor),
    (BXOR, Builtin::Bxor),
    (MINLOC, Builtin::Minloc),
    (MAXLOC, Builtin::Maxloc),
    (REPLACE, Builtin::Replace),
    (NO_OP, Builtin::NoOp),
];

/// The handle of a predefined datatype.
pub fn handle_of_named(named: mpi_core::Named) -> Handle {
    constant(&named.name())
}

fn constant(name: &str) -> Handle {
    let known = abi::BY_NAME.iter().find(|it| it.0 == name);
    known.expect("mpi.h defines it").1
}

impl Library {
    /// Joins the job, and defines the predefined handles.
    pub fn start(thread_level: Int) -> Result<Mpi> {
        let engine = Engine::start(thread_level == THREAD_MULTIPLE, code::of_class)?;
        let mpi: Mpi = Box::leak(Box::new(Self::new(engine, thread_level)));
        mpi.define("MPI_COMM_WORLD", Comm::world(mpi));
        mpi.define("MPI_COMM_SELF", Comm::alone(mpi));
        for &named in mpi_core::Named::ALL {
            mpi.define(&named.name(), Rc::new(Datatype::named(named)));
        }
        for (handle, builtin) in OPERATIONS {
            mpi.ops.define(handle, Op::Builtin(builtin));
        }
        mpi.groups.define(GROUP_EMPTY, Group::default());
        (mpi.messages).define(MESSAGE_NO_PROC, Message::from_nobody(mpi.world()));
        (mpi.null_file.get::<Face>().handler).set(Some(ERRORS_RETURN));
        Ok(mpi)
    }

    fn define<T: Faced>(&'static self, name: &str, object: Rc<T>) {
        object.face().attributes.name.replace(name.into());
        T::table(self).define(constant(name), object);
    }

    pub fn world(&self) -> Rc<Comm> {
        self.comms.get(COMM_WORLD).expect("it is predefined")
    }
}
