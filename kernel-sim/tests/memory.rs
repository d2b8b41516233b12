//! Buffers, device memory and the mappings that share it.
#![allow(unsafe_code)]

use kernel_sim::memory::{Buffer, Kind, Mapping, SharedBytes, locate, sealed_memfd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::catch_unwind;
use std::sync::atomic::Ordering::Relaxed;

const KINDS: [Kind; 2] = [Kind::Device, Kind::Malloc];

#[test]
fn a_new_buffer_is_zeros_even_where_another_was_freed() {
    for kind in KINDS {
        let _keeps_the_segment = Buffer::new(kind, 1).unwrap();
        for len in [0, 1, 4097, 4097, 4097] {
            let mut buffer = Buffer::new(kind, len).unwrap();
            assert_eq!(*buffer, vec![0; len]);
            buffer.fill(0xff);
        }
    }
}

#[test]
fn an_impossible_length_is_an_error() {
    for kind in KINDS {
        assert!(Buffer::new(kind, usize::MAX).is_err());
        assert!(Buffer::new(kind, usize::MAX - (1 << 20)).is_err());
        assert!(Buffer::many(kind, usize::MAX / 2, 3).is_err());
    }
}

#[test]
fn many_buffers_do_not_overlap_and_any_one_keeps_its_memory() {
    for kind in KINDS {
        let mut buffers = Buffer::many(kind, 100, 5).unwrap();
        (buffers.iter_mut().zip(1..)).for_each(|(buffer, byte)| buffer.fill(byte));
        assert!((buffers.iter().zip(1..)).all(|(buffer, byte)| **buffer == [byte; 100]));
        let kept = buffers.swap_remove(2);
        drop(buffers);
        assert_eq!(*kept, [3; 100]);
    }
}

#[test]
fn only_bytes_inside_device_memory_are_located() {
    let (mut device, ordinary) = (Buffer::new(Kind::Device, 8192).unwrap(), [0; 100]);
    assert!(locate(&ordinary).is_none() && locate(&Buffer::from(&ordinary[..])).is_none());
    device[8189..].copy_from_slice(b"end");
    let (extent, mut seen) = (locate(&device[8189..]).unwrap(), [0; 3]);
    // SAFETY: the view is only read.
    let peers_view = SharedBytes::map(unsafe { extent.segment().file() }.unwrap()).unwrap();
    peers_view.read(
        extent.offset_in_segment((&device[8189..]).into()),
        &mut seen,
    );
    assert_eq!(&seen, b"end");
}

#[test]
fn freed_device_memory_gives_its_pages_back_unless_it_was_abandoned() {
    for abandoned in [false, true] {
        let window = SharedBytes::new(1 << 20).unwrap();
        let extent = locate(window.source()).unwrap();
        // SAFETY: the file is only read.
        let file = unsafe { extent.segment().file() }.unwrap();
        let (file, mut byte) = (file.try_clone().unwrap(), [0]);
        assert_eq!(file.metadata().unwrap().blocks(), 0);
        window.write(0, &[7]);
        if abandoned {
            extent.abandon();
        }
        drop((window, extent));
        file.read_exact_at(&mut byte, 0).unwrap();
        let is_kept = file.metadata().unwrap().blocks() > 0;
        assert_eq!((is_kept, byte == [7]), (abandoned, abandoned));
    }
}

#[test]
fn a_file_that_could_shrink_is_not_mapped() {
    let (sealed, unsealed) = (
        sealed_memfd("test", 4096).unwrap(),
        tempfile::tempfile().unwrap(),
    );
    unsealed.set_len(4096).unwrap();
    assert!(sealed.set_len(0).is_err());
    assert!(Mapping::new(&sealed).is_ok() && Mapping::new(&unsealed).is_err());
}

#[test]
fn shared_bytes_refuse_what_lies_outside_them() {
    let part = || SharedBytes::new(4096).unwrap().part(8, 16).unwrap();
    assert!(part().part(16, 0).is_some());
    assert!(part().part(9, 8).is_none() && part().part(1, usize::MAX).is_none());
    assert!(catch_unwind(|| part().write(9, &[0; 8])).is_err());
    assert!(catch_unwind(|| part().read(usize::MAX, &mut [0; 2])).is_err());
    let load = |offset| catch_unwind(|| part().atomic(offset).load(Relaxed)).ok();
    assert_eq!([8, 4, 16].map(load), [Some(0), None, None]);
}

#[test]
fn a_copy_between_overlapping_shared_bytes_moves_them_whole() {
    let (shared, bytes) = (SharedBytes::new(256).unwrap(), Vec::from_iter(0..=255));
    for (len, (from, to)) in (0..200).flat_map(|len| [(len, (0, 3)), (len, (3, 0))]) {
        let (mut expected, mut seen) = (bytes.clone(), [0; 256]);
        expected.copy_within(from..from + len, to);
        shared.write(0, &bytes);
        shared.write(to, shared.source().part(from, len));
        shared.read(0, &mut seen);
        assert_eq!(seen[..], expected, "{len} bytes from {from} to {to}");
    }
}

#[test]
fn a_long_write_from_overlapping_shared_bytes_moves_them_whole() {
    let bytes = Vec::from_iter((0..8192).map(|index| (index % 251) as u8));
    let (shared, mut moved) = (SharedBytes::new(16384).unwrap(), vec![0; bytes.len()]);
    shared.write(0, &bytes[..]);
    shared.write(3, shared.source().part(0, bytes.len()));
    shared.read(3, &mut moved);
    assert!(moved == bytes);
}
