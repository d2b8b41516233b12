/* Generalized requests, and looking at requests and statuses. */
#include "check.h"
#include <pthread.h>

/* A letter for each callback that has run. */
static char calls[8];

static int query(void *state, MPI_Status *status) {
    strcat(calls, "q");
    MPI_Status_set_elements(status, MPI_INT, 5);
    MPI_Status_set_cancelled(status, strchr(calls, 'c') != NULL);
    MPI_Status_set_source(status, MPI_UNDEFINED);
    return MPI_Status_set_tag(status, 9);
}

static int release(void *state) {
    strcat(calls, "f");
    return state ? *(int *)state : MPI_SUCCESS;
}

static int cancel(void *state, int is_complete) {
    strcat(calls, is_complete ? "C" : "c");
    return MPI_SUCCESS;
}

static MPI_Request begin(int *code) {
    MPI_Request request;
    calls[0] = 0;
    MPI_Grequest_start(query, release, cancel, code, &request);
    return request;
}

static void callbacks_run_in_the_standards_order(void) {
    int flag, source, tag;
    MPI_Status status;
    MPI_Request request = begin(NULL);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag);
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    MPI_Wait(&request, &status);
    CHECK(flag && request == MPI_REQUEST_NULL && !strcmp(calls, "cqqf"));
    MPI_Test_cancelled(&status, &flag);
    MPI_Status_get_source(&status, &source);
    MPI_Status_get_tag(&status, &tag);
    CHECK(flag && source == MPI_UNDEFINED && tag == 9);
    EQUAL(count_of(&status, MPI_INT), 5);
}

static void a_freed_request_is_released_once_it_is_complete(void) {
    MPI_Request request = begin(NULL), copy = request;
    MPI_Request_free(&request);
    MPI_Grequest_complete(copy);
    CHECK(!strcmp(calls, "f"));
}

static void a_callbacks_error_is_the_requests(void) {
    int code = MPI_ERR_IO;
    MPI_Status status;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Request request = begin(&code);
    MPI_Grequest_complete(request);
    FAILS(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
    MPI_Status_get_error(&status, &code);
    CHECK(code != MPI_SUCCESS);
    MPI_Status_set_error(&status, MPI_ERR_TAG);
    EQUAL(status.MPI_ERROR, MPI_ERR_TAG);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void *complete(void *request) {
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    MPI_Grequest_complete((MPI_Request)(intptr_t)request);
    return NULL;
}

static void another_thread_ends_a_wait(void) {
    pthread_t thread;
    MPI_Request request = begin(NULL);
    pthread_create(&thread, NULL, complete, (void *)(intptr_t)request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
    CHECK(!strcmp(calls, "qf"));
}

static void looking_leaves_requests_as_they_are(void) {
    int values[2], flag, index, count, indices[3];
    MPI_Status statuses[3];
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Request_get_status_some(1, requests, &count, indices, statuses);
    EQUAL(count, MPI_UNDEFINED);
    for (int i = 1; i < 3; i++) MPI_Irecv(&values[i - 1], 1, MPI_INT, below, i, WORLD, &requests[i]);
    MPI_Send(&rank, 1, MPI_INT, above, 2, WORLD);
    do MPI_Request_get_status_any(3, requests, &index, &flag, statuses);
    while (!flag);
    CHECK(index == 2 && statuses[0].MPI_TAG == 2);
    MPI_Request_get_status_some(3, requests, &count, indices, statuses + 1);
    CHECK(count == 1 && indices[0] == 2 && statuses[1].MPI_TAG == 2);
    MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, above, 1, WORLD);
    while (!flag) MPI_Request_get_status_all(3, requests, &flag, statuses);
    CHECK(statuses[1].MPI_TAG == 1 && statuses[2].MPI_TAG == 2);
    MPI_Waitsome(3, requests, &count, indices, statuses);
    EQUAL(count, 2);
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    RUN(callbacks_run_in_the_standards_order);
    RUN(a_freed_request_is_released_once_it_is_complete);
    RUN(a_callbacks_error_is_the_requests);
    RUN(another_thread_ends_a_wait);
    RUN(looking_leaves_requests_as_they_are);
    return MPI_Finalize();
}
