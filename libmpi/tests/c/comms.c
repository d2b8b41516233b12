/* Groups, communicators, topologies, attributes and info. */
#include "check.h"

static int likeness(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

/* Checks that the members of `comm` are the world's ranks `first`, `first + step`, ..., and frees
 * it. */
static void expect_members(MPI_Comm comm, int first, int step, int count) {
    int size, mine, members[64];
    MPI_Status status;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &mine);
    CHECK(size == count && first + mine * step == rank);
    MPI_Allgather(&rank, 1, MPI_INT, members, 1, MPI_INT, comm);
    for (int i = 0; i < size; i++) EQUAL(members[i], first + i * step);
    MPI_Sendrecv_replace(&mine, 1, MPI_INT, (mine + 1) % size, 0, MPI_ANY_SOURCE, 0, comm, &status);
    EQUAL(status.MPI_SOURCE, mine);
    MPI_Comm_free(&comm);
    EQUAL(comm, MPI_COMM_NULL);
}

static void a_duplicate_keeps_its_messages_apart(void) {
    MPI_Comm copies[2];
    MPI_Request requests[2];
    int values[2] = {0, 1}, value;
    /* Ranks that have made different numbers of communicators must still understand each other. */
    for (int i = 0; i < rank; i++) MPI_Comm_dup(MPI_COMM_SELF, copies), MPI_Comm_free(copies);
    MPI_Comm_dup(WORLD, &copies[0]);
    MPI_Comm_idup(WORLD, &copies[1], requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    CHECK(likeness(WORLD, WORLD) == MPI_IDENT && likeness(WORLD, copies[1]) == MPI_CONGRUENT);
    for (int i = 0; i < 2; i++)
        MPI_Isend(&values[i], 1, MPI_INT, above, 0, copies[i], &requests[i]);
    for (int i = 2; i--;) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copies[i], MPI_STATUS_IGNORE);
        EQUAL(value, i);
        MPI_Comm_free(&copies[i]);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void a_split_orders_each_colour_by_key(void) {
    MPI_Comm part;
    MPI_Comm_split(WORLD, rank % 2, 0, &part);
    EQUAL(likeness(WORLD, part), ranks > 1 ? MPI_UNEQUAL : MPI_CONGRUENT);
    expect_members(part, rank % 2, 2, (ranks + 1 - rank % 2) / 2);
    MPI_Comm_split(WORLD, 9, -rank, &part);
    EQUAL(likeness(WORLD, part), ranks > 1 ? MPI_SIMILAR : MPI_CONGRUENT);
    expect_members(part, ranks - 1, -1, ranks);
    MPI_Comm_split_type(WORLD, rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, 0, MPI_INFO_NULL,
                        &part);
    if (rank)
        expect_members(part, 1, 1, ranks - 1);
    else
        EQUAL(part, MPI_COMM_NULL);
}

static void groups_behave_as_ordered_sets(void) {
    MPI_Group all, even, odd, both, none;
    MPI_Comm comm;
    int result, translated[2], range[][3] = {{0, ranks - 1, 2}};
    MPI_Comm_group(WORLD, &all);
    MPI_Group_range_incl(all, 1, range, &even);
    MPI_Group_range_excl(all, 1, range, &odd);
    MPI_Group_rank(even, &result);
    EQUAL(result, rank % 2 ? MPI_UNDEFINED : rank / 2);
    MPI_Group_union(odd, even, &both);
    MPI_Group_compare(both, all, &result);
    EQUAL(result, ranks > 1 ? MPI_SIMILAR : MPI_IDENT);
    MPI_Group_translate_ranks(all, 2, (int[]){0, MPI_PROC_NULL}, both, translated);
    CHECK(translated[0] == ranks / 2 && translated[1] == MPI_PROC_NULL);
    MPI_Group_intersection(even, odd, &none);
    EQUAL(none, MPI_GROUP_EMPTY);
    MPI_Group_free(&both);
    MPI_Group_difference(all, odd, &both);
    MPI_Comm_create(WORLD, both, &comm);
    if (rank % 2) {
        EQUAL(comm, MPI_COMM_NULL);
        MPI_Comm_create_group(WORLD, odd, 3, &comm);
    }
    expect_members(comm, rank % 2, 2, (ranks + 1 - rank % 2) / 2);
    MPI_Group_free(&all), MPI_Group_free(&even), MPI_Group_free(&odd), MPI_Group_free(&both);
}

static void dimensions_are_as_even_as_they_can_be(void) {
    int cases[][7] = {{72, 0, 0, 0, 6, 4, 3},
                      {72, 0, 1, 0, 9, 1, 8},
                      {7, 0, 0, 0, 7, 1, 1},
                      {1, 0, 0, 0, 1, 1, 1}};
    for (int i = 0; i < LENGTH(cases); i++) {
        MPI_Dims_create(cases[i][0], 3, &cases[i][1]);
        CHECK(!memcmp(&cases[i][1], &cases[i][4], 3 * sizeof(int)));
    }
    /* 13 x 12 x 6 x 6 has the same first and last. */
    int lengths[4] = {0};
    MPI_Dims_create(5616, 4, lengths);
    CHECK(!memcmp(lengths, (int[]){13, 9, 8, 6}, sizeof lengths));
}

static void a_grid_knows_its_neighbours_and_its_columns(void) {
    int width = ranks > 1 ? 2 : 1, height = ranks / width, lengths[2], periodic[2], place[2], from,
        to;
    MPI_Comm grid, column;
    MPI_Cart_create(WORLD, 2, (int[]){height, width}, (int[]){1, 0}, 0, &grid);
    EQUAL(grid == MPI_COMM_NULL, rank >= height * width);
    if (grid == MPI_COMM_NULL) return;
    MPI_Topo_test(grid, &to);
    EQUAL(to, MPI_CART);
    MPI_Cart_get(grid, 2, lengths, periodic, place);
    CHECK(lengths[0] == height && periodic[0] && !periodic[1]);
    CHECK(place[0] == rank / width && place[1] == rank % width);
    place[0] -= 3 * height;
    MPI_Cart_rank(grid, place, &to);
    EQUAL(to, rank);
    MPI_Cart_shift(grid, 0, 1, &from, &to);
    EQUAL(to, (rank + width) % (height * width));
    MPI_Cart_shift(grid, 1, 1, &from, &to);
    EQUAL(from, place[1] ? rank - 1 : MPI_PROC_NULL);
    MPI_Cart_sub(grid, (int[]){1, 0}, &column);
    MPI_Cartdim_get(column, &to);
    EQUAL(to, 1);
    expect_members(column, rank % width, width, height);
    MPI_Cart_sub(grid, (int[]){0, 0}, &column);
    EQUAL(column == MPI_COMM_NULL, rank != 0);
    MPI_Comm_free(&grid);
}

static void neighbours_swap_blocks_side_by_side(void) {
    MPI_Comm grid;
    MPI_Request request;
    MPI_Cart_create(WORLD, 2, (int[]){ranks, 1}, (int[]){0, 0}, 0, &grid);
    int *out = numbers(4, 10 * rank), ones[] = {1, 1, 1, 1}, at[] = {0, 1, 2, 3};
    MPI_Aint bytes[] = {0, 4, 8, 12};
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    for (int form = 0; form < 5; form++) {
        int in[] = {-1, -1, -1, -1};
        if (form == 0) MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, grid);
        if (form == 1) MPI_Neighbor_allgatherv(out, 1, MPI_INT, in, ones, at, MPI_INT, grid);
        if (form == 2) MPI_Neighbor_alltoallv(out, ones, at, MPI_INT, in, ones, at, MPI_INT, grid);
        if (form == 3)
            MPI_Neighbor_alltoallw(out, ones, bytes, types, in, ones, bytes, types, grid);
        if (form == 4) MPI_Ineighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, grid, &request);
        if (form == 4) MPI_Wait(&request, MPI_STATUS_IGNORE);
        EQUAL(in[0], rank ? 10 * below + (form > 1) : -1);
        EQUAL(in[1], above ? 10 * above : -1);
        CHECK(in[2] == -1 && in[3] == -1);
    }
    MPI_Comm_free(&grid);
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *sum) {
    int size;
    *(intptr_t *)sum += (intptr_t)value;
    return MPI_Comm_size(comm, &size);
}

