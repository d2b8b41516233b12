/* Times MPI's collectives. It is plain MPI, so every library does the same work.
 *
 *   collectives CALLS SIZES [changing] [cold] [allocated]
 *
 * CALLS and SIZES are lists with commas. A size is in bytes, of one rank's block. Each case prints
 * a line that ends in million calls a second.
 *
 *   changing    each call has the next rank as its root
 *   cold        each call has other buffers, which have left the caches
 *   allocated   the buffers come from MPI_Alloc_mem, not from malloc
 */
#include "timing.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
/* Cold buffers come in turn from two pools of this size, which no cache holds. */
enum { POOL = 64 << 20, PAGE = 4096 };

static int rank, ranks, size, root, is_changing, is_cold;
static size_t room, used, stride;
static char *outs, *ins, *out, *in;

static void barrier(void) { MPI_Barrier(WORLD); }
static void bcast(void) { MPI_Bcast(out, size, MPI_BYTE, root, WORLD); }
static void gather(void) { MPI_Gather(out, size, MPI_BYTE, in, size, MPI_BYTE, root, WORLD); }
static void scatter(void) { MPI_Scatter(out, size, MPI_BYTE, in, size, MPI_BYTE, root, WORLD); }
static void allgather(void) { MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD); }
static void alltoall(void) { MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD); }
static void reduce(void) { MPI_Reduce(out, in, size / 8, MPI_DOUBLE, MPI_SUM, root, WORLD); }
static void allreduce(void) { MPI_Allreduce(out, in, size / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void scan(void) { MPI_Scan(out, in, size / 8, MPI_DOUBLE, MPI_SUM, WORLD); }
static void reduce_scatter(void) {
    MPI_Reduce_scatter_block(out, in, size / 8, MPI_DOUBLE, MPI_SUM, WORLD);
}

static const struct call { const char *name; void (*run)(void); int has_a_block_each; } CALLS[] = {
    {"barrier", barrier, 0}, {"bcast", bcast, 0}, {"gather", gather, 1}, {"scatter", scatter, 1},
    {"allgather", allgather, 1}, {"alltoall", alltoall, 1}, {"reduce", reduce, 0},
    {"allreduce", allreduce, 0}, {"scan", scan, 0}, {"reduce_scatter", reduce_scatter, 1},
};

static int is_listed(const char *list, const char *name) {
    for (size_t len; *list; list += len + (list[len] == ','))
        if ((len = strcspn(list, ",")) == strlen(name) && !strncmp(list, name, len)) return 1;
    return 0;
}

static void (*run)(void);

static void next_call(long round) {
    static size_t at;
    if ((at += stride) + used > room) at = 0;
    if (is_changing && ++root == ranks) root = 0;
    out = outs + at, in = ins + at;
    run();
}

static double calls_a_second(const struct call *call) {
    run = call->run, used = (size_t)size * (call->has_a_block_each ? ranks : 1);
    /* A page apart, since a processor fetches ahead within one. */
    stride = is_cold ? (used + PAGE + 64) / 64 * 64 : 0;
    return rounds_a_second(next_call);
}

static char *buffer(int is_allocated) {
    char *bytes = NULL;
    if (is_allocated) MPI_Alloc_mem(room, MPI_INFO_NULL, &bytes);
    else bytes = malloc(room);
    if (!bytes) fputs("collectives: out of memory\n", stderr), MPI_Abort(WORLD, 1);
    return memset(bytes, 0x3f, room);
}

static int usage(void) {
    return fputs("usage: collectives CALLS SIZES [changing] [cold] [allocated]\n", stderr), 2;
}

int main(int argc, char **argv) {
    enum { KNOWN = sizeof CALLS / sizeof *CALLS, MAX_SIZES = 64 };
    int is_allocated = 0, sizes[MAX_SIZES], count = 0, largest = 0, listed = 0;
    if (argc < 3) return usage();
    for (int i = 3; i < argc; i++) {
        if (!strcmp(argv[i], "changing")) is_changing = 1;
        else if (!strcmp(argv[i], "cold")) is_cold = 1;
        else if (!strcmp(argv[i], "allocated")) is_allocated = 1;
        else return usage();
    }
    for (char *next = argv[2], *end; *next; next = end + (*end == ',')) {
        long bytes = strtol(next, &end, 0);
        if (end == next || bytes < 0 || bytes > 1 << 30 || count == MAX_SIZES) return usage();
        sizes[count++] = bytes;
        if (bytes > largest) largest = bytes;
    }
    for (int i = 0; i < KNOWN; i++) listed += is_listed(argv[1], CALLS[i].name);
    for (const char *comma = argv[1]; comma; comma = strchr(comma + 1, ',')) listed--;
    if (listed || !count) return usage();

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    room = (size_t)largest * ranks + (is_cold ? POOL : 1);
    outs = buffer(is_allocated), ins = buffer(is_allocated);
    for (const struct call *call = CALLS; call < CALLS + KNOWN; call++) {
        for (int i = 0; i < count && is_listed(argv[1], call->name); i++) {
            size = sizes[i];
            double rate = calls_a_second(call);
            if (rank == 0) printf("%s %d %.6g\n", call->name, size, rate / 1e6);
        }
    }
    return MPI_Finalize();
}
