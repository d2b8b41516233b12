//! Writes the Rust that converts a Fortran call's arguments and makes the C call.

use crate::calls::{self, is_base_pointer, is_command_line, is_extra_state, is_narrow};
use crate::model::{Call, Direction, Kind, Parameter};

pub fn constants(constants: &[(String, i64)]) -> String {
    let definition = |(name, value): &(_, _)| format!("pub const {name}: i32 = {value};\n");
    String::from_iter(constants.iter().map(definition))
}

/// The Rust type of one value.
fn rust_type(kind: &Kind) -> &'static str {
    match kind {
        Kind::Span | Kind::Aint => "isize",
        Kind::Offset | Kind::Large => "i64",
        Kind::C(name) if name == "double" => "f64",
        _ => "c_int",
    }
}

/// The Rust type in which Fortran has the call's addresses, attributes and extra state.
fn integer(call: &Call) -> &'static str {
    if is_narrow(call) { "c_int" } else { "isize" }
}

/// The first of the call's parameters that is of this `kind`.
fn first(call: &Call, kind: Kind) -> String {
    let found = call.parameters.iter().find(|it| it.kind == kind);
    format!("r#{}", found.expect("the row has one").name)
}

/// The type that C takes for `parameter`, and the expression that makes it from Fortran's argument.
/// A temporary in that expression converts a result when it is dropped, after the call.
fn conversion(call: &Call, parameter: &Parameter) -> (&'static str, String) {
    let (name, integer) = (format!("r#{}", parameter.name), integer(call));
    let (is_input, is_array) = (parameter.direction == Direction::In, parameter.is_array());
    let has = |wanted: fn(&Parameter) -> bool| calls::given(call).any(wanted);
    let is_text_length = parameter.direction == Direction::InOut
        && has(|it| it.kind == Kind::Text && it.direction != Direction::In);
    let is_get_attr = has(|it| {
        matches!(it.kind, Kind::Attribute | Kind::OldAttribute) && it.direction != Direction::In
    });
    let pointer = match &parameter.kind {
        Kind::Int if is_command_line(call, parameter) && is_input => return ("c_int", "0".into()),
        _ if is_command_line(call, parameter) => "null_mut()".into(),
        Kind::C(_) => name,
        Kind::Text | Kind::Function(_) | Kind::Pointer if call.is_unsupported => name,
        Kind::Choice => format!("special::buffer({name})"),
        Kind::Status => format!("special::status({name})"),
        Kind::Weight if is_array => format!("special::weights({name})"),
        Kind::Text if is_input => {
            let keeps_indent = call.name.ends_with("_set_name") || call.name == "Add_error_string";
            format!("arguments::Text::new({name}, {name}_length, {keeps_indent}).pointer()")
        }
        Kind::Text => format!("arguments::TextOut::new({name}, {name}_length).pointer()"),
        Kind::Int if is_text_length => format!("arguments::text_length({name}).pointer()"),
        Kind::Index if is_array => format!("arguments::Indices::new({name}, outcount).pointer()"),
        Kind::Index => format!("arguments::index({name}).pointer()"),
        Kind::Handle(of) if of == "File" && is_input => format!("arguments::file({name})"),
        Kind::Handle(of) if of == "File" => format!("arguments::file_out({name}).pointer()"),
        Kind::Handle(of) if of == "Keyval" && is_get_attr => {
            return ("c_int", format!("attributes::c_key(get({name}))"));
        }
        Kind::Function(kind) if has(is_extra_state) => callback(call, parameter, kind),
        Kind::Function(_) => name,
        _ if is_extra_state(parameter) => extra_state(call, &name),
        Kind::Pointer if is_base_pointer(call, parameter) => name,
        Kind::Pointer if is_input => format!("special::buffer({name})"),
        // As for MPI_Buffer_detach, whose argument may be too short for an address.
        Kind::Pointer => "address_of(&mut 0_usize)".into(),
        Kind::Attribute | Kind::OldAttribute if is_input => {
            format!("attributes::keep::<{integer}>(get({name}))")
        }
        Kind::Attribute | Kind::OldAttribute => {
            let (key, flag) = (
                first(call, Kind::Handle("Keyval".into())),
                first(call, Kind::Bool),
            );
            format!("attributes::Found::<{integer}>::new({name}, get({key}), {flag}).pointer()")
        }
        Kind::Aint | Kind::Span if is_narrow(call) => match (is_input, is_array) {
            (true, true) => {
                let count = &call.parameters[0].name;
                format!("arguments::widened({name}, get(r#{count})).as_mut_ptr().cast()")
            }
            (true, false) => return ("isize", format!("get::<c_int>({name}) as isize")),
            (false, _) => format!("arguments::narrowed({name}).pointer()"),
        },
        kind if is_input && !is_array => return (rust_type(kind), format!("get({name})")),
        _ => name,
    };
    ("Argument", pointer)
}

