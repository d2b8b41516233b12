//! Errors, and whose handler should hear of them.

use std::any::Any;
use std::cell::OnceCell;
use std::rc::Rc;

/// What a call gives.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// An error of a [`Class`], with its cause in words. The words are put together off the hot path.
#[macro_export]
macro_rules! error {
    ($class:ident, $($words:tt)*) => {
        $crate::Failure::new($crate::Class::$class, move || format!($($words)*))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $class:ident, $($words:tt)*) => {
        if !$condition {
            return Err($crate::Failure::new($crate::Class::$class, move || format!($($words)*)));
        }
    };
}

/// The standard's error classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(
    missing_docs,
    reason = "each is the standard's `MPI_ERR_` of that name"
)]
pub enum Class {
    Buffer,
    Count,
    Type,
    Tag,
    Comm,
    Rank,
    Root,
    Group,
    Op,
    Topology,
    Dims,
    Arg,
    Unknown,
    Truncate,
    Other,
    Intern,
    InStatus,
    Pending,
    Request,
    Access,
    Amode,
    Assert,
    BadFile,
    Base,
    Conversion,
    Disp,
    DupDatarep,
    Errhandler,
    File,
    FileExists,
    FileInUse,
    Info,
    InfoKey,
    InfoNokey,
    InfoValue,
    Io,
    Keyval,
    Locktype,
    Name,
    NoMem,
    NoSpace,
    NoSuchFile,
    NotSame,
    Port,
    ProcAborted,
    Quota,
    ReadOnly,
    RmaAttach,
    RmaConflict,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Service,
    Session,
    Size,
    Spawn,
    UnsupportedDatarep,
    UnsupportedOperation,
    ValueTooLarge,
    Win,
    /// A code that a function of the program's returned.
    Code(i32),
}

/// One word, so that a result fits in registers.
pub type Error = Box<Failure>;

/// What went wrong.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Its kind.
    pub class: Class,
    /// Its cause, for a person to read.
    pub cause: String,
    /// That of the communicator concerned, when the call's arguments name none.
    pub blamed: Option<Extension>,
}

impl Failure {
    /// See [`error!`].
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, cause: impl FnOnce() -> String) -> Error {
        Box::new(Self {
            class,
            cause: cause(),
            blamed: None,
        })
    }
}

/// What a binary interface keeps with an object, such as its handle. Clones share it once it is made.
#[derive(Clone, Debug, Default)]
pub struct Extension(OnceCell<Rc<dyn Any>>);

impl Extension {
    /// Its value, which is made at first use. Panics if it was made with another type.
    pub fn get<T: Default + 'static>(&self) -> &T {
        let value = self.0.get_or_init(|| Rc::new(T::default()));
        value.downcast_ref().expect("an extension has one type")
    }
}
