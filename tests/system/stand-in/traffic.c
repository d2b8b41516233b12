// The stand-in's data path. Whoever posts work moves its bytes at once, unless it must wait.
#include "fabric.h"
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

// Not a status of the library's: the work stays in its queue.
enum { WAIT = -1 };

static bool copy(pid_t to_process, uint64_t to, pid_t from_process, uint64_t from, size_t length) {
    static char bounce[1 << 16];
    for (size_t done = 0, piece; done < length; done += piece) {
        // The last byte goes last, for a peer that polls it.
        piece = length - done > sizeof bounce ? sizeof bounce : length - done - (length - done > 1);
        struct iovec ours = {bounce, piece};
        struct iovec source = {(void *)(from + done), piece}, sink = {(void *)(to + done), piece};
        if (from_process == this_process)
            memcpy(bounce, source.iov_base, piece);
        else if (process_vm_readv(from_process, &ours, 1, &source, 1, 0) != (ssize_t)piece)
            return false;
        if (to_process == this_process)
            memcpy(sink.iov_base, bounce, piece);
        else if (process_vm_writev(to_process, &ours, 1, &sink, 1, 0) != (ssize_t)piece)
            return false;
    }
    return true;
}

// Whether a region of the pair's domain allows this access. No bytes need no region.
static bool allows(struct pair *pair, struct ibv_sge span, unsigned access) {
    struct region *region = fabric->regions[span.lkey % KEYS];
    if (span.length == 0)
        return true;
    if (!region || region->verbs.lkey != span.lkey || region->verbs.pd != pair->verbs.pd)
        return false;
    uint64_t start = (uint64_t)region->verbs.addr;
    if (access & IBV_ACCESS_REMOTE_WRITE)
        ++*(region->access & IBV_ACCESS_RELAXED_ORDERING ? &pair->card->relaxed_writes
                                                         : &pair->card->strict_writes);
    return (region->access & access) == access && span.addr >= start &&
           span.addr + span.length <= start + region->verbs.length;
}

static void complete(struct ibv_cq *verbs, struct ibv_wc entry, uint64_t finished) {
    struct completions *queue = (void *)verbs;
    RULE(queue->added - queue->polled < (uint64_t)verbs->cqe);
    if (entry.status != IBV_WC_SUCCESS) {
        // ibv_poll_cq(3) defines only the id, the status and the queue pair.
        entry.opcode = entry.byte_len = entry.wc_flags = -1;
    }
    queue->entries[queue->added % verbs->cqe] = (struct completion){entry, finished};
    queue->added++;
    if (queue->is_armed) {
        queue->is_armed = false;
        int fifo = open(queue->fifo, O_RDWR | O_CLOEXEC);
        RULE(write(fifo, &queue, sizeof queue) == sizeof queue);
        close(fifo);
    }
}

static void finish(struct pair *pair, enum ibv_wc_status status) {
    static const enum ibv_wc_opcode opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
    };
    struct ibv_send_wr *request = &pair->works[pair->executed++ % pair->cap.max_send_wr].request;
    struct ibv_wc entry = {.wr_id = request->wr_id, .status = status,
                           .opcode = opcodes[request->opcode], .qp_num = pair->verbs.qp_num};
    if (status != IBV_WC_SUCCESS || request->send_flags & IBV_SEND_SIGNALED)
        complete(pair->verbs.send_cq, entry, pair->executed);
}

static struct receive take_receive(struct receives *queue) {
    return queue->entries[queue->taken++ % queue->depth];
}

void fail_pair(struct pair *pair) {
    pair->verbs.state = IBV_QPS_ERR;
    while (pair->executed < pair->posted)
        finish(pair, IBV_WC_WR_FLUSH_ERR);
    while (!pair->verbs.srq && pair->receives->taken < pair->receives->posted) {
        struct ibv_wc entry = {.wr_id = take_receive(pair->receives).id,
                               .status = IBV_WC_WR_FLUSH_ERR, .qp_num = pair->verbs.qp_num};
        complete(pair->verbs.recv_cq, entry, 0);
    }
}

