/* Every collective, blocking and not, in place and not, short and long. */
#include "check.h"
#include <complex.h>
#include <stdbool.h>
#include <unistd.h>

static int immediate, in_place, count, root;
static MPI_Request request;

#define DO(Name, name, ...)                                                                        \
    (immediate                                                                                     \
         ? (MPI_I##name(__VA_ARGS__, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE))      \
         : MPI_##Name(__VA_ARGS__, WORLD))

/* Which ranks' buffers come from MPI_Alloc_mem. They are freed after each way of running a test. */
static enum { NO_RANK, ALL_RANKS, ODD_RANKS, MEMORIES } memory;
static void *blocks[32];
static int taken;

static int is_allocated(void) { return memory == ALL_RANKS || (memory == ODD_RANKS && rank % 2); }

static void *zeros(size_t bytes) {
    CHECK(taken < LENGTH(blocks));
    if (is_allocated()) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &blocks[taken]);
    else blocks[taken] = malloc(bytes);
    return memset(blocks[taken++], 0, bytes);
}

static void free_all(void) {
    while (taken) is_allocated() ? (void)MPI_Free_mem(blocks[--taken]) : free(blocks[--taken]);
}

static int *numbers_in_memory(int count, int first) {
    int *array = zeros((count + 1) * sizeof *array);
    for (int i = 0; i <= count; i++) array[i] = first + i;
    return array;
}
#define numbers numbers_in_memory

/* The counts lie between the lengths at which algorithms change. Each appears with both kinds of
 * call, and both in place and not. The long ones appear with each kind of memory. */
static void in_every_way(void (*test)(void)) {
    static const int COUNTS[] = {3, 701, 1501, 3001, 24007, 24007, 24007, 150001};
    free_all();
    for (int way = 0; way < 2 * (LENGTH(COUNTS) - (ranks > 4)); way++) {
        count = COUNTS[way / 2];
        immediate = way % 2, in_place = (way + way / 2) % 2;
        root = (way + 1) % ranks, memory = (way / 2 + 2) % MEMORIES;
        test();
        free_all();
    }
    memory = NO_RANK;
}
#define RUN_ALL(test) (running = #test, in_every_way(test), rank || puts("passed " #test))

static void *or_in_place(int allowed, void *buffer) {
    return in_place && allowed ? MPI_IN_PLACE : buffer;
}

static void broadcast_reaches_every_rank(void) {
    int *data = numbers(count, rank);
    DO(Bcast, bcast, data, count, MPI_INT, root);
    CHECK(are_numbers(data, count, root) && data[count] == rank + count);
}

/* Blocks in falling order with gaps, one of them empty, or else even ones. */
static int counts[64], at[64];
static int *lay_out(int varied) {
    for (int r = 0; r < ranks; r++) {
        counts[r] = !varied ? count : r == 1 ? 0 : count - r % 2;
        at[r] = varied ? (ranks - 1 - r) * (count + 1) : r * count;
    }
    int *all = numbers(ranks * (count + 1), -(1 << 30));
    for (int i = 0; in_place && i < counts[rank]; i++) all[at[rank] + i] = 100 * rank + i;
    return all;
}

static void check_blocks(int *all) {
    for (int r = 0; r < ranks; r++) CHECK(are_numbers(all + at[r], counts[r], 100 * r));
}

static void scatter_undoes_gather(void) {
    for (int varied = 0; varied < 2; varied++) {
        int *all = lay_out(varied), *mine = numbers(count, 100 * rank), own = counts[rank];
        void *part = or_in_place(rank == root, mine);
        if (varied)
            DO(Gatherv, gatherv, part, own, MPI_INT, all, counts, at, MPI_INT, root);
        else
            DO(Gather, gather, part, own, MPI_INT, all, count, MPI_INT, root);
        if (rank == root) check_blocks(all);
        if (part == mine) memset(mine, 0, count * sizeof(int));
        if (varied)
            DO(Scatterv, scatterv, all, counts, at, MPI_INT, part, own, MPI_INT, root);
        else
            DO(Scatter, scatter, all, count, MPI_INT, part, own, MPI_INT, root);
        CHECK(are_numbers(mine, own, 100 * rank));
    }
}

static void allgather_gives_everyone_every_block(void) {
    for (int varied = 0; varied < 2; varied++) {
        int *all = lay_out(varied);
        void *part = or_in_place(1, numbers(count, 100 * rank));
        if (varied)
            DO(Allgatherv, allgatherv, part, counts[rank], MPI_INT, all, counts, at, MPI_INT);
        else
            DO(Allgather, allgather, part, count, MPI_INT, all, count, MPI_INT);
        check_blocks(all);
    }
}

static void alltoall_transposes(void) {
    for (int form = 0; form < 3; form++) {
        int *in = lay_out(form), *out = in_place ? in : lay_out(form), bytes[64];
        MPI_Datatype types[64];
        for (int r = 0; r < ranks; r++) {
            counts[r] = form ? count - (rank + r) % 3 : count;
            bytes[r] = at[r] * sizeof(int), types[r] = r + rank == 1 ? MPI_UNSIGNED : MPI_INT;
            for (int i = 0; i < counts[r]; i++) out[at[r] + i] = 100 * rank + r + i;
        }
        void *from = or_in_place(1, out);
        if (form == 0) DO(Alltoall, alltoall, from, count, MPI_INT, in, count, MPI_INT);
        if (form == 1) DO(Alltoallv, alltoallv, from, counts, at, MPI_INT, in, counts, at, MPI_INT);
        if (form == 2)
            DO(Alltoallw, alltoallw, from, counts, bytes, types, in, counts, bytes, types);
        for (int r = 0; r < ranks; r++) CHECK(are_numbers(in + at[r], counts[r], 100 * r + rank));
    }
}

/* Appends the digits of one number to those of another, which does not commute. */
static unsigned append(unsigned left, unsigned right) {
    for (unsigned rest = right; rest; rest >>= 2) left <<= 2;
    return left | right;
}

static int commutes;

static unsigned combine(unsigned left, unsigned right) {
    return commutes ? left + right : append(left, right);
}

/* It goes by the datatype's extent, so it also shows that a function may call MPI. */
static void combine_all(void *left, void *right, int *length, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(*type, &lower, &extent);
    for (MPI_Aint i = 0, step = extent / sizeof(int); i < *length * step; i += step)
        ((unsigned *)right)[i] = combine(((unsigned *)left)[i], ((unsigned *)right)[i]);
}

static MPI_Op op;
static MPI_Datatype type;
static int step;
static unsigned *input, *output;

static unsigned digit(int r, int i) { return 1 + (r * r + i) % 3; }

/* Makes new arrays, and gives the argument for the input. */
static void *prepare(int length, int may_stay) {
    free_all();
    input = zeros((length * step + 1) * sizeof(int)), output = zeros((length * step + 1) * sizeof(int));
    for (int i = 0; i < length; i++)
        (in_place && may_stay ? output : input)[i * step] = digit(rank, i);
    return or_in_place(may_stay, input);
}

static void expect(int first, int length, int lower_ranks) {
    for (int i = 0; i < length; i++) {
        unsigned expected = 0;
        for (int r = 0; r < lower_ranks; r++) expected = combine(expected, digit(r, first + i));
        EQUAL(output[i * step], expected);
        if (step > 1) EQUAL(output[i * step + 1], 0);
    }
}

static void reductions_combine_in_rank_order(void) {
    void *from = prepare(count, rank == root);
    DO(Reduce, reduce, from, output, count, type, op, root);
    if (rank == root) expect(0, count, ranks);
    from = prepare(count, 1);
    DO(Allreduce, allreduce, from, output, count, type, op);
    expect(0, count, ranks);
    from = prepare(count, 1);
    DO(Scan, scan, from, output, count, type, op);
    expect(0, count, rank + 1);
    from = prepare(count, 1);
    DO(Exscan, exscan, from, output, count, type, op);
    if (rank) expect(0, count, rank);
    from = prepare(count * ranks, 1);
    DO(Reduce_scatter_block, reduce_scatter_block, from, output, count, type, op);
    expect(rank * count, count, ranks);
    int total = 0;
    for (int r = 0; r < ranks; r++) at[r] = total, total += counts[r] = count - r % 3;
    from = prepare(total, 1);
    DO(Reduce_scatter, reduce_scatter, from, output, counts, type, op);
    expect(at[rank], counts[rank], ranks);
}

#define LOCAL(T, type, op, formula)                                                                \
    do {                                                                                           \
        T left[41], right[41];                                                                     \
        for (int i = 0; i < 41; i++) left[i] = LEFT, right[i] = RIGHT;                             \
        MPI_Reduce_local(left, right, 41, type, op);                                               \
        for (int i = 0; i < 41; i++) {                                                             \
            T a = LEFT, b = RIGHT;                                                                 \
            equal(right[i] == (T)(formula), 1, #op " of " #type, __LINE__);                        \
        }                                                                                          \
    } while (0)
#define FIELD(T, type)                                                                             \
    LOCAL(T, type, MPI_SUM, a + b);                                                                \
    LOCAL(T, type, MPI_PROD, a *b)
#define REAL(T, type)                                                                              \
    FIELD(T, type);                                                                                \
    LOCAL(T, type, MPI_MAX, a > b ? a : b);                                                        \
    LOCAL(T, type, MPI_MIN, a < b ? a : b)
#define LOGICAL(T, type)                                                                           \
    LOCAL(T, type, MPI_LAND, a &&b);                                                               \
    LOCAL(T, type, MPI_LOR, a || b);                                                               \
    LOCAL(T, type, MPI_LXOR, !a != !b)
#define BITS(T, type)                                                                              \
    LOCAL(T, type, MPI_BAND, a &b);                                                                \
    LOCAL(T, type, MPI_BOR, a | b);                                                                \
    LOCAL(T, type, MPI_BXOR, a ^ b)
#define INTEGER(T, type)                                                                           \
    REAL(T, type);                                                                                 \
    LOGICAL(T, type);                                                                              \
    BITS(T, type)

static void every_predefined_operation_computes_as_c_does(void) {
#define LEFT (i % 5)
#define RIGHT (i * 3 % 11)
    BITS(unsigned char, MPI_BYTE);
    LOGICAL(bool, MPI_C_BOOL);
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(unsigned long, MPI_UNSIGNED_LONG);
    INTEGER(uint64_t, MPI_UINT64_T);
#undef LEFT
#define LEFT (i % 5 - 2)
    INTEGER(signed char, MPI_SIGNED_CHAR);
    INTEGER(short, MPI_SHORT);
    INTEGER(int, MPI_INT);
    INTEGER(long, MPI_LONG);
    INTEGER(long long, MPI_LONG_LONG);
#undef LEFT
#define LEFT (i / 3.0L - 5)
    REAL(float, MPI_FLOAT);
    REAL(double, MPI_DOUBLE);
    REAL(long double, MPI_LONG_DOUBLE);
#undef LEFT
#undef RIGHT
#define LEFT (i + 0.5 * I)
#define RIGHT (2 - i * I)
    FIELD(float complex, MPI_C_FLOAT_COMPLEX);
    FIELD(double complex, MPI_C_DOUBLE_COMPLEX);
    FIELD(long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
}

#define LOCATE(T, type)                                                                            \
    do {                                                                                           \
        struct {                                                                                   \
            T value;                                                                               \
            int index;                                                                             \
        } mine[2] = {{rank / 2, rank}, {7, rank}}, best[2];                                        \
        MPI_Allreduce(mine, best, 2, type, MPI_MAXLOC, WORLD);                                     \
        CHECK(best[0].value == (ranks - 1) / 2 && best[0].index == (ranks - 1) / 2 * 2);           \
        CHECK(best[1].value == 7 && best[1].index == 0);                                           \
        mine[0].value = -1;                                                                        \
        MPI_Reduce_local(mine, best, 1, type, MPI_MINLOC);                                         \
        CHECK(best[0].value == -1 && best[0].index == rank);                                       \
    } while (0)

static void a_tie_goes_to_the_lowest_location(void) {
    LOCATE(short, MPI_SHORT_INT);
    LOCATE(int, MPI_2INT);
    LOCATE(long, MPI_LONG_INT);
    LOCATE(float, MPI_FLOAT_INT);
    LOCATE(double, MPI_DOUBLE_INT);
    LOCATE(long double, MPI_LONG_DOUBLE_INT);
}

static void locating_leaves_the_holes_of_a_pair_alone(void) {
    struct {
        long double value;
        int index, hole;
    } mine[40], best[40];
    for (int i = 0; i < 40; i++) {
        mine[i].value = mine[i].index = 2, mine[i].hole = 5;
        best[i].value = best[i].index = 1, best[i].hole = 7;
    }
    MPI_Reduce_local(mine, best, 40, MPI_LONG_DOUBLE_INT, MPI_MAXLOC);
    for (int i = 0; i < 40; i++) CHECK(best[i].index == 2 && best[i].hole == 7);
}

static void an_operation_gets_its_datatype_even_if_that_was_freed(void) {
    MPI_Datatype other;
    in_place = 0;
    prepare(2, 1);
    MPI_Iallreduce(input, output, 2, type, op, WORLD, &request);
    MPI_Type_free(&type);
    MPI_Type_contiguous(1, MPI_UNSIGNED, &other);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(0, 2, ranks);
    MPI_Type_free(&other);
}

static void a_floating_point_sum_has_the_same_bits_everywhere_and_always(void) {
    double *terms = zeros(3 * count * sizeof *terms), *sum = terms + count, *again = sum + count;
    srand(rank + 1);
    for (int i = 0; i < count; i++)
        sum[i] = terms[i] = (rand() - RAND_MAX / 2) / (1.0 + rand() % 1000);
    DO(Allreduce, allreduce, or_in_place(1, terms), sum, count, MPI_DOUBLE, MPI_SUM);
    memcpy(again, terms, count * sizeof *terms);
    DO(Allreduce, allreduce, or_in_place(1, terms), again, count, MPI_DOUBLE, MPI_SUM);
    MPI_Bcast(again, count, MPI_DOUBLE, ranks - 1, WORLD);
    CHECK(!memcmp(sum, again, count * sizeof *sum));
}

/* A new communicator starts with messages, and later has shared memory. */
static void a_sum_does_not_depend_on_the_memory_or_on_the_age_of_the_communicator(void) {
    enum { CALLS = 4 };
    int share = count / ranks;
    size_t bytes = count * sizeof(double);
    double *first = NULL;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    free_all();
    for (int round = 0; round < 2 + MEMORIES; round++, free_all()) {
        memory = round % MEMORIES;
        double *terms = zeros(bytes), *sums = zeros(CALLS * bytes);
        srand(rank + 1);
        for (int i = 0; i < count; i++) terms[i] = (rand() - RAND_MAX / 2) / (1.0 + rand() % 1000);
        MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, comm);
        MPI_Reduce(terms, sums + count, count, MPI_DOUBLE, MPI_SUM, root, comm);
        MPI_Reduce_scatter_block(terms, sums + 2 * count, share, MPI_DOUBLE, MPI_SUM, comm);
        MPI_Scan(terms, sums + 3 * count, count, MPI_DOUBLE, MPI_SUM, comm);
        if (!first) first = memcpy(malloc(CALLS * bytes), sums, CALLS * bytes);
        CHECK(!memcmp(first, sums, CALLS * bytes));
    }
    free(first);
    MPI_Comm_free(&comm);
}

/* Roots run far ahead of a rank that naps, and it sleeps while it waits for them. */
static void a_long_series_keeps_its_order(void) {
    enum { ROUNDS = 600, MOST = 3000 };
    int *data = numbers(MOST, 0), *all = numbers(ranks * MOST, 0);
    for (int round = 0; round < ROUNDS; round++) {
        int root = round / 200 % ranks, count = round % 200 < 150 ? 1 : 1 + random_below(MOST);
        if (round % 50 == 0 && rank == round / 50 % ranks) usleep(3000);
        for (int i = 0; i < count; i++) data[i] = round + rank + i;
        if (round < ROUNDS / 2) {
            MPI_Bcast(data, count, MPI_INT, root, WORLD);
            CHECK(are_numbers(data, count, round + root));
            continue;
        }
        MPI_Gather(data, count, MPI_INT, all, count, MPI_INT, root, WORLD);
        for (int r = 0; rank == root && r < ranks; r++)
            CHECK(are_numbers(all + r * count, count, round + r));
    }
    free_all();
}

/* The ranks start them in opposite orders, and there are more than have shared memory. */
static void many_communicators_work_at_once(void) {
    enum { COMMS = 70 };
    MPI_Comm comms[COMMS];
    MPI_Request requests[COMMS];
    int sums[COMMS];
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int round = 0; round < 10; round++) {
        for (int next = 0; next < COMMS; next++) {
            int i = rank % 2 ? next : COMMS - 1 - next;
            sums[i] = i + round;
            MPI_Iallreduce(MPI_IN_PLACE, &sums[i], 1, MPI_INT, MPI_SUM, comms[i], &requests[i]);
        }
        MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < COMMS; i++) EQUAL(sums[i], ranks * (i + round));
    }
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
}

