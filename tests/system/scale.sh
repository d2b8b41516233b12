#!/bin/bash
# A full node: memory that follows the ranks, few descriptors, little address space, and kills.
# It needs 8 GiB of memory.
profile=release
. "$(dirname "$0")/lib.sh"
build
isolate
devmpi cc -O2 -Wall -Werror "$root/bench/scale.c" -o scale
time_limit=900

# measure LIMITS RANKS ARGUMENTS...: sets $descriptors and $mib. Root's capabilities would lift the
# kernel's limit on descriptors that are on their way between processes.
measure() {
    expect_status 0 setpriv --bounding-set -sys_resource,-sys_admin \
        bash -c "ulimit $1 && exec devmpi run -n $2 ./scale ${*:3}"
    read -r descriptors mib <stdout
    echo "$2 ranks, ${*:3}: $descriptors descriptors, $mib MiB"
}

check "a rank's memory does not grow with the job"
measure "-n 1024" 32 footprint 65536
mib_of_32=$mib
measure "-n 1024" 128 footprint 65536
((mib <= 276)) || fail "128 ranks hold more than half of Open MPI 5's 553 MiB"
measure "-n 1024" 192 footprint 65536
((mib <= 7 * mib_of_32)) || fail "6 times the ranks hold more than 7 times the memory"

check "512 ranks talk to each other with 1,024 descriptors"
measure "-n 1024" 512 footprint 4096
((descriptors > 512 && descriptors < 600)) || fail "a rank has $descriptors descriptors"

check "256 ranks talk to each other in 1 GB of address space"
measure "-v 1000000" 256 footprint 16384
measure "-v 1000000" 64 device 65536

check "killed ranks disturb no other pair"
for seed in {1..10}; do
    # The shell hides a kill from the launcher, which would end the job.
    expect_status 0 devmpi run -n 24 sh -c "./scale kills $seed || [ \$? = 142 ]"
    expect_equal "$(uniq -c stdout | xargs)" "18 lost 6"
done
