#!/bin/bash
# Programs that we did not write, under every launcher and on every transport; and installing.
. "$(dirname "$0")/lib.sh"
python=("$mpi4py_python" "$root/tests/system/mpi.py" devmpi)
launchers=("devmpi run" "mpiexec.mpich -launcher fork -iface lo -hosts 127.0.0.1" "srun --mpi=pmi2")
programs=${1:-$scratch}

# passes_under LAUNCHER...
passes_under() {
    expect_status 0 "$@" -n 2 NPmpich2 -i -n 2 -p 0 -u 1048576
    expect_in stderr "786433 bytes.*Integrity check passed"
    expect_status 0 "$@" -n 2 "${python[@]}"
    expect_equal "$(cat stdout)" "passed with 2 ranks"
    expect_status 0 "$@" -n 3 "$programs/point"
}

# on_every_launcher TRANSPORT...
on_every_launcher() {
    start_slurm
    LD_LIBRARY_PATH=$(devmpi cc --folder)
    export LD_LIBRARY_PATH
    for launcher in "${launchers[@]}"; do
        for transport in "$@"; do
            check "$launcher on $transport"
            # shellcheck disable=SC2086
            DEVMPI_TRANSPORT=$transport passes_under $launcher
        done
    done
}

# With an argument we are in the guest, and it is the directory of the programs.
if (($#)); then
    isolate
    # The guest has no control groups for slurmd to detect, and this kind needs no systemd.
    mkdir slurm
    echo CgroupPlugin=cgroup/v1 >slurm/cgroup.conf
    on_every_launcher verbs
    exit
fi

need_packages mpich libmpich-dev netpipe-mpich2 gcc pkgconf slurm-wlm munge
build
need_mpi4py
# The guest's first start installs packages, which needs the network.
[[ ${SYSTEM_TEST_ISOLATED-} ]] || "$root/tests/system/guest" true
isolate

check "an installation builds and runs programs, with devmpi cc and with pkg-config"
prefix=$scratch/a,prefix
install -D "$bin/devmpi" "$prefix/bin/devmpi"
expect_status 1 "$prefix/bin/devmpi" cc --folder
expect_in stderr "no libmpi.so.12 .* tools/archive"
expect_status 0 "$prefix/bin/devmpi" run -n 1 true
expect_equal "$(cat stderr)" ""
mpicc.mpich "$root/tests/system/launchers.c" -o sum
UCX_TLS=sm,self expect_status 0 "$prefix/bin/devmpi" run -n 1 ./sum
expect_in stderr "runs on another MPI library.*no libmpi.so.12"
mkdir -p "$prefix/lib"
cp -RT "$bin/mpi" "$prefix/lib/devmpi"
cp --remove-destination "$bin/libmpi.so" "$prefix/lib/devmpi/libmpi.so.12"
"$prefix/bin/devmpi" cc "$root/libmpi/tests/c/failures.c" -o failures
expect_status 0 ./failures start
expect_equal "$(cat stdout)" "rank 0 of 1"
expect_status 0 "$prefix/bin/devmpi" run -n 1 ldd "$(command -v NPmpich2)"
expect_in stdout "libmpich.so.12 => $prefix/lib/devmpi/"
# shellcheck disable=SC2046
cc "$root/libmpi/tests/c/point.c" -o point \
    $(PKG_CONFIG_PATH=$(devmpi cc --folder) pkg-config --cflags --libs devmpi)
expect_status 0 devmpi run -n 2 ./point

check "another user's library is passed over"
mkdir "$prefix/lib/deps"
mv "$prefix/lib/devmpi/libmpi.so.12" "$prefix/lib/deps/libmpi.so"
cp -P "$bin/mpi/libmpi.so.12" "$prefix/lib/devmpi"
for step in lib lib/deps lib/deps/libmpi.so; do
    chown nobody "$prefix/$step"
    expect_status 1 "$prefix/bin/devmpi" cc --folder
    chown root "$prefix/$step"
done
expect_status 0 "$prefix/bin/devmpi" cc --folder

check "NetPIPE and mpi4py under devmpi run"
expect_status 0 devmpi run -n 2 NPmpich2 -n 5 -p 0 -u 1048576
expect_in np.out "^ *1048576 "
expect_status 0 devmpi run -n 3 "${python[@]}"
expect_equal "$(cat stdout)" "passed with 3 ranks"

on_every_launcher shm tcp

for launcher in "${launchers[@]}"; do
    check "under $launcher, MPI_Abort ends ranks that are in no MPI call"
    # Slurm kills the whole step, so the status is the signal's.
    status=7
    [[ $launcher != srun* ]] || status=137
    # shellcheck disable=SC2086
    expect_status $status timeout 60 $launcher -n 3 ./failures abort
    expect_in stderr "libmpi: rank 2: MPI_Abort was called with status 7"
done

check "srun without pmi2 is refused"
expect_status 1 srun -n 2 ./failures start
expect_in stderr "MPI_Init_thread: started by srun without pmi2.*--mpi=pmi2"

check "on the guest's verbs card"
unset LD_LIBRARY_PATH
inside=(env "CARGO_TARGET_DIR=$CARGO_TARGET_DIR" SYSTEM_TEST_ISOLATED=1 "$test_script" "$scratch")
GUEST_SECONDS=600 "$root/tests/system/guest" "${inside[*]@Q}"
