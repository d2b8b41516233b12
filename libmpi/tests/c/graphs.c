/* Graph topologies and their neighbourhood collectives. With the argument "lost", a rank dies. */
#include "forms.h"
#include <unistd.h>

#define MOST 64

/* How often an edge is given. MPICH reverses the blocks of a repeated one. */
#ifdef MPICH_VERSION
#define REPEATS 1
#else
#define REPEATS 2
#endif

/* Checks every neighbourhood collective. Block `i` comes from `sources[i]`, which sent it as its
 * block `blocks[i]`. */
static void exchange(MPI_Comm comm, int in_degree, const int *sources, const int *blocks, int out_degree) {
    for (form = 0; form < FORMS; form++)
        for (int count = 1; count < 30000; count *= 20000) {
            int *in = numbers(out_degree * count + count, rank), *out = numbers(in_degree * count, -1);
            int counts[MOST], in_at[MOST], at[MOST];
            MPI_Aint in_bytes[MOST], bytes[MOST];
            MPI_Datatype types[MOST];
            for (int i = 0; i < MOST; i++) {
                counts[i] = count, in_at[i] = i * count, at[i] = (in_degree - 1 - i) * count;
                in_bytes[i] = in_at[i] * sizeof(int), bytes[i] = in_bytes[i], types[i] = MPI_INT;
            }
            COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, in, count, MPI_INT, out, count, MPI_INT, comm);
            for (int i = 0; i < in_degree; i++) CHECK(are_numbers(out + i * count, count, sources[i]));
            COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, in, count, MPI_INT, out, count, MPI_INT, comm);
            for (int i = 0; i < in_degree; i++) CHECK(are_numbers(out + i * count, count, sources[i] + blocks[i] * count));
            COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, in, count, MPI_INT, out, counts, at, MPI_INT, comm);
            for (int i = 0; i < in_degree; i++) CHECK(are_numbers(out + at[i], count, sources[i]));
            COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, in, counts, in_at, MPI_INT, out, counts, at, MPI_INT, comm);
            for (int i = 0; i < in_degree; i++) CHECK(are_numbers(out + at[i], count, sources[i] + blocks[i] * count));
            COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, in, counts, in_bytes, types, out, counts, bytes, types, comm);
            for (int i = 0; i < in_degree; i++) CHECK(are_numbers(out + i * count, count, sources[i] + blocks[i] * count));
            EQUAL(out[in_degree * count], in_degree * count - 1);
            free(in), free(out);
        }
}

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

/* A star round rank 0, with repeated edges to each point, that leaves the last rank out. */
static void star(void) {
    int nodes = ranks > 1 ? ranks - 1 : 1, degree = REPEATS * (nodes - 1), index[MOST], edges[2 * MOST], blocks[MOST];
    int got_nodes, got_edges, got_index[MOST], got[2 * MOST], place;
    MPI_Comm made, comm;
    for (int i = 0; i < nodes; i++) index[i] = degree + REPEATS * i;
    for (int i = 0; i < degree; i++) edges[i] = 1 + i / REPEATS, edges[degree + i] = 0;
    MPI_Graph_map(WORLD, nodes, index, edges, &place);
    EQUAL(place, rank < nodes ? rank : MPI_UNDEFINED);
    MPI_Graph_create(WORLD, 0, index, edges, 0, &made);
    CHECK(made == MPI_COMM_NULL);
    MPI_Graph_create(WORLD, nodes, index, edges, 0, &made);
    EQUAL(made == MPI_COMM_NULL, rank >= nodes);
    if (rank >= nodes) return;
    MPI_Comm_dup(made, &comm);
    MPI_Comm_free(&made);
    EQUAL(kind_of(comm), MPI_GRAPH);
    MPI_Graphdims_get(comm, &got_nodes, &got_edges);
    CHECK(got_nodes == nodes && got_edges == 2 * degree);
    MPI_Graph_get(comm, MOST, 2 * MOST, got_index, got);
    CHECK(!memcmp(got_index, index, nodes * sizeof(int)) && !memcmp(got, edges, 2 * degree * sizeof(int)));
    MPI_Graph_neighbors_count(comm, nodes - 1, &got_edges);
    EQUAL(got_edges, nodes > 1 ? REPEATS : 0);
    MPI_Graph_neighbors(comm, 0, MOST, got);
    CHECK(!memcmp(got, edges, degree * sizeof(int)));
    for (int i = 0; i < MOST; i++) blocks[i] = rank ? REPEATS * (rank - 1) + i : i % REPEATS;
    exchange(comm, rank ? REPEATS : degree, rank ? edges + degree : edges, blocks, rank ? REPEATS : degree);
    MPI_Comm_free(&comm);
}

