//! How the two ends of a measuring tool connect, and how they fail when something is wrong.

mod perftest_support;

use measure::pinning::{Pinning, allowed_cores};
use measure::record::Record;
use perftest_support::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

const TCP: &str = "send_bw --transport tcp -n 20";
/// What a stock perftest sends first.
const STOCK_VERSION: &[u8; 16] = b"6.06\0\0\0\0\0\0\0\0\0\0\0\0";

/// Reads the process's output up to a line that holds `words`.
fn await_line(running: &mut Running, words: &str) {
    let output = running.child.as_mut().unwrap().stdout.as_mut().unwrap();
    let mut lines = BufReader::new(output).lines();
    assert!(lines.any(|line| line.unwrap().contains(words)));
}

fn listening(options: &str) -> (Running, String) {
    let address = address();
    let mut server = start(&format!("send_bw --bind {address} {options}"));
    await_line(&mut server, "Waiting for client to connect");
    (server, address)
}

#[test]
fn the_server_follows_the_clients_plan_and_prints_the_same_rows() {
    let client = "write_bw --transport tcp -c UC -s 3K -n 30 -q 2";
    let [client, server] = pair("write_bw -t 7 -m 512", client).map(Ended::passed);
    assert_eq!(client.rows()[0][..2], [3072.0, 60.0]);
    assert_eq!(client.rows(), server.rows());
    server.printed("* Waiting for client to connect... *\n");
    client
        .printed("TX depth        : 7\n")
        .printed("Mtu             : 512[B]\n");
}

#[test]
fn a_contradiction_is_named_at_both_ends() {
    for (server, words) in [
        ("send_bw -s 4096", ["--size 4096", "--size 65536"]),
        ("send_bw -c UD", ["--connection UD", "--connection RC"]),
        ("send_bw -b", ["--bidirectional", "no --bidirectional"]),
        ("send_bw --transport shm", ["--transport shm", "tcp"]),
        ("write_lat", ["write_lat", "send_bw"]),
        ("dtest -s", ["dtest", "send_bw"]),
    ] {
        pair(server, TCP)
            .iter()
            .for_each(|end| end.failed(1, &words));
    }
    for end in pair("send_bw -s 64K -c RC -n 20", TCP) {
        end.passed();
    }
}

#[test]
fn without_a_card_both_ends_fail_and_name_tcp() {
    let no_card = "DEVMPI_CARD=absent";
    for (server, client) in [("read_lat", "read_lat"), ("dtest -s", "dtest -h")] {
        let ends = pair(
            &format!("{no_card} {server}"),
            &format!("{no_card} {client}"),
        );
        ends.iter()
            .for_each(|end| end.failed(1, &["verbs", "--transport tcp"]));
    }
}

#[test]
fn a_client_waits_for_a_server_that_starts_later() {
    let address = address();
    let client = start(&format!("{TCP} {address}"));
    std::thread::sleep(std::time::Duration::from_millis(300));
    let server = start(&format!("send_bw --bind {address}"));
    client.finish().passed();
    server.finish().passed();
}

/// Runs our `client` against a server that answers with `version`, and then says nothing.
fn call_stock_server(client: &str, version: &[u8; 16]) -> Ended {
    let address = address();
    let listener = TcpListener::bind((&*address, 18515)).unwrap();
    let client = start(&format!("{client} {address}"));
    let (mut server, _) = listener.accept().unwrap();
    let mut ours = [0; 16];
    server.read_exact(&mut ours).unwrap();
    // Stock reads a number from the front, takes none below 5.70, and from 6.28 sends more.
    let number = str::from_utf8(&ours[..4]).unwrap();
    assert!(("5.70".."6.28").contains(&number) && ours[15] == 0);
    server.write_all(version).unwrap();
    client.finish()
}

#[test]
fn what_a_stock_perftest_cannot_do_is_refused_at_either_end() {
    let (server, address) = listening("--transport tcp");
    let mut stock_client = TcpStream::connect((&*address, 18515)).unwrap();
    stock_client.write_all(STOCK_VERSION).unwrap();
    let no_tcp = ["stock perftest 6.06", "--transport tcp"];
    server.finish().failed(1, &no_tcp);

    for (client, words) in [
        (TCP, &no_tcp[..]),
        ("dtest -h", &["stock perftest 6.06", "no such test"]),
        (
            "DEVMPI_KEY=open-sesame-seed send_bw",
            &["cannot prove a key"],
        ),
        ("send_bw --peer-timeout 2", &["nothing came for 2 s"]),
    ] {
        call_stock_server(client, STOCK_VERSION).failed(1, words);
    }
    let too_old = b"5.60\0\0\0\0\0\0\0\0\0\0\0\0";
    call_stock_server("send_bw", too_old).failed(1, &["5.60", "5.70"]);
    call_stock_server("send_bw", b"devmpi measure 2").failed(1, &["another version"]);
    call_stock_server("send_bw", b"SSH-2.0-OpenSSH_").failed(1, &["did not greet"]);
}

#[test]
fn a_client_calls_from_its_source_address() {
    let [address, source] = [(); 2].map(|()| address());
    let listener = TcpListener::bind((&*address, 18515)).unwrap();
    let _client = start(&format!("{TCP} --bind_source_ip {source} {address}"));
    assert_eq!(listener.accept().unwrap().1.ip().to_string(), source);
    run(&format!("{TCP} --ipv6-addr {address}")).failed(1, &["IP version"]);
}

