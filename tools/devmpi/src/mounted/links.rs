//! `/dev/mpi` and `/dev/bintime`. They are symbolic links, so that each open looks its file up
//! afresh and gets an inode of its own.

use kernel_sim::host::MountState;
use std::fs;
use std::path::Path;

/// The files that programs expect in `/dev`.
pub const PUBLISHED: [&str; 2] = ["mpi", "bintime"];

/// Points the links into `directory`, until the result is dropped. It replaces only those that a
/// killed server left.
pub fn publish(directory: &Path) -> Result<impl Sized, String> {
    let mut made = Vec::new();
    for name in PUBLISHED {
        let (link, target) = (Path::new("/dev").join(name), directory.join(name));
        let is_left_over = fs::read_link(&link).is_ok_and(|old| {
            let is_stale = |directory| MountState::of(directory) == MountState::Stale;
            old == target || (old.ends_with(name) && old.parent().is_some_and(is_stale))
        });
        let cleared = match is_left_over {
            true => fs::remove_file(&link),
            false => Ok(()),
        };
        let linked = cleared.and_then(|()| std::os::unix::fs::symlink(&target, &link));
        linked.map_err(|error| {
            let why = match error.kind() {
                std::io::ErrorKind::AlreadyExists => "it exists and is not ours".into(),
                _ => error.to_string(),
            };
            let link = link.display();
            format!("cannot publish {link}: {why}: devmpi exec gives a program its own")
        })?;
        made.push(scopeguard::guard(link, move |link| {
            if fs::read_link(&link).is_ok_and(|now| now == target) {
                // What stays is cleared by the next server.
                let _ = fs::remove_file(link);
            }
        }));
    }
    Ok(made)
}
