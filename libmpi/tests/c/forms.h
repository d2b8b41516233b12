/* Runs a collective in the form that `form` chooses. */
#include "check.h"

enum { BLOCKING, IMMEDIATE, PERSISTENT, FORMS };
static int form;
static MPI_Request started;

static inline int wait_for_started(int code) {
    if (code) return code;
    if (form == PERSISTENT) MPI_Start(&started);
    code = MPI_Wait(&started, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) MPI_Request_free(&started);
    return code;
}

#define COLLECTIVE(name, immediate, ...)                                                           \
    (form == BLOCKING    ? MPI_##name(__VA_ARGS__)                                                 \
     : form == IMMEDIATE ? wait_for_started(MPI_##immediate(__VA_ARGS__, &started))                \
                         : wait_for_started(MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &started)))
