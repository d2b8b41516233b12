#!/bin/bash
# Our header and library against MPICH's: constants, layouts, prototypes and the C tests.
profile=release
. "$(dirname "$0")/lib.sh"
need_packages mpich libmpich-dev gcc g++
build
isolate

header=$bin/mpi/mpi.h
# An older MPICH lacks some of our names.
mpicc.mpich -E -dD -x c - <<<'#include <mpi.h>' | grep -Eo 'MPIX?_\w+' | sort -u >known

check "every constant and layout is MPICH's"
{
    echo '#include <mpi.h>
          #include <stddef.h>
          #include <stdio.h>
          #define SHOW(it) printf("%s %lld %zu\n", #it, (long long)(it), sizeof(it));
          int main(void) {'
    # The version is the standard's that each library covers, and a function's address is its own.
    # MPICH has MPI_INTEGER16 only if its Fortran compiler had.
    sed -En 's/^#define (MPIX?_\w+) .*/SHOW(\1)/p' "$header" | grep -Ev 'MPI_(SUB)?VERSION|DUP_FN|INTEGER16' | grep -Fwf known
    sed -n '/^enum {/,/^};/p' "$header" | grep -Eo 'MPI_\w+' | grep -Fxf known | sed 's/.*/SHOW(&)/'
    grep -E '^typedef [^(]*;$' "$header" | grep -Eo 'MPI_\w+' | grep -Ev '_function|_fn' | sed 's/.*/SHOW(sizeof(&))/'
    echo 'SHOW(sizeof(MPI_Status))'
    printf 'SHOW(offsetof(MPI_Status, MPI_%s))\n' SOURCE TAG ERROR
    echo '}'
} >constants.c
mpicc.mpich constants.c -o theirs
devmpi cc -std=c99 -Wall -Wextra -pedantic -Werror constants.c -o ours
diff <(./theirs) <(./ours)
(($(./ours | wc -l) > 200)) || fail "too few constants were compared"
DEVMPI_CC=c++ devmpi cc -Wall -Werror -x c++ -fsyntax-only constants.c

check "every prototype is MPICH's: a second declaration that differs does not compile"
{
    echo '#include <mpi.h>'
    # MPICH makes macros of the conversions, and another type of a status for mpi_f08.
    # The other calls that are left out differ from some MPICH's only by a `const`.
    grep -E '^\w+ MPI_\w+\(.*;$' "$header" | grep -Ev 'MPI_(Address|Type_(hindexed|struct)|Pready_list)\(|f08' |
        sed -E 's/ (MPI_\w+)\(/ (\1)(/'
} >prototypes.c
(($(wc -l <prototypes.c) > 500)) || fail "too few prototypes were compared"
mpicc.mpich -c prototypes.c

# MPICH's ranks spin, so where they outnumber cores each message would cost a time slice.
cat >yield.c <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
unsigned ucp_worker_progress(void *worker) {
    static unsigned (*real)(void *);
    if (!real) real = dlsym(RTLD_NEXT, "ucp_worker_progress");
    unsigned events = real(worker);
    if (!events) sched_yield();
    return events;
}
END
cc -shared -fPIC yield.c -o yield.so
# With its device's own collectives, MPICH 4.0 crashes in an in-place MPI_Reduce to rank 1.
export UCX_TLS=sm,self UCX_LOG_LEVEL=error MPIR_CVAR_DEVICE_COLLECTIVES=none

for name in point matching collectives datatypes comms errors threads crowd extents; do
    check "one binary of $name.c passes on both libraries"
    mpicc.mpich -pthread -w "$root/libmpi/tests/c/$name.c" -o $name
    sizes=(1 2 3 5 8)
    [[ $name != crowd ]] || sizes=(33)
    [[ $name != extents ]] || sizes=(1)
    for ranks in "${sizes[@]}"; do
        expect_status 0 env LD_PRELOAD="$scratch/yield.so" \
            mpiexec.mpich -launcher fork -iface lo -hosts 127.0.0.1 -n $ranks ./$name
        expect_in stdout ^passed
        mv stdout expected
        expect_status 0 devmpi run -n $ranks ./$name
        diff expected stdout
    done
done