static void attributes_are_copied_and_deleted_by_their_keys(void) {
    intptr_t deleted = 0, value;
    int copied, private, found, *limit;
    MPI_Comm first, second;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &copied, &deleted);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &private, &deleted);
    MPI_Comm_dup(MPI_COMM_SELF, &first);
    MPI_Comm_set_attr(first, copied, (void *)1);
    MPI_Comm_set_attr(first, copied, (void *)10);
    MPI_Comm_set_attr(first, private, (void *)100);
    MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, private, &value, &found);
    CHECK(!found && deleted == 1);
    MPI_Comm_get_attr(second, copied, &value, &found);
    CHECK(found && value == 10);
    MPI_Comm_delete_attr(first, private);
    MPI_Comm_free_keyval(&copied), MPI_Comm_free_keyval(&private);
    MPI_Comm_free(&first), MPI_Comm_free(&second);
    EQUAL(deleted, 121);
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &limit, &found);
    MPI_Sendrecv_replace(&found, 1, MPI_INT, above, *limit, below, *limit, WORLD,
                         MPI_STATUS_IGNORE);
    CHECK(found && *limit >= 32767);
}

static void an_info_object_keeps_its_pairs(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY + 1];
    int number, found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "a", "old"), MPI_Info_set(info, "b", "2"), MPI_Info_set(info, "a", "newer");
    MPI_Info_dup(info, &copy);
    MPI_Info_free(&info);
    MPI_Info_get_valuelen(copy, "a", &number, &found);
    MPI_Info_get(copy, "a", number, text, &found);
    CHECK(found && number == 5 && !strcmp(text, "newer"));
    MPI_Info_delete(copy, "a");
    MPI_Info_get_nkeys(copy, &number);
    MPI_Info_get_nthkey(copy, 0, text);
    CHECK(number == 1 && !strcmp(text, "b"));
    MPI_Info_free(&copy);
}

