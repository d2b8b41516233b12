/* One-sided calls between two ranks. For each MEMORY, JOB and SIZE it prints million calls a second.
 *
 * MEMORY is `create` (MPI_Win_create on memory from malloc) or `allocate`. JOB is a call, which may be
 * followed by a hyphen and the way it is used:
 *
 *   put, get, accumulate, get_accumulate, fetch_and_op, compare_and_swap
 *
 *   (nothing)   one call and a flush, while the target waits in a barrier
 *   many        64 calls and a flush
 *   vector      one call whose target is blocks of 64 bytes with gaps of 64, and a flush
 *   lock        one call inside an exclusive lock
 *   fence       one call each way between fences
 *   post        one call each way between post, start, complete and wait
 */
#define SECONDS 0.03
#include "timing.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MANY = 64, BLOCK = 8 };
static int rank, doubles, target_count;
static char *ours, *fetched;
static MPI_Datatype target_type;
static MPI_Group other;
static MPI_Win window;

static void put(size_t at) {
    MPI_Put(ours + at, doubles, MPI_DOUBLE, !rank, at, target_count, target_type, window);
}

static void get(size_t at) {
    MPI_Get(fetched + at, doubles, MPI_DOUBLE, !rank, at, target_count, target_type, window);
}

static void accumulate(size_t at) {
    MPI_Accumulate(ours + at, doubles, MPI_DOUBLE, !rank, at, target_count, target_type, MPI_SUM, window);
}

static void get_accumulate(size_t at) {
    MPI_Get_accumulate(ours + at, doubles, MPI_DOUBLE, fetched + at, doubles, MPI_DOUBLE, !rank, at,
                       target_count, target_type, MPI_SUM, window);
}

static void fetch_and_op(size_t at) {
    MPI_Fetch_and_op(ours + at, fetched + at, MPI_INT64_T, !rank, at, MPI_SUM, window);
}

static void compare_and_swap(size_t at) {
    MPI_Compare_and_swap(ours + at, ours + at, fetched + at, MPI_INT64_T, !rank, at, window);
}

static void (*call)(size_t at);
static int calls;

static void flushed(long round) {
    if (rank) return;
    for (int i = 0; i < calls; i++) call((size_t)i * doubles * sizeof(double));
    MPI_Win_flush(1, window);
}

static void locked(long round) {
    if (rank) return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    call(0);
    MPI_Win_unlock(1, window);
}

static void fenced(long round) {
    call(0);
    MPI_Win_fence(0, window);
}

static void posted(long round) {
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    call(0);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
}

static double rounds_of(const char *way) {
    if (!strcmp(way, "lock")) return rounds_a_second(locked);
    if (!strcmp(way, "post")) return rounds_a_second(posted);
    if (!strcmp(way, "fence")) return MPI_Win_fence(0, window), rounds_a_second(fenced);
    MPI_Win_lock_all(0, window);
    double rate = rounds_a_second(flushed);
    MPI_Win_unlock_all(window);
    return rate;
}

static double calls_a_second(const char *memory, const char *way, int size) {
    calls = strcmp(way, "many") ? 1 : MANY;
    doubles = target_count = size / sizeof(double), target_type = MPI_DOUBLE;
    if (!strcmp(way, "vector")) {
        MPI_Type_vector(doubles / BLOCK, BLOCK, 2 * BLOCK, MPI_DOUBLE, &target_type);
        MPI_Type_commit(&target_type);
        target_count = 1;
    }
    size_t room = 2 * (size_t)calls * size + 64;
    char *theirs, *owned = strcmp(memory, "allocate") ? malloc(room) : NULL;
    if (owned) MPI_Win_create(theirs = owned, room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    else MPI_Win_allocate(room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &theirs, &window);
    ours = memset(malloc(room), 0x3f, room), fetched = memset(malloc(room), 0x3f, room);
    memset(theirs, 0x3f, room);
    MPI_Barrier(MPI_COMM_WORLD);
    double rate = calls * rounds_of(way);
    MPI_Win_free(&window);
    free(owned), free(ours), free(fetched);
    return rate;
}

int main(int argc, char **argv) {
    if (argc < 4 || argc % 2) return fputs("usage: windows MEMORY JOB SIZE [JOB SIZE]...\n", stderr), 2;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &(int){!rank}, &other);
    for (int i = 2; i < argc; i += 2) {
        char *name = strtok(argv[i], "-"), *way = strtok(NULL, "");
#define NAMED(function) !strcmp(name, #function) ? function
        call = NAMED(put) : NAMED(get) : NAMED(accumulate) : NAMED(get_accumulate)
             : NAMED(fetch_and_op) : NAMED(compare_and_swap) : NULL;
        if (!call) fprintf(stderr, "windows: no call named %s\n", name), MPI_Abort(MPI_COMM_WORLD, 2);
        double rate = calls_a_second(argv[1], way ? way : "", atoi(argv[i + 1]));
        if (rank == 0) printf("%.6g\n", rate / 1e6);
    }
    return MPI_Finalize();
}
