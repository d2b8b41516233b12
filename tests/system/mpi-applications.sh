#!/bin/bash
# Real applications run unchanged, on one node and on two, and give the answers of another MPI.
. "$(dirname "$0")/lib.sh"
need_packages nwchem-mpich gcc
build
application=("$root/tests/system/applications/run" mpich)
"${application[@]}"
isolate
ours=$(devmpi cc --folder)
add_nodes a b
head -c 18 /dev/urandom | base64 >key

# two-nodes COMMAND...: runs it as two ranks on node a and one on node b.
install /dev/stdin two-nodes <<'END'
#!/bin/bash
scratch=$(dirname "$0")
run=(devmpi run --nodes 2 --join a:7000 --key-file "$scratch/key")
"$scratch/remote" -x b exec "${run[@]@Q}" -n 1 "${@@Q}" &
"$scratch/remote" -x a exec "${run[@]@Q}" -n 2 "${@@Q}" && wait $!
END

bytes_sent_by_b() {
    ip netns exec b awk '{ sum += $1 } END { print sum }' /sys/class/net/eth{0,1}/statistics/tx_bytes
}

# agrees NAME LAUNCHER...: it gives the expected answer, on our library, with no warning.
agrees() {
    expect_status 0 "${application[@]}" "$1" small "${@:2}"
    expect_equal "$(grep ^answer stdout)$(grep -E '^(dev|lib)mpi' stderr)" "$expected"
    [[ $1 == nwchem ]] || expect_in stdout '^library devmpi'
}

check "NWChem, which does not say what library it has, loads ours"
expect_status 0 devmpi run -n 1 ldd /usr/bin/nwchem.mpich
expect_equal "$(grep -cE "$ours/libmpich(fort)?.so.12" stdout)" 2

for name in nwchem petsc h5py fftw; do
    if [[ $name == nwchem ]]; then
        # Intel MPI's. Debian's MPICH gets it wrong with two ranks.
        expected="answer -75.98395"
    else
        UCX_TLS=sm,self expect_status 0 "${application[@]}" $name small devmpi run --system-mpi -n 2
        expect_in stdout '^library MPICH'
        expected=$(grep ^answer stdout)
    fi

    check "$name on one node"
    agrees $name devmpi run -n 2
    agrees $name devmpi run -n 5
    agrees $name devmpi run --shared-heap -n 2

    check "$name on two nodes"
    before=$(bytes_sent_by_b)
    agrees $name "$scratch/two-nodes"
    (($(bytes_sent_by_b) - before > 50000)) || fail "$name's data did not cross the link"
done
