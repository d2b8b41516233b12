#!/bin/bash
# --repeat under other launchers, the readers on real programs' output, the report in a browser,
# and the export in promtool.
. "$(dirname "$0")/lib.sh"
need_packages mpich netpipe-mpich2 slurm-wlm munge chromium jq ucx-utils prometheus
build
isolate

mpiexec=(mpiexec.mpich -launcher fork -iface lo -hosts 127.0.0.1)
ring=(testring --size 4K --repeat 3 --json=ring.json 2 4)

check "--repeat under mpiexec and srun"
start_slurm
for launcher in "${mpiexec[*]}" "srun --mpi=pmi2"; do
    rm -f ring.json
    # shellcheck disable=SC2086
    expect_status 0 $launcher -n 4 "${ring[@]}"
    expect_equal "$(jq -c -s 'map(.ranks | length)' ring.json)" "[4,4,4]"
done
expect_status 2 "${mpiexec[@]}" -pmi-port -n 2 "${ring[@]}"
expect_in stderr "leave out -pmi-port"

check "--repeat as server and client"
tool=(devmpi send_lat --transport tcp -n 10 --repeat 3)
"${tool[@]}" --bind 127.0.0.1 >server.txt &
expect_status 0 "${tool[@]}" --json=client.json 127.0.0.1
wait $!
expect_equal "$(wc -l <client.json)" 3

check "NetPIPE's printed lines agree with its saved file"
"${mpiexec[@]}" -n 2 NPmpich2 -n 20 -u 4096 >printed.txt 2>&1
expect_status 0 devmpi compare printed.txt np.out --noise 0 --tolerance 25
expect_in stdout "^ +4096 "

check "ucx_perftest's message size is found from its rates"
for options in "-t tag_lat" "-t tag_bw -v"; do
    # shellcheck disable=SC2086
    UCX_TLS=self ucx_perftest -l -n 2000 -s 3000 $options >ucx.txt
    expect_status 0 devmpi compare ucx.txt ucx.txt --noise 0
    expect_in stdout "^ +3000 "
done

check "a browser draws the page and zooms in on a large map, and a host's name stays text"
jq -s '.[0] | .sweep = {
        verdict: "1 fault", faults: [], coverage: 1,
        members: [range(80) | {name: (if . == 0 then "<img id=planted>" else "n\"\\\(.)" end), node: .}],
        rails: [{
            ports: [],
            bandwidth: [range(80) as $from | [range(80) | if . == $from then null else $from * 125e6 end]],
            latency: [[null, 2], [2, null]]
        }]
    }' ring.json >sweep.json
expect_status 0 devmpi report np.out ring.json sweep.json
echo '<script>document.querySelector("[data-pairs] table").rows[6].cells[1].click()</script>' >>report.html
# Chromium does not start as root with its sandbox, and isolate has required root.
expect_status 0 chromium --headless --no-sandbox --disable-gpu --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --disable-quic \
    --user-data-dir="$scratch/browser" --dump-dom "file://$scratch/report.html"
expect_in stdout "<polyline"
expect_in stdout "worst: &lt;img id=planted&gt; → [^<]*: failed"
expect_in stdout '<td class="s4" title="n&quot;.17 → (&lt;|<)img id=planted(&gt;|>)">17.0</td>'

check "promtool accepts the export of everything, and no series is there twice"
mkdir nights
for night in 1 2 3; do devmpi sweep --torus 2x2 --json=nights/$night.json >/dev/null; done
samples=("$root"/tools/devmpi/tests/samples/{osu-*,imb-*,nccl*,netpipe*,perftest-*,ucx-*,dtest*})
(umask 077 && devmpi export --format prometheus --pairs -o all.prom nights nights ./*.json np.out ucx.txt \
    "$root/tools/devmpi/tests/released/1" "${samples[@]}")
expect_status 0 promtool check metrics <all.prom
expect_equal "$(grep -v '^#' all.prom | sed 's/ [^ ]*$//' | sort | uniq -d)" ""
expect_equal "$(stat -c %a all.prom)" 644
expect_in all.prom '^devmpi_port_bandwidth_degraded.source="nights".* 0$'
