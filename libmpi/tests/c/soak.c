/* soak ROUNDS SEED [kill]: random collectives, with every result checked.
 *
 * The ranks agree on the calls, communicators, roots and counts. Each chooses by itself its memory,
 * its datatypes, when it completes a request, and when a timer stops it in the middle of a call.
 * With `kill` one rank dies. The others' calls may then fail, but not hang or give a wrong result.
 */
#include "check.h"
#include <signal.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { MAX_RANKS = 32, MAX_PENDING = 4, COMMS = 5, UNTOUCHED = 0x5a5a5a5a };
enum call { BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL,
            REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN, EXSCAN, CALLS };

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9, x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* The numbers that all ranks draw, this rank's own, and its timer's. */
static uint64_t common, own, timers;
static int draw(uint64_t *state, int limit) { return mix(*state += 0x9e3779b97f4a7c15) % limit; }

/* Blocks of numbers side by side. With a stride of 2, each number has a hole after it. */
struct array {
    unsigned *numbers;
    int blocks, counts[MAX_RANKS], starts[MAX_RANKS], total, stride, is_allocated;
    MPI_Datatype type;
};

struct collective {
    enum call call;
    int id, count, root, is_uneven, is_in_place, is_users, rank, size;
    MPI_Comm comm;
    struct array in, out;
    MPI_Request request;
};

static MPI_Comm comms[COMMS];
static MPI_Datatype with_hole;
static MPI_Op users;
static struct collective pending[MAX_PENDING];
static int may_fail, failures, memory_bias;

/* A number's halves are an affine map, so this is associative and does not commute. */
static unsigned compose(unsigned first, unsigned then) {
    unsigned factor = then >> 16 | 1;
    return ((first >> 16 | 1) * factor) << 16 | ((first * factor + then) & 0xffff);
}

static void compose_arrays(void *left, void *right, int *count, MPI_Datatype *type) {
    unsigned *first = left, *then = right;
    for (int i = 0; i < *count; i++) then[i] = compose(first[i], then[i]);
}

static int is_reduction(const struct collective *it) { return it->call >= REDUCE; }

/* A block is known by its two ranks, less the one on which it does not depend. */
static uint64_t block_key(const struct collective *it, int from, int to) {
    if (it->call == BCAST || it->call == ALLGATHER) to = 0;
    return mix(((uint64_t)it->id * MAX_RANKS + from) * MAX_RANKS + to);
}

static unsigned number(uint64_t key, int index) { return key + index * 2654435761u; }

static int count_between(const struct collective *it, int from, int to) {
    if (!it->is_uneven) return it->count;
    /* An all-to-all in place has one count for both directions. */
    int swaps = it->call == ALLTOALL && it->is_in_place && from > to;
    uint64_t key = swaps ? block_key(it, to, from) : block_key(it, from, to);
    return (int[]){0, it->count, it->count + 1, key / 4 % (it->count + 1)}[key % 4];
}

static void add_block(struct array *array, int count) {
    array->counts[array->blocks] = count, array->starts[array->blocks++] = array->total;
    array->total += count;
}

/* It has room for one more number, which must stay untouched. */
static void allocate(struct array *array, int may_have_holes) {
    array->stride = may_have_holes && !draw(&own, 8) ? 2 : 1;
    array->type = array->stride == 2 ? with_hole : MPI_UNSIGNED;
    size_t bytes = (array->total * array->stride + 1) * sizeof(unsigned);
    if ((array->is_allocated = draw(&own, 2) < memory_bias))
        EQUAL(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &array->numbers), MPI_SUCCESS);
    else array->numbers = malloc(bytes);
    memset(array->numbers, (char)UNTOUCHED, bytes);
}

static unsigned *block(const struct array *array, int index) {
    return array->numbers + array->starts[index] * array->stride;
}

