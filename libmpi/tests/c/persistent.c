/* Persistent collectives, and partitioned sends. */
#include "check.h"

#define NO_HINTS MPI_INFO_NULL

static void run(MPI_Request *request) {
    MPI_Start(request);
    MPI_Wait(request, MPI_STATUS_IGNORE);
    CHECK(*request != MPI_REQUEST_NULL);
}

/* Enough rounds for the ranks to move to shared memory. */
static void each_start_reads_the_buffer_anew(void) {
    for (int count = 1; count <= 40000; count *= 200) {
        int *in = numbers(count, 0), *out = numbers(count, 0);
        MPI_Request request;
        MPI_Allreduce_init(in, out, count, MPI_INT, MPI_MAX, WORLD, NO_HINTS, &request);
        for (int round = 0; round < 12; round++) {
            for (int i = 0; i < count; i++) in[i] = i + round + rank;
            run(&request);
            CHECK(are_numbers(out, count, round + ranks - 1));
        }
        MPI_Request_free(&request);
        free(in), free(out);
    }
}

static void a_request_outlives_its_datatype_and_communicator(void) {
    int *counts = numbers(ranks, 0), *places = numbers(ranks, 0), *all = numbers(2 * ranks, -99);
    int mine[2] = {2 * rank, 2 * rank + 1};
    for (int i = 0; i < ranks; i++) counts[i] = 1;
    MPI_Datatype pair;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Allgatherv_init(mine, 1, pair, all, counts, places, pair, comm, NO_HINTS, &request);
    MPI_Type_free(&pair);
    MPI_Comm_free(&comm);
    run(&request);
    CHECK(are_numbers(all, 2 * ranks, 0));
    MPI_Request_free(&request);
    free(counts), free(places), free(all);
}

static void ranks_start_collectives_in_different_orders(void) {
    int values[3], sum;
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++)
        MPI_Bcast_init(&values[i], 1, MPI_INT, 0, WORLD, NO_HINTS, &requests[i]);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 3; i++) values[i] = rank ? -1 : round + i;
        for (int i = 0; i < 3; i++) MPI_Start(&requests[(rank + i) % 3]);
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        EQUAL(sum, round * ranks);
        for (int i = 0; i < 3; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(are_numbers(values, 3, round));
    }
    for (int i = 0; i < 3; i++) MPI_Request_free(&requests[i]);
}

static void partitions_go_when_they_are_ready(void) {
    for (int each = 3; each <= 30000; each *= 100) {
        int count = 4 * each, *out = numbers(count, 0), *in = numbers(count, 0), flag;
        MPI_Request send, receive;
        MPI_Status status;
        MPI_Psend_init(out, 4, each, MPI_INT, above, 7, WORLD, NO_HINTS, &send);
        MPI_Precv_init(in, 2, 2 * each, MPI_INT, below, 7, WORLD, NO_HINTS, &receive);
        for (int round = 1; round < 4; round++) {
            MPI_Start(&receive);
            MPI_Start(&send);
            for (int i = 0; i < 3 * each; i++) out[i] = round + rank + i;
            MPI_Pready_range(1, 2, send);
            MPI_Pready(0, send);
            MPI_Test(&send, &flag, MPI_STATUS_IGNORE);
            CHECK(!flag);
            for (int i = 3 * each; i < count; i++) out[i] = round + rank + i;
            MPI_Pready_list(1, (int[]){3}, send);
            while (!flag) MPI_Parrived(receive, 1, &flag);
            CHECK(are_numbers(in + 2 * each, 2 * each, round + below + 2 * each));
            MPI_Wait(&receive, &status);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            CHECK(are_numbers(in, count, round + below));
            EQUAL(status.MPI_SOURCE, below);
            EQUAL(status.MPI_TAG, 7);
            EQUAL(count_of(&status, MPI_INT), count);
        }
        MPI_Request_free(&send), MPI_Request_free(&receive);
        free(in), free(out);
    }
}

static void partitioned_sends_match_in_the_order_of_their_making(void) {
    int out[3] = {1, 2, 3}, in[3] = {0};
    MPI_Request sends[2], receives[2], plain;
    MPI_Irecv(&in[2], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &plain);
    for (int i = 0; i < 2; i++) {
        MPI_Psend_init(&out[i], 1, 1, MPI_INT, above, 0, WORLD, NO_HINTS, &sends[i]);
        MPI_Precv_init(&in[i], 1, 1, MPI_INT, below, 0, WORLD, NO_HINTS, &receives[i]);
    }
    MPI_Startall(2, receives);
    for (int i = 1; i >= 0; i--) MPI_Start(&sends[i]), MPI_Pready(0, sends[i]);
    for (int i = 0; i < 2; i++) {
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE), MPI_Wait(&receives[i], MPI_STATUS_IGNORE);
        MPI_Request_free(&sends[i]), MPI_Request_free(&receives[i]);
    }
    MPI_Send(&out[2], 1, MPI_INT, above, 0, WORLD);
    MPI_Wait(&plain, MPI_STATUS_IGNORE);
    CHECK(are_numbers(in, 3, 1));
}

/* The standard leaves these errors' classes open. */
static void misuse_is_refused(void) {
    int values[2], flag;
    MPI_Request send;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Precv_init(values, 2, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, NO_HINTS, &send), MPI_ERR_RANK);
    FAILS(MPI_Psend_init(values, -1, -1, MPI_INT, 0, 0, WORLD, NO_HINTS, &send), MPI_ERR_ARG);
    MPI_Psend_init(values, 2, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, NO_HINTS, &send);
    FAILS(MPI_Pready(0, send), MPI_ERR_REQUEST);
    MPI_Start(&send);
    FAILS(MPI_Start(&send), MPI_ERR_REQUEST);
    FAILS(MPI_Parrived(send, 0, &flag), MPI_ERR_REQUEST);
    FAILS(MPI_Pready(2, send), MPI_ERR_ARG);
    FAILS(MPI_Pready(0, send), MPI_SUCCESS);
    FAILS(MPI_Pready(0, send), MPI_ERR_ARG);
    FAILS(MPI_Pready(1, send), MPI_SUCCESS);
    FAILS(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
    MPI_Request_free(&send);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (argc > 1 && !strcmp(argv[1], "misuse")) {
        RUN(misuse_is_refused);
        return MPI_Finalize();
    }
    RUN(each_start_reads_the_buffer_anew);
    RUN(a_request_outlives_its_datatype_and_communicator);
    RUN(ranks_start_collectives_in_different_orders);
    RUN(partitions_go_when_they_are_ready);
    RUN(partitioned_sends_match_in_the_order_of_their_making);
    return MPI_Finalize();
}
