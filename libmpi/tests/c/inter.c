/* Inter-communicators. With the argument "lost" and a rank, that rank dies. */
#include "forms.h"
#include <unistd.h>

#define MOST 64

/* The world's ranks below `cut` are on side 0. Side 1 has its ranks in the reverse order. */
static int cut, side, me, locals, remotes, count;
static MPI_Comm local, inter;

static int size_of(int of) { return of ? ranks - cut : cut; }
static int world_rank(int of, int member) { return of ? ranks - 1 - member : member; }
static int remote(int member) { return world_rank(!side, member); }

static void expect_members(MPI_Group group, int size, const int *expected) {
    MPI_Group world;
    int actual, found;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(group, &actual);
    EQUAL(actual, size);
    for (int i = 0; i < size; i++) {
        MPI_Group_translate_ranks(group, 1, &i, world, &found);
        EQUAL(found, expected[i]);
    }
    MPI_Group_free(&world);
    MPI_Group_free(&group);
}

/* Checks that `comm` joins the world's ranks `ours` and `theirs`, and carries data. Frees it. */
static void expect_inter(MPI_Comm comm, int our_size, const int *ours, int size, const int *theirs) {
    MPI_Group group;
    int value, heard[MOST];
    MPI_Comm_test_inter(comm, &value);
    EQUAL(value, 1);
    MPI_Comm_size(comm, &value);
    EQUAL(value, our_size);
    MPI_Comm_rank(comm, &value);
    EQUAL(ours[value], rank);
    MPI_Comm_remote_size(comm, &value);
    EQUAL(value, size);
    MPI_Comm_group(comm, &group);
    expect_members(group, our_size, ours);
    MPI_Comm_remote_group(comm, &group);
    expect_members(group, size, theirs);
    MPI_Allgather(&rank, 1, MPI_INT, heard, 1, MPI_INT, comm);
    CHECK(!memcmp(heard, theirs, size * sizeof *heard));
    MPI_Comm_disconnect(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

static void expect_both_sides(MPI_Comm comm) {
    int ours[MOST], theirs[MOST], likeness;
    for (int i = 0; i < ranks; i++) ours[i] = world_rank(side, i), theirs[i] = remote(i);
    MPI_Comm_compare(comm, inter, &likeness);
    EQUAL(likeness, MPI_CONGRUENT);
    expect_inter(comm, locals, ours, remotes, theirs);
}

static void connect_sides(void) {
    side = rank >= cut, locals = size_of(side), remotes = size_of(!side);
    MPI_Comm_split(WORLD, side, side ? -rank : rank, &local);
    MPI_Comm_rank(local, &me);
    /* The leaders are the last ranks, and only they have a say in the peer communicator. */
    int leads = me == locals - 1;
    MPI_Intercomm_create(local, locals - 1, leads ? WORLD : MPI_COMM_NULL,
                         leads ? remote(remotes - 1) : -5, 7, &inter);
}

static void copies(void) {
    MPI_Comm first, second;
    MPI_Group ours, theirs;
    MPI_Request requests[2];
    int key, found, *value;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(inter, key, &cut);
    MPI_Comm_dup(inter, &first);
    MPI_Comm_get_attr(first, key, &value, &found);
    CHECK(found && value == &cut);
    MPI_Comm_free_keyval(&key);
    expect_both_sides(first);

    MPI_Comm_idup(inter, &first, &requests[0]);
    MPI_Comm_idup_with_info(inter, MPI_INFO_NULL, &second, &requests[1]);
    MPI_Barrier(inter);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    expect_both_sides(second);
    expect_both_sides(first);

    MPI_Comm_group(inter, &ours);
    MPI_Comm_remote_group(inter, &theirs);
    MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, "both", MPI_INFO_NULL, MPI_ERRORS_RETURN, &first);
    expect_both_sides(first);
    MPI_Group_free(&ours);
    MPI_Group_free(&theirs);
}

static void comparisons(void) {
    MPI_Comm other;
    int likeness;
    MPI_Comm_compare(inter, inter, &likeness);
    EQUAL(likeness, MPI_IDENT);
    MPI_Comm_compare(inter, local, &likeness);
    EQUAL(likeness, MPI_UNEQUAL);
    MPI_Comm_split(inter, 0, side ? -me : me, &other);
    MPI_Comm_compare(inter, other, &likeness);
    EQUAL(likeness, size_of(1) > 1 ? MPI_SIMILAR : MPI_CONGRUENT);
    MPI_Comm_free(&other);
}

static void parts(void) {
    MPI_Comm part;
    MPI_Group all, last;
    int members[2][MOST], sizes[2] = {0}, chosen = locals - 1;
    /* By the rank modulo 3, backwards. A colour that one side lacks makes nothing. */
    MPI_Comm_split(inter, me % 3 == 2 ? MPI_UNDEFINED : me % 3, -me, &part);
    for (int of = 0; of < 2; of++)
        for (int i = size_of(of) - 1; i >= 0; i--)
            if (i % 3 == me % 3) members[of][sizes[of]++] = world_rank(of, i);
    if (me % 3 == 2 || !sizes[!side]) CHECK(part == MPI_COMM_NULL);
    else expect_inter(part, sizes[side], members[side], sizes[!side], members[!side]);

    MPI_Comm_group(inter, &all);
    MPI_Group_incl(all, 1, &chosen, &last);
    MPI_Comm_create(inter, last, &part);
    if (me != chosen) CHECK(part == MPI_COMM_NULL);
    else expect_inter(part, 1, &rank, 1, &(int){remote(remotes - 1)});
    MPI_Comm_create(inter, side ? MPI_GROUP_EMPTY : all, &part);
    CHECK(part == MPI_COMM_NULL);
    MPI_Group_free(&all);
    MPI_Group_free(&last);
}

static void merges(void) {
    for (int highs = 0; highs < 4; highs++) {
        MPI_Comm merged;
        int order[MOST], is_inter;
        MPI_Intercomm_merge(inter, highs >> side & 1, &merged);
        MPI_Comm_test_inter(merged, &is_inter);
        EQUAL(is_inter, 0);
        MPI_Allgather(&rank, 1, MPI_INT, order, 1, MPI_INT, merged);
        int first = highs == 1 ? 1 : highs == 2 ? 0 : order[0] != 0, size = size_of(first);
        for (int i = 0; i < ranks; i++)
            EQUAL(order[i], i < size ? world_rank(first, i) : world_rank(!first, i - size));
        MPI_Comm_free(&merged);
    }
}

static void messages(void) {
    MPI_Request requests[MOST];
    MPI_Status status;
    int value, seen[MOST] = {0};
    for (int to = 0; to < remotes; to++) MPI_Issend(&rank, 1, MPI_INT, to, me, inter, &requests[to]);
    for (int i = 0; i < remotes; i++) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, inter, &status);
        MPI_Recv(&value, 1, MPI_INT, i % 2 ? MPI_ANY_SOURCE : status.MPI_SOURCE, MPI_ANY_TAG, inter, &status);
        EQUAL(status.MPI_SOURCE, status.MPI_TAG);
        EQUAL(value, remote(status.MPI_SOURCE));
        EQUAL(seen[status.MPI_SOURCE]++, 0);
    }
    MPI_Waitall(remotes, requests, MPI_STATUSES_IGNORE);
}