static void fill(const struct array *array, int index, uint64_t key) {
    unsigned *numbers = block(array, index);
    for (int i = 0; i < array->counts[index]; i++) numbers[i * array->stride] = number(key, i);
}

/* A rank that still read it would get a wrong result. */
static void spoil_and_free(struct array *array) {
    EQUAL(array->numbers[array->total * array->stride], UNTOUCHED);
    memset(array->numbers, 0xdd, array->total * array->stride * sizeof(unsigned));
    if (array->is_allocated) MPI_Free_mem(array->numbers);
    else free(array->numbers);
}

static int moves(const struct collective *it, int from, int to) {
    if (it->call == BCAST || it->call == SCATTER) return from == it->root;
    return it->call == GATHER ? to == it->root : it->call != BARRIER;
}

/* Each array has a block for each rank, which is empty if nothing moves. */
static void prepare_movement(struct collective *it) {
    int is_one_block = it->call == BCAST || it->call == ALLGATHER;
    for (int r = 0; r < it->size; r++) {
        int leaves = moves(it, it->rank, r) && !(is_one_block && r);
        add_block(&it->in, leaves ? count_between(it, it->rank, r) : 0);
        add_block(&it->out, moves(it, r, it->rank) ? count_between(it, r, it->rank) : 0);
    }
    allocate(&it->in, 1), allocate(&it->out, 1);
    for (int r = 0; r < it->size; r++) {
        fill(&it->in, r, block_key(it, it->rank, r));
        if (it->is_in_place && it->call == ALLTOALL) fill(&it->out, r, block_key(it, it->rank, r));
    }
    if (it->is_in_place || it->call == BCAST) fill(&it->out, it->rank, block_key(it, it->rank, it->rank));
}

static void check_movement(const struct collective *it) {
    for (int r = 0; r < it->size; r++) {
        const unsigned *numbers = block(&it->out, r);
        uint64_t key = block_key(it, r, it->rank);
        for (int i = 0; i < it->out.counts[r]; i++) {
            EQUAL(numbers[i * it->out.stride], number(key, i));
            if (it->out.stride == 2) EQUAL(numbers[2 * i + 1], UNTOUCHED);
        }
    }
}

/* The input has a block for each share of the result. */
static void prepare_reduction(struct collective *it) {
    int shares = it->call == REDUCE_SCATTER ? it->size : 1;
    for (int r = 0; r < shares; r++) add_block(&it->in, count_between(it, 0, r));
    add_block(&it->out, it->is_in_place ? it->in.total : it->in.counts[it->rank % shares]);
    allocate(&it->in, 0), allocate(&it->out, 0);
    for (int r = 0; r < shares; r++) fill(&it->in, r, block_key(it, it->rank, r));
    if (it->is_in_place) memcpy(it->out.numbers, it->in.numbers, it->in.total * sizeof(unsigned));
}

static void check_reduction(const struct collective *it) {
    int share = it->call == REDUCE_SCATTER ? it->rank : 0;
    int operands = it->call >= SCAN ? it->rank + (it->call == SCAN) : it->size;
    if (!operands || (it->call == REDUCE && it->rank != it->root)) return;
    uint64_t keys[MAX_RANKS];
    for (int r = 0; r < operands; r++) keys[r] = block_key(it, r, share);
    for (int i = 0; i < it->in.counts[share]; i++) {
        unsigned sum = number(keys[0], i);
        for (int r = 1; r < operands; r++)
            sum = it->is_users ? compose(sum, number(keys[r], i)) : sum + number(keys[r], i);
        EQUAL(it->out.numbers[i], sum);
    }
}

