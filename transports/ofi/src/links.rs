//! A rank's links, and how each begins and ends.
//!
//! A link opens when the peer's `Hello` comes. Either side ends it by saying `End`, and it is torn
//! down once the other side has ended too and the provider has given back its reads.

use crate::Result;
use crate::control::{Control, Kind};
use crate::endpoint::Endpoint;
use crate::link::{Ending, Link};
use crate::outbox::Outbox;
use kernel_sim::transport::{Completions, Transport};
use kernel_sim::{PeerMap, Rank, clock};
use std::time::Duration;

/// The longest wait for an ending link's peer and for its reads.
const GRACE: Duration = Duration::from_secs(5);

pub struct Links {
    /// First, so that peers hear of our end before the offers that they may be reading are freed.
    pub control: Control,
    /// None once the peer's loss is reported.
    pub all: PeerMap<Option<Link>>,
    /// Those that may have something to send.
    pub active: Vec<Rank>,
    pub ending: Vec<Rank>,
    pub endpoint: Endpoint,
    pub rank: Rank,
    /// Ours: the provider, the key, the endpoint's name and the control address, between commas.
    pub address: String,
    pub peer_timeout: Duration,
}

impl Links {
    /// Has `work` use a peer's link, and gives the peer up if that fails.
    #[inline(always)]
    pub fn with<T>(
        &mut self,
        peer: Rank,
        work: impl FnOnce(&mut Link, &mut Endpoint) -> Result<T>,
    ) -> Option<T> {
        let link = self.all.get_mut(peer)?.as_mut()?;
        let result = work(link, &mut self.endpoint);
        if link.has_unsent() && !std::mem::replace(&mut link.is_active, true) {
            self.active.push(peer);
        }
        result.map_err(|why| self.give_up(peer, why)).ok()
    }

    pub fn live(&self) -> impl Iterator<Item = (Rank, &Link)> {
        (self.all.iter()).filter_map(|(peer, link)| Some((peer, link.as_ref()?)))
    }

    pub fn connect(&mut self, peer: Rank, address: &str) {
        if self.all.get(peer).is_some() {
            return;
        }
        let mut fields = address.splitn(4, ',');
        let [provider, key, name, control] = [(); 4].map(|()| fields.next().unwrap_or_default());
        self.control.tcp.connect(peer, control);
        match self.make_link(peer, provider, key, name) {
            Ok(link) => {
                self.all.get_or_insert_with(peer, || Some(link));
                self.control.send(peer, Kind::Hello, &*self.address);
            }
            Err(why) => self.give_up(peer, why),
        }
    }

    fn make_link(&self, peer: Rank, provider: &str, key: &str, name: &str) -> Result<Link> {
        let (Ok(key), Ok(name)) = (u64::from_str_radix(key, 16), hex::decode(name)) else {
            return Err("its address is damaged".into());
        };
        let ours = &self.endpoint.info().provider;
        if provider != ours {
            return Err(format!(
                "one rank has libfabric's {ours} provider and the other {provider}: give both the \
                 same FI_PROVIDER and the same libfabric"
            ));
        }
        let address = self.endpoint.queues()?.insert(&name)?;
        let mut link = Link::new(Outbox::new(self.rank, peer, address, key));
        link.transfers.cannot_read = !self.endpoint.info().can_read_from(&name);
        Ok(link)
    }

    /// Begins to end a link, unless that has begun, and tells the peer `last_words`.
    fn end(&mut self, peer: Rank, why: &str, last_words: &str) -> Option<&mut Ending> {
        let new = || Some(Link::new(Outbox::new(self.rank, peer, 0, 0)));
        let link = self.all.get_or_insert_with(peer, new).as_mut()?;
        link.outbox.is_open = false;
        Some(link.ending.get_or_insert_with(|| {
            self.ending.push(peer);
            self.control.send(peer, Kind::End, last_words);
            Ending {
                why: why.into(),
                since: clock::now(),
                is_mutual: false,
            }
        }))
    }

    /// The provider may have failed only because the peer has ended. So the link waits for the
    /// peer's own word, which comes after the frames that it hands over.
    #[cold]
    pub fn give_up(&mut self, peer: Rank, why: String) {
        self.end(peer, &why, &format!("it gave up: {why}"));
    }