/* Sets `to` to its left operand, so it gives the first rank's numbers only if the order is kept. */
static void keep_left(void *from, void *to, int *length, MPI_Datatype *type) {
    memcpy(to, from, *length * sizeof(int));
}

static int remote_sum(void) {
    int sum = 0;
    for (int i = 0; i < remotes; i++) sum += remote(i);
    return sum;
}

/* Rank `r` of the world gives the numbers from `r` up. */
static void expect_sums(const int *sums, int length, int first) {
    for (int i = 0; i < length; i++) EQUAL(sums[i], remote_sum() + (first + i) * remotes);
}

static void rooted(int root_side, int root_rank) {
    int is_root = side == root_side && me == root_rank, is_leaf = side != root_side;
    int root = is_leaf ? root_rank : is_root ? MPI_ROOT : MPI_PROC_NULL;
    int from = world_rank(root_side, root_rank), counts[MOST], at[MOST];
    int *all = numbers(remotes * count, rank), *mine = numbers(count, rank);
    /* What the standard calls insignificant is invalid here. */
    int *whole = is_root ? all : NULL, *part = is_leaf ? mine : NULL;
    MPI_Datatype whole_type = is_root ? MPI_INT : MPI_DATATYPE_NULL;
    MPI_Datatype part_type = is_leaf ? MPI_INT : MPI_DATATYPE_NULL;
    for (int i = 0; i < remotes; i++) counts[i] = count - i % 2, at[i] = (remotes - 1 - i) * count;

    COLLECTIVE(Bcast, Ibcast, mine, count, MPI_INT, root, inter);
    CHECK(are_numbers(mine, count, is_leaf ? from : rank));
    COLLECTIVE(Scatter, Iscatter, whole, count, whole_type, part, count, part_type, root, inter);
    CHECK(are_numbers(mine, count, is_leaf ? from + me * count : rank));
    COLLECTIVE(Scatterv, Iscatterv, whole, counts, at, whole_type, part, count - me % 2, part_type, root, inter);
    CHECK(!is_leaf || are_numbers(mine, count - me % 2, from + (locals - 1 - me) * count));

    for (int i = 0; i < count; i++) mine[i] = rank + i;
    COLLECTIVE(Gather, Igather, part, count, part_type, whole, count, whole_type, root, inter);
    for (int i = 0; is_root && i < remotes; i++) CHECK(are_numbers(all + i * count, count, remote(i)));
    COLLECTIVE(Gatherv, Igatherv, part, count - me % 2, part_type, whole, counts, at, whole_type, root, inter);
    for (int i = 0; is_root && i < remotes; i++) CHECK(are_numbers(all + at[i], counts[i], remote(i)));
    COLLECTIVE(Reduce, Ireduce, part, whole, count, MPI_INT, MPI_SUM, root, inter);
    if (is_root) expect_sums(all, count, 0);
    /* The root sends nothing, so it may name one buffer twice. */
    COLLECTIVE(Reduce, Ireduce, is_root ? all : part, whole, count, MPI_INT, MPI_SUM, root, inter);
    if (is_root) expect_sums(all, count, 0);
    EQUAL(all[remotes * count], rank + remotes * count);
    free(all), free(mine);
}

