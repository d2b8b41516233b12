//! Our PMIx bindings, against the installed header.

#[path = "../src/job/pmix/abi.rs"]
mod abi;

use abi::*;
use std::mem::offset_of;
use std::process::Command;

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

#[test]
fn every_structure_and_constant_is_as_pmix_h_has_it() {
    let mut claims = Vec::new();
    macro_rules! structures {
        ($($name:ident { $($field:ident)* })*) => {$(
            let name = stringify!($name);
            claims.push(format!("sizeof({name}) == {}", size_of::<$name>()));
            claims.push(format!("_Alignof({name}) == {}", align_of::<$name>()));
            $(
                let field = stringify!($field).trim_start_matches("r#");
                let size = size_of_field(|it: &$name| &it.$field);
                claims.push(format!("offsetof({name}, {field}) == {}", offset_of!($name, $field)));
                claims.push(format!("sizeof((({name} *)0)->{field}) == {size}"));
            )*
        )*};
    }
    structures! {
        pmix_proc_t { nspace rank }
        pmix_byte_object_t { bytes size }
        pmix_value_t { r#type data }
        pmix_info_t { key flags value }
    }
    macro_rules! constants {
        ($claim:literal: $($name:ident)*) => {$(
            claims.push(format!($claim, stringify!($name), $name));
        )*};
    }
    constants!("({}) == {}":
        PMIX_MAX_NSLEN PMIX_MAX_KEYLEN PMIX_SUCCESS PMIX_ERR_NOT_FOUND PMIX_RANK_UNDEF
        PMIX_RANK_WILDCARD PMIX_GLOBAL PMIX_BOOL PMIX_INT PMIX_UINT32 PMIX_BYTE_OBJECT);
    constants!("__builtin_strcmp({}, {:?}) == 0":
        PMIX_COLLECT_DATA PMIX_IMMEDIATE PMIX_TIMEOUT PMIX_JOB_SIZE PMIX_NODEID);
    claims.push("sizeof(pmix_scope_t) == 1 && sizeof(pmix_status_t) == sizeof(int)".into());

    let lines = (claims.iter()).map(|claim| format!("_Static_assert({claim}, {claim:?});\n"));
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&source, lines.collect::<String>()).unwrap();
    let script =
        "cc -fsyntax-only $(pkg-config --cflags pmix) -include stddef.h -include pmix.h $0";
    let mut compiler = Command::new("sh");
    compiler.args(["-c", script]).arg(source.path());
    assert!(compiler.status().unwrap().success());
}