static void a_handle_survives_its_fortran_form(void) {
    EQUAL(MPI_Comm_f2c(PMPI_Comm_c2f(WORLD)), WORLD);
    EQUAL(PMPI_Message_f2c(MPI_Message_c2f(MPI_MESSAGE_NULL)), MPI_MESSAGE_NULL);
    EQUAL(MPI_Win_f2c(MPI_Win_c2f(MPI_WIN_NULL)), MPI_WIN_NULL);
}

int main(void) {
    int flag, key;
    intptr_t deleted = 0;
    MPI_Initialized(&flag);
    CHECK(!flag);
    start(MPI_THREAD_FUNNELED);
    RUN(a_duplicate_keeps_its_messages_apart);
    RUN(a_split_orders_each_colour_by_key);
    RUN(groups_behave_as_ordered_sets);
    RUN(dimensions_are_as_even_as_they_can_be);
    RUN(a_grid_knows_its_neighbours_and_its_columns);
    RUN(neighbours_swap_blocks_side_by_side);
    RUN(attributes_are_copied_and_deleted_by_their_keys);
    RUN(an_info_object_keeps_its_pairs);
    RUN(a_handle_survives_its_fortran_form);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &key, &deleted);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, (void *)1);
    MPI_Finalize();
    MPI_Finalized(&flag);
    CHECK(flag && deleted);
}
