//! Two ports as one adapter. The first half of the queue pairs is on the first port.

use super::{
    Access, Adapter, Completion, Endpoint, Error, Limits, Receive, Region, Settings, Work,
};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Stands between the two ports' addresses.
const SEPARATOR: char = '|';

/// An [`Adapter`] that spreads an even number of queue pairs over two others.
pub struct DualPort {
    ports: [Box<dyn Adapter>; 2],
    pairs_each: u32,
}

impl DualPort {
    /// Each of these is joined to the peer's port in the same position.
    pub fn new(ports: [Box<dyn Adapter>; 2]) -> Self {
        let pairs_each = 0;
        Self { ports, pairs_each }
    }

    /// The port of a queue pair, and its index there.
    fn locate(&mut self, pair: u32) -> (&mut dyn Adapter, u32) {
        match pair.checked_sub(self.pairs_each) {
            None => (&mut *self.ports[0], pair),
            Some(pair) => (&mut *self.ports[1], pair),
        }
    }
}

impl Adapter for DualPort {
    fn name(&self) -> &'static str {
        self.ports[0].name()
    }

    fn limits(&self) -> Limits {
        self.ports[0].limits().min(self.ports[1].limits())
    }

    fn open(&mut self, settings: &Settings, regions: &[(Region, Access)]) -> Result<String, Error> {
        if !settings.count.is_multiple_of(2) || settings.multicast {
            return Error::refuse("two ports need an even number of queue pairs, and no multicast");
        }
        self.pairs_each = settings.count / 2;
        let half = Settings {
            count: self.pairs_each,
            ..settings.clone()
        };
        let [first, second] = self.ports.each_mut().map(|it| it.open(&half, regions));
        Ok(format!("{}{SEPARATOR}{}", first?, second?))
    }

    fn connect(&mut self, address: &str) -> Result<(), Error> {
        let Some((first, second)) = address.split_once(SEPARATOR) else {
            return Error::refuse("the peer has one port, and we have two");
        };
        self.ports[0].connect(first)?;
        self.ports[1].connect(second)
    }

    fn endpoints(&self, region: u8) -> Vec<Endpoint> {
        let ports = self.ports.iter();
        ports.flat_map(|it| it.endpoints(region)).collect()
    }

    fn connect_endpoints(&mut self, theirs: &[Endpoint]) -> Result<(), Error> {
        let (first, second) = theirs.split_at(theirs.len() / 2);
        self.ports[0].connect_endpoints(first)?;
        self.ports[1].connect_endpoints(second)
    }

    fn post(&mut self, pair: u32, batch: &[Work]) -> Result<(), Error> {
        let (port, pair) = self.locate(pair);
        port.post(pair, batch)
    }

    fn post_receives(&mut self, pair: u32, batch: &[Receive]) -> Result<(), Error> {
        let (port, pair) = self.locate(pair);
        port.post_receives(pair, batch)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<bool, Error> {
        let is_first_busy = self.ports[0].poll(completions)?;
        let from_first = completions.len();
        let is_second_busy = self.ports[1].poll(completions)?;
        for completion in &mut completions[from_first..] {
            completion.pair += self.pairs_each;
        }
        Ok(is_first_busy || is_second_busy)
    }

    fn arm(&mut self) -> Option<Duration> {
        self.ports.iter_mut().filter_map(|it| it.arm()).min()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ports.iter().flat_map(|it| it.descriptors()).collect()
    }

    fn woke(&mut self) {
        self.ports.iter_mut().for_each(|it| it.woke());
    }

    fn near_cpus(&self) -> Vec<usize> {
        self.ports[0].near_cpus()
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let second = self.ports[1].settings().into_iter();
        let second = second.filter_map(|(name, value)| match name {
            "card" => Some(("second_card", value)),
            "port" => Some(("second_port", value)),
            _ => None,
        });
        self.ports[0].settings().into_iter().chain(second).collect()
    }
}