    /// Closes the endpoint, which is the only way to stop its operations.
    #[cold]
    pub fn give_up_all(&mut self, why: &str) {
        for peer in Vec::from_iter(self.live().map(|it| it.0)) {
            self.give_up(peer, why.into());
        }
        (self.all.values_mut().flatten()).for_each(|link| link.transfers.withdraw());
        self.endpoint.close();
    }

    /// Acts on what the control connections have brought. Returns whether anything happened.
    pub fn poll_control(&mut self, tend: bool) -> bool {
        let busy = self.control.poll(tend);
        while let Some((peer, kind, body)) = self.control.inbox.0.pop_front() {
            let text = || String::from_utf8_lossy(&body).replace(char::is_control, " ");
            match kind {
                Kind::Hello => {
                    self.connect(peer, &text());
                    self.with(peer, |link, _| {
                        link.outbox.is_open = link.ending.is_none();
                        Ok(())
                    });
                }
                Kind::Copy => _ = self.with(peer, |link, _| link.keep_copy(body)),
                Kind::Probe => self.control.send(peer, Kind::Answer, []),
                Kind::Answer => {
                    let seconds = self.peer_timeout.as_secs();
                    self.with(peer, |link, endpoint| match link.take_answer(clock::now()) {
                        true => Err(format!(
                            "it answers over TCP, but libfabric has carried nothing from it to {} \
                             for {seconds} s: a link is down, or the two are on different networks",
                            endpoint.info().domain
                        )),
                        false => Ok(()),
                    });
                }
                Kind::End | Kind::Lost => {
                    // The peer's own reason says more than our provider's.
                    if let Some(ending) = self.end(peer, &text(), "")
                        && !std::mem::replace(&mut ending.is_mutual, true)
                        && !body.is_empty()
                    {
                        ending.why = text();
                    }
                    if kind == Kind::Lost {
                        self.control.unsent.remove(&peer);
                    }
                }
            }
        }
        busy
    }

    /// Probes the peers that have stalled, and activates every link that may owe an acknowledgement.
    pub fn tend(&mut self) {
        self.endpoint.registry.sweep();
        let now = clock::now();
        for link in self.all.values_mut().flatten() {
            if link.needs_probe(now, self.peer_timeout) {
                self.control.send(link.outbox.peer, Kind::Probe, []);
            }
            if link.outbox.owes() && !std::mem::replace(&mut link.is_active, true) {
                self.active.push(link.outbox.peer);
            }
        }
    }

    /// Copies every unacknowledged frame to the control connection. The kernel then delivers it,
    /// whether or not this process lives on, and whether or not the peer is polling.
    pub fn hand_over(&mut self) {
        for link in self
            .all
            .values_mut()
            .flatten()
            .filter(|it| it.ending.is_none())
        {
            let peer = link.outbox.peer;
            (link.outbox.take_uncopied()).for_each(|it| self.control.send(peer, Kind::Copy, it));
        }
    }

    /// Reports the losses that are due. Returns whether there were any.
    #[cold]
    pub fn report_losses(&mut self, completions: &mut dyn Completions) -> bool {
        let mut busy = false;
        for peer in std::mem::take(&mut self.ending) {
            let place = self.all.get_mut(peer).expect("it is ending");
            let link = place.as_mut().expect("it ends once");
            let ending = link.ending.as_ref().expect("it is ending");
            let is_reading =
                link.transfers.reads_in_flight > 0 && !self.endpoint.can_abandon_reads();
            if (is_reading || !ending.is_mutual) && clock::since(ending.since) < GRACE {
                self.ending.push(peer);
                continue;
            }
            let (why, mut link) = (ending.why.clone(), place.take().expect("it is there"));
            if is_reading {
                link.transfers.withdraw();
                self.give_up_all(&format!(
                    "libfabric cannot cancel a read from lost rank {peer}"
                ));
            }
            link.tear_down(&mut self.endpoint, completions);
            completions.lost(peer, &why);
            busy = true;
        }
        busy
    }
}
