//! Writes the C entry points. Each checks and converts its arguments, and calls its function.

use crate::model::{Call, Check, Direction, Kind, Parameter};

/// The kinds of handle that name no object in a table of the library's.
const PLAIN_HANDLES: [&str; 4] = ["Errhandler", "Info", "Keyval", "Request"];
const HAVE_HANDLERS: [&str; 4] = ["Comm", "File", "Session", "Win"];

/// The Rust type of one value as C stores it.
fn stored_type(kind: &Kind, is_large: bool) -> String {
    match (kind, kind.c_type(is_large).as_str()) {
        (Kind::Function(name), _) => format!("Option<callback::{name}>"),
        (Kind::Range, _) => "[Int; 3]".into(),
        (Kind::Status, _) => "Status".into(),
        (Kind::Choice, _) => "Choice".into(),
        (Kind::Text, _) => "u8".into(),
        (_, "double") => "f64".into(),
        (_, "MPI_Aint") => "Aint".into(),
        (_, "MPI_Count" | "MPI_Offset") => "i64".into(),
        (_, "MPI_Request") => "RequestHandle".into(),
        (_, "MPI_File") => "FileHandle".into(),
        (Kind::C(_), _) | (_, "void") => "Address".into(),
        _ => "Int".into(),
    }
}

fn passed_type(parameter: &Parameter, is_large: bool) -> String {
    let stored = stored_type(&parameter.kind, is_large);
    match parameter.kind {
        Kind::Choice => stored,
        Kind::Status | Kind::Text => format!("*mut {stored}"),
        _ if parameter.direction == Direction::In && !parameter.is_array() => stored,
        _ => format!("*mut {stored}"),
    }
}

/// What the function gets for `parameter`, unless that is the argument itself.
fn conversion(parameter: &Parameter) -> Option<String> {
    use {Direction::In, Kind::*};
    let (name, kind) = (&parameter.name, &parameter.kind);
    let is_wide = matches!(kind, Count | Displacement | Span | Aint | Offset | Large);
    if let Some(length) = &parameter.length {
        return Some(match (kind, parameter.check) {
            (Choice, _) if length.contains(": ") => {
                length.replace(": ", &format!("({name}, ")) + ")"
            }
            (Choice, Check::Raw) => format!("Buffer::new({name}, {length})"),
            (Choice, _) => format!("Buffer::new({name}, {length}).check(mpi)?"),
            (Text, _) => format!("TextOut::new({name}, ({length}) as i64)"),
            _ if is_wide => format!("Counts::new({name}, ({length}) as i64)"),
            _ => format!("Slice::new({name}, ({length}) as i64)"),
        });
    }
    Some(match (kind, parameter.direction, parameter.check) {
        (Int | C(_) | Handle(_), Direction::Out, Check::Raw) => format!("Out::new({name}).ok()"),
        (Choice | C(_) | Function(_), ..) => return None,
        (Handle(of), In, Check::Raw) if of == "File" => format!("Handle::from({name})"),
        (Handle(of), In, Check::Raw) if of == "Request" => format!("Handle::from({name})"),
        (Handle(of), In, _) if of == "Request" => format!("{name}.request()"),
        (Handle(_), In, Check::Raw) => return None,
        (Handle(of), In, Check::Checked) if of == "Info" => format!("info::check({name})?"),
        (Handle(of), In, _) if of == "Info" => format!("&info::hints({name})?"),
        (Handle(of), direction, check) if !PLAIN_HANDLES.contains(&of.as_str()) => {
            match (direction, check) {
                (In, Check::Checked) => format!("{of}::table(mpi).check({name}.into())?"),
                (In, _) => format!("&{of}::table(mpi).get({name}.into())?"),
                _ => format!("Slot::<{of}>::new(mpi, Out::new({name})?)"),
            }
        }
        (Status, In, _) => format!("Out::new({name})?.get()"),
        (Status, Direction::Out, _) => format!("StatusOut::new({name})?"),
        (Text, ..) => format!("&ffi::text({name})?[..]"),
        (Bool, In, _) => format!("{name} != 0"),
        (_, In, _) if is_wide => format!("{name} as i64"),
        (_, In, _) => return None,
        _ if is_wide => format!("CountOut::new({name})?"),
        _ => format!("Out::new({name})?"),
    })
}

