//! The steps by which rdma_cm takes queue pairs from new to ready.

use super::id::{Channel, Event, Id};
use crate::abi::*;
use crate::pair::QueuePair;
use crate::{Error, Result};
use kernel_sim::queue_pair::{Rendezvous, Service, Settings};
use kernel_sim::wait;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

/// The connections of one set of queue pairs, which last until this is dropped.
pub struct Connections {
    ids: Vec<Id>,
    listener: Option<Id>,
    channel: Arc<Channel>,
    settings: Settings,
    /// How long the peer may take over one step.
    patience: Duration,
    /// The path's MTU in bytes, once an RC queue pair is connected.
    pub mtu: Option<u32>,
    /// The service level to use. With 0, the route's.
    pub service_level: u8,
    /// The index of the partition key that the user chose, which the route must have.
    pub partition: Option<u16>,
}

impl Connections {
    /// Listens at once, if this is the end that does.
    pub fn new(settings: &Settings, patience: Duration) -> Result<Self> {
        let channel = Channel::new()?;
        let listen = |it: Rendezvous| {
            Id::bind(&channel, settings.service, it.server)?.listen(settings.count)
        };
        let rendezvous = settings
            .rendezvous
            .filter(|it| it.listens && !settings.multicast);
        Ok(Self {
            ids: Vec::new(),
            listener: rendezvous.map(listen).transpose()?,
            channel,
            settings: settings.clone(),
            patience,
            mtu: None,
            service_level: 0,
            partition: None,
        })
    }

