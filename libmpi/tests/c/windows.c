/* One-sided calls on each kind of window. The argument "computing" adds a target that makes no call,
 * and "nodes" leaves out shared windows. */
#define _GNU_SOURCE
#include "windows.h"
#include <pthread.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

static void barrier(void) { MPI_Win_sync(window), MPI_Barrier(WORLD), MPI_Win_sync(window); }

static void fences(void) {
    int *sent = numbers(INTS, rank), *back = numbers(INTS, 0);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    for (int count = 1; count < INTS; count = 7 * count + 3) {
        MPI_Put(sent, count, MPI_INT, above, at(above, 0), count, MPI_INT, window);
        MPI_Put(sent, count, MPI_INT, MPI_PROC_NULL, 0, count, MPI_INT, window);
        MPI_Win_fence(0, window);
        CHECK(are_numbers(memory, count, below) && !memory[count]);
        MPI_Get(back, count, MPI_INT, above, at(above, 0), count, MPI_INT, window);
        MPI_Win_fence(0, window);
        CHECK(are_numbers(back, count, rank) && back[count] == count);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    free(sent), free(back);
}

static void posts(void) {
    MPI_Group origin = group_of(below), target = group_of(above);
    for (int round = 1, is_over; round < 12; round++) {
        int *sent = numbers(round * 500, round + rank), back = -1;
        memory[INTS - 1] = round;
        MPI_Win_post(origin, 0, window);
        MPI_Win_start(target, 0, window);
        MPI_Put(sent, round * 500, MPI_INT, above, at(above, 0), round * 500, MPI_INT, window);
        if (round % 3) MPI_Get(&back, 1, MPI_INT, above, at(above, INTS - 1), 1, MPI_INT, window);
        MPI_Win_complete(window);
        free(memset(sent, 0, round * 500 * sizeof(int)));
        EQUAL(back, round % 3 ? round : -1);
        if (round % 2) MPI_Win_wait(window);
        else for (is_over = 0; !is_over;) MPI_Win_test(window, &is_over);
        CHECK(are_numbers(memory, round * 500, round + below));
    }
}

/* A datatype of `count` numbers, and where each of them lies. */
static MPI_Datatype shape(int count, int *places) {
    MPI_Datatype type;
    int way = random_below(4), block = 1 << random_below(4), gap = 1 + random_below(3), next = 0;
    for (int i = 0; i < count; i++)
        places[i] = way == 0   ? i
                    : way == 1 ? i / block * (block + gap) + i % block
                    : way == 2 ? (next += 1 + random_below(3))
                               : count - 1 - i;
    if (way == 1) MPI_Type_vector(count / block, block, block + gap, MPI_INT, &type);
    else MPI_Type_create_indexed_block(count, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void datatypes(void) {
    static int places[3][INTS / 4], expected[INTS], ours[INTS], back[INTS];
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, above, 0, window);
    memset(expected, 0, sizeof expected);
    for (int round = 0; round < 16; round++) {
        int count = 8 << random_below(12), *from = places[0], *to = places[1], *into = places[2];
        MPI_Datatype types[] = {shape(count, from), shape(count, to), shape(count, into)};
        for (int i = 0; i < count; i++) ours[from[i]] = i + round;
        switch (round % 4) {
        case 0: MPI_Put(ours, 1, types[0], above, at(above, 0), 1, types[1], window); break;
        case 1: MPI_Accumulate(ours, 1, types[0], above, at(above, 0), 1, types[1], MPI_SUM, window); break;
        case 2: MPI_Get(back, 1, types[2], above, at(above, 0), 1, types[1], window); break;
        case 3:
            MPI_Get_accumulate(ours, 1, types[0], back, 1, types[2], above, at(above, 0), 1, types[1], MPI_SUM, window);
        }
        for (int i = 0; i < 3; i++) MPI_Type_free(&types[i]);
        MPI_Win_flush(above, window);
        for (int i = 0; i < count; i++) {
            if (round % 4 >= 2) EQUAL(back[into[i]], expected[to[i]]);
            if (round % 4 != 2) expected[to[i]] = (round % 4 ? expected[to[i]] : 0) + i + round;
        }
    }
    MPI_Get(back, INTS, MPI_INT, above, at(above, 0), INTS, MPI_INT, window);
    MPI_Win_unlock(above, window);
    CHECK(!memcmp(back, expected, sizeof back));
}

/* The padding of a pair is left alone. */
static void pairs(void) {
    enum { PAIRS = 1500 };
    struct pair { short value, padding; int index; } ours[PAIRS], *theirs = (void *)memory;
    for (int i = 0; i < PAIRS; i++) theirs[i] = (struct pair){-1, 7, -1}, ours[i] = (struct pair){(rank + i) % ranks, 9, rank};
    MPI_Win_fence(0, window);
    MPI_Accumulate(ours, PAIRS, MPI_SHORT_INT, 0, at(0, 0), PAIRS, MPI_SHORT_INT, MPI_MAXLOC, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < PAIRS && !rank; i++)
        CHECK(theirs[i].value == ranks - 1 && theirs[i].padding == 7 && (theirs[i].index + i) % ranks == ranks - 1);
}

enum { ROUNDS = 25, WIDE = 3000 };

/* Adds to counters of rank 0 in three ways, and gives the sum of the tickets that it drew. */
static void *count_up(void *sum) {
    int ones[WIDE], ticket, seen = 0, wanted, expected;
    for (int i = 0; i < WIDE; i++) ones[i] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(ones, WIDE, MPI_INT, 0, at(0, 2), WIDE, MPI_INT, MPI_SUM, window);
        MPI_Fetch_and_op(ones, &ticket, MPI_INT, 0, at(0, 0), MPI_SUM, window);
        do {
            wanted = (expected = seen) + 1;
            MPI_Compare_and_swap(&wanted, &expected, &seen, MPI_INT, 0, at(0, 1), window);
            MPI_Win_flush_local(0, window);
        } while (seen != expected);
        *(int *)sum += ticket;
    }
    return NULL;
}

static void atomics(void) {
    int level, sums[2] = {0, 0};
    pthread_t thread;
    MPI_Query_thread(&level);
    int threads = level == MPI_THREAD_MULTIPLE ? 2 : 1, total = threads * ranks * ROUNDS;
    MPI_Win_lock_all(0, window);
    if (threads == 2) pthread_create(&thread, NULL, count_up, &sums[1]);
    count_up(&sums[0]);
    if (threads == 2) pthread_join(thread, NULL);
    MPI_Win_flush_all(window);
    barrier();
    for (int i = 0; i < 2 + WIDE && !rank; i++) EQUAL(memory[i], total);
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, WORLD);
    EQUAL(sums[0] + sums[1], total * (total - 1) / 2);
}

