/* Jobs in which every rank talks to every other.
 *
 *   scale footprint BYTES  four checked all-to-alls. Prints the most descriptors that a rank then
 *                          has, and the job's proportional memory in MiB
 *   scale device BYTES     the same, from MPI_Alloc_mem memory
 *   scale kills SEED       every fourth rank is killed in mid-traffic. Each of the others goes on,
 *                          and prints how many it lost
 */
#include <dirent.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? 0 : fail(#condition))

static int rank, ranks;

static int fail(const char *condition) {
    fprintf(stderr, "rank %d: not so: %s\n", rank, condition);
    return MPI_Abort(WORLD, 1);
}

static char value(int from, int to, int round) { return from + 3 * to + round; }

static int is_all(const char *bytes, long size, char expected) {
    return bytes[0] == expected && !memcmp(bytes, bytes + 1, size - 1);
}

static long proportional_kib(void) {
    char line[256];
    long kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    CHECK(file);
    while (fgets(line, sizeof line, file) && sscanf(line, "Pss: %ld", &kib) != 1) {}
    fclose(file);
    return kib;
}

static long descriptors(void) {
    long count = 0;
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

static void footprint(long size, int is_device) {
    char *out, *in = malloc(size * ranks);
    if (is_device) MPI_Alloc_mem(size * ranks, MPI_INFO_NULL, &out);
    else out = malloc(size * ranks);
    for (int round = 0; round < 4; round++) {
        for (int to = 0; to < ranks; to++) memset(out + to * size, value(rank, to, round), size);
        MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
        for (int from = 0; from < ranks; from++)
            CHECK(is_all(in + from * size, size, value(from, rank, round)));
    }
    /* The library has left the program some address space. */
    void *volatile more = malloc(128 << 20);
    CHECK(more);
    free(more), free(in);
    if (is_device) MPI_Free_mem(out);
    else free(out);
    MPI_Barrier(WORLD);
    long kib = proportional_kib(), open = descriptors(), all_kib, most_open;
    MPI_Reduce(&kib, &all_kib, 1, MPI_LONG, MPI_SUM, 0, WORLD);
    MPI_Reduce(&open, &most_open, 1, MPI_LONG, MPI_MAX, 0, WORLD);
    if (rank == 0) printf("%ld %ld\n", most_open, all_kib >> 10);
    MPI_Barrier(WORLD);
}

static int is_victim(int peer) { return peer % 4 == 1; }

static void kills(int seed) {
    enum { ROUNDS = 80, LONGEST = 100000 };
    static const int sizes[] = {8, 3000, 65536, 40, LONGEST};
    char *out = malloc(LONGEST * ranks), *in = malloc(LONGEST * ranks), *is_lost = calloc(ranks, 1);
    MPI_Request *requests = malloc(2 * ranks * sizeof *requests);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    srand(seed * ranks + rank);
    int last_round = rand() % (ROUNDS - 1), lost = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct itimerval soon = {.it_value.tv_usec = 1 + rand() % 2000};
        if (is_victim(rank) && round == last_round) setitimer(ITIMER_REAL, &soon, NULL);
        if (is_victim(rank) && round == ROUNDS - 1) raise(SIGALRM);
        int size = sizes[round % 5];
        for (int peer = 0; peer < ranks; peer++) {
            char *bytes = memset(out + peer * LONGEST, value(rank, peer, round), size);
            MPI_Request *pair = requests + 2 * peer;
            pair[0] = pair[1] = MPI_REQUEST_NULL;
            if (is_lost[peer]) continue;
            is_lost[peer] |= !!MPI_Isend(bytes, size, MPI_BYTE, peer, 0, WORLD, pair);
            is_lost[peer] |= !!MPI_Irecv(in + peer * LONGEST, size, MPI_BYTE, peer, 0, WORLD, pair + 1);
        }
        for (int peer = 0; peer < ranks; peer++) {
            is_lost[peer] |= !!MPI_Wait(requests + 2 * peer, MPI_STATUS_IGNORE);
            is_lost[peer] |= !!MPI_Wait(requests + 2 * peer + 1, MPI_STATUS_IGNORE);
            CHECK(is_lost[peer] ? is_victim(peer) : is_all(in + peer * LONGEST, size, value(peer, rank, round)));
        }
    }
    for (int peer = 0; peer < ranks; peer++) lost += is_lost[peer];
    printf("lost %d\n", lost);
    exit(0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(argc == 3);
    if (!strcmp(argv[1], "kills")) kills(atoi(argv[2]));
    else footprint(atol(argv[2]), !strcmp(argv[1], "device"));
    return MPI_Finalize();
}
