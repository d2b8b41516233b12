//! The crate's modules import each other in one direction only.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The text of a file, or of every file under a directory.
fn text_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|it| text_of(&it.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn modules_form_no_circle() {
    let mut left = BTreeMap::new();
    for entry in fs::read_dir("src").unwrap() {
        let path = entry.unwrap().path();
        let text = text_of(&path);
        let code = text.lines().filter(|it| !it.trim().starts_with("//"));
        let name = path.file_stem().unwrap().to_str().unwrap();
        left.insert(format!("crate::{name}::"), String::from_iter(code));
    }
    while let Some(lowest) = (left.iter())
        .find(|(name, code)| left.keys().all(|it| it == *name || !code.contains(it)))
        .map(|(name, _)| name.clone())
    {
        left.remove(&lowest);
    }
    assert!(left.is_empty(), "a circle is among {:?}", left.keys());
}