/* Writers keep two numbers equal, in two steps. */
static void locks(void) {
    for (int round = 0, both[2]; round < 20; round++) {
        MPI_Win_lock(round % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Request request;
        MPI_Rget(both, 2, MPI_INT, 0, at(0, 0), 2, MPI_INT, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EQUAL(both[0]++, both[1]++);
        for (int i = 0; i < 2 && round % 2 == 0; i++) {
            MPI_Rput(&both[i], 1, MPI_INT, 0, at(0, i), 1, MPI_INT, window, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (i == 0) MPI_Win_flush(0, window);
        }
        MPI_Win_unlock(0, window);
    }
    MPI_Win_lock_all(0, window), MPI_Win_unlock_all(window);
    barrier();
    if (!rank) EQUAL(memory[0], 10 * ranks);
}

/* All ranks lock in one order, and use their targets in two. */
static void ordered_locks(void) {
    if (ranks < 2) return;
    int first = rank % 2, count;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, ranks - 1, 0, window);
    for (int i = 0; i < 2; i++) {
        int target = (first ^ i) * (ranks - 1);
        MPI_Get(&count, 1, MPI_INT, target, at(target, 0), 1, MPI_INT, window);
        MPI_Win_flush(target, window);
        usleep(2000), count++;
        MPI_Put(&count, 1, MPI_INT, target, at(target, 0), 1, MPI_INT, window);
        MPI_Win_flush(target, window);
    }
    MPI_Win_unlock(ranks - 1, window), MPI_Win_unlock(0, window);
    barrier();
    if (rank == 0 || rank == ranks - 1) EQUAL(memory[0], ranks);
}

/* A member or an attachment of no bytes is as if it were not there. */
static void empty_parts(void) {
    int one = 1;
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){0, 1}, (MPI_Aint[]){8, 0}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < 2 && kind == DYNAMIC; i++) MPI_Win_attach(window, memory + i, 0), MPI_Win_detach(window, memory + i);
    MPI_Win_fence(0, window);
    MPI_Accumulate(&one, 1, MPI_INT, above, at(above, 0), 1, type, MPI_SUM, window);
    MPI_Accumulate(&one, 0, MPI_BYTE, above, at(above, 0), 0, MPI_BYTE, MPI_SUM, window);
    MPI_Win_fence(0, window);
    EQUAL(memory[0], 1);
    MPI_Type_free(&type);
}