/* Each rank sends twice to the next one up, and between the two to itself. */
static void adjacent(void) {
    int sources[] = {below, rank, below}, destinations[] = {above, rank, above}, blocks[] = {0, 1, 2};
    for (int weighted = 0; weighted < 2; weighted++) {
        int weights[] = {4, 5, 6, 7, 8, 9}, got[4][3] = {{0}}, in, out, has_weights;
        MPI_Comm comm;
        MPI_Dist_graph_create_adjacent(WORLD, 3, sources, weighted ? weights : MPI_UNWEIGHTED, 3, destinations,
                                       weighted ? weights + 3 : MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
        EQUAL(kind_of(comm), MPI_DIST_GRAPH);
        MPI_Dist_graph_neighbors_count(comm, &in, &out, &has_weights);
        CHECK(in == 3 && out == 3 && has_weights == weighted);
#ifndef MPICH_VERSION
        /* Less room gets the first few. MPICH refuses it. */
        MPI_Dist_graph_neighbors(comm, 2, got[0], got[1], 3, got[2], MPI_UNWEIGHTED);
        CHECK(got[0][0] == below && got[0][1] == rank && got[0][2] == 0 && got[1][2] == 0);
#endif
        MPI_Dist_graph_neighbors(comm, 3, got[0], got[1], 3, got[2], got[3]);
        CHECK(!memcmp(got[0], sources, sizeof sources) && !memcmp(got[2], destinations, sizeof destinations));
        CHECK(weighted ? are_numbers(got[1], 3, 4) && are_numbers(got[3], 3, 7) : !got[1][0] && !got[3][0]);
        if (REPEATS > 1) exchange(comm, 3, sources, blocks, 3);
        MPI_Comm_free(&comm);
    }
}

/* Random edges, each given by a random rank, or all by one. An edge's weight is its number. */
static void scattered(void) {
    for (int round = 0; round < 4; round++) {
        int edges = round * 8, from[MOST], to[MOST], given = 0, sources[MOST], destinations[MOST], weights[MOST];
        int degrees[MOST], in = 0, out = 0, got_in, got_out, has_weights, got[4][MOST], heard[MOST], seen[MOST] = {0};
        MPI_Comm comm;
        for (int edge = 0; edge < edges; edge++) {
            from[edge] = random_below(ranks), to[edge] = random_below(ranks);
            in += to[edge] == rank, out += from[edge] == rank;
            if (random_below(round == 1 ? 1 : ranks) != rank) continue;
            sources[given] = from[edge], degrees[given] = 1, destinations[given] = to[edge], weights[given++] = edge;
        }
        MPI_Dist_graph_create(WORLD, given, sources, degrees, destinations, given ? weights : MPI_WEIGHTS_EMPTY,
                              MPI_INFO_NULL, 0, &comm);
        MPI_Dist_graph_neighbors_count(comm, &got_in, &got_out, &has_weights);
        CHECK(got_in == in && got_out == out && has_weights);
        MPI_Dist_graph_neighbors(comm, in, got[0], got[1], out, got[2], got[3]);
        for (int i = 0; i < in; i++) CHECK(from[got[1][i]] == got[0][i] && to[got[1][i]] == rank && !seen[got[1][i]]++);
        for (int i = 0; i < out; i++) CHECK(to[got[3][i]] == got[2][i] && from[got[3][i]] == rank);
#ifndef MPICH_VERSION /* See REPEATS. */
        /* Both ends have repeated edges in the same order. */
        MPI_Neighbor_alltoall(got[3], 1, MPI_INT, heard, 1, MPI_INT, comm);
        CHECK(!memcmp(heard, got[1], in * sizeof(int)));
#endif
        MPI_Comm_free(&comm);
    }
}

/* Rank 0 has an edge to every rank. */
static MPI_Comm fan(void) {
    MPI_Comm comm;
    int *all = numbers(ranks, 0);
    MPI_Dist_graph_create(WORLD, rank == ranks - 1, all, &ranks, all, MPI_UNWEIGHTED, MPI_INFO_NULL, 1, &comm);
    free(all);
    return comm;
}

static void unweighted(void) {
    MPI_Comm comm = fan();
    int in, out, has_weights;
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &has_weights);
    CHECK(in == 1 && out == (rank ? 0 : ranks) && !has_weights);
    exchange(comm, 1, &(int){0}, &rank, out);
    MPI_Comm_free(&comm);
}

