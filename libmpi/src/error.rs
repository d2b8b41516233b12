//! Errors, and the codes and strings that C sees of them.

use crate::abi::*;
use std::ffi::c_int as Int;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// An error of a class, with its cause in words. The words are put together off the hot path.
macro_rules! error {
    ($class:ident, $($words:tt)*) => {
        $crate::error::Failure::new($crate::abi::$class, move || format!($($words)*))
    };
}

/// Returns an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        if !$condition {
            return Err(error!($($error)*));
        }
    };
}

/// One word, so that a result fits in registers.
pub type Error = Box<Failure>;

#[derive(Clone)]
pub struct Failure {
    /// A class, or a code of the program's own.
    pub class: Int,
    pub cause: String,
    /// The handles of a communicator and of its error handler, when the call's arguments name none.
    pub blamed: Option<[Int; 2]>,
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(class: Int, cause: impl FnOnce() -> String) -> Error {
        Box::new(Self {
            class,
            cause: cause(),
            blamed: None,
        })
    }

    /// A code whose string names `call` and the cause.
    pub fn code(&self, call: &str) -> Int {
        codes().intern(self.class, format!("{call}: {}", self.cause))
    }
}

/// A count, which must not be negative.
#[inline(always)]
pub fn natural(count: Int) -> Result<usize> {
    usize::try_from(count).map_err(|_| error!(ERR_COUNT, "the count {count} is negative"))
}

/// A code of ours is its class, and above these bits the number of its string.
const CLASS_BITS: u32 = 7;
/// After this many different strings, errors are reported by their bare class.
const MAX_STRINGS: usize = 4096;

const CLASSES: &[(Int, &str)] = &[
    (SUCCESS, "no error"),
    (ERR_BUFFER, "bad buffer"),
    (ERR_COUNT, "bad count"),
    (ERR_TYPE, "bad datatype"),
    (ERR_TAG, "bad tag"),
    (ERR_COMM, "bad communicator"),
    (ERR_RANK, "bad rank"),
    (ERR_ROOT, "bad root"),
    (ERR_GROUP, "bad group"),
    (ERR_OP, "bad operation"),
    (ERR_TOPOLOGY, "bad topology"),
    (ERR_DIMS, "bad dimensions"),
    (ERR_ARG, "bad argument"),
    (ERR_UNKNOWN, "unknown error"),
    (ERR_TRUNCATE, "message truncated"),
    (ERR_OTHER, "other error"),
    (ERR_INTERN, "internal error"),
    (ERR_IN_STATUS, "the error is in a status"),
    (ERR_PENDING, "request pending"),
    (ERR_REQUEST, "bad request"),
    (ERR_INFO, "bad info object"),
    (ERR_INFO_KEY, "bad info key"),
    (ERR_INFO_VALUE, "bad info value"),
    (ERR_INFO_NOKEY, "no such info key"),
    (ERR_NO_MEM, "out of memory"),
    (ERR_UNSUPPORTED_OPERATION, "unsupported operation"),
    (ERR_BASE, "bad base address"),
    (ERR_KEYVAL, "bad attribute key"),
    (ERR_PROC_ABORTED, "peer lost"),
];

/// Every error code in use. They outlive the library, as a program may ask about one at any time.
#[derive(Default)]
pub struct Codes {
    strings: Vec<String>,
    /// The class and string of each code that the program added. They follow `ERR_LASTCODE`.
    added: Vec<(Int, String)>,
}

pub fn codes() -> MutexGuard<'static, Codes> {
    static CODES: LazyLock<Mutex<Codes>> = LazyLock::new(Mutex::default);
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
        self.added.push((class.unwrap_or(code), String::new()));
        code
    }

    pub fn last(&self) -> Int {
        ERR_LASTCODE + self.added.len() as Int
    }

    /// The class and string of a code that the program added.
    pub fn added(&mut self, code: Int) -> Option<&mut (Int, String)> {
        let index = code.checked_sub(ERR_LASTCODE + 1)?;
        self.added.get_mut(usize::try_from(index).ok()?)
    }

    /// The class and string of any code.
    pub fn describe(&mut self, code: Int) -> Result<(Int, String)> {
        if let Some(added) = self.added(code) {
            return Ok(added.clone());
        }
        let (class, number) = (code % (1 << CLASS_BITS), (code >> CLASS_BITS) as usize);
        let exists = number <= self.strings.len() || code == ERR_LASTCODE;
        ensure!(exists, ERR_ARG, "{code} is no error code");
        let name = CLASSES.iter().find(|known| known.0 == class);
        let name = name.map_or(format!("error of class {class}"), |known| known.1.into());
        Ok(match self.strings.get(number.wrapping_sub(1)) {
            Some(string) => (class, format!("{string} ({name})")),
            None if code == ERR_LASTCODE => (code, "the last error code".into()),
            None => (class, name),
        })
    }
}
