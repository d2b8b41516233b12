//! The table of calls and the header's constants, as every generator reads them.
//!
//! Each file in `table/` has the rows of one area, whose functions are in `src/calls/AREA.rs`. `#`
//! begins a comment, and an indented line continues a row.
//!
//! ```text
//! Name(parameter, ...) [-> Kind] [flags] [=> function]
//! Name like Earlier [(more parameters)] [flags] [=> function]
//! parameter = name: [out|inout] [raw|checked] Kind[[length]]
//! ```
//!
//! The function is the name in lower case unless the row names one, with any leading arguments.
//! Lengths and functions are Rust. The flags are described in [`Call`]. One more, `collective`,
//! adds the non-blocking and the persistent call.
//!
//! A function takes the library, and then each argument in order as one of these. It may use the
//! constant `LARGE` as a leading argument. A parameter that one wraps, as in `At(offset)`, is not
//! passed again.
//!
//! | Kind | In | `out` or `inout` | Array |
//! |---|---|---|---|
//! | `Int`, `Index`, `Weight` | `Int` | `Out<Int>` | `Slice<Int>` |
//! | `Bool` | `bool` | `Out<Int>` | `Slice<Int>` |
//! | `Count`, `Displacement`, `Span`, `Aint`, `Offset`, `Large` | `i64` | `CountOut` | `Counts` |
//! | `Comm` and other objects | `&Rc<Comm>` | `Slot<Comm>` | `Slice<Handle>` |
//! | `Request` | `Request` | `Out<RequestHandle>` | `Slice<RequestHandle>` |
//! | `Info` | `&Hints` | `Out<Handle>` | `Slice<Handle>` |
//! | `Errhandler`, `Keyval` | `Handle` | `Out<Handle>` | |
//! | `Choice` | `Choice` | `Choice` | `Elements`, or if raw `Buffer` |
//! | `Status` | `Status` | `StatusOut`, or if inout `Out<Status>` | `Slice<Status>` |
//! | `Text` | `&[u8]` | | `TextOut` |
//! | `Pointer`, `Attribute`, a C type | `Address` | `Out<Address>` | |

use std::fs;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

/// What a function gets for a handle or a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    /// The object.
    Object,
    /// The handle, once it is known to name an object.
    Checked,
    /// What the program gave.
    Raw,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Int,
    /// Fortran counts it from 1.
    Index,
    Bool,
    /// An array of these may be `MPI_UNWEIGHTED`.
    Weight,
    /// A first rank, a last rank and a stride.
    Range,
    /// `int`, and `MPI_Count` in the large form.
    Count,
    /// `int`, and `MPI_Aint` in the large form.
    Displacement,
    /// `MPI_Aint`, and `MPI_Count` in the large form.
    Span,
    Aint,
    Offset,
    /// `MPI_Count` in both forms.
    Large,
    /// The C type without its prefix, or `Keyval`.
    Handle(String),
    /// A buffer. Its length names its count and its datatype, or is `function: arguments`.
    Choice,
    Status,
    /// A string. Its length counts the terminating null.
    Text,
    /// An address, which Fortran keeps in an integer.
    Pointer,
    Attribute,
    /// An attribute of MPI-1, which is a plain `INTEGER` in Fortran.
    OldAttribute,
    /// `fn NAME`: a pointer to an `MPI_NAME`.
    Function(String),
    /// Any C type, in quotation marks, that is passed as a pointer.
    C(String),
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub direction: Direction,
    pub check: Check,
    pub kind: Kind,
    pub length: Option<String>,
}

#[derive(Clone, Default)]
pub struct Call {
    /// `MPI`, unless the row's name begins with `MPIX_`.
    pub prefix: &'static str,
    pub name: String,
    pub area: String,
    pub parameters: Vec<Parameter>,
    /// What it returns in place of an error code.
    pub result: Option<Kind>,
    pub function: String,
    /// The last argument of a collective's function, which says how to run it.
    pub form: Option<&'static str>,
    /// `on Kind(HANDLE)`: whose handler hears of an error, if not that of the first object that has one.
    pub blamed: Option<String>,
    /// `fast`: the entry point, its checks and its function are compiled as one.
    pub is_fast: bool,
    /// `anytime`: it needs no initialized library.
    pub is_anytime: bool,
    /// `c_only`: Fortran has no such call, or one with other parameters.
    pub is_c_only: bool,
    /// `unsupported`: it only raises an error. Its function is a constant that says why.
    pub is_unsupported: bool,
    /// `answers CODE`: a call of the tool interface that can only return this code.
    pub answer: Option<String>,
}

