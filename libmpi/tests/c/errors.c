/* Bad arguments, error handlers, and the profiling names. */
#include "check.h"

static void a_bad_argument_has_its_class(void) {
    int data[4] = {0}, position = 0;
    MPI_Datatype type;
    MPI_Request request = 12345;
    MPI_Comm comm = WORLD;
    MPI_Group group, chosen;
    FAILS(MPI_Send(data, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE);
    FAILS(MPI_Send(data, 1, MPI_INT, ranks, 0, WORLD), MPI_ERR_RANK);
    FAILS(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
    FAILS(MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    FAILS(MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM);
    FAILS(MPI_Send(data, 1, MPI_INT, 0, 0, MPI_INT), MPI_ERR_COMM);
    FAILS(MPI_Bsend(data, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Irecv(data, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG);
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    FAILS(MPI_Bcast(data, 1, MPI_INT, ranks, WORLD), MPI_ERR_ROOT);
    FAILS(MPI_Allreduce(data, data + 2, 1, MPI_DOUBLE, MPI_BAND, WORLD), MPI_ERR_OP);
    FAILS(MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Alltoall(data, 1, MPI_INT, data, 1, MPI_INT, WORLD), MPI_ERR_BUFFER);
    FAILS(MPI_Reduce_local(data, data, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER);
    FAILS(MPI_Send(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
    FAILS(MPI_Comm_free(&comm), MPI_ERR_COMM);
    FAILS(MPI_Cartdim_get(WORLD, &position), MPI_ERR_TOPOLOGY);
    FAILS(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
    FAILS(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, data), MPI_ERR_KEYVAL);
    MPI_Comm_group(WORLD, &group);
    FAILS(MPI_Group_incl(group, 1, &ranks, &chosen), MPI_ERR_RANK);
#ifndef MPICH_VERSION
    /* The standard leaves these classes open, and MPICH chooses others. */
    FAILS(MPI_Group_excl(group, 2, (int[]){0, 0}, &chosen), MPI_ERR_RANK);
    FAILS(MPI_Group_range_incl(group, 1, (int[][3]){{0, 0, 0}}, &chosen), MPI_ERR_ARG);
    FAILS(MPI_Group_range_incl(group, 1, (int[][3]){{0, INT32_MAX, 1}}, &chosen), MPI_ERR_RANK);
    FAILS(MPI_Group_incl(group, -1, data, &chosen), MPI_ERR_ARG);
    FAILS(MPI_Group_incl(group, 1, NULL, &chosen), MPI_ERR_ARG);
    FAILS(MPI_Get_count(MPI_STATUS_IGNORE, MPI_INT, &position), MPI_ERR_ARG);
#endif
    MPI_Group_free(&group);
    MPI_Type_contiguous(2, MPI_INT, &type);
    FAILS(MPI_Send(data, 1, type, 0, 0, WORLD), MPI_ERR_TYPE);
    MPI_Type_free(&type);
}

static void a_long_message_is_truncated_and_the_next_arrives(void) {
    for (int count = 2; count <= 200002; count += 200000) {
        int *out = numbers(count, rank), *in = numbers(count, -9);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Isend(out, count, MPI_INT, above, 0, WORLD, &requests[0]);
        MPI_Irecv(in, count / 2, MPI_INT, below, 0, WORLD, &requests[1]);
        FAILS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
        EQUAL(statuses[0].MPI_ERROR, MPI_SUCCESS);
        FAILS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
        EQUAL(in[count / 2], count / 2 - 9);
        MPI_Sendrecv(out, 1, MPI_INT, above, 0, in, 1, MPI_INT, below, 0, WORLD, statuses);
        EQUAL(in[0], below);
    }
}

static MPI_Comm blamed;
static int heard;
static void hear(MPI_Comm *comm, int *code, ...) { blamed = *comm, heard = class_of(*code); }

static void a_handler_is_inherited_and_hears_its_own_communicator(void) {
    MPI_Errhandler handler;
    MPI_Comm parent, child;
    int class, code, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Comm_dup(MPI_COMM_SELF, &parent);
    MPI_Comm_create_errhandler(hear, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_dup(parent, &child);
    MPI_Send(NULL, 0, MPI_INT, 1, 0, child);
    CHECK(blamed == child && heard == MPI_ERR_RANK);
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "our own");
    MPI_Comm_call_errhandler(parent, code);
    MPI_Error_string(code, text, &length);
    CHECK(blamed == parent && heard == class && !strcmp(text, "our own"));
    MPI_Comm_free(&parent), MPI_Comm_free(&child);
}

static int barriers;
int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    RUN(a_bad_argument_has_its_class);
    RUN(a_long_message_is_truncated_and_the_next_arrives);
    RUN(a_handler_is_inherited_and_hears_its_own_communicator);
    MPI_Finalize();
    /* A profiler sees the program's calls, and no others. */
    EQUAL(barriers, 3);
}