#define CALL(blocking, immediate, ...) \
    (request ? MPI_##immediate(__VA_ARGS__, request) : MPI_##blocking(__VA_ARGS__))
#define ONE(array, numbers) numbers, (array).total, (array).type
#define EVEN(array, numbers) numbers, it->count, (array).type
#define UNEVEN(array, numbers) numbers, (array).counts, (array).starts, (array).type

static int call(struct collective *it, MPI_Request *request) {
    void *in = it->in.numbers, *out = it->out.numbers;
    int root = it->root, has_root = it->call == GATHER || it->call == SCATTER || it->call == REDUCE;
    if (it->is_in_place && (!has_root || it->rank == root)) *(it->call == SCATTER ? &out : &in) = MPI_IN_PLACE;
    MPI_Op op = it->is_users ? users : MPI_SUM;
    MPI_Comm comm = it->comm;
    switch (it->call) {
    case BCAST: return CALL(Bcast, Ibcast, ONE(it->out, out), root, comm);
    case GATHER:
        if (it->is_uneven) return CALL(Gatherv, Igatherv, ONE(it->in, in), UNEVEN(it->out, out), root, comm);
        return CALL(Gather, Igather, ONE(it->in, in), EVEN(it->out, out), root, comm);
    case SCATTER:
        if (it->is_uneven) return CALL(Scatterv, Iscatterv, UNEVEN(it->in, in), ONE(it->out, out), root, comm);
        return CALL(Scatter, Iscatter, EVEN(it->in, in), ONE(it->out, out), root, comm);
    case ALLGATHER:
        if (it->is_uneven) return CALL(Allgatherv, Iallgatherv, ONE(it->in, in), UNEVEN(it->out, out), comm);
        return CALL(Allgather, Iallgather, ONE(it->in, in), EVEN(it->out, out), comm);
    case ALLTOALL:
        if (it->is_uneven) return CALL(Alltoallv, Ialltoallv, UNEVEN(it->in, in), UNEVEN(it->out, out), comm);
        return CALL(Alltoall, Ialltoall, EVEN(it->in, in), EVEN(it->out, out), comm);
    case REDUCE: return CALL(Reduce, Ireduce, in, out, it->count, MPI_UNSIGNED, op, root, comm);
    case ALLREDUCE: return CALL(Allreduce, Iallreduce, in, out, it->count, MPI_UNSIGNED, op, comm);
    case REDUCE_SCATTER:
        return CALL(Reduce_scatter, Ireduce_scatter, in, out, it->in.counts, MPI_UNSIGNED, op, comm);
    case SCAN: return CALL(Scan, Iscan, in, out, it->count, MPI_UNSIGNED, op, comm);
    case EXSCAN: return CALL(Exscan, Iexscan, in, out, it->count, MPI_UNSIGNED, op, comm);
    default: return CALL(Barrier, Ibarrier, comm);
    }
}

static void conclude(struct collective *it, int code) {
    static char name[100];
    sprintf(name, "collective %d: call %d of %d ranks, count %d", it->id, it->call, it->size, it->count);
    running = name;
    spoil_and_free(&it->in);
    if (code && may_fail) failures++;
    else EQUAL(code, MPI_SUCCESS), is_reduction(it) ? check_reduction(it) : check_movement(it);
    spoil_and_free(&it->out);
    it->id = 0;
}

static void complete(struct collective *it) {
    if (it->id) conclude(it, MPI_Wait(&it->request, MPI_STATUS_IGNORE));
}

static void run(struct collective wanted, int is_immediate) {
    struct collective blocking, *it = is_immediate ? pending + draw(&own, MAX_PENDING) : &blocking;
    if (is_immediate) complete(it);
    *it = wanted;
    is_reduction(it) ? prepare_reduction(it) : prepare_movement(it);
    if (is_immediate) EQUAL(call(it, &it->request), MPI_SUCCESS);
    else conclude(it, call(it, NULL));
    if (!draw(&own, 4)) complete(pending + draw(&own, MAX_PENDING));
}

/* Half of the counts are near a length at which the algorithm changes. */
static int draw_count(int size) {
    int bytes = (int[]){8, 56, 120, 32 << 10, 64 << 10, 256 << 10}[draw(&common, 6)];
    int parts = (int[]){1, size > 1 ? size - 1 : 1, size, size * size}[draw(&common, 4)];
    int near = bytes / sizeof(unsigned) / parts + draw(&common, 2);
    int any = draw(&common, 1 << draw(&common, 19));
    return draw(&common, 2) ? near : any;
}

/* One call, or a series of them in which a rank can run far ahead. */
static void play_round(void) {
    static int started;
    struct collective it = {.comm = comms[draw(&common, COMMS)]};
    MPI_Comm_rank(it.comm, &it.rank), MPI_Comm_size(it.comm, &it.size);
    it.call = draw(&common, CALLS), it.count = draw_count(it.size);
    it.is_uneven = !draw(&common, 4) && it.call != BCAST && (!is_reduction(&it) || it.call == REDUCE_SCATTER);
    it.is_in_place = !draw(&common, 3), it.is_users = !draw(&common, 4);
    memory_bias = draw(&common, 3);
    int root = draw(&common, MAX_RANKS), step = draw(&common, 2), is_immediate = !draw(&common, 4);
    int series = draw(&common, 300), calls = draw(&common, 8) ? 1 : series, first = started;
    /* Communicators of other sizes draw other counts, and the numbering must not follow those. */
    started += calls;
    for (int i = 0; i < calls && i * it.count < 200000; i++) {
        it.id = first + i + 1, it.root = (root + i * step) % it.size;
        run(it, is_immediate);
    }
}

/* All ranks, pairs, or every other rank, in either order. */
static void make_comm(int index) {
    int colour = (int[]){0, rank / 2, rank % 2}[draw(&common, 3)];
    EQUAL(MPI_Comm_split(WORLD, colour, draw(&common, 2) ? rank : -rank, comms + index), MPI_SUCCESS);
}

static timer_t timer;

static void nap_and_rearm(int signal) {
    if (signal) nanosleep(&(struct timespec){.tv_nsec = draw(&timers, 1000 << draw(&timers, 12))}, NULL);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 + draw(&timers, 2000000)}, NULL);
}

