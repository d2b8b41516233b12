#!/bin/bash
# doctor and sweep on the stand-in's cards: what Soft-RoCE cannot show.
. "$(dirname "$0")/lib.sh"
need_packages gcc libibverbs-dev jq
build
isolate
stand_in=$root/tests/system/stand-in/run
ip link add admin up type veth peer switch
ip link set switch up
ip address add 192.0.2.100/24 dev admin

# doctor 'CARD...' 'FAILING-TOPIC...' [OPTION...]. We may not be allowed to lock enough memory for a card.
doctor() {
    "$stand_in" "$1" devmpi doctor "${@:3}" >stdout || (($? == 1))
    expect_in stdout ^verdict
    expect_equal "$(awk '$1 == "fail" && $2 != "locked" { print $2 }' stdout | xargs)" "$2"
}

check "doctor proves each card with data, and says which cannot serve"
doctor 'mlx5_0,numa=1 irdma0 efa_0 mlx5_1,state=DOWN' ''
expect_in stdout '^ok +cards +1 of 4 ports'
expect_equal "$(awk '$2 == "data" { print $1, $3 }' stdout | xargs)" 'ok irdma0:1 ok mlx5_0:1'
expect_in stdout '^ok +port +mlx5_0:1: 200 Gb/s, MTU 4096, GUID 0x0002c90300000001, model 15b3:101b, firmware 20.39.1002, PCI address 0000:01:00.0, PCIe x16 at 16.0 GT/s, NUMA node 1$'
expect_in stdout '^warn +port +irdma0:1 has no shared receive queues, so only sweep'
expect_in stdout '^warn +port +efa_0:1: .*RC'
doctor 'irdma0 efa_0' cards --transport verbs
expect_in stdout '^fail +cards +no port can be used: .*irdma0:1 has no shared receive queues'

check "a card that opens and damages data fails, even beside a sound one"
doctor 'mlx5_0 faulty0' data
expect_in stdout '^fail +data +faulty0:1: damaged data'
expect_in stdout '^ok +cards +1 of 2 ports'

check "expectations count only the ports that meet them"
expect=(--expect-ports 2 --expect-rate 200Gb/s --expect-mtu 4096)
doctor 'mlx5_0 mlx5_1 mlx5_2,rate=25' '' "${expect[@]}"
doctor 'mlx5_0 mlx5_1,lanes=4 mlx5_2,rate=100' expected "${expect[@]}"
expect_in stdout 'found 1; mlx5_1:1 has only PCIe x4 at 16.0 GT/s; mlx5_2:1 has rate 100 Gb/s$'

check "a measurement records its card's NUMA node and PCIe link"
for tool in 'devmpi write_bw --local -n 10' 'testring --size 4K --transport verbs'; do
    # shellcheck disable=SC2086
    expect_status 0 "$stand_in" mlx5_0,numa=1,lanes=8 $tool --card mlx5_0 --json
    expect_equal "$(jq -r '.transport.settings | "\(.numa_node) \(.pcie)"' stdout)" '1 x8 at 16.0 GT/s'
done

# Rank N is the node nodeN, and has only the Nth of $cards.
cards=(mlx5_0 bnxt_re0 irdma0 hns_0)
cat >cluster <<'END'
set -eu
ip link set lo up
ip link add admin up type bridge
for rank in 0 1 2 3; do
    touch net$rank
    unshare --net=net$rank ip link set lo up
    ip link add port$rank up master admin type veth peer eth0 netns "$PWD/net$rank"
    nsenter --net=net$rank sh -c "ip address add 10.0.0.$((rank + 1))/24 dev eth0; ip link set eth0 up"
done
# This number rises with each thread that the sweep starts.
rising() {
    mkdir -p "$(dirname "$1")"
    ln -sf /proc/sys/kernel/ns_last_pid "$1"
}
cd /sys/class/infiniband
rising bnxt_re0/ports/1/hw_counters/rx_roce_discards
mkdir bnxt_re0/ports/1/gid_attrs/ndevs
echo roce0 >bnxt_re0/ports/1/gid_attrs/ndevs/1
rising ../net/roce0/statistics/rx_crc_errors
echo 02:00:00:00:00:01 >../net/roce0/address
rising 'irdma0/ports/1/hw_counters/CRC errors'
rm -r hns_0/ports/1/counters
cd "$OLDPWD"
exec devmpi run -n 4 bash on-node "$@"
END
cat >on-node <<END
cards=(${cards[*]})
exec nsenter --net=net\$PMI_RANK unshare --uts sh -c 'hostname node\$PMI_RANK && exec "\$@"' sh "\$@" --card \${cards[PMI_RANK]}
END

check "sweep reads each vendor's counters, and blames a narrow PCIe link as such"
# Messages this small keep the stand-in far slower than that link.
expect_status 1 "$stand_in" "mlx5_0,link=Ethernet,lanes=8 ${cards[*]:1}" unshare --net bash cluster \
    devmpi sweep --size 256 --duration 0.02 --retests 0 --json=record.json
expect_in stdout "^fault: +port mlx5_0:1 of node0: PCIe link x8 at 16.0 GT/s carries about 107 Gb/s of the port's 200 Gb/s, and the card can have x16"
expect_in stdout '^fault: +port bnxt_re0:1 of node1: rx_crc_errors rose'
expect_in stdout '^fault: +port irdma0:1 of node2: CRC errors rose'
expect_in stdout '^note: +no counters of physical errors .*: port hns_0:1 of node3$'

check "a fault has its evidence"
jq '.sweep.faults[] | select(.symptom == "errors" and .ranks == [1]) | .evidence' record.json >evidence
expect_equal "$(jq -c '.ports[0] | [.host, .identity.mac, .identity.net_device, (.rose | keys)]' evidence)" \
    '["node1","02:00:00:00:00:01","roce0",["rx_crc_errors","rx_roce_discards"]]'
expect_equal "$(jq -r '.commands[2] | "\(.host): \(.line)"' evidence)" \
    'node1: ib_write_bw -s 256 -t 16 -D 10 --report_gbits -d bnxt_re0 -i 1 -x 3 --tclass 106'
expect_in stdout '^  hardware: mlx5_0:1 of node0: .* PCIe x8 at 16.0 GT/s \(at best x16 at 16.0 GT/s\)'

check "its commands run, here for less time"
echo '127.0.0.1 localhost node1' >hosts
mount --bind hosts /etc/hosts
jq -r '.commands | "\(.[0].line) -D 0.1 & \(.[1].line) -D 0.1 && wait $!"' evidence >commands
expect_status 0 "$stand_in" "mlx5_0,link=Ethernet ${cards[*]:1}" sh commands
expect_in stdout '^ *256 '