/* A chain, whose ends give MPI_PROC_NULL or else no buffer. */
static void open_ends(void) {
    int from = rank ? below : MPI_PROC_NULL, to = above ? above : MPI_PROC_NULL, value = -1, got[2];
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &from, MPI_UNWEIGHTED, 1, &to, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors(comm, 1, got, MPI_UNWEIGHTED, 1, got + 1, MPI_UNWEIGHTED);
    MPI_Neighbor_alltoall(&rank, 1, MPI_INT, &value, 1, MPI_INT, comm);
    CHECK(got[0] == from && got[1] == to && value == rank - 1);
    MPI_Comm_free(&comm);
#ifndef MPICH_VERSION /* It wants both buffers. */
    MPI_Dist_graph_create_adjacent(WORLD, !!rank, &from, MPI_UNWEIGHTED, !!above, &to, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    for (form = 0; form < FORMS; form++) {
        value = -1;
        COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, above ? &rank : NULL, 1, MPI_INT, rank ? &value : NULL, 1, MPI_INT, comm);
        EQUAL(value, rank - 1);
        COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, &above, 1, MPI_INT, rank ? &value : NULL, 1, MPI_INT, comm);
        EQUAL(value, rank ? rank : -1);
    }
    MPI_Comm_free(&comm);
#endif
}

static void mistakes(void) {
    MPI_Comm comm = fan(), made;
    int zero = 0, one = 1, negative = -1, value;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    FAILS(MPI_Graphdims_get(comm, &value, &value), MPI_ERR_TOPOLOGY);
    FAILS(MPI_Cartdim_get(comm, &value), MPI_ERR_TOPOLOGY);
    FAILS(MPI_Graph_create(comm, 1, &one, &one, 0, &made), MPI_ERR_RANK);
    FAILS(MPI_Graph_create(comm, 1, &negative, &zero, 0, &made), MPI_ERR_ARG);
    FAILS(MPI_Graph_create(comm, ranks + 1, numbers(ranks + 1, 0), (int[MOST]){0}, 0, &made), MPI_ERR_ARG);
    FAILS(MPI_Dist_graph_create(comm, 1, &zero, &one, &ranks, &one, MPI_INFO_NULL, 0, &made), MPI_ERR_RANK);
    FAILS(MPI_Dist_graph_create(comm, 1, &zero, &one, &zero, &negative, MPI_INFO_NULL, 0, &made), MPI_ERR_ARG);
    FAILS(MPI_Dist_graph_create(comm, 1, &zero, &one, &zero, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &made), MPI_ERR_ARG);
    FAILS(MPI_Dist_graph_create_adjacent(comm, 1, &rank, &one, 1, &rank, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &made), MPI_ERR_ARG);
    MPI_Comm_split(comm, 0, 0, &made);
    EQUAL(kind_of(made), MPI_UNDEFINED);
    FAILS(MPI_Neighbor_allgather(&one, 1, MPI_INT, &value, 1, MPI_INT, made), MPI_ERR_TOPOLOGY);
}

static void lose(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm comm = fan(), made;
    int value;
    if (rank == 0) _exit(0);
    FAILS(MPI_Neighbor_allgather(&rank, 1, MPI_INT, &value, 1, MPI_INT, comm), MPI_ERR_PROC_ABORTED);
    CHECK(MPI_Dist_graph_create(WORLD, 1, &rank, &(int){1}, &above, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &made));
}

int main(int argc, char **argv) {
    start(MPI_THREAD_SINGLE);
    if (argc > 1) return running = argv[1], lose(), 0;
    RUN(star);
    RUN(adjacent);
    RUN(scattered);
    RUN(unweighted);
    RUN(open_ends);
#ifndef MPICH_VERSION /* It checks fewer arguments. */
    RUN(mistakes);
#endif
    return MPI_Finalize();
}
