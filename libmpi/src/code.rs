//! The codes and strings that C sees of errors.

use crate::abi::*;
use mpi_core::{Class, Failure, Result};
use std::ffi::c_int as Int;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A code of ours is its class, and above these bits the number of its string.
const CLASS_BITS: u32 = 7;
/// After this many different strings, errors are reported by their bare class.
const MAX_STRINGS: usize = 4096;

const CLASSES: &[(Class, Int, &str)] = &[
    (Class::Code(SUCCESS), SUCCESS, "no error"),
    (Class::Buffer, ERR_BUFFER, "bad buffer"),
    (Class::Count, ERR_COUNT, "bad count"),
    (Class::Type, ERR_TYPE, "bad datatype"),
    (Class::Tag, ERR_TAG, "bad tag"),
    (Class::Comm, ERR_COMM, "bad communicator"),
    (Class::Rank, ERR_RANK, "bad rank"),
    (Class::Root, ERR_ROOT, "bad root"),
    (Class::Group, ERR_GROUP, "bad group"),
    (Class::Op, ERR_OP, "bad operation"),
    (Class::Topology, ERR_TOPOLOGY, "bad topology"),
    (Class::Dims, ERR_DIMS, "bad dimensions"),
    (Class::Arg, ERR_ARG, "bad argument"),
    (Class::Unknown, ERR_UNKNOWN, "unknown error"),
    (Class::Truncate, ERR_TRUNCATE, "message truncated"),
    (Class::Other, ERR_OTHER, "other error"),
    (Class::Intern, ERR_INTERN, "internal error"),
    (Class::InStatus, ERR_IN_STATUS, "the error is in a status"),
    (Class::Pending, ERR_PENDING, "request pending"),
    (Class::Request, ERR_REQUEST, "bad request"),
    (Class::Access, ERR_ACCESS, "access denied"),
    (Class::Amode, ERR_AMODE, "bad access mode"),
    (Class::Assert, ERR_ASSERT, "bad assertion"),
    (Class::BadFile, ERR_BAD_FILE, "bad file name"),
    (Class::Base, ERR_BASE, "bad base address"),
    (Class::Conversion, ERR_CONVERSION, "data conversion failed"),
    (Class::Disp, ERR_DISP, "bad displacement"),
    (
        Class::DupDatarep,
        ERR_DUP_DATAREP,
        "data representation defined already",
    ),
    (Class::Errhandler, ERR_ERRHANDLER, "bad error handler"),
    (Class::File, ERR_FILE, "bad file handle"),
    (Class::FileExists, ERR_FILE_EXISTS, "file exists"),
    (Class::FileInUse, ERR_FILE_IN_USE, "file in use"),
    (Class::Info, ERR_INFO, "bad info object"),
    (Class::InfoKey, ERR_INFO_KEY, "bad info key"),
    (Class::InfoNokey, ERR_INFO_NOKEY, "no such info key"),
    (Class::InfoValue, ERR_INFO_VALUE, "bad info value"),
    (Class::Io, ERR_IO, "input or output failed"),
    (Class::Keyval, ERR_KEYVAL, "bad attribute key"),
    (Class::Locktype, ERR_LOCKTYPE, "bad lock type"),
    (Class::Name, ERR_NAME, "no such service name"),
    (Class::NoMem, ERR_NO_MEM, "out of memory"),
    (Class::NoSpace, ERR_NO_SPACE, "no space left"),
    (Class::NoSuchFile, ERR_NO_SUCH_FILE, "no such file"),
    (Class::NotSame, ERR_NOT_SAME, "the ranks' arguments differ"),
    (Class::Port, ERR_PORT, "bad port name"),
    (Class::ProcAborted, ERR_PROC_ABORTED, "peer lost"),
    (Class::Quota, ERR_QUOTA, "quota exceeded"),
    (Class::ReadOnly, ERR_READ_ONLY, "file is read-only"),
    (
        Class::RmaAttach,
        ERR_RMA_ATTACH,
        "memory cannot be attached",
    ),
    (
        Class::RmaConflict,
        ERR_RMA_CONFLICT,
        "conflicting accesses to a window",
    ),
    (Class::RmaFlavor, ERR_RMA_FLAVOR, "wrong flavor of window"),
    (Class::RmaRange, ERR_RMA_RANGE, "access outside the window"),
    (Class::RmaShared, ERR_RMA_SHARED, "memory cannot be shared"),
    (
        Class::RmaSync,
        ERR_RMA_SYNC,
        "wrong synchronization of a window",
    ),
    (Class::Service, ERR_SERVICE, "bad service name"),
    (Class::Session, ERR_SESSION, "bad session"),
    (Class::Size, ERR_SIZE, "bad size"),
    (Class::Spawn, ERR_SPAWN, "spawning failed"),
    (
        Class::UnsupportedDatarep,
        ERR_UNSUPPORTED_DATAREP,
        "unsupported data representation",
    ),
    (
        Class::UnsupportedOperation,
        ERR_UNSUPPORTED_OPERATION,
        "unsupported operation",
    ),
    (Class::ValueTooLarge, ERR_VALUE_TOO_LARGE, "value too large"),
    (Class::Win, ERR_WIN, "bad window"),
];