static void to_all(void) {
    int ours = count + side, theirs = count + !side, counts[MOST], at[MOST], bytes[MOST];
    int in_counts[MOST], in_at[MOST], in_bytes[MOST];
    int *in = numbers(remotes * ours, rank), *out = numbers(remotes * theirs, -1);
    MPI_Datatype types[MOST];
    COLLECTIVE(Barrier, Ibarrier, inter);
    COLLECTIVE(Allgather, Iallgather, in, ours, MPI_INT, out, theirs, MPI_INT, inter);
    for (int i = 0; i < remotes; i++) CHECK(are_numbers(out + i * theirs, theirs, remote(i)));
    COLLECTIVE(Alltoall, Ialltoall, in, ours, MPI_INT, out, theirs, MPI_INT, inter);
    for (int i = 0; i < remotes; i++) CHECK(are_numbers(out + i * theirs, theirs, remote(i) + me * theirs));

    for (int i = 0; i < remotes; i++) {
        counts[i] = theirs - i % 2, at[i] = (remotes - 1 - i) * theirs, bytes[i] = at[i] * sizeof(int);
        in_counts[i] = ours - me % 2, in_at[i] = i * ours, in_bytes[i] = in_at[i] * sizeof(int);
        types[i] = MPI_INT;
    }
    COLLECTIVE(Alltoallv, Ialltoallv, in, in_counts, in_at, MPI_INT, out, counts, at, MPI_INT, inter);
    for (int i = 0; i < remotes; i++) CHECK(are_numbers(out + at[i], counts[i], remote(i) + me * theirs));
    COLLECTIVE(Allgatherv, Iallgatherv, in, ours - me % 2, MPI_INT, out, counts, at, MPI_INT, inter);
    for (int i = 0; i < remotes; i++) CHECK(are_numbers(out + at[i], counts[i], remote(i)));
    COLLECTIVE(Alltoallw, Ialltoallw, in, in_counts, in_bytes, types, out, counts, bytes, types, inter);
    for (int i = 0; i < remotes; i++) CHECK(are_numbers(out + at[i], counts[i], remote(i) + me * theirs));

    /* Data may go one way only. */
    COLLECTIVE(Allgather, Iallgather, in, side, MPI_INT, out, !side, MPI_INT, inter);
    for (int i = 0; !side && i < remotes; i++) EQUAL(out[i], remote(i));
    free(in), free(out);
}

