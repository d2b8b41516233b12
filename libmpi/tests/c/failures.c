/* How this library fails, where the standard leaves that open. The argument chooses the case. */
#include "check.h"
#include <sys/socket.h>
#include <unistd.h>

static void expect_error(int code, int class, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    FAILS(code, class);
    MPI_Error_string(code, text, &length);
    equal(strstr(text, words) != NULL, 1, text, __LINE__);
}

/* The last rank dies. No wait for it may hang, and no collective may pass for good. */
static void lose_a_rank(void) {
    int value = 1, last = ranks - 1;
    if (rank == last) _exit(0);
    expect_error(MPI_Recv(&value, 1, MPI_INT, last, 0, WORLD, MPI_STATUS_IGNORE),
                 MPI_ERR_PROC_ABORTED, "lost rank");
    FAILS(MPI_Probe(last, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_PROC_ABORTED);
    FAILS(MPI_Send(&value, 1, MPI_INT, last, 0, WORLD), MPI_ERR_PROC_ABORTED);
    MPI_Request request;
    MPI_Precv_init(&value, 1, 1, MPI_INT, last, 0, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_PROC_ABORTED);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD) != MPI_SUCCESS);
    CHECK(MPI_Barrier(WORLD) != MPI_SUCCESS);
}

/* Each rank in turn takes a broadcast to be short, when it is long for the others. */
static void disagree_on_a_length(void) {
    int count = 1 << 14, *data = numbers(count, 0);
    for (int outlier = 0; outlier < ranks; outlier++) {
        int code = MPI_Bcast(data, rank == outlier ? 1 : count, MPI_INT, 0, WORLD);
        if (rank == outlier) FAILS(code, rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    }
}

/* The other ranks of `comm` exit without a word, and rank 0 waits for any of them. */
static void be_deserted(const char *way, MPI_Comm comm) {
    MPI_Request request;
    int code = 0, done = 0, index;
    if (rank) _exit(0);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (!strcmp(way, "recv")) code = MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    else if (!strcmp(way, "probe")) code = MPI_Probe(MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    else if (!strcmp(way, "iprobe"))
        while (!code) code = MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &done, MPI_STATUS_IGNORE);
    else {
        if (!strcmp(way, "exchange"))
            MPI_Isendrecv_replace(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_ANY_SOURCE, 0, comm, &request);
        else MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
        if (strcmp(way, "test")) code = MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        else while (!done) code = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    FAILS(code, MPI_ERR_PROC_ABORTED);
}

/* The same twice, while the last rank is alive outside the communicator. */
static void be_deserted_by_some(const char *way) {
    MPI_Comm some;
    /* In the reverse order, so that rank 0 watches other ranks here than it does in the job. */
    MPI_Comm_split(WORLD, rank == ranks - 1, -rank, &some);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == ranks - 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    else for (int i = 0; i < 2; i++) be_deserted(way, some);
}

/* Rank 0 sends without end to rank 1, which waits round the ring for what rank 0 never sends. */
static void pass_the_limit(void) {
    static char message[8000];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    long long sent = 0;
    while (rank == 0 && !MPI_Send(message, sizeof message, MPI_BYTE, 1, 0, WORLD)) sent += sizeof message + 64;
    CHECK(rank || (sent > 1000 << 20 && sent < 1030 << 20));
    int code = MPI_Recv(NULL, 0, MPI_INT, above, 1, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        expect_error(code, MPI_ERR_NO_MEM, "cycle of 3 ranks: rank 1 waits to receive from rank 2, "
                                           "and the sends of rank 0 wait for rank 1");
}

/* Rank `outlier` gives one count and the others another, so their algorithms differ. */
static void disagree_on_a_count(const char *call, int outlier, int its_count, int count) {
    if (rank == outlier) count = its_count;
    int *in = numbers(ranks * count, 0), *out = numbers(ranks * count, 0);
    if (!strcmp(call, "allreduce")) MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, WORLD);
    if (!strcmp(call, "reduce")) MPI_Reduce(in, out, count, MPI_INT, MPI_SUM, 0, WORLD);
    if (!strcmp(call, "allgather")) MPI_Allgather(in, count, MPI_INT, out, count, MPI_INT, WORLD);
    if (!strcmp(call, "alltoall")) MPI_Alltoall(in, count, MPI_INT, out, count, MPI_INT, WORLD);
    if (!strcmp(call, "reduce_scatter")) MPI_Reduce_scatter_block(in, out, count, MPI_INT, MPI_SUM, WORLD);
}

static void talk_to_oneself(void) {
    int count = 1 << 20, *data = numbers(count, 0);
    MPI_Send(data, count, MPI_INT, rank, 0, WORLD);
    memset(data, 0, count * sizeof(int));
    MPI_Recv(data, count, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(are_numbers(data, count, 0));
    expect_error(MPI_Recv(data, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_OTHER,
                 "nothing could ever match");
}

static void overflow(void) {
    MPI_Datatype huge = MPI_DOUBLE;
    int code = MPI_SUCCESS, position = 0, data[2] = {0};
    for (int i = 0; i < 3 && !code; i++) code = MPI_Type_contiguous(INT32_MAX, huge, &huge);
    FAILS(code, MPI_ERR_COUNT);
    FAILS(MPI_Pack(data, 2, MPI_INT, data, 7, &position, WORLD), MPI_ERR_TRUNCATE);
    FAILS(MPI_Free_mem(data), MPI_ERR_BASE);
}

/* The ranks are connected, but only the first can still ask where the other is. */
static void lose_the_launcher(void) {
    int launcher = dup(atoi(getenv("PMI_FD")));
    start(MPI_THREAD_SINGLE);
    MPI_Sendrecv_replace(&(int){0}, 1, MPI_INT, above, 0, below, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank) EQUAL(shutdown(launcher, SHUT_RDWR), 0);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    running = argv[1];
    if (!strcmp(running, "no launcher")) return lose_the_launcher(), 0;
    if (!strcmp(running, "early")) MPI_Barrier(WORLD);
    start(strcmp(argv[argc - 1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    printf("rank %d of %d\n", rank, ranks);
    if (!strcmp(running, "fatal")) MPI_Send(NULL, 0, MPI_INT, 99, 0, WORLD);
    if (!strcmp(running, "abort") && rank == ranks - 1) MPI_Abort(WORLD, 7);
    if (!strcmp(running, "abort")) pause();
    if (!strcmp(running, "abort 256")) MPI_Abort(WORLD, 256);
    if (!strcmp(running, "deserted")) return be_deserted(argv[2], WORLD), 0;
    if (!strcmp(running, "deserted by some")) return be_deserted_by_some(argv[2]), 0;
    if (!strcmp(running, "limit")) return pass_the_limit(), 0;
    if (!strcmp(running, "counts"))
        return disagree_on_a_count(argv[2], atoi(argv[3]), atoi(argv[4]), atoi(argv[5])), MPI_Finalize();
    MPI_Barrier(WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (!strcmp(running, "lost")) return lose_a_rank(), 0;
    if (!strcmp(running, "disagree")) disagree_on_a_length();
    if (!strcmp(running, "alone")) talk_to_oneself();
    if (!strcmp(running, "overflow")) overflow();
    return MPI_Finalize();
}