pub fn of_class(class: Class) -> Int {
    match class {
        Class::Code(code) => code,
        _ => (CLASSES.iter().find(|it| it.0 == class)).map_or(ERR_UNKNOWN, |it| it.1),
    }
}

/// A code whose string names `call` and the cause.
pub fn of(error: &Failure, call: &str) -> Int {
    codes().intern(of_class(error.class), format!("{call}: {}", error.cause))
}

/// Every error code in use. They outlive the library, as a program may ask about one at any time.
pub struct Codes {
    strings: Vec<String>,
    /// The class and string of each code that the program added. They follow `ERR_LASTCODE`.
    added: Vec<Option<(Int, String)>>,
}

pub fn codes() -> MutexGuard<'static, Codes> {
    static CODES: Mutex<Codes> = Mutex::new(Codes {
        strings: Vec::new(),
        added: Vec::new(),
    });
    CODES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Codes {
    fn intern(&mut self, class: Int, string: String) -> Int {
        let known = self.strings.iter().position(|known| *known == string);
        let index = known.unwrap_or(self.strings.len());
        if class >> CLASS_BITS != 0 || index == MAX_STRINGS {
            return class;
        }
        self.strings.extend(known.is_none().then_some(string));
        class | (index as Int + 1) << CLASS_BITS
    }

    /// Adds a code to `class`, or else a class.
    pub fn add(&mut self, class: Option<Int>) -> Int {
        let code = self.last() + 1;
        self.added
            .push(Some((class.unwrap_or(code), String::new())));
        code
    }

    /// Removes an added class or code, which must have no string and no codes of its own.
    pub fn remove(&mut self, code: Int, is_class: bool) -> Result {
        let (class, string) = self.added(code)?;
        let noun = if is_class { "a class" } else { "a code" };
        ensure!(
            (*class == code) == is_class,
            Arg,
            "{code} was not added as {noun}"
        );
        ensure!(string.is_empty(), Arg, "{code} still has a string");
        let members = self.added.iter().flatten().filter(|it| it.0 == code);
        ensure!(members.count() <= 1, Arg, "class {code} still has codes");
        self.added[(code - ERR_LASTCODE - 1) as usize] = None;
        while self.added.pop_if(|it| it.is_none()).is_some() {}
        Ok(())
    }

    pub fn last(&self) -> Int {
        ERR_LASTCODE + self.added.len() as Int
    }

    /// The class and string of a code that the program added.
    pub fn added(&mut self, code: Int) -> Result<&mut (Int, String)> {
        let index = usize::try_from(i64::from(code) - i64::from(ERR_LASTCODE) - 1).ok();
        let added = index.and_then(|index| self.added.get_mut(index)?.as_mut());
        added.ok_or_else(|| error!(Arg, "code {code} was not added"))
    }

    /// The class and string of any code.
    pub fn describe(&mut self, code: Int) -> Result<(Int, String)> {
        if let Ok(added) = self.added(code) {
            return Ok(added.clone());
        }
        let (class, number) = (code % (1 << CLASS_BITS), (code >> CLASS_BITS) as usize);
        let exists = number <= self.strings.len() || code == ERR_LASTCODE;
        ensure!(exists, Arg, "{code} is no error code");
        let name = CLASSES.iter().find(|known| known.1 == class);
        let name = name.map_or(format!("error of class {class}"), |known| known.2.into());
        Ok(match self.strings.get(number.wrapping_sub(1)) {
            Some(string) => (class, format!("{string} ({name})")),
            None if code == ERR_LASTCODE => (code, "the last error code".into()),
            None => (class, name),
        })
    }
}
