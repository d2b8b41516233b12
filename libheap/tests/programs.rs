//! Runs the C programs in `c/` with the library preloaded.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

fn build(source: &str, program: &str, options: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(program);
    let built = Command::new("cc")
        .arg(Path::new("tests/c").join(source))
        .args(["-fno-builtin", "-pthread", "-w", "-o"])
        .arg(&program)
        .args(options)
        .status();
    assert!(built.unwrap().success());
    program
}

fn passes(program: &Path, case: &str) {
    let mut command = Command::new(program);
    command.arg(case).env(
        "LD_PRELOAD",
        concat!(env!("LIBRARY_DIRECTORY"), "/libdevmpi_heap.so"),
    );
    let output = command.output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

static HEAP: LazyLock<PathBuf> = LazyLock::new(|| build("heap.c", "heap", &[]));

macro_rules! cases {
    ($($test:ident: $case:literal,)*) => {$(
        #[test]
        fn $test() {
            passes(&HEAP, $case);
        }
    )*};
}

cases! {
    every_function_gives_device_memory_from_32_kib: "every_function",
    any_alignment_is_kept_and_a_wrong_one_refused: "alignment",
    realloc_moves_blocks_to_and_from_the_c_library: "crossing",
    calloc_zeroes_and_touches_no_fresh_page: "zeros",
    a_growing_block_is_copied_in_linear_time: "growing",
    freed_memory_goes_back_to_the_system: "giving_back",
    a_loop_of_malloc_and_free_takes_no_page_faults: "looping",
    blocks_that_are_filled_get_huge_pages: "huge_pages",
    a_forked_child_has_a_snapshot_and_a_heap_of_its_own: "forking",
    a_snapshot_needs_no_address_space: "forking_at_the_address_limit",
    protections_last_until_a_block_is_freed: "protections",
    a_freed_stack_goes_back_to_the_system: "freed_stack",
    spare_room_leaves_the_address_space_to_the_program: "spare_room",
    a_library_of_another_build_is_reported: "another_build",
    other_fork_handlers_may_use_the_heap: "fork_handlers",
    a_stack_in_a_block_survives_a_fork: "stacks",
    threads_share_blocks_while_one_forks: "threads",
    a_thread_is_not_cancelled_inside_malloc: "cancelling",
    what_the_kernel_would_refuse_is_null: "too_much",
    the_address_limit_gives_null: "address_limit",
    the_data_limit_gives_null: "data_limit",
    with_no_room_for_a_memfd_blocks_are_ordinary: "no_device_memory",
    with_no_descriptor_free_blocks_are_ordinary: "no_descriptor",
    a_file_that_takes_a_segments_number_is_left_alone: "descriptors",
}

#[test]
fn a_program_with_its_own_allocator_keeps_it() {
    passes(&build("own_allocator.c", "own-allocator", &[]), "");
}

#[test]
fn a_stub_for_free_is_not_taken_for_an_allocator() {
    let options = ["-no-pie", "-fno-pie"];
    passes(&build("heap.c", "heap-no-pie", &options), "every_function");
}
