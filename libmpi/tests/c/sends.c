/* The sends of MPI 4: non-blocking exchanges, and buffers that are automatic or a communicator's. */
#include "check.h"

enum { LONG = 300000 };

static void exchanges_run_side_by_side(void) {
    for (int count = 3; count <= LONG; count *= 10) {
        int *out = numbers(count, rank), *in = numbers(count, -1), *both = numbers(count, 2 * rank);
        MPI_Request requests[2];
        MPI_Status statuses[2] = {{.MPI_ERROR = -1}};
        MPI_Isendrecv(out, count, MPI_INT, above, 1, in, count, MPI_INT, below, 1, WORLD, requests);
        MPI_Isendrecv_replace(both, count, MPI_INT, below, 2, MPI_ANY_SOURCE, 2, WORLD, requests + 1);
        MPI_Waitall(2, requests, statuses);
        EQUAL(statuses[0].MPI_ERROR, MPI_SUCCESS);
        CHECK(are_numbers(in, count, below) && are_numbers(both, count, 2 * above));
        free(out), free(in), free(both);
    }
}

static void an_exchange_has_the_status_of_its_receive(void) {
    int values[3] = {0};
    MPI_Request request;
    MPI_Status status;
    MPI_Isendrecv(&rank, 1, MPI_INT, above, 4, values, 3, MPI_INT, below, MPI_ANY_TAG, WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK(status.MPI_SOURCE == below && status.MPI_TAG == 4 && count_of(&status, MPI_INT) == 1);
}

static void the_receive_of_an_exchange_can_be_cancelled(void) {
    int value = -1, is_cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Isendrecv(&rank, 1, MPI_INT, above, 5, &value, 1, MPI_INT, below, 6, WORLD, &request);
    MPI_Cancel(&request), MPI_Wait(&request, &status), MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled && value == -1);
    MPI_Recv(&value, 1, MPI_INT, below, 5, WORLD, &status);
    EQUAL(value, below);
}

static void receive_numbers(MPI_Comm comm, int first) {
    int *in = numbers(LONG, -1);
    MPI_Recv(in, LONG, MPI_INT, below, 0, comm, MPI_STATUS_IGNORE);
    CHECK(are_numbers(in, LONG, first));
    free(in);
}

static void an_automatic_buffer_has_no_limit(void) {
    int *out = numbers(LONG + 5, 0), size;
    void *address;
    MPI_Request flush;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int i = 0; i < 5; i++) MPI_Bsend(out + i, LONG, MPI_INT, above, 0, WORLD);
    free(out);
    MPI_Buffer_iflush(&flush);
    for (int i = 0; i < 5; i++) receive_numbers(WORLD, i);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    MPI_Buffer_flush();
    MPI_Buffer_detach(&address, &size);
    CHECK(address == MPI_BUFFER_AUTOMATIC);
}

static void a_communicator_uses_its_own_buffer(void) {
    int room = LONG * sizeof(int) + MPI_BSEND_OVERHEAD, *out = numbers(LONG, 0), size;
    void *buffer = malloc(room), *address;
    static char small[2 * MPI_BSEND_OVERHEAD];
    MPI_Comm comm;
    MPI_Request flush;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Buffer_attach(small, sizeof small);
    MPI_Comm_attach_buffer(comm, buffer, room);
    FAILS(MPI_Bsend(out, LONG, MPI_INT, above, 0, WORLD), MPI_ERR_BUFFER);
    /* A flush makes the room free again. */
    for (int round = 0; round < 3; round++) {
        MPI_Bsend(out, LONG, MPI_INT, above, 0, comm);
        if (round == 0) MPI_Comm_iflush_buffer(comm, &flush);
        receive_numbers(comm, 0);
        round == 0 ? MPI_Wait(&flush, MPI_STATUS_IGNORE) : MPI_Comm_flush_buffer(comm);
    }
    MPI_Comm_detach_buffer(comm, &address, &size);
    CHECK(address == buffer && size == room);
    MPI_Buffer_detach(&address, &size);
    CHECK(address == small && size == sizeof small);
    MPI_Comm_free(&comm);
    free(buffer), free(out);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN(exchanges_run_side_by_side);
    RUN(an_automatic_buffer_has_no_limit);
    RUN(a_communicator_uses_its_own_buffer);
    RUN(an_exchange_has_the_status_of_its_receive);
#ifndef MPICH_VERSION /* It refuses. */
    RUN(the_receive_of_an_exchange_can_be_cancelled);
#endif
    return MPI_Finalize();
}