/// The kind and the handle of the object whose error handler hears of the call's errors.
fn blamed(call: &Call) -> (&str, String) {
    let named = call.blamed.as_ref().and_then(|it| it.split_once('('));
    let first = call
        .parameters
        .iter()
        .find_map(|it| match (&it.kind, it.direction) {
            (Kind::Handle(of), _) if !HAVE_HANDLERS.contains(&&**of) => None,
            (Kind::Handle(of), Direction::In) => Some((&**of, format!("{}.into()", it.name))),
            (Kind::Handle(of), Direction::InOut) => {
                Some((&**of, format!("ffi::handle_at({})", it.name)))
            }
            _ => None,
        });
    let named = named.map(|(kind, handle)| (kind, handle[..handle.len() - 1].into()));
    named.or(first).unwrap_or(("Comm", "COMM_NULL".into()))
}

/// Converts the arguments and calls the function.
fn body(call: &Call) -> String {
    // A buffer takes its count and datatype with it, and a collective's form takes its request.
    let buffers = call.parameters.iter().filter(|it| it.kind == Kind::Choice);
    let mut taken = Vec::from_iter(
        buffers
            .flat_map(|it| &it.length)
            .flat_map(|it| it.split([',', ' '])),
    );
    let mut converted = Vec::from_iter(
        call.parameters
            .iter()
            .filter(|it| it.is_array() || !taken.contains(&&*it.name)),
    );
    taken.extend(call.form.iter().flat_map(|_| ["info", "request"]));
    let function = call
        .function
        .strip_suffix(')')
        .and_then(|it| it.split_once('('));
    taken.extend(function.iter().flat_map(|it| it.1.split(['(', ')'])));
    let passed = converted
        .iter()
        .map(|it| it.name.as_str())
        .filter(|it| !taken.contains(it));

    let has_library = !call.is_anytime && call.result.is_none();
    let leading = has_library
        .then_some("mpi")
        .into_iter()
        .chain(function.map(|it| it.1));
    let arguments = Vec::from_iter(leading.chain(passed).chain(call.form)).join(", ");
    let function = function.map_or(call.function.as_str(), |it| it.0);

    // Lengths come last, since they may use the other arguments.
    converted.sort_by_key(|it| (it.length.is_some(), it.kind == Kind::Choice));
    let conversions = converted
        .iter()
        .filter_map(|it| Some(format!("let {} = {};\n", it.name, conversion(it)?)));
    format!(
        "{}self::{function}({arguments})",
        String::from_iter(conversions)
    )
}

/// The entry points of one form of `call`, under its own name and the one for profilers.
pub fn entry_points(call: &Call, symbol: &str, is_large: bool) -> String {
    let mut call = call.clone();
    call.parameters
        .retain(|it| it.kind != Kind::C("...".into()));
    let declared = |it: &Parameter| format!("{}: {}", it.name, passed_type(it, is_large));
    let parameters = Vec::from_iter(call.parameters.iter().map(declared)).join(", ");
    let names = Vec::from_iter(call.parameters.iter().map(|it| it.name.as_str())).join(", ");
    let result = (call.result.as_ref()).map_or("Int".into(), |it| stored_type(it, is_large));
    let signature = format!("({parameters}) -> {result}");

    let ((kind, handle), body) = (blamed(&call), body(&call));
    let blamed = format!("::<{kind}>(\"{symbol}\", {handle}");
    let work = if call.is_unsupported {
        format!("entry::refuse{blamed}, unsupported::{})", call.function)
    } else if let Some(code) = &call.answer {
        format!("tools::answer({code})")
    } else if let Some(Kind::Handle(_)) = call.result {
        format!("{body}.into()")
    } else if call.result.is_some() {
        format!("{body} as {result}")
    } else if call.is_anytime {
        format!("entry::enter_any_time{blamed}, &mut || {{ {body} }})")
    } else if call.is_fast && !is_large {
        format!("entry::enter_fast{blamed}, #[inline(always)] move |mpi| {{ {body} }})")
    } else {
        format!("entry::enter{blamed}, &mut |mpi| {{ {body} }})")
    };
    // The plain name leads to the other, so a profiler that replaces it sees only the program's calls.
    format!(
        "#[unsafe(no_mangle)] #[inline(never)]\n\
         unsafe extern \"C\" fn P{symbol}{signature} {{\nconst LARGE: bool = {is_large};\n{work}\n}}\n\
         #[unsafe(no_mangle)]\n\
         unsafe extern \"C\" fn {symbol}{signature} {{ P{symbol}({names}) }}\n"
    )
}
