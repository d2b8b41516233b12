#!/bin/bash
# The Rust tests, the libraries' C programs and the fuzzers, under AddressSanitizer. It builds in target/asan.
#
#     asan.sh [tests] [fuzzers]
. "$(dirname "$0")/lib.sh"
parts=${*:-tests fuzzers}
need_packages gcc llvm

# The variable unlocks the sanitizer, and has rustdoc check the error code of each compile_fail test.
export RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address RUSTDOCFLAGS=-Zsanitizer=address
export CARGO_TARGET_DIR=$CARGO_TARGET_DIR/asan
# Reports go to files, since many tests expect a child to fail and would take a report for that.
# Tests ask for impossible lengths, and MPI keeps its state until the process ends.
mkdir -m 777 reports
export ASAN_OPTIONS=log_path=$scratch/reports/asan:allocator_may_return_null=1:detect_leaks=0

# A C program must carry the runtime that libmpi was built for, which is Rust's and not gcc's.
mkdir runtime
ln -s "$(rustc --print target-libdir)"/librustc-*_rt.asan.a runtime/libasan.a
install /dev/stdin asan-cc <<END
#!/bin/sh
exec gcc -g -fsanitize=address -static-libasan -L "$scratch/runtime" "\$@"
END

reports() {
    grep -rl 'ERROR: AddressSanitizer' reports
}

check "an overflow of a C program's buffer inside libmpi is reported"
# Naming the target keeps the sanitizer out of build scripts and macros.
(cd "$root" && cargo build --quiet --workspace --lib --bins --examples --target host-tuple)
mpi=$CARGO_TARGET_DIR/$(rustc --print host-tuple)/debug/mpi
cat >overflow.c <<'END'
#include <mpi.h>
#include <stdlib.h>
int main(void) {
    MPI_Init(NULL, NULL);
    return MPI_Reduce_local(calloc(2, sizeof(int)), calloc(3, sizeof(int)), 3, MPI_INT, MPI_SUM);
}
END
./asan-cc overflow.c -I "$mpi" -L "$mpi" -lmpi -o overflow
expect_status failure env LD_LIBRARY_PATH="$mpi" ./overflow
expect_in "$(reports)" heap-buffer-overflow
rm reports/*

status=0
if [[ $parts == *tests* ]]; then
    check "the Rust tests and the C programs"
    # The sanitizer has its own malloc, memory and system calls, which some tests would count.
    (cd "$root" && DEVMPI_TEST_CC=$scratch/asan-cc cargo test --quiet --workspace --no-fail-fast \
        --exclude devmpi-heap --target host-tuple -- \
        --skip an_idle_endpoint_takes_under_8_mib --skip a_datatype_of_many_blocks \
        --skip the_clauses_on_descriptors_hold) || status=$?
fi
if [[ $parts == *fuzzers* ]]; then
    check "the fuzzers"
    CARGO_BUILD_TARGET=host-tuple PATH=${mpi%/*}:$PATH "$root/tests/system/fuzz.sh" || status=$?
fi
! reports >/dev/null || fail "$(reports | xargs head -n 60)"
((status == 0)) || fail "the sanitizer reported nothing, but a test failed"
