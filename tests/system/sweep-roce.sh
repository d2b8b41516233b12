#!/bin/bash
# sweep-roce.sh [RUNS]: sweep names the Soft-RoCE card that loses 1% of its packets, and the direction.
. "$(dirname "$0")/lib.sh"
build

# Soft-RoCE works only in the first network namespace, so all four cards are there, and each rank
# has a namespace of its own just to be a node.
cat >in-guest <<END
set -e
modprobe --dirname ${XDG_CACHE_HOME:-$HOME/.cache}/devmpi-guest/kernel --all bridge nf_tables nft_numgen nft_meta_bridge sch_tbf
. ${root@Q}/tests/system/sweep-lib.sh
runs=${1-1}
END
cat >>in-guest <<'END'
cd $TMPDIR
add_cluster 4
# A card shows its counters only in the first namespace's sysfs, which `ip netns exec` would hide.
sed -i 's|ip netns exec $node|nsenter --net=/run/netns/$node|' on-node
ip link add roce up type bridge
sysctl -qw net.ipv4.conf.{all,default}.{accept_local=1,arp_ignore=1,arp_announce=2,rp_filter=0}
sysctl -qw net.ipv6.conf.default.disable_ipv6=1
for number in 1 2 3 4; do
    ip link add roce$number up master roce type veth peer card$number
    ip address add 198.51.100.$number/24 dev card$number
    ip link set card$number up
    rdma link add rxe$number type rxe netdev card$number
done
# An emulated processor's speed is no card's, so bandwidth is not judged, nor latency checked.
sweep() {
    devmpi run -n 4 ./on-node sh -c 'exec devmpi sweep --card rxe$((PMI_RANK + 1)) --tolerance 99' 2>&1 |
        grep -E '^(trouble|note|fault|verdict):' | sed "s/^/$1: /"
}
for run in $(seq $runs); do
    sweep healthy
    for way in sending receiving; do
        switch=roce lose 3 $way 1
        sweep $way
        mend
    done
done
END
runs=${1-1}
GUEST_SECONDS=$((900 * runs)) "$root/tests/system/guest" "bash $scratch/in-guest" | tee stdout

check "a healthy cluster loses nothing, and loss is put down to its node and direction"
expect_equal "$(grep -c ': verdict:' stdout)" $((3 * runs))
for way in sending receiving; do
    expect_equal "$(grep -c "^$way: fault: *node node3 ($way): loss" stdout)" "$runs"
done
expect_equal "$(grep ': fault:' stdout | grep -vc ': latency ')" $((2 * runs))