static void reductions(void) {
    int share = (count + 7) / 8 * remotes, total = share * locals, counts[MOST] = {0};
    int *in = numbers(total + count, rank), *out = numbers(total + count, -1);
    MPI_Op left;
    COLLECTIVE(Allreduce, Iallreduce, in, out, count, MPI_INT, MPI_SUM, inter);
    expect_sums(out, count, 0);
    MPI_Op_create(keep_left, 0, &left);
    COLLECTIVE(Allreduce, Iallreduce, in, out, count, MPI_INT, left, inter);
    CHECK(are_numbers(out, count, remote(0)));
    MPI_Op_free(&left);
    COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, in, out, share, MPI_INT, MPI_SUM, inter);
    expect_sums(out, share, me * share);
    counts[0] = 1, counts[locals - 1] += total - 1;
    COLLECTIVE(Reduce_scatter, Ireduce_scatter, in, out, counts, MPI_INT, MPI_SUM, inter);
    expect_sums(out, counts[me], me > 0);
    free(in), free(out);
}

static void collectives(void) {
    for (form = 0; form < FORMS; form++)
        for (count = 1; count < 10000; count *= 9000) {
            rooted(0, form % size_of(0));
            rooted(1, size_of(1) - 1);
            to_all();
            reductions();
        }
}

/* No rank leaves a barrier before the last of the other side has come, which first says so. */
static void barrier_waits(void) {
    for (int late = 0; late < 2; late++) {
        MPI_Request request;
        int is_late = side == late && me == locals - 1, done;
        for (int from = 0; is_late && from < remotes; from++)
            MPI_Recv(NULL, 0, MPI_INT, from, 0, inter, MPI_STATUS_IGNORE);
        MPI_Ibarrier(inter, &request);
        for (int i = 0; side != late && i < 50; i++) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            EQUAL(done, 0);
        }
        if (side != late) MPI_Send(NULL, 0, MPI_INT, remotes - 1, 0, inter);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void many_at_once(void) {
    MPI_Request requests[24];
    int in[24], out[24];
    for (int i = 0; i < 24; i++) {
        int root = side != i % 2 ? 0 : me ? MPI_PROC_NULL : MPI_ROOT;
        in[i] = out[i] = rank + i;
        if (i % 3) MPI_Iallreduce(&in[i], &out[i], 1, MPI_INT, MPI_SUM, inter, &requests[i]);
        else MPI_Ibcast(&out[i], 1, MPI_INT, root, inter, &requests[i]);
    }
    for (int i = 23; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        if (i % 3) expect_sums(&out[i], 1, i);
        else EQUAL(out[i], i + (side != i % 2 ? remote(0) : rank));
    }
}

static void mistakes(void) {
    MPI_Comm made;
    int in[MOST] = {0}, out[MOST];
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(local, MPI_ERRORS_RETURN);
    FAILS(MPI_Send(in, 1, MPI_INT, remotes, 0, inter), MPI_ERR_RANK);
    FAILS(MPI_Bcast(in, 1, MPI_INT, remotes, inter), MPI_ERR_ROOT);
    FAILS(MPI_Bcast(in, 1, MPI_INT, MPI_ROOT, local), MPI_ERR_ROOT);
    FAILS(MPI_Scan(in, out, 1, MPI_INT, MPI_SUM, inter), MPI_ERR_COMM);
    FAILS(MPI_Allreduce(MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, inter), MPI_ERR_BUFFER);
    FAILS(MPI_Allgather(MPI_IN_PLACE, 1, MPI_INT, out, 1, MPI_INT, inter), MPI_ERR_BUFFER);
    FAILS(MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, out, 1, MPI_INT, inter), MPI_ERR_BUFFER);
    FAILS(MPI_Cart_create(inter, 1, &locals, in, 0, &made), MPI_ERR_COMM);
    FAILS(MPI_Comm_remote_size(local, out), MPI_ERR_COMM);
    FAILS(MPI_Intercomm_merge(local, 0, &made), MPI_ERR_COMM);
    /* What only the leader can know is wrong fails its whole group. */
    CHECK(MPI_Intercomm_create(local, 0, WORLD, ranks, 0, &made) != MPI_SUCCESS);
    CHECK(MPI_Intercomm_create(local, 0, WORLD, world_rank(side, 0), 0, &made) != MPI_SUCCESS);
    MPI_Allreduce(&rank, out, 1, MPI_INT, MPI_SUM, inter);
    expect_sums(out, 1, 0);
}

