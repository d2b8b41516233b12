/* The last of three ranks is killed inside an epoch. The arguments are the epoch, and the kind of window. */
#include "windows.h"
#include <signal.h>
#include <unistd.h>

#define LOST(call) FAILS(call, MPI_ERR_PROC_ABORTED)
enum { VICTIM = 2 };
static int data[INTS];

static int put(int target) { return MPI_Put(data, INTS, MPI_INT, target, at(target, 0), INTS, MPI_INT, window); }

static int add(int target) {
    return MPI_Accumulate(data, INTS, MPI_INT, target, at(target, 0), INTS, MPI_INT, MPI_SUM, window);
}

static void await_death(void) {
    if (rank == VICTIM) raise(SIGKILL);
    LOST(MPI_Recv(NULL, 0, MPI_INT, VICTIM, 0, WORLD, MPI_STATUS_IGNORE));
}

static void fence(void) {
    MPI_Win_fence(0, window);
    put(above);
    if (rank == VICTIM) raise(SIGKILL);
    CHECK(MPI_Win_fence(0, window) != MPI_SUCCESS);
}

/* The victim is the origin for rank 0, and never posts for rank 1. */
static void post(void) {
    if (rank == VICTIM) MPI_Win_start(group_of(0), 0, window), put(0), raise(SIGKILL);
    if (rank == 0) MPI_Win_post(group_of(VICTIM), 0, window), LOST(MPI_Win_wait(window));
    if (rank == 1) LOST(MPI_Win_start(group_of(VICTIM), 0, window)), MPI_Win_complete(window);
}

/* Both other ranks want a lock that the victim holds. On another node, the unlock reports that. */
static void hold(int type) {
    if (rank == VICTIM) MPI_Win_lock(type, 0, 0, window), put(0), MPI_Win_flush(0, window);
    for (int other = 0; other < VICTIM && rank == VICTIM; other++) MPI_Ssend(NULL, 0, MPI_INT, other, 1, WORLD);
    if (rank == VICTIM) usleep(20000), raise(SIGKILL);
    MPI_Recv(NULL, 0, MPI_INT, VICTIM, 1, WORLD, MPI_STATUS_IGNORE);
    int code = MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    LOST(code ? code : (put(0), MPI_Win_unlock(0, window)));
}

/* The victim most likely dies in the middle of an accumulate. The others' accumulates go on. */
static void accumulate(void) {
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    if (rank == VICTIM)
        for (ualarm(20000, 0);;) add(0), MPI_Win_flush(0, window);
    await_death();
    FAILS(add(0), MPI_SUCCESS);
    FAILS(MPI_Win_unlock_all(window), MPI_SUCCESS);
}

/* Memory that is mapped here outlives its rank. */
static void target(void) {
    MPI_Request request;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    await_death();
    put(VICTIM);
    MPI_Rget(data, INTS, MPI_INT, VICTIM, at(VICTIM, 0), INTS, MPI_INT, window, &request);
    int code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (code || kind == MALLOC) LOST(code);
    MPI_Win_unlock_all(window);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    running = argv[1], kind = strcmp(argv[2], "malloc") ? ALLOCATE : MALLOC;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    open_window();
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    if (!strcmp(running, "fence")) fence();
    if (!strcmp(running, "post")) post();
    if (!strcmp(running, "shared")) hold(MPI_LOCK_SHARED);
    if (!strcmp(running, "exclusive")) hold(MPI_LOCK_EXCLUSIVE);
    if (!strcmp(running, "accumulate")) accumulate();
    if (!strcmp(running, "target")) target();
    /* Each survivor stays until the other is done with its memory. */
    MPI_Sendrecv(NULL, 0, MPI_INT, !rank, 2, NULL, 0, MPI_INT, !rank, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(MPI_Win_free(&window) != MPI_SUCCESS && window == MPI_WIN_NULL);
    _exit(0);
}
