#!/bin/bash
# sweep and doctor on eight nodes, which are network namespaces, under mpiexec and srun.
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/system/sweep-lib.sh
. "$root/tests/system/sweep-lib.sh"
need_packages mpich slurm-wlm munge nftables jq
build
isolate

# The launcher reaches the nodes over "admin", and the sweep tests "data". Each data link is held
# to a rate that a few shared cores keep up with, which makes it steady.
rate=200mbit
mount -t tmpfs none /run
for network in admin data; do
    ip link add $network up type bridge
done
ip address add 10.0.0.254/24 dev admin
for number in {1..8}; do
    ip netns add "node$number"
    ip -n "node$number" link set lo up
    for network in admin:0 data:1; do
        name=${network%:*}
        ip link add "$name$number" up master "$name" type veth peer "$name" netns "node$number"
        ip -n "node$number" address add "10.0.${network#*:}.$number/24" dev "$name"
        ip -n "node$number" link set "$name" up
    done
done

for number in {1..8}; do
    throttle "$number" $rate
done

# Stands in for ssh: remote -x ADDRESS WORDS...
cat >remote <<'END'
#!/bin/sh
node=node${2##*.}
shift 2
exec ip netns exec "$node" unshare --uts sh -c "hostname $node; $*"
END
chmod +x remote
hosts=$(echo 10.0.0.{1..8} | tr ' ' ,)
mpiexec=(mpiexec.mpich -launcher ssh -launcher-exec "$scratch/remote" -iface admin)
everywhere=("${mpiexec[@]}" -hosts "$hosts" -n 8)
four=("${mpiexec[@]}" -hosts "$hosts" -n 4)
tcp=(devmpi sweep --transport tcp --json=record.json)
sweep=("${tcp[@]}" --interface data)

# expect_faults PATTERN...: the last sweep's faults match these, one each.
expect_faults() {
    local pattern
    for pattern in "$@"; do
        expect_in stdout "^fault: +$pattern"
    done
    expect_in stdout "^verdict: +fail: $# fault"
    expect_equal "$(jq '.sweep.faults | length' record.json)" $#
}

check "a healthy cluster passes, although its virtual ports claim 10 Gb/s"
expect_status 0 "${everywhere[@]}" "${sweep[@]}"
expect_in stdout '^verdict: +pass: no fault in 28 pairs'
expect_equal "$(jq '[.sweep.rails[0].bandwidth[][] | select(. > 2e7 and . < 3e7)] | length' record.json)" 56
cp record.json healthy.json

check "a throttled host is named"
limit 80mbit qdisc add dev data3 root
throttle 3 80mbit
expect_status 1 "${everywhere[@]}" "${sweep[@]}"
expect_faults 'node node3: bandwidth .* on 14 of 14 paths'
expect_in stdout '^ +node3 # #   # # # # #$'
tc qdisc delete dev data3 root
expect_status 1 "${four[@]}" "${sweep[@]}"
expect_faults 'node node3 \(sending\): bandwidth'
throttle 3 $rate

check "a throttled direction is named, and a cut pair is reported after the deadline"
tc qdisc add dev data5 root handle 1: htb
tc class add dev data5 parent 1: classid 1:1 htb rate 80mbit quantum 1500
tc filter add dev data5 parent 1: protocol ip u32 match ip src 10.0.1.2 flowid 1:1
ip netns exec node7 nft 'table ip cut { chain input { type filter hook input priority 0; ip saddr 10.0.1.4 drop; }; }'
expect_status 1 "${everywhere[@]}" "${sweep[@]}" --peer-timeout 4
expect_faults 'direction node2 -> node5: bandwidth' 'pair node4 <-> node7: unreachable'
expect_in stdout '^coverage: +28 of 28 pairs'
ip netns exec node7 nft delete table ip cut
tc qdisc delete dev data5 root

check "with groups, a throttled switch is named"
printf '%s\n' 'node[1-2] left' 'node[3-4] middle' 'node[5-8] right' >groups
ip link add leaf up type bridge
ip link add uplink up master leaf type veth peer downlink
ip link set downlink up master data
ip link set data3 master leaf
ip link set data4 master leaf
limit 80mbit qdisc add dev uplink root
expect_status 1 "${mpiexec[@]}" -hosts "$hosts" -n 6 "${sweep[@]}" --groups groups
expect_faults 'switch middle \(sending\): bandwidth .* on 8 of 8 paths'
tc qdisc delete dev uplink root

check "a cluster that is slow everywhere does not pass, nor hide a slower node or a missing one"
throttle 2 76mbit
expect_status 1 "${four[@]}" "${sweep[@]}" --port-rate 1Gb/s
expect_faults "cluster: bandwidth .* under 80% of the port's 125 MB/s" 'node node2 \(sending\): bandwidth'
for number in {1..4}; do
    throttle "$number" 120mbit
done
expect_status 1 "${four[@]}" "${sweep[@]}" --baseline healthy.json
expect_faults "cluster: bandwidth .* under 80% of the baseline's" 'node node'{5..8}': missing'
for number in {1..4}; do
    throttle "$number" $rate
done

check "every port is tested, and the slow one of two is named"
for number in {1..4}; do
    limit $rate -n "node$number" qdisc add dev admin root
done
throttle 2 80mbit
expect_status 1 "${four[@]}" "${tcp[@]}" --port-rate $rate
expect_faults 'port data of node2 \(sending\): bandwidth'
expect_equal "$(jq -c '[.sweep.rails[].ports[0].name]' record.json)" '["admin","data"]'
throttle 2 $rate

check "a pair that is cut on one port is still tested on the other"
ip netns exec node1 nft 'table ip cut { chain input { type filter hook input priority 0; ip saddr 10.0.1.2 ip length > 1000 drop; }; }'
expect_status 1 "${mpiexec[@]}" -hosts "$hosts" -n 2 "${tcp[@]}" --port-rate $rate --peer-timeout 2
expect_faults 'pair node1 <-> node2 on data: unreachable.*check the MTU'
ip netns exec node1 nft delete table ip cut

check "a rank that freezes ends the sweep"
cat >freeze <<'END'
#!/bin/sh
[ "$PMI_RANK" = 0 ] || (until ss -Htn state established | grep -q 10.0.1.1; do sleep 0.1; done && kill -STOP $$) &
exec "$@"
END
chmod +x freeze
expect_status failure "${mpiexec[@]}" -hosts "$hosts" -n 2 ./freeze "${sweep[@]}" --duration 0.4 --peer-timeout 2
expect_in stderr 'a rank has frozen, probably rank 1'

check "two ranks a node raise no alarm"
expect_status 0 "${mpiexec[@]}" -hosts 10.0.0.1:2,10.0.0.2:2 -n 4 "${sweep[@]}"
expect_in stdout '^sweep: +4 ranks on 2 nodes'

check "1% loss is put down to its node and direction"
lose 3 receiving 1
expect_status 1 "${four[@]}" "${sweep[@]}"
expect_faults 'node node3 \(receiving\): loss [0-9.]+% on 3 of 3 paths'
expect_equal "$(jq -c '[.sweep.rails[0].troubled[] | select(.lost > 2) | .to]' record.json)" '[2,2,2]'
mend

check "a link that goes down and comes back is a fault"
"${mpiexec[@]}" -hosts "$hosts" -n 2 "${sweep[@]}" --duration 1 >stdout 2>stderr </dev/null &
eventually sh -c 'ip netns exec node2 ss -Htn state established | grep -q 10.0.1.1'
ip link set data2 down
ip link set data2 up
! wait $! || fail "the sweep passed"
expect_in stdout '^fault: +port data of node2: carrier_changes rose by 2'

check "a node that lacks the transport is a named fault, and the rest are tested"
expect_status 1 "${four[@]}" devmpi sweep --json=record.json
expect_faults 'cluster: no node can use verbs'
ip -n node2 link set data down
expect_status 1 "${four[@]}" "${sweep[@]}"
expect_faults 'node node2: cannot use tcp: data is missing, down or has no address'
expect_in stdout '^coverage: +3 of 6 pairs'
ip -n node2 link set data up

check "srun does as well as mpiexec"
start_slurm
throttle 2 80mbit
expect_status 1 srun --mpi=pmi2 -n 4 sh -c "./remote -x 10.0.0.\$((PMI_RANK + 1)) ${sweep[*]}"
expect_faults 'node node2 \(sending\): bandwidth'

check "doctor names the nodes that differ"
expect_status 0 "${everywhere[@]}" devmpi doctor
ip -n node6 link set data mtu 1400
# Describes a card in sysfs, where node4's is in a narrow slot and has a slow link and old firmware.
cat >with-card <<'END'
#!/bin/bash
mount -t tmpfs none /sys/class
mkdir -p /sys/class/infiniband/card0/{device,ports/1/gids}
(
    cd /sys/class/infiniband/card0 || exit
    read -r width rate firmware subnet <<<"16 200 2.0 fe80"
    [[ $HOSTNAME == node4 ]] && read -r width rate firmware subnet <<<"8 100 1.9 fec0"
    echo "$firmware" >fw_ver
    echo "$width" >device/current_link_width
    echo 16 >device/max_link_width
    echo "16.0 GT/s PCIe" | tee device/{current,max}_link_speed >/dev/null
    echo "4: ACTIVE" >ports/1/state
    echo InfiniBand >ports/1/link_layer
    echo "$rate Gb/sec (4X HDR)" >ports/1/rate
    echo "$subnet::$((PMI_RANK + 1))" >ports/1/gids/0
)
exec "$@"
END
chmod +x with-card
expect_status 1 "${mpiexec[@]}" -hosts 10.0.0.4,10.0.0.5,10.0.0.6 -n 3 "${sweep[@]}"
expect_in stdout '^fault: +port data of node6: MTU 1400, where most ports have 1500'
expect_status 1 "${everywhere[@]}" devmpi doctor
expect_in stdout '^odd +MTU +on node6: data has 1400, against 1500 on 7 others'
expect_in stdout '^verdict: .* 1 difference$'
expect_status 1 "${everywhere[@]}" unshare --mount ./with-card devmpi doctor
for topic in 'port rate' PCIe firmware GID; do
    expect_in stdout "^odd +$topic +on node4: card0:1 has .* on 7 others"
done
expect_in stdout '^warn +PCIe +on node4: card0:1 has x8'
expect_in stdout '^fail +cards +no port can be used'