static void collectives_overlap_each_other_and_a_blocking_receive(void) {
    int sum, *data = numbers(30000, rank);
    MPI_Request requests[3];
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    MPI_Ibcast(data, 30000, MPI_INT, ranks - 1, WORLD, &requests[1]);
    MPI_Ibarrier(WORLD, &requests[2]);
    /* Rank 0 leaves its receive only if the collectives go on while it is there. */
    if (rank == 0 && ranks > 1)
        MPI_Recv(NULL, 0, MPI_INT, 1, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    for (int i = 3; i--;) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    CHECK(sum == ranks * (ranks - 1) / 2 && are_numbers(data, 30000, ranks - 1));
}

static void nobody_leaves_a_barrier_before_everyone_has_come(void) {
    int done;
    if (rank > 0) {
        MPI_Ibarrier(WORLD, &request);
        for (int i = 0; i < 100; i++) MPI_Test(&request, &done, MPI_STATUS_IGNORE), CHECK(!done);
    }
    MPI_Request barrier = request;
    if (rank > 0) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    for (int r = 1; rank == 0 && r < ranks; r++)
        MPI_Recv(NULL, 0, MPI_INT, r, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Ibarrier(WORLD, &barrier);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    RUN_ALL(broadcast_reaches_every_rank);
    RUN_ALL(scatter_undoes_gather);
    RUN_ALL(allgather_gives_everyone_every_block);
    RUN_ALL(alltoall_transposes);
    op = MPI_SUM, type = MPI_UNSIGNED, step = 1, commutes = 1;
    RUN_ALL(reductions_combine_in_rank_order);
    /* The same on a datatype with holes, with our own operation and one that does not commute. */
    step = 3;
    MPI_Type_vector(2, 1, 2, MPI_UNSIGNED, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(combine_all, commutes, &op);
    RUN_ALL(reductions_combine_in_rank_order);
    MPI_Op_free(&op);
    MPI_Op_create(combine_all, commutes = 0, &op);
    RUN_ALL(reductions_combine_in_rank_order);
    RUN(an_operation_gets_its_datatype_even_if_that_was_freed);
    MPI_Op_free(&op);
    RUN(every_predefined_operation_computes_as_c_does);
    RUN(a_tie_goes_to_the_lowest_location);
    RUN(locating_leaves_the_holes_of_a_pair_alone);
    RUN_ALL(a_floating_point_sum_has_the_same_bits_everywhere_and_always);
    RUN_ALL(a_sum_does_not_depend_on_the_memory_or_on_the_age_of_the_communicator);
    RUN(a_long_series_keeps_its_order);
    RUN(many_communicators_work_at_once);
    RUN(collectives_overlap_each_other_and_a_blocking_receive);
    RUN(nobody_leaves_a_barrier_before_everyone_has_come);
    return MPI_Finalize();
}
