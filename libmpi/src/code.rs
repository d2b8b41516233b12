//! The codes and strings that C sees of errors.

use crate::abi::*;
use mpi_core::{Class, Failure, Result};
use std::ffi::c_int as Int;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A code of ours is its class, and above these bits the number of its string.
const CLASS_BITS: u32 = 7;
/// After this many different strings, errors are reported by their bare class.
const MAX_STRINGS: usize = 4096;

/// Each line has a class, its constant and its string.
macro_rules! classes {
    ($($class:ident $code:ident $string:literal)*) => {
        const CLASSES: &[(Int, &str)] = &[(SUCCESS, "no error"), $(($code, $string)),*];

        pub fn of_class(class: Class) -> Int {
            match class {
                $(Class::$class => $code,)*
                Class::Code(code) => code,
            }
        }
    };
}

classes! {
    Buffer ERR_BUFFER "bad buffer"
    Count ERR_COUNT "bad count"
    Type ERR_TYPE "bad datatype"
    Tag ERR_TAG "bad tag"
    Comm ERR_COMM "bad communicator"
    Rank ERR_RANK "bad rank"
    Root ERR_ROOT "bad root"
    Group ERR_GROUP "bad group"
    Op ERR_OP "bad operation"
    Topology ERR_TOPOLOGY "bad topology"
    Dims ERR_DIMS "bad dimensions"
    Arg ERR_ARG "bad argument"
    Unknown ERR_UNKNOWN "unknown error"
    Truncate ERR_TRUNCATE "message truncated"
    Other ERR_OTHER "other error"
    Intern ERR_INTERN "internal error"
    InStatus ERR_IN_STATUS "the error is in a status"
    Pending ERR_PENDING "request pending"
    Request ERR_REQUEST "bad request"
    Access ERR_ACCESS "access denied"
    Amode ERR_AMODE "bad access mode"
    Assert ERR_ASSERT "bad assertion"
    BadFile ERR_BAD_FILE "bad file name"
    Base ERR_BASE "bad base address"
    Conversion ERR_CONVERSION "data conversion failed"
    Disp ERR_DISP "bad displacement"
    DupDatarep ERR_DUP_DATAREP "data representation defined already"
    Errhandler ERR_ERRHANDLER "bad error handler"
    File ERR_FILE "bad file handle"
    FileExists ERR_FILE_EXISTS "file exists"
    FileInUse ERR_FILE_IN_USE "file in use"
    Info ERR_INFO "bad info object"
    InfoKey ERR_INFO_KEY "bad info key"
    InfoNokey ERR_INFO_NOKEY "no such info key"
    InfoValue ERR_INFO_VALUE "bad info value"
    Io ERR_IO "input or output failed"
    Keyval ERR_KEYVAL "bad attribute key"
    Locktype ERR_LOCKTYPE "bad lock type"
    Name ERR_NAME "no such service name"
    NoMem ERR_NO_MEM "out of memory"
    NoSpace ERR_NO_SPACE "no space left"
    NoSuchFile ERR_NO_SUCH_FILE "no such file"
    NotSame ERR_NOT_SAME "the ranks' arguments differ"
    Port ERR_PORT "bad port name"
    ProcAborted ERR_PROC_ABORTED "peer lost"
    Quota ERR_QUOTA "quota exceeded"
    ReadOnly ERR_READ_ONLY "file is read-only"
    RmaAttach ERR_RMA_ATTACH "memory cannot be attached"
    RmaConflict ERR_RMA_CONFLICT "conflicting accesses to a window"
    RmaFlavor ERR_RMA_FLAVOR "wrong flavor of window"
    RmaRange ERR_RMA_RANGE "access outside the window"
    RmaShared ERR_RMA_SHARED "memory cannot be shared"
    RmaSync ERR_RMA_SYNC "wrong synchronization of a window"
    Service ERR_SERVICE "bad service name"
    Session ERR_SESSION "bad session"
    Size ERR_SIZE "bad size"
    Spawn ERR_SPAWN "spawning failed"
    UnsupportedDatarep ERR_UNSUPPORTED_DATAREP "unsupported data representation"
    UnsupportedOperation ERR_UNSUPPORTED_OPERATION "unsupported operation"
    ValueTooLarge ERR_VALUE_TOO_LARGE "value too large"
    Win ERR_WIN "bad window"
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
        let name = CLASSES.iter().find(|known| known.0 == class);
        let name = name.map_or(format!("error of class {class}"), |known| known.1.into());
        Ok(match self.strings.get(number.wrapping_sub(1)) {
            Some(string) => (class, format!("{string} ({name})")),
            None if code == ERR_LASTCODE => (code, "the last error code".into()),
            None => (class, name),
        })
    }
}