static void alignments(int is_one_node) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    for (int way = 0, unit; way < (is_one_node ? 3 : 1); way++) {
        char *own, *theirs;
        MPI_Aint size;
        if (way == 2) MPI_Info_set(info, "alloc_shared_noncontig", "true");
        (way ? MPI_Win_allocate_shared : MPI_Win_allocate)(13, 1, info, WORLD, &own, &window);
        if (way != 1 || !rank) EQUAL((uintptr_t)own % 65536, 0);
        memset(own, rank, 13);
        barrier();
        if (way) MPI_Win_shared_query(window, above, &size, &unit, &theirs), CHECK(theirs[0] == above && theirs[12] == above);
        if (way == 1) CHECK(theirs == own + 13 * (above - rank));
        MPI_Win_free(&window);
    }
}

/* Whether the kernel lets every rank into the next one's memory. */
static int has_cma(void) {
    long ours[2] = {getpid(), (long)ours}, theirs[2], word;
    MPI_Sendrecv(ours, 2, MPI_LONG, below, 0, theirs, 2, MPI_LONG, above, 0, WORLD, MPI_STATUS_IGNORE);
    struct iovec here = {&word, sizeof word}, there = {(void *)theirs[1], sizeof word};
    int has = process_vm_readv(theirs[0], &here, 1, &there, 1, 0) == sizeof word;
    MPI_Allreduce(MPI_IN_PLACE, &has, 1, MPI_INT, MPI_LAND, WORLD);
    return has;
}

/* Rank 0 makes no call until the others have done all their work on its memory. */
static void computing(void) {
    const char *transport = getenv("DEVMPI_TRANSPORT");
    int is_mapped = kind == ALLOC_MEM || kind == ALLOCATE || kind == SHARED;
    if (transport && !strcmp(transport, "verbs") ? kind == DYNAMIC : !is_mapped && !has_cma()) return;
    int share = INTS / 16, *sent = numbers(share, rank), *back = numbers(share, 0), one = 1, sum = 0;
    while (!rank && ((volatile int *)memory)[INTS - 1] < ranks - 1) usleep(100);
    if (rank) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        count_up(&sum);
        MPI_Put(sent, share, MPI_INT, 0, at(0, rank * share), share, MPI_INT, window);
        MPI_Win_flush(0, window);
        MPI_Get(back, share, MPI_INT, 0, at(0, rank * share), share, MPI_INT, window);
        MPI_Accumulate(&one, 1, MPI_INT, 0, at(0, INTS - 1), 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        CHECK(are_numbers(back, share, rank));
    }
    barrier();
    for (int i = 0; i < 2 + WIDE && !rank; i++) EQUAL(memory[i], (ranks - 1) * ROUNDS);
    free(sent), free(back);
}

/* An origin may change its buffer once a call is complete locally, although the target is away. */
static void reuse(void) {
    enum { COUNT = 1500 };
    MPI_Request request;
    MPI_Win_lock_all(0, window);
    barrier();
    if (rank) usleep(20000);
    for (int way = 0; way < 3 && !rank; way++) {
        int *sent = numbers(COUNT, way * COUNT);
        MPI_Aint to = at(above, way * COUNT);
        if (way == 0) MPI_Put(sent, COUNT, MPI_INT, above, to, COUNT, MPI_INT, window);
        if (way == 1) MPI_Accumulate(sent, COUNT, MPI_INT, above, to, COUNT, MPI_INT, MPI_SUM, window);
        if (way == 2) MPI_Rput(sent, COUNT, MPI_INT, above, to, COUNT, MPI_INT, window, &request);
        way == 2 ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MPI_Win_flush_local(above, window);
        memset(sent, 0, COUNT * sizeof(int));
        MPI_Win_flush(above, window);
        free(sent);
    }
    MPI_Win_unlock_all(window);
    barrier();
    CHECK(below || are_numbers(memory, 3 * COUNT, 0));
}

