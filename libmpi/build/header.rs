//! Writes the prototypes of `mpi.h`.

use crate::model::{Call, Parameter};

fn declaration(parameter: &Parameter, is_large: bool) -> String {
    let (name, c_type) = (&parameter.name, parameter.c_type(is_large));
    match c_type.as_str() {
        "..." => c_type,
        _ if c_type.contains("(*)") => c_type.replace("(*)", &format!("{name}[]")),
        _ if c_type.ends_with('*') => format!("{c_type}{name}"),
        _ => format!("{c_type} {name}"),
    }
}

/// The prototypes of one form of `call`, under its own name and the one for profilers.
pub fn prototypes(call: &Call, symbol: &str, is_large: bool) -> String {
    let parameters = call.parameters.iter().map(|it| declaration(it, is_large));
    let parameters = match Vec::from_iter(parameters).join(", ") {
        none if none.is_empty() => "void".into(),
        list => list,
    };
    let result = (call.result.as_ref()).map_or("int".into(), |it| it.c_type(is_large));
    format!("{result} {symbol}({parameters});\n{result} P{symbol}({parameters});\n")
}
