//! The choice of transport, and how a job's ranks fail together.

use devmpi_transports::OpenError;
use kernel_sim::job::{self, Job};
use kernel_sim::open::{CHOICES, Options};
use kernel_sim::{Port, Rank};
use std::os::unix::net::UnixStream;
use std::thread;

/// Runs `rank` on a thread for each of `size` ranks.
fn run<T: Send>(size: u32, rank: impl Fn(Job) -> T + Sync) -> Vec<T> {
    let pairs = (0..size).map(|_| UnixStream::pair().unwrap());
    let (served, own): (Vec<_>, Vec<_>) = pairs.unzip();
    job::serve(served, |_| {}).unwrap();
    thread::scope(|scope| {
        let rank = &rank;
        let start =
            |(socket, number)| scope.spawn(move || rank(Job::over(socket, number, size).unwrap()));
        let threads: Vec<_> = own.into_iter().zip(0..).map(start).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

fn choose(choices: &[(&str, &str)]) -> Result<Options, String> {
    let mut options = Options::default();
    for (option, text) in choices {
        let choice = CHOICES.iter().find(|it| it.option == *option).unwrap();
        (choice.set)(&mut options, text)?;
    }
    Ok(options)
}

fn complaint<T>(result: Result<T, OpenError>) -> String {
    result.err().expect("it fails").to_string()
}

/// The name and address of the transport to `peer`.
fn route(port: &mut Port, peer: Rank) -> (&'static str, String) {
    let transport = port.route(peer).unwrap();
    (transport.name(), transport.address())
}

#[test]
fn values_are_parsed_strictly() {
    let options = choose(&[("card", "mlx5_0:2"), ("service-level", "15")]).unwrap();
    assert_eq!(options.card.as_deref(), Some("mlx5_0"));
    assert_eq!((options.card_port, options.service_level), (Some(2), 15));
    for bad in [
        ("card", "mlx5_0:0"),
        ("card", ":1"),
        ("gid-index", "256"),
        ("gid-index", "+1"),
        ("traffic-class", "0x10"),
        ("service-level", "16"),
        ("partition-key", "8001"),
        ("partition-key", "0x8000"),
        ("partition-key", "0x10001"),
        ("interface", "eth0 "),
        ("peer-timeout", "1"),
        ("peer-timeout", "2.5"),
    ] {
        assert!(choose(&[bad]).is_err(), "{bad:?}");
    }
}

#[test]
fn one_node_takes_shm_and_looks_at_no_card_or_interface() {
    let options = choose(&[("card", "missing"), ("interface", "missing")]).unwrap();
    for (mut port, peer) in run(3, |job| devmpi_transports::join(&job, &options).unwrap())
        .into_iter()
        .zip([1, 2, 0])
    {
        assert_eq!(route(&mut port, peer).0, "shm");
    }
}

#[test]
fn tcp_on_one_node_is_not_replaced_and_stays_on_loopback() {
    let tcp = choose(&[("transport", "tcp")]).unwrap();
    let elsewhere = choose(&[("transport", "tcp"), ("interface", "missing")]).unwrap();
    let jobs = [
        run(2, |job| devmpi_transports::join(&job, &tcp).unwrap()),
        devmpi_transports::group(2, &elsewhere).unwrap(),
        run(1, |job| {
            devmpi_transports::join_crosswise(&job, 0, &tcp).unwrap()
        })
        .remove(0)
        .into(),
    ];
    for mut ports in jobs {
        let (name, address) = route(&mut ports[0], 1);
        assert_eq!(name, "tcp");
        assert!(address.contains("/127.0.0.1:") && !address.contains(','));
    }
}

#[test]
fn a_rank_that_cannot_start_tells_the_others_why() {
    let complaints = run(3, |job| {
        let interface = if job.rank() == 2 { "missing" } else { "lo" };
        let options = choose(&[("transport", "tcp"), ("interface", interface)]).unwrap();
        complaint(devmpi_transports::join(&job, &options))
    });
    assert!(complaints[2].starts_with("cannot start the tcp transport: interface missing is"));
    let told = format!("the job cannot start: rank 2: {}", complaints[2]);
    assert_eq!(complaints[..2], [told.clone(), told]);
}

#[test]
fn ranks_must_ask_for_the_same_transport() {
    for complaint in run(2, |job| {
        let options = choose(&[("transport", "tcp")][..job.rank() as usize]).unwrap();
        complaint(devmpi_transports::join(&job, &options))
    }) {
        assert!(complaint.contains("rank 1 for tcp"), "{complaint}");
    }
}

#[test]
fn another_version_is_refused_with_the_remedy() {
    let complaints = run(2, |job| {
        if job.rank() == 0 {
            return complaint(devmpi_transports::join(&job, &Options::default()));
        }
        job.put("place-1", b"+99.0.0 any there").unwrap();
        (0..2).for_each(|_| job.fence().unwrap());
        String::from_utf8(job.get("place-all").unwrap()).unwrap()
    });
    for complaint in complaints {
        assert!(complaint.ends_with("rank 1 has 99.0.0: run one build on every node"));
    }
}

#[test]
fn the_torus_points_to_testring() {
    let options = choose(&[("transport", "torus")]).unwrap();
    assert!(complaint(devmpi_transports::group(2, &options)).contains("testring"));
}

#[test]
fn an_unknown_transport_is_refused_with_the_known_ones() {
    let options = choose(&[("transport", "TCP")]).unwrap();
    assert_eq!(
        complaint(devmpi_transports::group(2, &options)),
        r#"no transport is named "TCP": expected one of shm, ofi, verbs, tcp, torus"#
    );
}
