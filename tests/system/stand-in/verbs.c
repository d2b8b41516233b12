// A stand-in libibverbs that plays the cards in /sys/class/infiniband: see `run`. These are the
// calls that make objects, with the rules of their manual pages.
#include "fabric.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#undef ibv_query_port
#define ARENA_BYTES (64ul << 30)
#define REFUSE(error) return errno = (error), NULL

enum { MAX_DEPTH = 1 << 15, MAX_ENTRIES = 1 << 20, HNS_INLINE = 32 };

struct fabric *const fabric = (void *)0x200000000000;
pid_t this_process;
static size_t locked_bytes;

void broken(const char *function, const char *rule) {
    fprintf(stderr, "stand-in libibverbs: %s needs %s\n", function, rule);
    abort();
}

int lock(void) {
    if (pthread_mutex_lock(&fabric->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&fabric->lock);
    return 0;
}

void unlock(int *unused) {
    (void)unused;
    pthread_mutex_unlock(&fabric->lock);
}

// Zeroed, and never used again. The file is sparse.
static void *allocate(size_t size) {
    size_t start = __atomic_fetch_add(&fabric->used, (size + 63) & ~63ul, __ATOMIC_RELAXED);
    RULE(start + size <= ARENA_BYTES);
    return (char *)fabric + start;
}

// The first line of a file of the card's port, or nothing.
static const char *port_file(struct card *card, const char *name, int index) {
    static char line[128];
    char path[512];
    int length = snprintf(path, sizeof path, "%s/ports/1/%s", card->device.ibdev_path, name);
    if (index >= 0)
        snprintf(path + length, sizeof path - length, "/%d", index);
    FILE *file = fopen(path, "re");
    if (!file || fscanf(file, "%127[^\n]", line) != 1)
        *line = 0;
    if (file)
        fclose(file);
    return line;
}

static void read_card(struct card *card, const char *directory) {
    const char *name = strrchr(directory, '/') + 1;
    snprintf(card->device.name, sizeof card->device.name, "%s", name);
    snprintf(card->device.ibdev_path, sizeof card->device.ibdev_path, "%s", directory);
    card->device.transport_type = strstr(name, "cxgb4") ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    card->has_rc = !strstr(name, "efa");
    card->has_srq = card->has_rc && !strstr(name, "irdma");
    card->lowers_inline = strstr(name, "hns");
    card->is_ethernet = !strcmp(port_file(card, "link_layer", -1), "Ethernet");
    card->state = atoi(port_file(card, "state", -1));
    card->switch_number = atoi(port_file(card, "switch", -1));
    card->lid = strtol(port_file(card, "lid", -1), NULL, 16);
    card->sm_lid = strtol(port_file(card, "sm_lid", -1), NULL, 16);
    for (int index = 0; index < TABLE; index++) {
        card->pkeys[index] = strtol(port_file(card, "pkeys", index), NULL, 16);
        inet_pton(AF_INET6, port_file(card, "gids", index), &card->gids[index]);
    }
}

static void become_process(void) {
    this_process = getpid();
    // Peers copy to and from our memory.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

__attribute__((constructor)) static void join_fabric(void) {
    char path[256];
    snprintf(path, sizeof path, "%s/fabric", getenv("STAND_IN"));
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    RULE(flock(file, LOCK_EX) == 0 && ftruncate(file, ARENA_BYTES) == 0);
    int flags = MAP_SHARED | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
    RULE(mmap(fabric, ARENA_BYTES, PROT_READ | PROT_WRITE, flags, file, 0) == fabric);
    if (!fabric->used) {
        fabric->used = (sizeof *fabric + 63) & ~63ul;
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&fabric->lock, &kind);
        glob_t found = {0};
        glob("/sys/class/infiniband/*", 0, NULL, &found);
        RULE(found.gl_pathc <= CARDS);
        for (size_t index = 0; index < found.gl_pathc; index++)
            read_card(&fabric->cards[fabric->card_count++], found.gl_pathv[index]);
        globfree(&found);
    }
    flock(file, LOCK_UN);
    close(file);
    become_process();
    pthread_atfork(NULL, NULL, become_process);
}

static struct card *card_of(struct ibv_context *context) {
    return ((struct context *)context)->card;
}

// For tests: one of the COUNTERS of the card with this number.
uint64_t *stand_in_counter(int card, const char *wanted) {
#define X(name) if (!strcmp(wanted, #name)) return card < fabric->card_count ? &fabric->cards[card].name : NULL;
    COUNTERS(X)
#undef X
    return NULL;
}

int ibv_fork_init(void) {
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void) {
    return getenv("STAND_IN_OLD_KERNEL") ? IBV_FORK_ENABLED : IBV_FORK_UNNEEDED;
}

struct ibv_device **ibv_get_device_list(int *count) {
    struct ibv_device **list = calloc(CARDS + 1, sizeof *list);
    for (*count = 0; *count < fabric->card_count; ++*count)
        list[*count] = &fabric->cards[*count].device;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    int events[2];
    if (pipe2(events, O_CLOEXEC))
        return NULL;
    struct context *context = allocate(sizeof *context);
    *context = (struct context){
        .verbs = {.device = device, .cmd_fd = -1, .async_fd = events[0],
                  .ops = {.post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv,
                          .poll_cq = poll_cq, .req_notify_cq = req_notify_cq}},
        .card = (struct card *)device,
        .event_writer = events[1],
    };
    return &context->verbs;
}

// Also writes the card's counters to $STAND_IN/CARD, for scripts.
int ibv_close_device(struct ibv_context *context) {
    LOCKED;
    char path[256];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN"), context->device->name);
    FILE *file = fopen(path, "we");
    RULE(file);
#define X(name) fprintf(file, #name " %lu\n", card_of(context)->name);
    COUNTERS(X)
#undef X
    fclose(file);
    close(((struct context *)context)->event_writer);
    return close(context->async_fd);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    bool has_srq = card_of(context)->has_srq;
    *attributes = (struct ibv_device_attr){
        .max_qp = NUMBERS, .max_qp_wr = MAX_DEPTH, .max_sge = 1, .max_cqe = MAX_ENTRIES, .max_mr = KEYS,
        .max_qp_rd_atom = MAX_READS, .max_qp_init_rd_atom = MAX_READS, .max_pkeys = TABLE,
        .max_srq = has_srq * NUMBERS, .max_srq_wr = has_srq * MAX_DEPTH, .max_srq_sge = has_srq,
        .phys_port_cnt = 1,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *result) {
    struct card *card = card_of(context);
    struct ibv_port_attr state = {
        .state = card->state, .max_mtu = IBV_MTU_4096, .max_msg_sz = 1 << 30,
        .active_mtu = card->is_ethernet ? IBV_MTU_1024 : IBV_MTU_4096,
        .gid_tbl_len = TABLE, .pkey_tbl_len = card->is_ethernet ? 1 : TABLE,
        .lid = card->lid, .sm_lid = card->sm_lid,
        .link_layer = card->is_ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = card->is_ethernet ? IBV_QPF_GRH_REQUIRED : 0,
    };
    memcpy(result, &state, offsetof(struct ibv_port_attr, port_cap_flags2));
    return port == 1 ? 0 : EINVAL;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    if (port != 1 || index >= TABLE)
        return -1;
    *key = htons(card_of(context)->pkeys[index]);
    return 0;
}

// On Ethernet each address has two entries, for RoCE v1 and then v2.
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t size) {
    struct card *card = card_of(context);
    if (port != 1 || index >= TABLE || flags || size < sizeof *entry)
        return EINVAL;
    enum ibv_gid_type roce = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    *entry = (struct ibv_gid_entry){card->gids[index], index, port, card->is_ethernet ? roce : IBV_GID_TYPE_IB, 0};
    return entry->gid.global.interface_id ? 0 : ENODATA;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    return read(context->async_fd, event, sizeof *event) == sizeof *event ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    (void)event;
}

const char *ibv_event_type_str(enum ibv_event_type type) {
    return type == IBV_EVENT_QP_LAST_WQE_REACHED ? "last WQE reached" : "unknown";
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
    switch (status) {
    case IBV_WC_LOC_LEN_ERR: return "local length error";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    default: return "unknown";
    }
}

// A domain's handle counts the objects in it.
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *domain = allocate(sizeof *domain);
    domain->context = context;
    return domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) {
    RULE(domain->handle == 0);
    return 0;
}

