// The state that all processes on the stand-in's fabric share. It is one file, mapped at one address.
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/types.h>

enum { CARDS = 32, TABLE = 4, NUMBERS = 1 << 16, KEYS = 1 << 20, MAX_INLINE = 256, MAX_READS = 16 };

// What tests read. They write the last two: a paused card holds its work, and a cut one loses it.
#define COUNTERS(X)                                                                        \
    X(doorbells) X(sends) X(writes) X(reads) X(bytes_read) X(not_ready) X(registrations)   \
    X(registered_bytes) X(relaxed_writes) X(strict_writes) X(traffic_class) X(partition_key) \
    X(is_paused) X(is_cut)

// A card with one port, as its directory in sysfs describes it.
struct card {
    struct ibv_device device;
    bool is_ethernet, has_rc, has_srq, lowers_inline;
    enum ibv_port_state state;
    // Only ports on one switch reach each other. No real card tells this.
    int switch_number;
    uint16_t lid, sm_lid, pkeys[TABLE];
    union ibv_gid gids[TABLE];
#define X(name) uint64_t name;
    COUNTERS(X)
#undef X
};

struct context {
    struct ibv_context verbs;
    struct card *card;
    int event_writer;
};

struct region {
    struct ibv_mr verbs;
    unsigned access;
};

struct completion {
    struct ibv_wc entry;
    // For a send queue's entry, how much of that queue polling it frees.
    uint64_t finished;
};

struct completions {
    struct ibv_cq verbs;
    struct completion *entries;
    _Atomic uint64_t added, polled;
    bool is_armed;
    int users;
    char fifo[256];
};

struct receive {
    uint64_t id;
    struct ibv_sge span;
};

struct receives {
    struct ibv_srq verbs;
    struct receive *entries;
    uint64_t depth, posted, taken;
    int users;
};

struct work {
    struct ibv_send_wr request;
    struct ibv_sge span;
    struct ibv_ah_attr route;
    bool was_not_ready;
    char inline_bytes[MAX_INLINE];
};

struct pair {
    struct ibv_qp verbs;
    struct card *card;
    pid_t owner;
    struct ibv_qp_cap cap;
    struct ibv_qp_attr attr;
    struct receives *receives;
    struct work *works;
    uint64_t posted, executed, freed;
    bool is_stalled;
    struct pair *next_stalled;
};

struct address {
    struct ibv_ah verbs;
    struct ibv_ah_attr route;
};

struct fabric {
    pthread_mutex_t lock;
    size_t used;
    int card_count;
    uint32_t pairs_made, regions_made;
    // The queue pairs whose oldest work waits for a receive or for a paused card.
    struct pair *_Atomic stalled;
    struct card cards[CARDS];
    struct pair *pairs[NUMBERS];
    struct region *regions[KEYS];
};

extern struct fabric *const fabric;
extern pid_t this_process;

// Holds the fabric's lock until the end of the block.
#define LOCKED __attribute__((cleanup(unlock))) int locked = lock()
int lock(void);
void unlock(int *);

// Ends the test over a broken rule that a real card would not report, or only to a careless caller.
#define RULE(holds) ((holds) ? (void)0 : broken(__func__, #holds))
void broken(const char *function, const char *rule);

// The data path, in traffic.c.
int post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int post_srq_recv(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
int poll_cq(struct ibv_cq *, int, struct ibv_wc *);
int req_notify_cq(struct ibv_cq *, int);
void fail_pair(struct pair *);
void retry_stalled(void);
