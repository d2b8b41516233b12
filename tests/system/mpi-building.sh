#!/bin/bash
# CMake and autoconf find us, on a machine that has MPICH too.
. "$(dirname "$0")/lib.sh"
need_packages gcc g++ gfortran make cmake autoconf automake autoconf-archive mpich libmpich-dev
build
isolate
ours=$(devmpi cc --folder)
export XDG_CACHE_HOME=$scratch/cache
cp "$root"/tests/system/mpi-building/* .
cp "$root/tests/system/launchers.c" sum.c

# expect_ours DIRECTORY: the programs there find our library by themselves, and run.
expect_ours() {
    for program in "$1"/{C,CXX,Fortran}; do
        expect_status 0 ldd "$program"
        expect_in stdout "libmpi.so.12 => $ours/"
        expect_status 0 "$ours/bin/mpirun" -np 2 "$program"
        expect_equal "$(cat stdout stderr)" "2 ranks, 2 on this node, sum 1"
    done
}

check "an option of another mpiexec is refused"
expect_status 2 "$ours/bin/mpiexec" -hosts localhost -n 2 true
expect_in stderr "unexpected argument '-hosts'"

check "autoconf"
expect_status 0 autoreconf
expect_status 0 ./configure MPICC="$ours/bin/mpicc" MPICXX="$ours/bin/mpicxx" MPIFC="$ours/bin/mpifort"
expect_status 0 make -j
expect_ours .

check "CMake, with a space in our directory's name"
mkdir "some where"
cp "$bin/devmpi" "some where"
cp -R "$ours" "some where"
ln -s "$bin/deps" "some where"
ours="$scratch/some where/mpi"
expect_status 0 cmake -B cmake -DMPI_HOME="$ours"
expect_in cmake/CMakeCache.txt "^MPIEXEC_EXECUTABLE:FILEPATH=$ours/bin/mpiexec"
expect_status 0 make -j -C cmake all
expect_status 0 make -C cmake test
expect_ours cmake
