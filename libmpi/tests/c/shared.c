/* What can go wrong with collectives that use shared memory. The argument chooses the case. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

enum { LONG = 100000 };

/* A communicator's first few collectives use messages. */
static void warm_up(MPI_Comm comm) {
    for (int i = 0; i < 10; i++) MPI_Barrier(comm);
}

static int *allocated(int count, int first) {
    int *array;
    MPI_Alloc_mem(count * sizeof *array, MPI_INFO_NULL, &array);
    for (int i = 0; i < count; i++) array[i] = first + i;
    return array;
}

static void sum_is_right(int *in, int *out, int count) {
    EQUAL(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    for (int i = 0; i < count; i++) EQUAL(out[i], ranks * i + ranks * (ranks - 1) / 2);
}

static void end_at_once(int signal) { _exit(0); }

/* One rank dies after so many microseconds. No other hangs, or takes a wrong result for good. */
static void lose_a_rank(int victim, int delay) {
    int *arrays[2][2] = {{numbers(LONG, rank), numbers(LONG, 0)}, {allocated(LONG, rank), allocated(LONG, 0)}};
    signal(SIGALRM, end_at_once);
    if (rank == victim) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = delay}, NULL);
    for (int round = 0;; round++) {
        int count = (int[]){1, 1000, LONG}[round % 3], root = round % ranks, share = count / ranks;
        int *in = arrays[round % 2][0], *out = arrays[round % 2][1];
        MPI_Request request;
        memcpy(out, in, count * sizeof *in);
        if (!MPI_Bcast(out, count, MPI_INT, root, WORLD)) CHECK(are_numbers(out, count, root));
        if (!MPI_Alltoall(in, share, MPI_INT, out, share, MPI_INT, WORLD))
            for (int r = 0; r < ranks; r++) CHECK(are_numbers(out + r * share, share, r + rank * share));
        MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, WORLD, &request);
        if (MPI_Wait(&request, MPI_STATUS_IGNORE)) return;
        for (int i = 0; i < count; i++) EQUAL(out[i], ranks * i + ranks * (ranks - 1) / 2);
    }
}

/* The last rank is gone before the others have learnt where anybody is. */
static void lose_a_rank_first(void) {
    if (rank == ranks - 1) _exit(0);
    for (int i = 0; i < 12; i++) CHECK(MPI_Barrier(WORLD) != MPI_SUCCESS);
}