/* The other side needs the victim's data, so it must fail. Its own side must only return. */
#define NEEDS_VICTIM(call) CHECK((call) != MPI_SUCCESS || side == (victim >= cut))

static void lose(int victim) {
    MPI_Comm made;
    MPI_Group ours, theirs;
    int *in = numbers(MOST * MOST, 0), *out = numbers(MOST * MOST, 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    cut = ranks / 2;
    connect_sides();
    for (int i = 0; i < 12; i++) MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, inter);
    if (rank == victim) _exit(0);
    for (form = 0; form < FORMS; form++) {
        int root = side == (victim >= cut) ? 0 : me ? MPI_PROC_NULL : MPI_ROOT;
        NEEDS_VICTIM(COLLECTIVE(Barrier, Ibarrier, inter));
        NEEDS_VICTIM(COLLECTIVE(Allreduce, Iallreduce, in, out, 1, MPI_INT, MPI_SUM, inter));
        NEEDS_VICTIM(COLLECTIVE(Allgather, Iallgather, in, 1, MPI_INT, out, 1, MPI_INT, inter));
        NEEDS_VICTIM(COLLECTIVE(Alltoall, Ialltoall, in, 1, MPI_INT, out, 1, MPI_INT, inter));
        NEEDS_VICTIM(COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, in, out, remotes, MPI_INT, MPI_SUM, inter));
        CHECK(COLLECTIVE(Reduce, Ireduce, in, out, 1, MPI_INT, MPI_SUM, root, inter) || root != MPI_ROOT);
    }
    if (side != (victim >= cut) && remotes == 1)
        FAILS(MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, inter, MPI_STATUS_IGNORE), MPI_ERR_PROC_ABORTED);
    CHECK(MPI_Comm_dup(inter, &made) && made == MPI_COMM_NULL);
    CHECK(MPI_Comm_split(inter, 0, 0, &made));
    CHECK(MPI_Intercomm_merge(inter, side, &made));
    CHECK(MPI_Intercomm_create(local, 0, WORLD, remote(0), 0, &made));
    MPI_Comm_group(inter, &ours);
    MPI_Comm_remote_group(inter, &theirs);
    CHECK(MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, "lost", MPI_INFO_NULL, MPI_ERRORS_RETURN, &made));
    CHECK(MPI_Comm_disconnect(&inter));
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (argc > 2) return running = argv[1], lose(atoi(argv[2])), 0;
    /* One rank against the rest, and then nearly even halves. */
    for (cut = 1; cut < ranks; cut = cut < (ranks + 1) / 2 ? (ranks + 1) / 2 : ranks) {
        connect_sides();
        RUN(copies);
        RUN(comparisons);
        RUN(parts);
        RUN(merges);
        RUN(messages);
        RUN(collectives);
        RUN(barrier_waits);
        RUN(many_at_once);
#ifndef MPICH_VERSION /* It checks fewer arguments. */
        RUN(mistakes);
#endif
        MPI_Comm_free(&inter);
        MPI_Comm_free(&local);
    }
    return MPI_Finalize();
}