/* Puts with requests do not pile up in memory while their target is away. */
static void backlog(void) {
    struct rusage before, after;
    MPI_Request request;
    getrusage(RUSAGE_SELF, &before);
    if (rank) return (void)usleep(300000);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < 20000; i++) {
        MPI_Rput(memory + INTS / 2, 2048, MPI_INT, above, at(above, 0), 2048, MPI_INT, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(window);
    getrusage(RUSAGE_SELF, &after);
#ifndef __SANITIZE_ADDRESS__ /* It holds freed memory back. */
    CHECK(after.ru_maxrss - before.ru_maxrss < 32 << 10);
#endif
}

static void queries(void) {
    int *value, *theirs, is_set, unit;
    MPI_Aint *size, their_size;
    MPI_Win_get_attr(window, MPI_WIN_BASE, &value, &is_set);
    CHECK(is_set && value == (kind == DYNAMIC ? MPI_BOTTOM : memory));
    MPI_Win_get_attr(window, MPI_WIN_SIZE, &size, &is_set);
    EQUAL(*size, kind == DYNAMIC ? 0 : INTS * sizeof(int));
    if (kind == DYNAMIC) return;
    /* The null rank stands for rank 0, whose memory may not be mapped here. */
    MPI_Win_shared_query(window, MPI_PROC_NULL, &their_size, &unit, &theirs);
    CHECK((theirs == memory) == !rank);
    if (kind != SHARED) return;
    MPI_Win_shared_query(window, above, &their_size, &unit, &theirs);
    CHECK(their_size == *size && unit == 1 && theirs == memory + (above - rank) * INTS);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, above, 0, window);
    theirs[5] = rank + 1;
    MPI_Win_unlock(above, window);
    barrier();
    EQUAL(memory[5], below + 1);
}

static void errors(void) {
    int two[2] = {1, 2}, code;
    double real = 0;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    FAILS(MPI_Put(two, 1, MPI_INT, above, at(above, 0), 1, MPI_INT, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock(above, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_flush(above, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_complete(window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_wait(window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock(0, above, 0, window), MPI_ERR_LOCKTYPE);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, ranks, 0, window), MPI_ERR_RANK);
    FAILS(MPI_Win_fence(MPI_MODE_NOCHECK, window), MPI_ERR_ASSERT);
    FAILS(MPI_Win_attach(window, memory + 1, 4), kind == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR);
    MPI_Win_lock(MPI_LOCK_SHARED, above, 0, window);
    FAILS(MPI_Win_lock_all(0, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_fence(0, window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_free(&window), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Get(two, 1, MPI_INT, ranks, 0, 1, MPI_INT, window), MPI_ERR_RANK);
    FAILS(MPI_Put(two, 2, MPI_INT, above, at(above, 0), 1, MPI_INT, window), MPI_ERR_TRUNCATE);
    FAILS(MPI_Accumulate(&real, 1, MPI_DOUBLE, above, at(above, 0), 1, MPI_DOUBLE, MPI_BOR, window), MPI_ERR_OP);
    FAILS(MPI_Accumulate(&real, 1, MPI_DOUBLE, above, at(above, 0), 2, MPI_INT, MPI_SUM, window), MPI_ERR_TYPE);
    FAILS(MPI_Accumulate(two, 1, MPI_INT, above, at(above, 0), 1, MPI_INT, MPI_NO_OP, window), MPI_ERR_OP);
    code = MPI_Put(two, 2, MPI_INT, above, at(above, INTS - 1), 2, MPI_INT, window);
    FAILS(code ? code : MPI_Win_flush(above, window), MPI_ERR_RMA_RANGE);
    if (kind == DYNAMIC && ranks > 1) {
        /* Each request reports its own failure, and so does the flush. */
        MPI_Request requests[2];
        for (int i = 0; i < 2; i++) MPI_Rget(two + i, 1, MPI_INT, above, at(above, INTS), 1, MPI_INT, window, requests + i);
        for (int i = 0; i < 2; i++) FAILS(MPI_Wait(requests + i, MPI_STATUS_IGNORE), MPI_ERR_RMA_RANGE);
        FAILS(MPI_Win_flush(above, window), MPI_ERR_RMA_RANGE);
    }
    FAILS(MPI_Win_unlock(above, window), MPI_SUCCESS);
    barrier();
    EQUAL(memory[0] | memory[INTS - 1], 0);
}

#define ON_EACH_KIND(test) \
    for (kind = 0; kind < KINDS; kind++) \
        if (kind != SHARED || is_one_node) running = #test, open_window(), test(), close_window()

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int is_one_node = strcmp(mode, "nodes");
    start(strcmp(mode, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    if (!strcmp(mode, "computing")) ON_EACH_KIND(computing);
    ON_EACH_KIND(atomics);
    if (!*mode || !is_one_node) {
        ON_EACH_KIND(fences);
        ON_EACH_KIND(posts);
        ON_EACH_KIND(datatypes);
        ON_EACH_KIND(pairs);
        ON_EACH_KIND(locks);
        ON_EACH_KIND(ordered_locks);
        ON_EACH_KIND(reuse);
        ON_EACH_KIND(empty_parts);
        ON_EACH_KIND(queries);
        ON_EACH_KIND(errors);
        running = "alignments", alignments(is_one_node);
        kind = MALLOC, running = "backlog", open_window(), backlog(), close_window();
    }
    return MPI_Finalize();
}