/* Only the root's arguments are wrong, so it never takes part. */
static void refuse_the_root(MPI_Comm comm) {
    int *out = numbers(ranks, 0), sum;
    FAILS(MPI_Gather(&above, 1, MPI_INT, out, -1, MPI_INT, 0, comm), rank ? 0 : MPI_ERR_COUNT);
    for (int i = 0; i < 3; i++) {
        EQUAL(MPI_Allreduce(&(int){rank + i}, &sum, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
        EQUAL(sum, ranks * i + ranks * (ranks - 1) / 2);
    }
    free(out);
}

/* As the job's first collective, and as each one round the making of a board. */
static void refuse_the_root_at_any_time(void) {
    refuse_the_root(WORLD);
    for (int before = 0; before < 11; before++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (int i = 0; i < before; i++) MPI_Barrier(comm);
        refuse_the_root(comm);
        MPI_Comm_free(&comm);
    }
}

/* Rank 0 is refused in the collective that makes the board, and joins in from the next. */
static void refuse_while_making_a_board(void) {
    MPI_Comm comm;
    int sum;
    MPI_Comm_dup(WORLD, &comm);
    for (int i = 0; i < 8; i++) MPI_Barrier(comm);
    FAILS(MPI_Allreduce(&rank, &sum, rank ? 1 : -1, MPI_INT, MPI_SUM, comm), rank ? MPI_ERR_OTHER : MPI_ERR_COUNT);
    EQUAL(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
    EQUAL(sum, ranks * (ranks - 1) / 2);
}

/* The root's gather waits for a late rank, while the others' messages for the allreduce arrive. */
static void queue_behind_a_gather(void) {
    for (int run = 0; run < 4; run++) {
        int count = run < 2 ? 1 : LONG, *all = numbers(ranks, -1), *in = numbers(count, rank), *out = numbers(count, 0);
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        if (rank == ranks - 1) usleep(100000);
        MPI_Igather(&rank, 1, MPI_INT, all, 1, MPI_INT, 0, comm, requests);
        if (run % 2) EQUAL(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
        else MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, comm, requests + 1);
        EQUAL(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
        CHECK(rank || are_numbers(all, ranks, 0));
        for (int i = 0; i < count; i++) EQUAL(out[i], ranks * i + ranks * (ranks - 1) / 2);
        MPI_Comm_free(&comm);
    }
}

/* Blocks the signal by which ranks talk outside MPI, and gives rank 0's process. */
static int prepare_signals(sigset_t *signals) {
    int first = getpid();
    sigemptyset(signals), sigaddset(signals, SIGRTMIN), sigprocmask(SIG_BLOCK, signals, NULL);
    for (int r = 1; rank == 0 && r < ranks; r++) MPI_Ssend(&first, 1, MPI_INT, r, 1, WORLD);
    if (rank) MPI_Recv(&first, 1, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
    return first;
}

/* A short broadcast arrives while its root is outside MPI, also as the job's first collective, and
 * when a board is due. */
static void broadcast_and_compute(void) {
    sigset_t signals;
    int first = prepare_signals(&signals), signal_number;
    for (int i = 0; i < 12; i++) {
        MPI_Request request;
        int value = rank + i;
        /* The root starts before it can have heard from any rank. */
        if (rank) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Ibcast(&value, 1, MPI_INT, 0, WORLD, &request);
        for (int r = 1; rank == 0 && r < ranks; r++) MPI_Send(NULL, 0, MPI_INT, r, 0, WORLD);
        for (int r = 1; rank == 0 && r < ranks; r++) sigwait(&signals, &signal_number);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EQUAL(value, i);
        if (rank) kill(first, SIGRTMIN);
    }
}

/* Rank 0 never waits in its broadcasts, and only they can step the second of its two barriers. */
static void step_other_communicators(void) {
    sigset_t signals;
    int first = prepare_signals(&signals), signal_number, value = 7;
    MPI_Request requests[2];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    if (rank) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) MPI_Ibarrier(comm, requests + i);
    if (rank == 0) {
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        sigwait(&signals, &signal_number);
        for (int i = 0; i < 80; i++) MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
        sigwait(&signals, &signal_number);
    } else {
        MPI_Wait(requests, MPI_STATUS_IGNORE), kill(first, SIGRTMIN);
        MPI_Wait(requests + 1, MPI_STATUS_IGNORE), kill(first, SIGRTMIN);
        for (int i = 0; i < 80; i++) value = 0, MPI_Bcast(&value, 1, MPI_INT, 0, WORLD), EQUAL(value, 7);
    }
    EQUAL(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
}

/* Each share but the first overlaps the place of its result in part. */
static void scatter_growing_shares_in_place(void) {
    int *counts = numbers(ranks, 40), total = 0, first = 0;
    for (int r = 0; r < ranks; r++) total += counts[r], first += r < rank ? counts[r] : 0;
    int *data = numbers(total, rank);
    EQUAL(MPI_Reduce_scatter(MPI_IN_PLACE, data, counts, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    for (int i = 0; i < counts[rank]; i++) EQUAL(data[i], ranks * (first + i) + ranks * (ranks - 1) / 2);
}

static void pass_nothing(void) {
    int in = rank, out = -1;
    for (int root = 0; root < ranks; root++) {
        EQUAL(MPI_Bcast(&out, 0, MPI_INT, root, WORLD), MPI_SUCCESS);
        EQUAL(MPI_Reduce(&in, &out, 0, MPI_INT, MPI_SUM, root, WORLD), MPI_SUCCESS);
    }
    EQUAL(MPI_Allreduce(&in, &out, 0, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    EQUAL(MPI_Reduce_scatter_block(&in, &out, 0, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    EQUAL(MPI_Scan(&in, &out, 0, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    EQUAL(MPI_Exscan(&in, &out, 0, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    EQUAL(out, -1);
    sum_is_right(&in, &out, 1);
}

/* In the long ones, ranks watch each other's steps as they leave. */
static void *sum_again_and_again(void *comm) {
    int *in = numbers(LONG / 4, rank), *out = numbers(LONG / 4, 0);
    for (int round = 0; round < 60; round++) {
        int count = round % 3 ? LONG / 4 : 1;
        memset(out, 0, count * sizeof *out);
        EQUAL(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, *(MPI_Comm *)comm), MPI_SUCCESS);
        for (int i = 0; i < count; i++) EQUAL(out[i], ranks * i + ranks * (ranks - 1) / 2);
    }
    return NULL;
}

static void give_each_thread_a_board(void) {
    MPI_Comm comms[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(WORLD, comms + i);
    for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, sum_again_and_again, comms + i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

/* Each disagreement is an error on the ranks that it harms, and the next collective works. */
static void disagree_and_go_on(void) {
    int *in = numbers(LONG, rank), *out = numbers(ranks * LONG, 0), last = ranks - 1;
    static const int COUNTS[] = {1, 3, 1000, LONG / 2, LONG};
    for (int i = 0; i < LENGTH(COUNTS); i++) {
        for (int j = 0; j < i; j++) {
            int more = COUNTS[i], less = COUNTS[j], count = rank == last ? less : more;
            memcpy(out, in, (more + 1) * sizeof *in);
            FAILS(MPI_Bcast(out, count, MPI_INT, 0, WORLD), rank == last ? MPI_ERR_TRUNCATE : 0);
            CHECK(are_numbers(out, count, 0) && out[count] == rank + count);
            FAILS(MPI_Gather(in, count, MPI_INT, out, less, MPI_INT, last, WORLD),
                  rank == last ? MPI_ERR_TRUNCATE : 0);
            FAILS(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, WORLD), MPI_ERR_TRUNCATE);
            int code = MPI_Reduce(in, out, count, MPI_INT, MPI_SUM, last, WORLD);
            if (rank == last) FAILS(code, MPI_ERR_TRUNCATE);
            code = MPI_Scan(in, out, count, MPI_INT, MPI_SUM, WORLD);
            if (rank == last) FAILS(code, MPI_ERR_TRUNCATE);
            code = MPI_Scan(in, out, rank ? more : less, MPI_INT, MPI_SUM, WORLD);
            CHECK(rank == 0 || code != MPI_SUCCESS);
            sum_is_right(in, out, more);
        }
    }
    refuse_the_root(WORLD);
}

static long kib_in_status(const char *format) {
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, format, &kib) < 1) {}
    fclose(status);
    return kib;
}

/* Rank 1 has no address space left for the others' device memory. */
static void fail_to_map(void) {
    int *in = allocated(LONG, rank), *out = allocated(ranks * LONG, 0);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = (kib_in_status("VmSize: %ld") + 32000) * 1024;
    if (rank == 1) EQUAL(setrlimit(RLIMIT_AS, &limit), 0);
    sum_is_right(in, out, LONG);
    EQUAL(MPI_Allgather(in, LONG, MPI_INT, out, LONG, MPI_INT, WORLD), MPI_SUCCESS);
    for (int r = 0; r < ranks; r++) CHECK(are_numbers(out + r * LONG, LONG, r));
}

/* Sets this rank's access to the blocks of an array: one for its own, and one for the others. */
enum { BLOCK = 1 << 15, ANY_ACCESS = PROT_READ | PROT_WRITE };
static void protect(int *array, int own, int others) {
    for (int r = 0; r < ranks; r++)
        EQUAL(mprotect(array + r * BLOCK, BLOCK * sizeof *array, r == rank ? own : others), 0);
}

/* A rank has no access to what only the others should touch, so it would crash if it staged that. */
static void read_device_memory_in_place(void) {
    int count = ranks * BLOCK, *in = allocated(count, rank), *out = allocated(count, -1);
    protect(in, ANY_ACCESS, PROT_NONE), protect(out, ANY_ACCESS, PROT_NONE);
    EQUAL(MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, WORLD), MPI_SUCCESS);
    protect(in, ANY_ACCESS, ANY_ACCESS), protect(out, ANY_ACCESS, ANY_ACCESS);
    for (int i = 0; i < count; i++) EQUAL(out[i], ranks * i + ranks * (ranks - 1) / 2);
    /* With one reader, the writer copies half. */
    if (ranks == 2) return;

    protect(in, PROT_NONE, ANY_ACCESS);
    EQUAL(MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, in, BLOCK, MPI_INT, WORLD), MPI_SUCCESS);
    EQUAL(MPI_Bcast(rank ? out : in, BLOCK, MPI_INT, 0, WORLD), MPI_SUCCESS);
    protect(in, ANY_ACCESS, ANY_ACCESS);
    for (int r = 0; r < ranks; r++) CHECK(are_numbers(in + r * BLOCK, BLOCK, r + r * BLOCK));
    CHECK(rank == 0 || are_numbers(out, BLOCK, 0));
}

static double seconds_of_cpu(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

/* Rank 0 makes no call after its collective until the others have sent a signal, so only that
 * collective can have woken them. */
static void sleep_and_be_woken(void) {
    sigset_t signals;
    int first = prepare_signals(&signals), signal_number;
    for (int immediate = 0; immediate < 2; immediate++) {
        MPI_Request request;
        int value = rank;
        double before = seconds_of_cpu();
        if (rank == 0) usleep(300000);
        if (!immediate) MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
        else MPI_Ibcast(&value, 1, MPI_INT, 0, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(value == 0 && seconds_of_cpu() - before < 0.1);
        if (rank) kill(first, SIGRTMIN);
        for (int r = 1; rank == 0 && r < ranks; r++) sigwait(&signals, &signal_number);
        MPI_Barrier(WORLD);
    }
}

/* Each communicator fills its staging ring, and its memory is given back when it is freed. */
static void free_many_communicators(void) {
    int *data = numbers(LONG, 0);
    long before = kib_in_status("RssShmem: %ld");
    for (int i = 0; i < 200; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        warm_up(comm);
        long empty = kib_in_status("RssShmem: %ld");
        MPI_Bcast(data, LONG, MPI_INT, 0, comm);
        if (rank == 0 && i % 50 == 49) CHECK(kib_in_status("RssShmem: %ld") > empty + 60);
        MPI_Comm_free(&comm);
    }
    CHECK(kib_in_status("RssShmem: %ld") < before + 8000);
}

int main(int argc, char **argv) {
    running = argv[1];
    start(strcmp(running, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (!strcmp(running, "lost first")) return lose_a_rank_first(), 0;
    if (!strcmp(running, "refused")) return refuse_the_root_at_any_time(), MPI_Finalize();
    if (!strcmp(running, "computing")) return broadcast_and_compute(), MPI_Finalize();
    warm_up(WORLD);
    if (!strcmp(running, "lost")) return lose_a_rank(atoi(argv[2]), atoi(argv[3])), 0;
    if (!strcmp(running, "disagree")) disagree_and_go_on();
    else if (!strcmp(running, "unmappable")) fail_to_map();
    else if (!strcmp(running, "sleep")) sleep_and_be_woken();
    else if (!strcmp(running, "freed")) free_many_communicators();
    else if (!strcmp(running, "refused at board")) refuse_while_making_a_board();
    else if (!strcmp(running, "queued")) queue_behind_a_gather();
    else if (!strcmp(running, "in place")) read_device_memory_in_place();
    else if (!strcmp(running, "others")) step_other_communicators();
    else if (!strcmp(running, "counts")) scatter_growing_shares_in_place(), pass_nothing();
    else if (!strcmp(running, "threads")) give_each_thread_a_board();
    else return 2;
    return MPI_Finalize();
}
