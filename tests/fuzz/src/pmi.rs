//! PMI-1: a launcher's answers and a rank's requests.

use crate::texts;
use kernel_sim::job::{self, Job};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

const WELCOME: &str = "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=job\n\
                       cmd=maxes keylen_max=64 vallen_max=34\n";

/// The other end of a socket that has said `bytes` and no more.
pub fn having_said(bytes: &[u8]) -> [UnixStream; 2] {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(bytes).unwrap();
    ours.shutdown(Shutdown::Write).unwrap();
    [ours, theirs]
}

pub fn client_seeds() -> Vec<Vec<u8>> {
    let rest = "cmd=put_result rc=0\ncmd=barrier_out\n\
                cmd=get_result value=16:000102030405060708090a0b0c0d0e\ncmd=get_result value=0f\n\
                cmd=finalize_ack rc=-1 msg=not_now\n";
    texts(&[&format!("{WELCOME}{rest}")])
}

/// Works in a job of 4 whose launcher gives these answers.
pub fn client(input: &[u8]) -> bool {
    let [mut launcher, rank] = having_said(input);
    thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut launcher, &mut io::sink()));
        Job::over(rank, 1, 4).is_ok_and(|job| {
            let put = job.put("key", b"value");
            let value = put.and(job.fence()).and(job.get("key"));
            let _refusal = job.finalize().map_err(|error| error.to_string());
            value.is_ok()
        })
    })
}

pub fn server_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "cmd=init pmi_version=1\ncmd=get_maxes\ncmd=get_appnum\ncmd=get_my_kvsname\n\
         cmd=put key=a value=b\ncmd=barrier_in\ncmd=get key=PMI_process_mapping\ncmd=finalize\n",
        "cmd=get_universe_size\ncmd=barrier_in\n\0cmd=barrier_in\ncmd=abort exitcode=3\n",
    ])
}

/// A zero byte parts one rank's requests from the next's. The server must hang up on each.
pub fn server(input: &[u8]) -> bool {
    let ranks = input.splitn(3, |&byte| byte == 0).map(having_said);
    let (ours, theirs): (Vec<_>, _) = ranks.map(<(_, _)>::from).unzip();
    job::serve(theirs, |_| {}).unwrap();
    let mut answers = Vec::new();
    for mut rank in ours {
        // Requests that were left unread make it a reset.
        let _ = rank.read_to_end(&mut answers);
    }
    String::from_utf8_lossy(&answers).contains("value=(vector")
}