// The queue pair that takes this work's packets, if any does.
static struct pair *destination(struct pair *pair, struct work *work) {
    bool is_datagram = pair->verbs.qp_type == IBV_QPT_UD;
    uint32_t number = is_datagram ? work->request.wr.ud.remote_qpn : pair->attr.dest_qp_num;
    struct pair *peer = fabric->pairs[number % NUMBERS];
    if (!peer || peer->verbs.qp_num != number || peer->verbs.qp_type != pair->verbs.qp_type ||
        (peer->verbs.state != IBV_QPS_RTR && peer->verbs.state != IBV_QPS_RTS))
        return NULL;
    struct card *from = pair->card, *to = peer->card;
    bool has_gid = false;
    for (int index = 0; index < TABLE; index++)
        has_gid |= !memcmp(&to->gids[index], &work->route.grh.dgid, sizeof(union ibv_gid));
    bool is_addressed = from->is_ethernet == to->is_ethernet && from->sm_lid == to->sm_lid &&
                        from->switch_number == to->switch_number &&
                        (to->is_ethernet || work->route.dlid == to->lid) &&
                        (!work->route.is_global || has_gid);
    uint16_t ours = from->pkeys[pair->attr.pkey_index], theirs = to->pkeys[peer->attr.pkey_index];
    bool shares_partition = ((ours ^ theirs) & 0x7fff) == 0 && (ours | theirs) & 0x8000;
    bool is_expected = is_datagram ? work->request.wr.ud.remote_qkey == peer->attr.qkey
                                   : peer->attr.dest_qp_num == pair->verbs.qp_num &&
                                         peer->attr.rq_psn == pair->attr.sq_psn &&
                                         peer->attr.path_mtu == pair->attr.path_mtu;
    from->traffic_class = work->route.is_global ? work->route.grh.traffic_class : 0;
    from->partition_key = ours;
    return is_addressed && shares_partition && is_expected && !from->is_cut && !to->is_cut ? peer : NULL;
}

// Gives the peer a send, or the notice of a write with an immediate.
static int deliver(struct pair *pair, struct pair *peer, struct work *work) {
    bool is_send = work->request.opcode == IBV_WR_SEND;
    struct receive receive = take_receive(peer->receives);
    uint32_t header = pair->verbs.qp_type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;
    struct ibv_wc entry = {.wr_id = receive.id, .qp_num = peer->verbs.qp_num,
                           .opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                           .byte_len = header + work->span.length, .imm_data = work->request.imm_data,
                           .wc_flags = is_send ? 0 : IBV_WC_WITH_IMM};
    if (is_send && entry.byte_len > receive.span.length)
        entry.status = IBV_WC_LOC_LEN_ERR;
    else if (is_send && !allows(peer, receive.span, IBV_ACCESS_LOCAL_WRITE))
        entry.status = IBV_WC_LOC_PROT_ERR;
    else if (is_send && !copy(peer->owner, receive.span.addr + header, pair->owner, work->span.addr,
                              work->span.length))
        return IBV_WC_RETRY_EXC_ERR;
    complete(peer->verbs.recv_cq, entry, 0);
    if (entry.status == IBV_WC_SUCCESS)
        return IBV_WC_SUCCESS;
    fail_pair(peer);
    return IBV_WC_REM_INV_REQ_ERR;
}

// What a reliable connection would report of this work.
static int transmit(struct pair *pair, struct work *work) {
    enum ibv_wr_opcode opcode = work->request.opcode;
    struct pair *peer = destination(pair, work);
    if (!peer)
        return IBV_WC_RETRY_EXC_ERR;
    bool needs_receive = opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    if (needs_receive && peer->receives->taken == peer->receives->posted) {
        peer->card->not_ready += !work->was_not_ready;
        work->was_not_ready = true;
        return pair->attr.rnr_retry == 7 ? WAIT : IBV_WC_RNR_RETRY_EXC_ERR;
    }
    if (opcode == IBV_WR_SEND) {
        pair->card->sends++;
        return deliver(pair, peer, work);
    }
    struct ibv_sge local = work->span;
    struct ibv_sge remote = {work->request.wr.rdma.remote_addr, local.length, work->request.wr.rdma.rkey};
    unsigned access = opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (!(peer->attr.qp_access_flags & access) || !allows(peer, remote, access))
        return IBV_WC_REM_ACCESS_ERR;
    if (opcode == IBV_WR_RDMA_READ) {
        RULE(pair->attr.max_rd_atomic > 0 && pair->attr.max_rd_atomic <= peer->attr.max_dest_rd_atomic);
        pair->card->reads++;
        pair->card->bytes_read += local.length;
        if (!strncmp(pair->card->device.name, "faulty", 6))
            return IBV_WC_SUCCESS;
        bool has_moved = copy(pair->owner, local.addr, peer->owner, remote.addr, local.length);
        return has_moved ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
    }
    pair->card->writes++;
    if (!copy(peer->owner, remote.addr, pair->owner, local.addr, local.length))
        return IBV_WC_RETRY_EXC_ERR;
    return needs_receive ? deliver(pair, peer, work) : IBV_WC_SUCCESS;
}

