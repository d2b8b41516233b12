#!/bin/bash
# Fortran programs give the answers that they give on MPICH, whether it built them or we did.
. "$(dirname "$0")/lib.sh"
need_packages gcc gfortran binutils mpich libmpich-dev
build
isolate
ours=$(devmpi cc --folder)
cp "$root"/tests/system/mpi-fortran/* .
export XDG_CACHE_HOME=$scratch/cache
devmpi cc -c mixed.c -o main.o

# expect_checks COUNT COMMAND...: each of three ranks passes that many.
expect_checks() {
    expect_status 0 "${@:2}"
    expect_equal "$(cat stdout stderr)" "$(printf '%s checks\n' "$1" "$1" "$1")"
}

while read -r count sources; do
    check "$sources"
    # shellcheck disable=SC2086
    expect_status 0 mpifort.mpich $sources expect.f90 -o theirs
    expect_checks "$count" mpiexec.mpich -n 3 ./theirs
    expect_checks "$count" devmpi run -n 3 ./theirs
    # shellcheck disable=SC2086
    expect_status 0 devmpi fc -O2 $sources expect.f90 -o ours
    ! grep '/ld: ' stderr || fail "the linker complains"
    expect_checks "$count" devmpi run --system-mpi -n 3 ./ours
done <<'END'
11 header.f
27 module.f90
3 main.o mixed.f90
END

check "beyond.f90"
expect_status 0 devmpi fc beyond.f90 expect.f90 -o beyond
expect_checks 5 devmpi run -n 3 ./beyond

check "MPI_Abort saves buffered output, and ends a rank that calls it within a WRITE"
expect_status 0 devmpi fc abort.f90 -o abort
expect_status 3 devmpi run -n 1 ./abort
expect_in stdout "last words"
expect_in log "last words"
expect_status 3 devmpi run -n 1 ./abort within

check "other compilers' names for subroutines and common blocks"
for option in -fno-underscoring -fsecond-underscore; do
    expect_status 0 devmpi fc $option header.f expect.f90 -o ours
    expect_checks 11 devmpi run -n 3 ./ours
done

check "Debian's name and MPICH's lead to our library, which has each of their subroutines"
expect_status 0 devmpi run -n 1 ldd theirs ours
expect_in stdout "$ours/libmpichfort.so.12"
expect_in stdout "$ours/libmpifort.so.12"
# A predefined callback needs no name for profilers.
subroutines() {
    nm --dynamic --defined-only "$1" | grep -ioP ' \Kp?mpi_\w+$' | grep -ivE 'f08|_ignore|_null$|^pmpi.*_fn' | sort
}
theirs=$(gcc -print-file-name=libmpichfort.so.12)
expect_equal "$(comm -23 <(subroutines "$theirs") <(subroutines "$ours/libmpifort.so"))" ""

check "our constants have MPICH's values"
echo -e "include 'mpif.h'\nend" >empty.f90
# Debian's is an older version, and has no MPI_INTEGER16.
constants() {
    "$@" -fsyntax-only -fdump-fortran-original empty.f90 |
        awk '/symtree:/ { name = $2 } /value:/ && name !~ /version|integer16/ { print name, $2 }' | sort
}
join <(constants mpifort.mpich) <(constants devmpi fc) >both
(($(wc -l <both) > 200)) || fail "few constants were compared: $(cat both)"
expect_equal "$(awk '$2 != $3' both)" ""

check "the module finds a wrong argument"
echo -e "use mpi\ninteger e\ncall MPI_Barrier(1.5, e)\nend" >wrong.f90
expect_status 1 devmpi fc -c wrong.f90
expect_in stderr "Type mismatch in argument .comm"

check "mpi_f08 is refused by name, when a program is built and when it is run"
echo -e "use mpi_f08\ncall MPI_Init()\nend" >f08.f90
expect_status 1 devmpi fc f08.f90
expect_in stderr "mpi_f08, which devmpi does not have"
mpifort.mpich f08.f90 -o f08
expect_status failure devmpi run -n 1 ./f08
expect_in stderr "mpi_f08, which devmpi does not have"
