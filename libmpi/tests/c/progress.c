/* Programs that need the library to keep more than a peer's credit, or to send without being
 * called again. They count on buffering, which the standard does not promise and MPICH gives. */
#include "check.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { FLOOD, SIGNAL, LONGEST = 8000 };
static int message[LONGEST / sizeof(int)];

/* About 5 MB in all, which is over twice a peer's credit. */
static int count_for(int bytes) { return 5000000 / (bytes + 64); }

static void flood(int to, int bytes) {
    for (int i = 0; i < count_for(bytes); i++) {
        message[0] = message[bytes / sizeof(int) - 1] = i;
        MPI_Send(message, bytes, MPI_BYTE, to, FLOOD, WORLD);
    }
}

static void drain(int from, int bytes) {
    for (int i = 0; i < count_for(bytes); i++) {
        MPI_Recv(message, bytes, MPI_BYTE, from, FLOOD, WORLD, MPI_STATUS_IGNORE);
        EQUAL(message[0], i);
        EQUAL(message[bytes / sizeof(int) - 1], i);
    }
}

static void every_rank_sends_before_it_receives(void) {
    flood(above, 8), drain(below, 8);
    flood(above, LONGEST), drain(below, LONGEST);
}

static void a_blocking_send_passes_pending_ones(void) {
    int count = count_for(LONGEST), *out = numbers(count + LENGTH(message), 0), got;
    MPI_Request *requests = malloc(count * sizeof *requests);
    for (int i = 0; i < count; i++)
        MPI_Isend(out + i, LONGEST, MPI_BYTE, above, FLOOD, WORLD, &requests[i]);
    MPI_Send(&rank, 1, MPI_INT, above, SIGNAL, WORLD);
    MPI_Recv(&got, 1, MPI_INT, below, SIGNAL, WORLD, MPI_STATUS_IGNORE);
    EQUAL(got, below);
    for (int i = 0; i < count; i++) {
        MPI_Recv(message, LONGEST, MPI_BYTE, below, FLOOD, WORLD, MPI_STATUS_IGNORE);
        CHECK(are_numbers(message, LENGTH(message), i));
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

/* Rank 1 waits in each of these ways for what rank 0 does only after its flood. */
static void every_kind_of_wait_lets_a_sender_go_on(void) {
    enum { BARRIER, IBARRIER, PROBE, IPROBE, TEST, WAITANY, WAYS };
    for (int way = 0; way < WAYS; way++) {
        MPI_Request request;
        int done = 0, index;
        if (rank == 0) flood(1, LONGEST);
        if (way == BARRIER) MPI_Barrier(WORLD);
        else if (way == IBARRIER) MPI_Ibarrier(WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        else if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, SIGNAL, WORLD);
        else if (rank == 1) {
            if (way == PROBE) MPI_Probe(MPI_ANY_SOURCE, SIGNAL, WORLD, MPI_STATUS_IGNORE);
            while (way == IPROBE && !done) MPI_Iprobe(0, SIGNAL, WORLD, &done, MPI_STATUS_IGNORE);
            MPI_Irecv(NULL, 0, MPI_INT, 0, SIGNAL, WORLD, &request);
            while (way == TEST && !done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        }
        if (rank == 1) drain(0, LONGEST);
    }
}

/* If each cost a step for every earlier one, this would take minutes. */
static void many_buffered_sends_wait_for_their_receives(void) {
    int count = 150000, room = count * (sizeof(int) + MPI_BSEND_OVERHEAD), got;
    void *buffer = malloc(room);
    MPI_Buffer_attach(buffer, room);
    for (int i = 0; rank == 0 && i < count; i++) MPI_Bsend(&i, 1, MPI_INT, 1, FLOOD, WORLD);
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 1 && i < count; i++) {
        MPI_Recv(&got, 1, MPI_INT, 0, FLOOD, WORLD, MPI_STATUS_IGNORE);
        EQUAL(got, i);
    }
    MPI_Buffer_detach(&buffer, &room);
}

/* Rank 0 makes no call until rank 1 has all the messages, and has made a file to say so. */
static void a_burst_leaves_while_its_sender_computes(const char *file) {
    int values[10];
    MPI_Request requests[LENGTH(values)];
    for (int persistent = 0; persistent < 2; persistent++) {
        MPI_Barrier(WORLD);
        for (int i = 0; i < LENGTH(values); i++) {
            values[i] = rank == 0 ? i : -1;
            if (rank == 1) MPI_Irecv(&values[i], 1, MPI_INT, 0, 0, WORLD, &requests[i]);
            else if (!persistent) MPI_Isend(&values[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]);
            else MPI_Send_init(&values[i], 1, MPI_INT, 1, 0, WORLD, &requests[i]), MPI_Start(&requests[i]);
        }
        for (int naps = 0; rank == 0 && unlink(file); naps++) CHECK(naps < 60000), usleep(1000);
        MPI_Waitall(LENGTH(values), requests, MPI_STATUSES_IGNORE);
        CHECK(are_numbers(values, LENGTH(values), 0));
        if (rank == 1) close(creat(file, 0600));
    }
}

/* 100 MB are sent to a rank that naps between its receives. */
static void a_sender_that_outruns_its_receiver_is_held_back(void) {
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    for (int i = 0; i < 100000000 / LONGEST; i++) {
        if (rank == 0) MPI_Send(message, LONGEST, MPI_BYTE, 1, FLOOD, WORLD);
        if (rank != 1) continue;
        MPI_Recv(message, LONGEST, MPI_BYTE, 0, FLOOD, WORLD, MPI_STATUS_IGNORE);
        int found;
        MPI_Iprobe(0, SIGNAL, WORLD, &found, MPI_STATUS_IGNORE);
        if (i % 500 == 0) usleep(20000);
    }
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_maxrss - before.ru_maxrss < 30000);
}

/* The argument is a file to make, or "threads". */
int main(int argc, char **argv) {
    int has_threads = !strcmp(argv[1], "threads");
    start(has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    if (!has_threads) {
        RUN(a_sender_that_outruns_its_receiver_is_held_back);
        running = "a burst", a_burst_leaves_while_its_sender_computes(argv[1]);
        RUN(many_buffered_sends_wait_for_their_receives);
    }
    RUN(every_rank_sends_before_it_receives);
    RUN(a_blocking_send_passes_pending_ones);
    RUN(every_kind_of_wait_lets_a_sender_go_on);
    return MPI_Finalize();
}