    /// Connects all of `pairs`, in order.
    pub fn establish<'a>(
        &mut self,
        pairs: impl Iterator<Item = &'a mut QueuePair>,
        Rendezvous {
            server,
            client,
            listens,
        }: Rendezvous,
        traffic_class: u8,
    ) -> Result<()> {
        if listens {
            return self.accept_all(pairs, client);
        }
        let (service, source, class) = (self.settings.service, Some(client), Some(traffic_class));
        for pair in pairs {
            let mut refusal = Error(String::new());
            // A stock perftest listens only after it has told us to call.
            let attempt = || match Id::resolve(&self.channel, service, source, server, class) {
                Err(error) => Some(Err(error)),
                Ok(id) => {
                    let answer = self.request(&id, pair).map_err(|error| refusal = error);
                    Some(Ok((id, answer.ok()?)))
                }
            };
            let (id, answer) = wait::retry(self.patience, attempt).ok_or(refusal)??;
            self.complete(id, &answer, pair)?;
        }
        Ok(())
    }

    fn accept_all<'a>(
        &mut self,
        pairs: impl Iterator<Item = &'a mut QueuePair>,
        client: IpAddr,
    ) -> Result<()> {
        let (mut pairs, mut unconfirmed) = (pairs.peekable(), 0u32);
        while pairs.peek().is_some() || unconfirmed > 0 {
            let event = wait::retry(self.patience, || self.channel.next_event());
            let silent =
                || Error("the client's queue pairs did not connect through rdma_cm".into());
            let Event {
                kind,
                description,
                request,
                reads,
                ..
            } = event.ok_or_else(silent)?;
            match (request, kind) {
                (Some(id), _) => {
                    let is_client = id.addresses().is_some_and(|[_, theirs]| theirs == client);
                    if let Some(pair) = pairs.next_if(|_| is_client) {
                        self.answer(id, reads, pair)?;
                        unconfirmed += u32::from(self.settings.service == Service::Rc);
                    }
                }
                (None, RDMA_CM_EVENT_ESTABLISHED) => unconfirmed = unconfirmed.saturating_sub(1),
                _ => return Error::refuse(format!("cannot accept with rdma_cm: {description}")),
            }
        }
        self.listener = None;
        Ok(())
    }

    /// Connects `pair` through `id`, which has a route.
    pub fn call(&mut self, id: Id, pair: &mut QueuePair) -> Result<()> {
        let answer = self.request(&id, pair)?;
        self.complete(id, &answer, pair)
    }

    /// A refusal leaves the pair fit for another try.
    fn request(&self, id: &Id, pair: &QueuePair) -> Result<Event> {
        id.connect(pair.number(), [self.settings.reads; 2])?;
        let answers = [RDMA_CM_EVENT_CONNECT_RESPONSE, RDMA_CM_EVENT_ESTABLISHED];
        id.wait_for("connect with rdma_cm", &answers, self.patience)
    }

    fn complete(&mut self, id: Id, answer: &Event, pair: &mut QueuePair) -> Result<()> {
        if self.settings.service == Service::Ud {
            self.advance(&id, pair, None)?;
            let vector = self.at_our_level(answer.destination.ah_attr);
            pair.address_datagrams(vector, answer.destination.qp_num)?;
            pair.announce(self.patience)?;
        } else if answer.kind == RDMA_CM_EVENT_CONNECT_RESPONSE {
            // On iWARP the kernel has done this.
            self.advance(&id, pair, None)?;
            id.establish()?;
        }
        self.ids.push(id);
        Ok(())
    }

    /// Accepts the request `id`, which asked for `reads`, with `pair`.
    pub fn answer(&mut self, id: Id, reads: [u8; 2], pair: &mut QueuePair) -> Result<()> {
        let reads = reads.map(|it| it.min(self.settings.reads));
        self.advance(&id, pair, Some(reads))?;
        id.accept(pair.number(), reads)?;
        self.ids.push(id);
        Ok(())
    }

    /// Attaches `pairs` to the first of two multicast groups, and has them send to the second.
    pub fn join<'a>(
        &mut self,
        pairs: impl Iterator<Item = &'a mut QueuePair>,
        local: IpAddr,
        groups: [IpAddr; 2],
    ) -> Result<()> {
        let id = Id::bind(&self.channel, Service::Ud, SocketAddr::new(local, 0))?;
        let [ours, theirs] = groups.map(|group| id.join(group, self.patience));
        let (ours, theirs) = (ours?.ah_attr, theirs?);
        for pair in pairs {
            self.advance(&id, pair, None)?;
            pair.attach(ours.grh.dgid, ours.dlid)?;
            pair.address_datagrams(theirs.ah_attr, theirs.qp_num)?;
        }
        self.ids.push(id);
        Ok(())
    }

    fn at_our_level(&self, mut vector: ibv_ah_attr) -> ibv_ah_attr {
        if self.service_level != 0 {
            vector.sl = self.service_level;
        }
        vector
    }

    /// Takes `pair` to where it can send, with rdma_cm's attributes and our settings.
    fn advance(&mut self, id: &Id, pair: &mut QueuePair, reads: Option<[u8; 2]>) -> Result<()> {
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let (mut change, mut mask) = id.attributes(state)?;
            let (has_key, routed) = (mask & IBV_QP_PKEY_INDEX != 0, change.pkey_index);
            if let Some(chosen) = self.partition.filter(|&it| has_key && it != routed) {
                return Error::refuse(format!(
                    "rdma_cm's route has the partition key at index {routed}, not {chosen}: name \
                     the server by its address in that partition"
                ));
            }
            change.ah_attr = self.at_our_level(change.ah_attr);
            if let Some(reads) = reads {
                [change.max_dest_rd_atomic, change.max_rd_atomic] = reads;
            }
            if mask & IBV_QP_PATH_MTU != 0 {
                change.path_mtu = change
                    .path_mtu
                    .min(IBV_MTU_256 + (self.settings.mtu / 256).ilog2());
                self.mtu = Some(128 << change.path_mtu);
            }
            if mask & IBV_QP_QKEY != 0 {
                pair.queue_key = change.qkey;
            }
            // On UD it gives the first step's mask for every step.
            match (self.settings.service, state) {
                (Service::Ud, IBV_QPS_RTR) => mask = 0,
                (Service::Ud, IBV_QPS_RTS) => mask = IBV_QP_SQ_PSN,
                _ => {}
            }
            // rdma_cm's own pause for a receiver that is not ready is 655 ms.
            (change.timeout, change.min_rnr_timer) =
                (self.settings.timeout, crate::pair::NOT_READY_PAUSE);
            pair.modify("connect a queue pair with rdma_cm", state, change, mask)?;
        }
        Ok(())
    }

    /// Why a connection has ended, if one has.
    pub fn end(&self) -> Option<String> {
        let channel = &self.ids.first()?.channel;
        let mut events = std::iter::from_fn(|| channel.next_event());
        events
            .find(|it| it.kind != RDMA_CM_EVENT_ESTABLISHED)
            .map(|it| it.description)
    }
}