impl Kind {
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "Int" => Self::Int,
            "Index" => Self::Index,
            "Bool" => Self::Bool,
            "Weight" => Self::Weight,
            "Range" => Self::Range,
            "Count" => Self::Count,
            "Displacement" => Self::Displacement,
            "Span" => Self::Span,
            "Aint" => Self::Aint,
            "Offset" => Self::Offset,
            "Large" => Self::Large,
            "Choice" => Self::Choice,
            "Status" => Self::Status,
            "Text" => Self::Text,
            "Pointer" => Self::Pointer,
            "Attribute" => Self::Attribute,
            "OldAttribute" => Self::OldAttribute,
            "Comm" | "Datatype" | "Errhandler" | "File" | "Group" | "Info" | "Keyval"
            | "Message" | "Op" | "Request" | "Session" | "Win" => Self::Handle(text.into()),
            _ => match text.strip_prefix("fn ") {
                Some(name) => Self::Function(name.into()),
                None => Self::C(text.strip_prefix('"')?.strip_suffix('"')?.into()),
            },
        })
    }

    /// The C type of one value.
    pub fn c_type(&self, is_large: bool) -> String {
        match self {
            Self::Count | Self::Span if is_large => "MPI_Count".into(),
            Self::Displacement if is_large => "MPI_Aint".into(),
            Self::Int | Self::Index | Self::Bool | Self::Weight | Self::Range => "int".into(),
            Self::Count | Self::Displacement => "int".into(),
            Self::Span | Self::Aint => "MPI_Aint".into(),
            Self::Offset => "MPI_Offset".into(),
            Self::Large => "MPI_Count".into(),
            Self::Handle(name) if name == "Keyval" => "int".into(),
            Self::Handle(name) | Self::Function(name) => format!("MPI_{name}"),
            Self::Choice | Self::Pointer | Self::Attribute | Self::OldAttribute => "void".into(),
            Self::Status => "MPI_Status".into(),
            Self::Text => "char".into(),
            Self::C(text) => text.clone(),
        }
    }
}

impl Parameter {
    fn parse(text: &str) -> Option<Self> {
        let (name, mut rest) = text.trim().split_once(": ")?;
        let mut takes = |word| rest.strip_prefix(word).map(|it| rest = it).is_some();
        let direction = match (takes("out "), takes("inout ")) {
            (true, _) => Direction::Out,
            (_, true) => Direction::InOut,
            _ => Direction::In,
        };
        let check = match (takes("raw "), takes("checked ")) {
            (true, _) => Check::Raw,
            (_, true) => Check::Checked,
            _ => Check::Object,
        };
        let array = rest.strip_suffix(']').and_then(|it| it.split_once('['));
        Some(Self {
            name: name.into(),
            direction,
            check,
            kind: Kind::parse(array.map_or(rest, |it| it.0))?,
            length: array.map(|it| it.1.into()),
        })
    }

    pub fn is_array(&self) -> bool {
        self.length.is_some() && !matches!(self.kind, Kind::Choice | Kind::Text)
    }

    /// Its type in a C prototype.
    pub fn c_type(&self, is_large: bool) -> String {
        let value = self.kind.c_type(is_large);
        match (&self.kind, self.direction) {
            (Kind::C(_), _) => value,
            (Kind::Range, _) => "int (*)[3]".into(),
            (Kind::Function(_) | Kind::Pointer | Kind::Attribute | Kind::OldAttribute, _)
            | (_, Direction::Out | Direction::InOut) => format!("{value} *"),
            (Kind::Choice | Kind::Status | Kind::Text, _) => format!("const {value} *"),
            _ if self.is_array() => format!("const {value} *"),
            _ => value,
        }
    }
}

/// Splits `text` at each `separator` that is outside brackets.
fn split_outside_brackets(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let parts = text.split(move |letter| {
        depth += i32::from("([".contains(letter)) - i32::from(")]".contains(letter));
        letter == separator && depth == 0
    });
    parts.filter(|part| !part.is_empty())
}

fn parameters(list: &str) -> Option<Vec<Parameter>> {
    let parameters = split_outside_brackets(list.strip_prefix('(')?.strip_suffix(')')?, ',');
    parameters.map(Parameter::parse).collect()
}

