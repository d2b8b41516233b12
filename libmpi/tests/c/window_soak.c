/* A timer ends one rank anywhere in random epochs on a random kind of window. The argument is the
 * seed. The others' calls may then fail, but none may hang, and an epoch that succeeds is right. */
#include "windows.h"
#include <signal.h>
#include <unistd.h>

enum { ROUNDS = 60, MOST = INTS / 4, TICKETS = 0, LOCKED = 1, FENCED = MOST, POSTED = 2 * MOST };
static int ours[MOST], fetched[MOST];
static unsigned seed;

static int draw(int limit) { return rand_r(&seed) / 256 % limit; }

static void die(int signal) { _exit(0); }

static int put(int target, int index, int count, int first) {
    for (int i = 0; i < count; i++) ours[i] = first + i;
    return MPI_Put(ours, count, MPI_INT, target, at(target, index), count, MPI_INT, window);
}

static void fence(int round, int count) {
    int code = MPI_Win_fence(0, window);
    if (!code) code = put(above, FENCED, count, round);
    code |= MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(code || are_numbers(memory + FENCED, count, round));
}

static void post(int round, int count) {
    int code = MPI_Win_post(group_of(below), 0, window);
    if (!MPI_Win_start(group_of(above), 0, window)) put(above, POSTED, count, round);
    MPI_Win_complete(window);
    code |= MPI_Win_wait(window);
    CHECK(code || are_numbers(memory + POSTED, count, round));
}

/* A writer changes two numbers in two steps, and nobody may see them between. */
static void lock(int round, int target) {
    int writes = (rank + round) % 2;
    if (MPI_Win_lock(writes ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window)) return;
    int code = MPI_Get(fetched, 2, MPI_INT, target, at(target, LOCKED), 2, MPI_INT, window);
    code |= MPI_Win_flush(target, window);
    for (int i = 0; i < 2 && writes && !code; i++) code |= put(target, LOCKED + i, 1, round), code |= MPI_Win_flush(target, window);
    code |= MPI_Win_unlock(target, window);
    CHECK(code || fetched[0] == fetched[1]);
}

static void take_tickets(int target) {
    int one = 1, code = MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    for (int i = 0; i < 8; i++) code |= MPI_Fetch_and_op(&one, &fetched[i], MPI_INT, target, at(target, TICKETS), MPI_SUM, window);
    code |= MPI_Win_unlock_all(window);
    for (int i = 1; i < 8 && !code; i++) CHECK(fetched[i] > fetched[i - 1]);
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    running = argv[1], seed = atoi(argv[1]), kind = draw(KINDS);
    int victim = draw(ranks), last = draw(ROUNDS - 10), delay = 1 + draw(1000);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    open_window();
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    /* A rank may fail in a call that the victim has already left, so they all say when they are out. */
    MPI_Gather(&rank, 1, MPI_INT, fetched, 1, MPI_INT, victim, WORLD), signal(SIGALRM, die);
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == victim && round == last) ualarm(delay, 0);
        int way = draw(4), count = 1 << draw(16), target = draw(ranks);
        if (way == 0) fence(round, count);
        if (way == 1) post(round, count);
        if (way == 2) lock(round, target);
        if (way == 3) take_tickets(target);
    }
    if (rank == victim) die(0);
    CHECK(MPI_Win_free(&window) != MPI_SUCCESS);
    /* A rank that left now would free one that waits for it in vain. */
    for (int other = 0; other < ranks; other++)
        if (other != victim) MPI_Sendrecv(NULL, 0, MPI_INT, other, 0, NULL, 0, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
    puts("survived"), fflush(stdout);
    _exit(0);
}