static void start_napping(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = nap_and_rearm, .sa_flags = SA_RESTART}, NULL);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer);
    nap_and_rearm(0);
}

static void die(int signal) { _exit(0); }

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    CHECK(argc >= 3 && ranks <= MAX_RANKS);
    int rounds = atoi(argv[1]), kills = argc > 3;
    common = mix(atoi(argv[2])), own = mix(common + rank + 1), timers = mix(own);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Type_create_resized(MPI_UNSIGNED, 0, 2 * sizeof(unsigned), &with_hole), MPI_Type_commit(&with_hole);
    MPI_Op_create(compose_arrays, 0, &users);
    comms[0] = WORLD;
    for (int i = 1; i < COMMS; i++) make_comm(i);
    int is_victim = draw(&common, ranks) == rank && kills, last_round = draw(&common, rounds);
    /* Most have their board when the rank dies, and the last may be making it. */
    for (int i = 0; kills && i < 9 * (COMMS - 1); i++) EQUAL(MPI_Barrier(comms[i / 9]), MPI_SUCCESS);
    may_fail = kills;
    if (kills) MPI_Barrier(WORLD);
    signal(SIGALRM, die);
    start_napping();
    for (int round = 0; round < rounds; round++) {
        if (is_victim && round == last_round)
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + draw(&own, 2000)}, NULL);
        play_round();
        int index = draw(&common, 100 * COMMS);
        if (!kills && index && index < COMMS) MPI_Comm_free(comms + index), make_comm(index);
    }
    for (int i = 0; i < MAX_PENDING; i++) complete(pending + i);
    if (is_victim) die(0);
    if (!kills) return MPI_Finalize();
    CHECK(MPI_Barrier(WORLD) != MPI_SUCCESS);
    return printf("%d failed\n", failures), 0;
}
