//! A batch of one-sided operations, as the target of an MPI window takes it from a peer.
#![allow(unsafe_code)]

use crate::script::Script;
use mpi_core::{Builtin, Named, Ranges};
use std::ops::Range;

/// The parts of the memory that the window has. Two adjoin, as attached ones may.
const ATTACHED: [Range<usize>; 3] = [64..128, 128..200, 256..4000];
const FETCHES: u8 = 0x80;

pub fn seeds() -> Vec<Vec<u8>> {
    let entry = |op, element: Named| vec![8, b'e', 64, 16, 8, 1, op | FETCHES, element as u8, 8];
    vec![
        entry(Builtin::Sum as u8, Named::INT),
        entry(Builtin::Maxloc as u8, Named::_2INT),
    ]
}

/// Nothing outside the window changes, and nothing there is fetched.
pub fn batch(input: &[u8]) -> bool {
    const OUTSIDE: u8 = 0xa5;
    let is_attached = |at: &usize| ATTACHED.iter().any(|it| it.contains(at));
    let first = |at| if is_attached(&at) { 0 } else { OUTSIDE };
    let mut memory = Vec::from_iter((0..4096).map(first));
    let (base, mut ranges) = (memory.as_mut_ptr().expose_provenance(), Ranges::default());
    for Range { start, end } in ATTACHED {
        // SAFETY: the memory is left alone until the batch has run.
        assert!(unsafe { ranges.insert(base + start..base + end) });
    }

    let (script, mut batch) = (&mut Script(input), Vec::new());
    let mut reply = vec![0; script.length()];
    let mut has_only_gets = true;
    while let Some(step) = script.step(b"eeex") {
        if step == b'x' {
            batch.extend(script.bytes());
            has_only_gets = false;
            continue;
        }
        batch.extend(script.number().wrapping_add(base as u64).to_ne_bytes());
        batch.extend(script.number().to_ne_bytes());
        batch.extend(script.word().to_ne_bytes());
        batch.extend((script.word() as u16).to_ne_bytes());
        let [op, element] = [(); 2].map(|()| script.below(256) as u8);
        batch.extend([op, element]);
        batch.resize(batch.len() + script.length(), 1);
        has_only_gets &= op == Builtin::NoOp as u8 | FETCHES;
    }
    let Ok(checked) = ranges.check(&batch, reply.len()) else {
        return false;
    };
    // SAFETY: the ranges are ours.
    unsafe { checked.run(None, &mut reply) }.unwrap();
    assert!((0..memory.len()).all(|at| is_attached(&at) || memory[at] == OUTSIDE));
    assert!(!has_only_gets || !reply.contains(&OUTSIDE));
    true
}
