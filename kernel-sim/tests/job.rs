//! The PMI client against the PMI server, in threads and in real processes.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use kernel_sim::job::{self, Event, Job, JobError};

/// The ranks' ends of a served job, and its events.
fn served<const N: usize>() -> ([UnixStream; N], Receiver<Event>) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..N).map(|_| UnixStream::pair().unwrap()).unzip();
    let (sender, events) = mpsc::channel();
    job::serve(ours, move |event| {
        let _ = sender.send(event);
    })
    .unwrap();
    (theirs.try_into().unwrap(), events)
}

fn joined<const N: usize>() -> ([Job; N], Receiver<Event>) {
    let (sockets, events) = served::<N>();
    let mut ranks = 0..;
    let join = |socket| Job::over(socket, ranks.next().unwrap(), N as u32).unwrap();
    (sockets.map(join), events)
}

/// Sends a raw request. The answer is empty if the server hangs up.
fn ask(mut socket: &UnixStream, request: &[u8]) -> String {
    let mut answer = String::new();
    if socket.write_all(request).is_ok() {
        let _ = BufReader::new(socket).read_line(&mut answer);
    }
    answer
}

fn pattern(seed: u32, length: usize) -> Vec<u8> {
    (0..length)
        .map(|i| (i + i / 256) as u8 ^ seed as u8)
        .collect()
}

#[test]
fn ranks_exchange_values_over_many_fences() {
    let (jobs, _) = joined::<5>();
    let take_part = |job: Job| {
        for round in 0..20 {
            let key = |rank| format!("round{round}/{rank}");
            job.put(&key(job.rank()), &pattern(job.rank(), round))
                .unwrap();
            job.fence().unwrap();
            let next = (job.rank() + 1) % job.size();
            assert_eq!(job.get(&key(next)).unwrap(), pattern(next, round));
        }
        job.finalize().unwrap();
    };
    for rank in jobs.map(|job| thread::spawn(move || take_part(job))) {
        rank.join().unwrap();
    }
}

#[test]
fn each_rank_has_its_own_value_for_a_published_name() {
    let (jobs, _) = joined::<3>();
    let take_part = |job: Job| {
        if job.rank() < 2 {
            job.publish("card", &pattern(job.rank(), 9)).unwrap();
        }
        job.fence().unwrap();
        for owner in 0..2 {
            assert_eq!(job.get_from(owner, "card").unwrap(), pattern(owner, 9));
        }
        assert!(matches!(
            job.get_from(2, "card"),
            Err(JobError::MissingKey(_))
        ));
        assert_eq!(job.node_map().unwrap().unwrap(), [0; 3]);
        let all = job.gather("tens", 1, &(10 * job.rank())).unwrap();
        assert_eq!(all, [&[][..], &[0, 10, 20], &[]][job.rank() as usize]);
        let word = (job.rank() == 2).then_some(7);
        assert_eq!(job.exchange("word", word.as_ref(), 2..3).unwrap(), [7]);
        let foreign = job.exchange::<String>("word", None, 2..3);
        assert!(matches!(foreign, Err(JobError::Foreign(_))));
    };
    for rank in jobs.map(|job| thread::spawn(move || take_part(job))) {
        rank.join().unwrap();
    }
}

#[test]
fn the_node_map_follows_the_launchers_blocks() {
    let node_map = |answer: &str| {
        let (mut launcher, socket) = UnixStream::pair().unwrap();
        let greeting = "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=k\n\
                        cmd=maxes keylen_max=64 vallen_max=1024\ncmd=get_result";
        writeln!(launcher, "{greeting} {answer}").unwrap();
        Job::over(socket, 0, 5).unwrap().node_map()
    };
    for (mapping, nodes) in [
        ("(vector,(0,2,2),(2,1,1))", [0, 0, 1, 1, 2]),
        ("(vector,(0,2,1))", [0, 1, 0, 1, 0]),
        ("(vector,(0,4000000000,4000000000))", [0; 5]),
    ] {
        assert_eq!(
            node_map(&format!("value={mapping}")).unwrap().unwrap(),
            nodes
        );
    }
    assert_eq!(node_map("rc=-1").unwrap(), None);
    for bad in [
        "(vector,(0,0,1))",
        "(vector,(0,1))",
        "(vector,(4294967295,2,1))",
        "x",
    ] {
        assert!(node_map(&format!("value={bad}")).is_err(), "{bad}");
    }
}

#[test]
fn values_of_any_length_survive_being_split() {
    let ([job], _) = joined();
    let lengths = (0..1000).chain([100_000]);
    for length in lengths.clone() {
        job.put(&length.to_string(), &pattern(7, length)).unwrap();
    }
    job.fence().unwrap();
    for length in lengths {
        assert_eq!(job.get(&length.to_string()).unwrap(), pattern(7, length));
    }
}

#[test]
fn a_key_is_missing_until_the_fence() {
    let ([job], _) = joined();
    job.put("key", b"value").unwrap();
    assert!(matches!(job.get("key"), Err(JobError::MissingKey(_))));
    job.fence().unwrap();
    assert_eq!(job.get("key").unwrap(), b"value");
}

#[test]
fn keys_that_would_break_the_line_are_refused() {
    let ([job], _) = joined();
    for key in ["a b", "a=b", "a\ncmd=abort", &"k".repeat(62)] {
        assert!(matches!(job.put(key, b""), Err(JobError::BadKey(_))));
    }
    job.put(&"k".repeat(56), &[0; 5000]).unwrap();
}