/// The C function that calls a Fortran callback of this `kind`.
fn callback(call: &Call, parameter: &Parameter, kind: &str) -> String {
    let (name, integer) = (&parameter.name, integer(call));
    let function = match &*kind.to_lowercase() {
        kind if kind.contains("copy") => format!("copy::<{integer}>"),
        kind if kind.contains("delete") => format!("delete::<{integer}>"),
        "datarep_conversion_function" => {
            let place = calls::callbacks(call).take_while(|it| it.name != *name);
            return format!("callbacks::conversion::<{}>(r#{name})", place.count());
        }
        kind => kind.trim_end_matches("_function").into(),
    };
    format!("callbacks::{function} as Argument")
}

/// What those C functions get as their extra state.
fn extra_state(call: &Call, name: &str) -> String {
    let functions = String::from_iter(calls::callbacks(call).map(|it| format!("r#{}, ", it.name)));
    match &*call.name {
        "Grequest_start" => format!("Callbacks::for_request([{functions}], {name})"),
        _ => format!(
            "Callbacks::for_ever::<{}>(&[{functions}], {name})",
            integer(call)
        ),
    }
}

/// The entry points of `call`, under its own name and the one for profilers.
pub fn of(call: &Call) -> String {
    let conversions = call.parameters.iter().map(|it| conversion(call, it));
    let (types, arguments): (Vec<_>, Vec<_>) = conversions.unzip();
    let types = String::from_iter(types.iter().map(|it| format!("_: {it}, ")));
    let (arguments, result) = (arguments.join(", "), call.result.as_ref().map(rust_type));

    // Fortran passes every argument by reference, and then the length of each string.
    let references = calls::given(call).map(|it| &*it.name);
    let references = references.chain(result.is_none().then_some("ierror"));
    let mut parameters = Vec::from_iter(references.map(|it| (format!("r#{it}"), "Argument")));
    let texts = calls::given(call).filter(|it| it.kind == Kind::Text);
    parameters.extend(texts.map(|it| (format!("r#{}_length", it.name), "c_int")));
    let names = String::from_iter(parameters.iter().map(|(name, _)| format!("{name}, ")));
    let typed = String::from_iter(
        parameters
            .iter()
            .map(|(name, it)| format!("{name}: {it}, ")),
    );

    let symbol = format!("{}_{}", call.prefix, call.name);
    let name = symbol.to_lowercase();
    let body = match result {
        Some(_) => format!("c_function({arguments})"),
        None => format!("let code = c_function({arguments}); set(ierror, code);"),
    };
    let (c_result, result) = (result.unwrap_or("c_int"), result.unwrap_or("()"));
    let mut text = format!(
        "#[inline(never)]\n\
         unsafe fn {name}({typed}is_profiled: bool) -> {result} {{\n\
             unsafe extern \"C\" {{\n\
                 fn {symbol}({types}) -> {c_result};\n\
                 fn P{symbol}({types}) -> {c_result};\n\
             }}\n\
             let c_function = if is_profiled {{ P{symbol} }} else {{ {symbol} }};\n\
             {body}\n\
         }}\n"
    );
    let second_name = calls::has_base_pointer(call).then_some("_cptr");
    for suffix in [""].into_iter().chain(second_name) {
        for (prefix, is_profiled) in [("", false), ("p", true)] {
            let lower = format!("{prefix}{name}{suffix}");
            let function = format!("({typed}) -> {result} {{ {name}({names}{is_profiled}) }}");
            text += &format!(
                "export!({lower:?}, {:?}, {function});\n",
                lower.to_uppercase()
            );
        }
    }
    text
}