#[test]
fn only_the_holder_of_the_key_is_served_and_other_callers_disturb_nothing() {
    let (server, address) = listening("DEVMPI_KEY=open-sesame-seed");
    let mut callers = [(); 3].map(|()| TcpStream::connect((&*address, 18515)).unwrap());
    callers[0].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    callers[1].write_all(STOCK_VERSION).unwrap();
    run(&format!("{TCP} {address}")).failed(1, &["another key"]);
    run(&format!("DEVMPI_KEY=open-barley-corn {TCP} {address}")).failed(1, &["another key"]);

    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "open-sesame-seed").unwrap();
    run(&format!(
        "{TCP} {address} --key-file {}",
        file.path().display()
    ))
    .passed();
    assert!(server.finish().passed().errors.contains("another key"));
}

#[test]
fn a_caller_without_the_key_gets_nothing_to_try_guesses_on() {
    let (_server, address) = listening("DEVMPI_KEY=open-sesame-seed");
    let mut caller = TcpStream::connect((&*address, 18515)).unwrap();
    let greeting = b"6.20 devmpi v3\0\0";
    (caller.write_all(&[&greeting[..], &[7; 16 + 32]].concat())).unwrap();
    let mut theirs = [0; 16];
    caller.read_exact(&mut theirs).unwrap();
    assert_eq!(&theirs, greeting);
    let mut challenge_and_proof = [0; 16 + 32];
    caller.read_exact(&mut challenge_and_proof).unwrap();
    assert_eq!(challenge_and_proof[16..], [0; 32]);
    run(&format!("DEVMPI_KEY=sesame {TCP} {address}")).failed(2, &["16 bytes"]);
}

#[test]
fn a_server_and_a_client_on_one_host_keep_to_different_cpus() {
    let [client, _] = pair("send_bw", &format!("{TCP} --json")).map(Ended::passed);
    let record = Record::from_json(client.output.as_bytes()).unwrap();
    let cpus = record.ranks.iter().flat_map(|rank| match &rank.pinning {
        Pinning::Unpinned { cpus } => cpus.clone(),
        other => panic!("{other}"),
    });
    let (mut cpus, mut allowed) = (cpus.collect::<Vec<_>>(), allowed_cores().unwrap().concat());
    if let [only] = allowed[..] {
        allowed.push(only);
    }
    cpus.sort_unstable();
    allowed.sort_unstable();
    assert_eq!(cpus, allowed);
}

#[test]
fn a_server_is_not_charged_for_the_clients_samples() {
    let client = "read_lat --transport shm -n 100000";
    for end in pair("read_lat --max-memory 256K", client) {
        end.passed();
    }
    let [_, server] = pair(
        "send_lat --max-memory 256K -U",
        &client.replace("read", "send"),
    );
    server.failed(1, &["--max-memory"]);
}

#[test]
fn a_server_limits_what_it_is_made_to_allocate() {
    for (server, client) in [
        ("send_bw --max-memory 1M", format!("{TCP} -s 1M")),
        ("send_bw", format!("{TCP} -s 64K -q 1000 -r 30000")),
        // Messages that wait for a receive.
        ("send_bw --max-memory 9M", format!("{TCP} -s 16K -t 1000")),
        ("netpipe -max-memory 1M", "netpipe -start 1M -end 1M".into()),
    ] {
        let [client, server] = pair(server, &client);
        server.failed(1, &["--max-memory"]);
        client.failed(1, &["--max-memory"]);
    }
}

#[test]
fn an_end_whose_peer_is_killed_fails() {
    for (test, options) in [
        ("send_bw", "--transport tcp"),
        ("send_bw", "--transport shm -c UD --reversed"),
        ("send_bw", "--transport shm -e"),
        // These copy directly, and never wait for the server.
        ("write_bw", "--transport shm"),
        ("read_lat", "--transport shm"),
    ] {
        let address = address();
        let mut server = start(&format!("{test} --bind {address}"));
        await_line(&mut server, "Waiting for client to connect");
        let client = start(&format!("{test} -D 3600 {options} {address}"));
        await_line(&mut server, "#bytes");
        // Past the warm-up, unless the machine is loaded.
        std::thread::sleep(std::time::Duration::from_millis(200));
        drop(server);
        client.finish().failed(1, &["lost the"]);
    }
}

#[test]
fn tasks_that_each_have_both_ends_keep_their_own_files() {
    for (tool, files) in [
        ("write_bw -n 5 --out_json", &["perftest_out.#.json"][..]),
        ("netpipe -end 8 -reps 2", &["Netpipe.#.out"]),
        ("dtest -B 2", &[]),
    ] {
        let saving = "--local --json=run.json --plot run.svg";
        let ended = run(&format!("run -n 2 DEVMPI {tool} {saving}")).passed();
        for file in files.iter().chain(&["run.#.json", "run.#.svg"]) {
            for task in ["0", "1"] {
                assert_ne!(ended.file(&file.replace('#', task)), "");
            }
        }
    }
}

#[test]
fn two_ranks_under_a_launcher_make_one_report() {
    for transport in ["", "--transport tcp"] {
        let ended = run(&format!("run -n 2 DEVMPI send_lat -n 20 {transport}")).passed();
        assert_eq!(column(&ended.rows(), 1), [20]);
    }
    let slow = run("run -n 2 DEVMPI send_bw -n 20 -w 1e12");
    assert!(
        slow.status != 0 && slow.errors.contains("--limit_bw"),
        "{}",
        slow.errors
    );
    let three = run("run -n 3 DEVMPI dtest");
    assert!(
        three.status != 0 && three.errors.contains("needs 2 ranks"),
        "{}",
        three.errors
    );
}