impl Call {
    /// The calls of one row.
    fn parse(row: &str, area: &str, earlier: &[Self]) -> Option<Vec<Self>> {
        let (name, rest) = row.split_at(row.find([' ', '('])?);
        let (prefix, name) = name
            .strip_prefix("MPIX_")
            .map_or(("MPI", name), |it| ("MPIX", it));
        let (rest, function) = rest.split_once(" => ").unwrap_or((rest, ""));
        let mut words = split_outside_brackets(rest, ' ');
        let mut call = Self::default();
        while let Some(word) = words.next() {
            match word {
                "like" => {
                    let model = words.next()?;
                    call = earlier.iter().find(|it| it.name == model)?.clone();
                }
                "->" => call.result = Some(Kind::parse(words.next()?)?),
                "on" => call.blamed = Some(words.next()?.into()),
                "answers" => call.answer = Some(words.next()?.into()),
                "collective" => call.form = Some("Blocking"),
                "fast" => call.is_fast = true,
                "anytime" => call.is_anytime = true,
                "c_only" => call.is_c_only = true,
                "unsupported" => call.is_unsupported = true,
                list => call.parameters.extend(parameters(list)?),
            }
        }
        (call.prefix, call.name, call.area) = (prefix, name.into(), area.into());
        call.function = match function {
            "" => name.to_lowercase(),
            _ => function.into(),
        };
        if call.form.is_none() {
            return Some(vec![call]);
        }
        let with = |name, form, more| {
            Some(Self {
                name,
                form: Some(form),
                parameters: [call.parameters.clone(), parameters(more)?].concat(),
                is_fast: false,
                ..call.clone()
            })
        };
        let immediate = format!("I{}", name.to_lowercase());
        let immediate = with(immediate, "Later::Now(request)", "(request: out Request)")?;
        let more = "(info: checked Info, request: out Request)";
        let persistent = with(format!("{name}_init"), "Later::AtEachStart(request)", more)?;
        Some(vec![call, immediate, persistent])
    }
}

/// Every call in the tables of `directory`. Panics at a row that it cannot read.
pub fn calls(directory: impl AsRef<Path>) -> Vec<Call> {
    let files = fs::read_dir(directory).expect("the tables are there");
    let mut files = Vec::from_iter(files.map(|file| file.expect("it can be listed").path()));
    files.retain(|file| file.extension().is_some_and(|it| it == "txt"));
    files.sort();
    let mut calls = Vec::new();
    for file in files {
        let area = file.file_stem().expect("it has a name").to_string_lossy();
        let text = fs::read_to_string(&file).expect("a table is text");
        let lines = text
            .lines()
            .map(|line| line.split_once('#').map_or(line, |it| it.0));
        let text = Vec::from_iter(lines).join("\n").replace("\n ", " ");
        for row in text.lines().filter(|row| !row.trim().is_empty()) {
            let row = Vec::from_iter(row.split_whitespace()).join(" ");
            let parsed = Call::parse(&row, &area, &calls);
            calls.extend(parsed.unwrap_or_else(|| panic!("{area}: cannot read the row {row}")));
        }
    }
    calls
}

/// The name and value of each `#define MPI_NAME ((MPI_Type)NUMBER)` in `header`, and of each
/// definition that is only another one's name. A datatype's handle holds its size on the target.
pub fn constants(header: &str) -> Vec<(String, i64)> {
    let variable = |name| std::env::var(name).expect("cargo sets it");
    let word = variable("CARGO_CFG_TARGET_POINTER_WIDTH")
        .parse::<i64>()
        .expect("a number")
        / 8;
    let long_double = match (&*variable("CARGO_CFG_TARGET_ARCH"), word) {
        ("x86", _) => 12,
        ("riscv32", _) | (_, 8) => 16,
        _ => 8,
    };
    let mut constants: Vec<(String, i64)> = Vec::new();
    for line in header.lines() {
        let definition = line
            .strip_prefix("#define ")
            .and_then(|it| it.split_once(' '));
        let Some((name, text)) = definition.filter(|it| it.0.starts_with("MPI")) else {
            continue;
        };
        let size = match text.split_once("sizeof(").map(|it| it.1) {
            Some(of) if of.starts_with("long double[2]") => 2 * long_double,
            Some(of) if of.starts_with("long double") => long_double,
            Some(_) => word,
            None => 0,
        };
        let number = text
            .split([' ', '(', ')'])
            .find_map(|word| match word.strip_prefix("0x") {
                Some(digits) => u32::from_str_radix(digits, 16)
                    .ok()
                    .map(|it| i64::from(it as i32)),
                None => word.parse().ok(),
            });
        let original = constants.iter().find(|it| it.0 == text).map(|it| it.1);
        constants.extend(number.or(original).map(|it| (name.into(), it | size << 8)));
    }
    constants
}