static int execute(struct pair *pair, struct work *work) {
    unsigned access = work->request.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
    if (pair->card->is_paused)
        return WAIT;
    if (!(work->request.send_flags & IBV_SEND_INLINE) && !allows(pair, work->span, access))
        return IBV_WC_LOC_PROT_ERR;
    int status = transmit(pair, work);
    return pair->verbs.qp_type == IBV_QPT_RC ? status : IBV_WC_SUCCESS;
}

static void run(struct pair *pair) {
    while (!pair->is_stalled && pair->executed < pair->posted) {
        int status = execute(pair, &pair->works[pair->executed % pair->cap.max_send_wr]);
        if (status == WAIT) {
            pair->is_stalled = true;
            pair->next_stalled = fabric->stalled;
            fabric->stalled = pair;
            return;
        }
        finish(pair, status);
        if (status != IBV_WC_SUCCESS)
            fail_pair(pair);
    }
}

void retry_stalled(void) {
    struct pair *next = fabric->stalled;
    fabric->stalled = NULL;
    for (struct pair *pair; (pair = next);) {
        next = pair->next_stalled;
        pair->is_stalled = false;
        run(pair);
    }
}

// The one span of a request. Some cards take a length of zero for 2 GiB.
static struct ibv_sge only_span(struct ibv_sge *list, int count) {
    RULE(count == 0 || (count == 1 && list->length > 0));
    return count ? *list : (struct ibv_sge){0};
}

static int enqueue(struct pair *pair, struct ibv_send_wr *request) {
    enum ibv_qp_type type = pair->verbs.qp_type;
    enum ibv_wr_opcode opcode = request->opcode;
    struct ibv_sge span = only_span(request->sg_list, request->num_sge);
    bool is_write = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    bool is_inline = request->send_flags & IBV_SEND_INLINE;
    if (pair->verbs.state != IBV_QPS_RTS && pair->verbs.state != IBV_QPS_ERR)
        return EINVAL;
    if (!(opcode == IBV_WR_SEND || (is_write && type != IBV_QPT_UD) ||
          (opcode == IBV_WR_RDMA_READ && type == IBV_QPT_RC && !is_inline)))
        return EINVAL;
    if (pair->posted - pair->freed == pair->cap.max_send_wr ||
        (is_inline && span.length > pair->cap.max_inline_data))
        return ENOMEM;
    struct work *work = &pair->works[pair->posted++ % pair->cap.max_send_wr];
    *work = (struct work){.request = *request, .span = span, .route = pair->attr.ah_attr};
    if (type == IBV_QPT_UD)
        work->route = ((struct address *)request->wr.ud.ah)->route;
    if (is_inline)
        work->span.addr = (uint64_t)memcpy(work->inline_bytes, (void *)span.addr, span.length);
    return 0;
}

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
    LOCKED;
    struct pair *pair = (void *)verbs;
    int error = 0;
    while (request && !(error = enqueue(pair, request)))
        request = request->next;
    *refused = request;
    pair->card->doorbells++;
    verbs->state == IBV_QPS_ERR ? fail_pair(pair) : run(pair);
    return error;
}

static int add_receives(struct receives *queue, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    for (; request && queue->posted - queue->taken < queue->depth; request = request->next) {
        struct receive receive = {request->wr_id, only_span(request->sg_list, request->num_sge)};
        queue->entries[queue->posted++ % queue->depth] = receive;
    }
    *refused = request;
    retry_stalled();
    return request ? ENOMEM : 0;
}

int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    LOCKED;
    RULE(!verbs->srq && verbs->state != IBV_QPS_RESET);
    return add_receives(((struct pair *)verbs)->receives, request, refused);
}

int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
    LOCKED;
    return add_receives((struct receives *)verbs, request, refused);
}

int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *entries) {
    struct completions *queue = (void *)verbs;
    if (queue->added == queue->polled && !fabric->stalled)
        return 0;
    LOCKED;
    retry_stalled();
    int count = 0;
    while (count < most && queue->polled < queue->added) {
        struct completion next = queue->entries[queue->polled++ % verbs->cqe];
        struct pair *pair = fabric->pairs[next.entry.qp_num % NUMBERS];
        // A destroyed queue pair's entries are discarded, as mlx5 does.
        if (pair && next.finished)
            pair->freed = next.finished;
        if (pair)
            entries[count++] = next.entry;
    }
    return count;
}

int req_notify_cq(struct ibv_cq *verbs, int is_solicited_only) {
    LOCKED;
    RULE(verbs->channel && !is_solicited_only);
    ((struct completions *)verbs)->is_armed = true;
    return 0;
}
