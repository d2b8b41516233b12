//! The control channel to a stock perftest. Its messages have fixed lengths, and go in lockstep: the
//! client sends one, and the server answers with one of the same kind.

use super::End;
use crate::error::{Error, Result, forbid};
use crate::side::Side;
use crate::stock::{self, Peer, Report, TEXT_BYTES};
use kernel_sim::queue_pair::Endpoint;
use kernel_sim::wait;
use std::time::Duration;

const PAGE_BYTES: u32 = 4096;
const CACHE_LINE_BYTES: u32 = 64;
/// Far above the page size of any machine.
const MAX_CYCLE_BYTES: u32 = 1 << 20;

impl End {
    pub(crate) fn stock_peer(&mut self) -> &mut Peer {
        self.stock.as_mut().expect("the other end is stock")
    }

    fn junk(&self, what: &str) -> Error {
        let other = self.side.other();
        Error::Transport(format!("cannot understand the {other}'s {what}"))
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
        self.flush();
    }

    fn read_bytes(&mut self, len: usize, limit: Duration) -> Result<Vec<u8>> {
        let other = self.side.other();
        let attempt = || match (self.poll(), &self.closed) {
            _ if self.unread.len() >= len => Some(Ok(self.unread.drain(..len).collect())),
            (_, Some((_, why))) => Some(Err(Error::Disconnected(other, why.clone()))),
            (polled, None) => polled.err().map(Err),
        };
        wait::retry(limit, attempt).unwrap_or_else(|| Err(self.silence()))
    }

    /// The error for a stock perftest that has been silent for too long.
    pub(crate) fn silence(&mut self) -> Error {
        let seconds = self.stock_peer().patience.as_secs();
        Error::Disconnected(self.side.other(), format!("nothing came for {seconds} s"))
    }

    /// Whether its next message has begun to arrive.
    pub(crate) fn has_stock_spoken(&self) -> bool {
        !self.unread.is_empty()
    }

    fn swap(&mut self, ours: &[u8], limit: Duration) -> Result<Vec<u8>> {
        if self.side == Side::Client {
            self.write_bytes(ours);
        }
        let theirs = self.read_bytes(ours.len(), limit)?;
        if self.side == Side::Server {
            self.write_bytes(ours);
        }
        Ok(theirs)
    }

    /// Swaps the sizes of a page and of a cache line with a stock perftest, whose short messages
    /// cycle through the larger page.
    pub fn swap_machine_sizes(&mut self) -> Result<()> {
        let limit = self.stock_peer().patience;
        let page = self.swap(&PAGE_BYTES.to_be_bytes(), limit)?;
        let page = u32::from_be_bytes(page.try_into().expect("it is as long as ours"));
        if page > MAX_CYCLE_BYTES {
            return Err(self.junk("page size"));
        }
        self.stock_peer().cycle_bytes = page.max(PAGE_BYTES).next_power_of_two() as usize;
        self.swap(&CACHE_LINE_BYTES.to_be_bytes(), limit).map(drop)
    }

    /// Gives a stock perftest our MTU, and returns its own.
    pub fn swap_mtus(&mut self, ours: u32) -> Result<u32> {
        let limit = self.stock_peer().patience;
        let theirs = self.swap(&stock::encode_mtu(ours), limit)?;
        stock::decode_mtu(&theirs).ok_or_else(|| self.junk("MTU"))
    }

    pub(crate) fn swap_endpoints(&mut self, ours: Endpoint, limit: Duration) -> Result<Endpoint> {
        let theirs = match self.stock_peer().is_binary {
            true => {
                let ours = self.stock_peer().encode_binary(&ours);
                let theirs = self.swap(&ours, limit)?;
                self.stock_peer().decode_binary(&theirs)
            }
            false => stock::decode_text(&self.swap_lines(ours, limit)?),
        };
        theirs.ok_or_else(|| self.junk("address"))
    }

    /// A line's length depends on whether it has a GID, which on InfiniBand takes `-x`.
    fn swap_lines(&mut self, ours: Endpoint, limit: Duration) -> Result<Vec<u8>> {
        let ([short, long], line) = (TEXT_BYTES, stock::encode_text(&ours));
        if self.side == Side::Client {
            self.write_bytes(line.as_bytes());
        }
        let mut theirs = self.read_bytes(short, limit)?;
        if !theirs.ends_with(&[0]) {
            theirs.extend(self.read_bytes(long - short, limit)?);
        }
        let problem = "only one end uses a GID: give both --gid-index, or neither";
        forbid(theirs.len() != line.len(), problem)?;
        if self.side == Side::Server {
            self.write_bytes(line.as_bytes());
        }
        Ok(theirs)
    }

    /// Waits for at most `limit` until the other end has come this far.
    pub(crate) fn barrier(&mut self, limit: Duration) -> Result<()> {
        let ours = self.stock_peer().barrier;
        self.swap_endpoints(ours, limit).map(drop)
    }

    pub(crate) fn swap_reports(
        &mut self,
        Report(mut fields): Report,
        limit: Duration,
    ) -> Result<Report> {
        for field in &mut fields {
            let theirs = self.swap(&field.to_be_bytes(), limit)?;
            *field = u64::from_be_bytes(theirs.try_into().expect("it is as long as ours"));
        }
        Ok(Report(fields))
    }
}