// The kernel's rule, in ib_umem_get.
static bool may_lock(size_t bytes) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    struct rlimit limit;
    RULE(syscall(SYS_capget, &header, sets) == 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    return sets[0].effective & 1 << CAP_IPC_LOCK || bytes <= limit.rlim_cur;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t length, uint64_t iova,
                                unsigned access) {
    RULE(iova == (uint64_t)start);
    bool is_written = access & IBV_ACCESS_LOCAL_WRITE;
    if (length == 0 || (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !is_written))
        REFUSE(EINVAL);
    // Like pinning, this brings the pages in and needs their permission.
    size_t offset = iova % getpagesize();
    if (madvise((char *)start - offset, offset + length, is_written ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        REFUSE(EFAULT);
    LOCKED;
    if (!may_lock(locked_bytes + length))
        REFUSE(ENOMEM);
    while (fabric->regions[++fabric->regions_made % KEYS]) {}
    uint32_t key = fabric->regions_made;
    struct region *region = fabric->regions[key % KEYS] = allocate(sizeof *region);
    *region = (struct region){{domain->context, domain, start, length, 0, key, key}, access};
    domain->handle++;
    locked_bytes += length;
    card_of(domain->context)->registrations++;
    card_of(domain->context)->registered_bytes += length;
    return &region->verbs;
}

int ibv_dereg_mr(struct ibv_mr *region) {
    LOCKED;
    fabric->regions[region->lkey % KEYS] = NULL;
    region->pd->handle--;
    locked_bytes -= region->length;
    card_of(region->context)->registered_bytes -= region->length;
    return 0;
}

// A channel is a named pipe, so that any process can announce a completion.
static void name_fifo(char path[256], struct ibv_comp_channel *channel) {
    snprintf(path, 256, "%s/channel-%p", getenv("STAND_IN"), (void *)channel);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = allocate(sizeof *channel);
    char path[256];
    name_fifo(path, channel);
    RULE(mkfifo(path, 0666) == 0);
    *channel = (struct ibv_comp_channel){context, open(path, O_RDWR | O_CLOEXEC), 0};
    return channel->fd < 0 ? NULL : channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    RULE(channel->refcnt == 0);
    char path[256];
    name_fifo(path, channel);
    unlink(path);
    return close(channel->fd);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *owner,
                             struct ibv_comp_channel *channel, int vector) {
    if (size < 1 || size > MAX_ENTRIES || vector != 0)
        REFUSE(EINVAL);
    struct completions *queue = allocate(sizeof *queue);
    queue->verbs = (struct ibv_cq){.context = context, .channel = channel, .cq_context = owner, .cqe = size};
    queue->entries = allocate(size * sizeof *queue->entries);
    name_fifo(queue->fifo, channel);
    if (channel)
        channel->refcnt++;
    return &queue->verbs;
}

int ibv_resize_cq(struct ibv_cq *verbs, int size) {
    LOCKED;
    struct completions *queue = (void *)verbs;
    if (size > MAX_ENTRIES || (uint64_t)size < queue->added - queue->polled)
        return EINVAL;
    struct completion *entries = allocate(size * sizeof *entries);
    for (uint64_t at = queue->polled; at < queue->added; at++)
        entries[at % size] = queue->entries[at % verbs->cqe];
    queue->entries = entries;
    verbs->cqe = size;
    return 0;
}

// The real call would wait for ever for an event that was taken and not acknowledged.
int ibv_destroy_cq(struct ibv_cq *verbs) {
    RULE(((struct completions *)verbs)->users == 0 && verbs->comp_events_completed == 0);
    if (verbs->channel)
        verbs->channel->refcnt--;
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **queue, void **owner) {
    if (read(channel->fd, queue, sizeof *queue) != sizeof *queue)
        return -1;
    (*queue)->comp_events_completed--;
    *owner = (*queue)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *queue, unsigned count) {
    queue->comp_events_completed += count;
}

static struct receives *make_receives(uint32_t depth) {
    struct receives *queue = allocate(sizeof *queue);
    queue->entries = allocate(depth * sizeof *queue->entries);
    queue->depth = depth;
    return queue;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted) {
    if (!card_of(domain->context)->has_srq)
        REFUSE(EOPNOTSUPP);
    if (wanted->attr.max_wr > MAX_DEPTH || wanted->attr.max_sge > 1)
        REFUSE(EINVAL);
    struct receives *queue = make_receives(wanted->attr.max_wr);
    queue->verbs = (struct ibv_srq){.context = domain->context, .pd = domain};
    domain->handle++;
    return &queue->verbs;
}

int ibv_destroy_srq(struct ibv_srq *verbs) {
    RULE(((struct receives *)verbs)->users == 0);
    verbs->pd->handle--;
    return 0;
}

static void count_user(struct pair *pair, int change) {
    pair->verbs.pd->handle += change;
    pair->receives->users += change;
    ((struct completions *)pair->verbs.send_cq)->users += change;
    ((struct completions *)pair->verbs.recv_cq)->users += change;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    struct card *card = card_of(domain->context);
    struct ibv_qp_cap *cap = &wanted->cap;
    RULE(wanted->send_cq->context == domain->context && wanted->recv_cq->context == domain->context);
    if (wanted->qp_type != IBV_QPT_UD && !card->has_rc)
        REFUSE(EOPNOTSUPP);
    if (card->lowers_inline && cap->max_inline_data > HNS_INLINE)
        cap->max_inline_data = HNS_INLINE;
    if (cap->max_send_wr > MAX_DEPTH || cap->max_recv_wr > MAX_DEPTH || cap->max_send_sge > 1 ||
        cap->max_inline_data > MAX_INLINE || (wanted->srq && wanted->qp_type == IBV_QPT_UC))
        REFUSE(EINVAL);
    if (!card->lowers_inline)
        cap->max_inline_data |= 15;
    LOCKED;
    while (fabric->pairs[++fabric->pairs_made % NUMBERS]) {}
    struct pair *pair = fabric->pairs[fabric->pairs_made % NUMBERS] = allocate(sizeof *pair);
    *pair = (struct pair){
        .verbs = {.context = domain->context, .pd = domain, .send_cq = wanted->send_cq,
                  .recv_cq = wanted->recv_cq, .srq = wanted->srq, .qp_num = fabric->pairs_made,
                  .qp_type = wanted->qp_type},
        .card = card, .owner = this_process, .cap = *cap,
        .receives = wanted->srq ? (struct receives *)wanted->srq : make_receives(cap->max_recv_wr),
        .works = allocate(cap->max_send_wr * sizeof(struct work)),
    };
    count_user(pair, 1);
    return &pair->verbs;
}

// The tables of ibv_modify_qp(3).
static int required(enum ibv_qp_type type, enum ibv_qp_state state) {
    int is_rc = type == IBV_QPT_RC, is_ud = type == IBV_QPT_UD;
    int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    int retries = IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
    switch (state) {
    case IBV_QPS_INIT: return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR: return !is_ud * path | is_rc * (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    case IBV_QPS_RTS: return IBV_QP_SQ_PSN | is_rc * retries;
    default: return 0;
    }
}

static bool is_route(struct card *card, struct ibv_ah_attr *route) {
    int index = route->grh.sgid_index;
    bool has_source = index < TABLE && card->gids[index].global.interface_id;
    return route->port_num == 1 && route->sl < 16 && (route->is_global ? has_source : !card->is_ethernet);
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *change, int mask) {
    LOCKED;
    struct pair *pair = (void *)verbs;
    struct ibv_qp_attr attr = pair->attr;
    enum ibv_qp_state state = change->qp_state;
    if (mask != (IBV_QP_STATE | required(verbs->qp_type, state)) ||
        (state != IBV_QPS_ERR && state != verbs->state + 1))
        return EINVAL;
#define TAKE(bit, field) if (mask & IBV_QP_##bit) attr.field = change->field;
    TAKE(PKEY_INDEX, pkey_index) TAKE(PORT, port_num) TAKE(QKEY, qkey) TAKE(ACCESS_FLAGS, qp_access_flags)
    TAKE(AV, ah_attr) TAKE(PATH_MTU, path_mtu) TAKE(DEST_QPN, dest_qp_num) TAKE(RQ_PSN, rq_psn)
    TAKE(SQ_PSN, sq_psn) TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic) TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic)
    TAKE(RNR_RETRY, rnr_retry)
    if (attr.port_num != 1 || attr.pkey_index >= TABLE || attr.max_rd_atomic > MAX_READS ||
        attr.max_dest_rd_atomic > MAX_READS || (attr.sq_psn | attr.rq_psn) >> 24 ||
        attr.path_mtu > (pair->card->is_ethernet ? IBV_MTU_1024 : IBV_MTU_4096) ||
        (mask & IBV_QP_AV && !is_route(pair->card, &attr.ah_attr)))
        return EINVAL;
    pair->attr = attr;
    verbs->state = state;
    if (state == IBV_QPS_ERR) {
        fail_pair(pair);
        struct ibv_async_event event = {.element.qp = verbs, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED};
        if (verbs->srq)
            RULE(write(((struct context *)verbs->context)->event_writer, &event, sizeof event) > 0);
    }
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
    LOCKED;
    struct pair *pair = (void *)verbs;
    pair->executed = pair->posted;
    fabric->pairs[verbs->qp_num % NUMBERS] = NULL;
    count_user(pair, -1);
    retry_stalled();
    return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *route) {
    if (!is_route(card_of(domain->context), route))
        REFUSE(EINVAL);
    struct address *address = allocate(sizeof *address);
    *address = (struct address){{domain->context, domain, 0}, *route};
    domain->handle++;
    return &address->verbs;
}

int ibv_destroy_ah(struct ibv_ah *address) {
    address->pd->handle--;
    return 0;
}

int ibv_attach_mcast(struct ibv_qp *pair, const union ibv_gid *group, uint16_t lid) {
    (void)pair, (void)group, (void)lid;
    return EOPNOTSUPP;
}

int ibv_detach_mcast(struct ibv_qp *pair, const union ibv_gid *group, uint16_t lid) {
    return ibv_attach_mcast(pair, group, lid);
}