#[test]
fn a_rank_that_leaves_fails_this_fence_and_later_ones() {
    let ways: [fn(Job); 3] = [drop, |job| job.finalize().unwrap(), |job| job.abort(3)];
    for leave in ways {
        let ([stays, leaves], _) = joined();
        let waiter = thread::spawn(move || [stays.fence(), stays.fence()]);
        leave(leaves);
        for fence in waiter.join().unwrap() {
            let message = fence.unwrap_err().to_string();
            assert_eq!(message, "the job's fence failed: rank 1 has left");
        }
    }
}

#[test]
fn abort_gets_past_a_thread_that_waits_in_a_fence() {
    let ([job, _absent], events) = joined();
    let clone = job.clone();
    let waiter = thread::spawn(move || clone.fence());
    thread::sleep(std::time::Duration::from_millis(20));
    job.abort(42);
    let (rank, status) = (0, 42);
    assert_eq!(events.recv().unwrap(), Event::Aborted { rank, status });
    assert!(waiter.join().unwrap().is_err());
}

#[test]
fn junk_costs_only_its_sender_the_connection() {
    for junk in [&b"\xff\x00\n"[..], b"cmd=spawn\n", &[b'x'; 5000]] {
        let ([good, bad], events) = served();
        assert_eq!(ask(&bad, junk), "");
        assert_eq!(events.recv().unwrap(), Event::Left { rank: 1 });
        Job::over(good, 0, 2).unwrap().put("key", b"").unwrap();
    }
}

#[test]
fn neither_half_a_line_nor_unread_answers_stall_the_others() {
    let ([good, mut slow, mut deaf], events) = served();
    slow.write_all(b"cmd=get_app").unwrap();
    while deaf.write_all(b"cmd=get_maxes\n").is_ok() {}
    assert_eq!(events.recv().unwrap(), Event::Left { rank: 2 });
    Job::over(good, 0, 3).unwrap().put("key", b"").unwrap();
    assert_eq!(ask(&slow, b"num\n"), "cmd=appnum rc=0 appnum=0\n");
}

#[test]
fn what_is_not_served_is_refused_and_the_connection_stays() {
    let ([socket, _other], _) = served();
    for (request, answer) in [
        ("cmd=put key=k value=cut short", "cmd=put_result rc=-1"),
        (
            "cmd=put key=PMI_process_mapping value=v",
            "cmd=put_result rc=-1",
        ),
        (
            "cmd=publish_name service=s port=p",
            "cmd=publish_result rc=-1",
        ),
        ("cmd=lookup_name service=s", "cmd=lookup_result rc=-1"),
        (
            "key=PMI_process_mapping \tcmd=get",
            "cmd=get_result rc=0 value=(vector,(0,1,2))",
        ),
    ] {
        let got = ask(&socket, format!("{request}\n").as_bytes());
        assert!(got.starts_with(answer), "{request}: {got}");
    }
}

#[test]
fn the_store_is_bounded() {
    let ([mut socket], _) = served();
    let long = format!("cmd=put key=k value={}\n", "v".repeat(1024));
    assert!(ask(&socket, long.as_bytes()).contains("too_long"));
    let mut answers = BufReader::new(socket.try_clone().unwrap()).lines();
    let batch = "cmd=put key=k value=v\n".repeat(64);
    for _ in 0..1024 {
        socket.write_all(batch.as_bytes()).unwrap();
        assert!(answers.nth(63).unwrap().unwrap().ends_with("rc=0"));
    }
    assert!(ask(&socket, b"cmd=put key=k value=v\n").contains("full"));
}

#[test]
fn a_launcher_that_talks_nonsense_or_hangs_up_is_an_error() {
    let greeting = "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=k\n";
    let tiny = format!("{greeting}cmd=maxes keylen_max=64 vallen_max=1\n");
    for (answers, cause) in [
        ("HTTP/1.1 400\n", "unexpected answer"),
        (
            "cmd=response_to_init msg=not now rc=-1\n",
            "start failed: not now",
        ),
        (&tiny, "vallen_max=1"),
        (greeting, "connection closed"),
    ] {
        let (mut launcher, socket) = UnixStream::pair().unwrap();
        launcher.write_all(answers.as_bytes()).unwrap();
        launcher.shutdown(std::net::Shutdown::Write).unwrap();
        let message = Job::over(socket, 0, 1).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// Runs itself as a rank, which runs itself once more as that rank's child.
#[test]
fn a_spawned_rank_joins_and_keeps_its_socket_from_its_children() {
    let this_test_as = |role| {
        let mut command = job::this_program().unwrap();
        command
            .arg("a_spawned_rank_joins")
            .env("ROLE_IN_TEST", role);
        command.stdout(Stdio::null());
        command
    };
    match env::var("ROLE_IN_TEST").as_deref() {
        Ok("rank") => {
            let job = Job::from_environment().unwrap().unwrap();
            assert!(this_test_as("child").status().unwrap().success());
            job.put("place", &[job.rank() as u8, job.size() as u8])
                .unwrap();
            Job::from_environment().unwrap().unwrap().fence().unwrap();
        }
        Ok(_) => {
            let message = Job::from_environment().unwrap_err().to_string();
            assert!(message.contains("not a socket"), "{message}");
        }
        Err(_) => {
            let (mut child, theirs) = job::spawn(this_test_as("rank"), 0, 2).unwrap();
            let (served, ours) = UnixStream::pair().unwrap();
            job::serve(vec![theirs, served], |_| {}).unwrap();
            let job = Job::over(ours, 1, 2).unwrap();
            job.fence().unwrap();
            assert_eq!(job.get("place").unwrap(), [0, 2]);
            assert!(child.wait().unwrap().success());
            assert!(job.fence().is_err());
        }
    }
}
