//! `devmpi run --join`: what a node says to the hub, and what the hub says to a node.

use crate::pmi::having_said;
use crate::texts;
use kernel_sim::job::rendezvous::{Hello, Hub, News, Node, VERSION};
use std::io::{self, Read};
use std::sync::mpsc;
use std::thread;

pub fn hub_seeds() -> Vec<Vec<u8>> {
    let hello = |name| {
        let hello = format!(r#"{{"name":"{name}","nodes":1,"ranks":2,"patience_ms":9000}}"#);
        format!(r#"{{"Hello":["{VERSION}",{hello}]}}"#)
    };
    let rest = r#"
{"Request":[0,"cmd=put key=a value=b"]}
{"Request":[0,"cmd=barrier_in"]}
{"Request":[1,"cmd=barrier_in"]}
{"Request":[1,"cmd=get key=a"]}
{"Request":[1,null]}
"Failing"
{"Done":{"status":3,"why":"it failed","rank":1}}
"#;
    texts(&[&(hello("n1") + rest)])
}

/// A job of one node, which says this. The hub must answer and end.
pub fn hub(input: &[u8]) -> bool {
    let (hub, [mut node, theirs]) = (Hub::start(1).unwrap(), having_said(input));
    hub.admit(theirs);
    let mut answers = Vec::new();
    // Messages that were left unread make it a reset.
    let _ = node.read_to_end(&mut answers);
    // If it was turned away, the hub still waits for a node. One without a name ends that.
    let hello = r#"{"Hello":["",{"name":"","nodes":1,"ranks":1,"patience_ms":0}]}"#;
    let [_last, theirs] = having_said(format!("{hello}\n").as_bytes());
    hub.admit(theirs);
    hub.finish();
    String::from_utf8_lossy(&answers).contains("value=b")
}

pub fn node_seeds() -> Vec<Vec<u8>> {
    texts(&[r#""Admitted"
{"Start":{"ranks":{"start":2,"end":3},"size":4}}
{"Reply":{"Answer":[2,"cmd=barrier_out"]}}
{"Reply":{"Event":{"Aborted":{"rank":2,"status":3}}}}
{"Reply":{"Event":{"Left":{"rank":2}}}}
"Stop"
{"End":{"status":3,"why":"it failed","rank":2}}
"#])
}

/// A node of one rank, whose hub says this. Its last news must be a verdict that is safe to show.
pub fn node(input: &[u8]) -> bool {
    let ([mut hub, connection], [_rank, served]) = (having_said(input), having_said(b""));
    thread::spawn(move || io::copy(&mut hub, &mut io::sink()));
    let hello = Hello {
        name: "n1".into(),
        nodes: 2,
        ranks: 1,
        patience_ms: 0,
    };
    Node::join(connection, hello).is_ok_and(|node| {
        let (sender, news) = mpsc::channel();
        let on_news = move |news| sender.send(news).unwrap();
        node.serve(vec![served], on_news).unwrap();
        let Some(News::End(verdict)) = news.iter().last() else {
            panic!("no verdict");
        };
        assert!(!verdict.why.unwrap_or_default().contains(char::is_control));
        verdict.status == 3
    })
}
