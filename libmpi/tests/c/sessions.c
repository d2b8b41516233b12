/* Sessions, hints and split types. The argument chooses the case. */
#include "check.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

/* Frees `info`. A missing key reads as "". */
static void expect_hint(MPI_Info info, const char *key, const char *expected) {
    char value[64] = "";
    int found;
    MPI_Info_get_string(info, key, &(int){sizeof value}, value, &found);
    equal(strcmp(value, expected), 0, key, __LINE__);
    MPI_Info_free(&info);
}

static MPI_Session open_session(void) {
    MPI_Session session;
    MPI_Info info = hint("thread_level", "MPI_THREAD_MULTIPLE");
    EQUAL(MPI_Session_init(info, MPI_ERRORS_RETURN, &session), MPI_SUCCESS);
    MPI_Info_free(&info);
    return session;
}

static MPI_Comm comm_of(MPI_Session session, const char *set, const char *tag) {
    MPI_Group group;
    MPI_Comm comm;
    EQUAL(MPI_Group_from_session_pset(session, set, &group), MPI_SUCCESS);
    EQUAL(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm), MPI_SUCCESS);
    MPI_Group_free(&group);
    return comm;
}

static void expect_sum(MPI_Comm comm, int each) {
    int size, own, sum;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &own);
    MPI_Allreduce(&(int){each + own}, &sum, 1, MPI_INT, MPI_SUM, comm);
    EQUAL(sum, size * each + size * (size - 1) / 2);
}

static MPI_Comm world_of(MPI_Session session) {
    MPI_Comm comm = comm_of(session, "mpi://WORLD", "world");
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    EQUAL(rank, atoi(getenv("PMI_RANK")));
    EQUAL(ranks, atoi(getenv("PMI_SIZE")));
    return comm;
}

static void use_a_session(void) {
    MPI_Session session = open_session();
    MPI_Comm comm = world_of(session);
    for (int i = 0; i < 12; i++) expect_sum(comm, i);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    CHECK(session == MPI_SESSION_NULL);
}

static void expect_world(int initialized, int finalized) {
    int flag;
    MPI_Initialized(&flag);
    EQUAL(flag, initialized);
    MPI_Finalized(&flag);
    EQUAL(flag, finalized);
}

static void around_the_world(void) {
    use_a_session();
#ifndef MPICH_VERSION /* Its first open session is collective. */
    /* Ranks need not open as many sessions as each other. */
    for (int i = 0; i < rank; i++) MPI_Session_finalize(&(MPI_Session){open_session()});
#endif
    expect_world(0, 0);
    MPI_Session lasting = open_session();
    MPI_Comm comm = world_of(lasting);
    MPI_Init(NULL, NULL);
    use_a_session();
    expect_sum(WORLD, 1);
    expect_world(1, 0);
    MPI_Finalize();
    expect_sum(comm, 2);
    MPI_Comm_disconnect(&comm);
    MPI_Session_finalize(&lasting);
    use_a_session();
    expect_world(1, 1);
}

/* A child's exit must not end its parent's part in the job. */
static void fork_between_sessions(void) {
    int status;
    use_a_session();
    if (!fork()) exit(0);
    CHECK(wait(&status) > 0 && status == 0);
    use_a_session();
}

static void after_the_world(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Finalize();
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &(MPI_Session){0});
}

/* A session's buffer serves the communicators that come from it, and no others. */
static void buffer(void) {
    MPI_Session with = open_session(), without = open_session();
    MPI_Comm first = world_of(with), other = world_of(without), comm;
    int value = -1;
    MPI_Comm_split(first, 0, 0, &comm);
    MPI_Comm_set_errhandler(other, MPI_ERRORS_RETURN);
    MPI_Session_attach_buffer(with, MPI_BUFFER_AUTOMATIC, 0);
    FAILS(MPI_Bsend(&rank, 1, MPI_INT, rank, 0, other), MPI_ERR_BUFFER);
    MPI_Bsend(&rank, 1, MPI_INT, rank, 0, comm);
    MPI_Recv(&value, 1, MPI_INT, rank, 0, comm, MPI_STATUS_IGNORE);
    EQUAL(value, rank);
    MPI_Session_finalize(&with);
    MPI_Session_finalize(&without);
}

/* Rank 0 may have exited by the time that the others receive. Its freed requests end with the session. */
static void leave_early(void) {
    MPI_Session session = open_session();
    MPI_Comm comm = world_of(session);
    int count = 1 << 18, *data = numbers(count, rank), value = rank;
    for (int i = 0; i < 12; i++) MPI_Barrier(comm);
    if (rank) usleep(100000);
    MPI_Bcast(&value, 1, MPI_INT, 0, comm);
    EQUAL(value, 0);
    if (rank == 0) {
        MPI_Request request;
        MPI_Isend(data, count, MPI_INT, 1, 0, comm, &request);
        MPI_Request_free(&request);
        MPI_Irecv(&value, 1, MPI_INT, 1, 0, comm, &request);
        MPI_Request_free(&request);
    } else if (rank == 1) {
        MPI_Recv(data, count, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(are_numbers(data, count, 0));
        MPI_Ssend(&count, 1, MPI_INT, 0, 0, comm);
    }
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    if (rank == 0) EQUAL(value, count);
    memset(data, 0, count * sizeof *data);
}

static void *in_thread(void *tag) {
    for (int i = 0; i < 5; i++) {
        MPI_Session session = open_session();
        MPI_Comm comm = comm_of(session, "mpi://WORLD", tag);
        expect_sum(comm, *(char *)tag);
        MPI_Comm_free(&comm);
        MPI_Session_finalize(&session);
    }
    return NULL;
}

static void threads(void) {
    char *tags[] = {"a", "b", "c"};
    pthread_t all[3];
    for (int i = 0; i < 3; i++) pthread_create(&all[i], NULL, in_thread, tags[i]);
    for (int i = 0; i < 3; i++) pthread_join(all[i], NULL);
}

static int handled;
static void note(MPI_Session *session, int *code, ...) { handled = class_of(*code); }

static void process_sets(void) {
    MPI_Session session;
    MPI_Errhandler handler;
    MPI_Info info = hint("thread_level", "MPI_THREAD_FUNNELED");
    MPI_Group group, evens;
    MPI_Comm comm;
    char name[MPI_MAX_PSET_NAME_LEN], size[16];
    int sets, length, members, known = 0;
    MPI_Session_create_errhandler(note, &handler);
    MPI_Session_init(info, handler, &session);
    MPI_Errhandler_free(&handler);
    MPI_Session_get_info(session, &info);
    expect_hint(info, "thread_level", "MPI_THREAD_FUNNELED");
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets);
    for (int i = 0; i < sets; i++) {
        length = 0, name[0] = '?';
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, i, &length, name);
        EQUAL(name[0], '?');
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, i, &length, name);
        EQUAL(strlen(name) + 1, length);
        MPI_Group_from_session_pset(session, name, &group);
        MPI_Group_size(group, &members);
        known += !strcmp(name, "mpi://WORLD") + (!strcmp(name, "mpi://SELF") && members == 1);
        MPI_Session_get_pset_info(session, name, &info);
        sprintf(size, "%d", members);
        expect_hint(info, "mpi_size", size);
    }
    EQUAL(known, 2);
#ifndef MPICH_VERSION /* It checks fewer arguments. */
    FAILS(MPI_Group_from_session_pset(session, "mpi://NOWHERE", &group), MPI_ERR_ARG);
    CHECK(group == MPI_GROUP_NULL);
    MPI_Session_get_info(session, &info);
    expect_hint(info, "mpi_memory_alloc_kinds", "mpi,system");
    FAILS(MPI_Session_get_pset_info(session, "mpi://NOWHERE", &info), MPI_ERR_ARG);
    FAILS(MPI_Session_get_nth_pset(session, MPI_INFO_NULL, sets, &length, name), MPI_ERR_ARG);
    EQUAL(handled, MPI_ERR_ARG);
    MPI_Comm_create_from_group(MPI_GROUP_EMPTY, "none", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    CHECK(comm == MPI_COMM_NULL);
#endif

    /* Only a group's members take part. */
    MPI_Comm world = world_of(session);
    MPI_Comm_group(world, &group);
    MPI_Group_range_incl(group, 1, (int[][3]){{0, ranks - 1, 2}}, &evens);
    if (rank % 2 == 0) {
        MPI_Comm_create_from_group(evens, "evens", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
        expect_sum(comm, 3);
        FAILS(MPI_Send(NULL, 0, MPI_INT, (ranks + 1) / 2, 0, comm), MPI_ERR_RANK);
        MPI_Comm_free(&comm);
    }
    MPI_Comm_free(&world);
    MPI_Session_finalize(&session);
}

static void expect_comm_hint(MPI_Comm comm, const char *key, const char *expected) {
    MPI_Info info;
    MPI_Comm_get_info(comm, &info);
    expect_hint(info, key, expected);
}

static void hints(void) {
    const char *any_tag = "mpi_assert_no_any_tag", *exact = "mpi_assert_exact_length";
    MPI_Comm comm, copy;
    MPI_Request request;
    start(MPI_THREAD_SINGLE);
    MPI_Info info = hint(any_tag, "true");
    MPI_Info_set(info, "unknown", "true");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    expect_comm_hint(comm, any_tag, "true");
    expect_comm_hint(comm, exact, "false");
    expect_comm_hint(comm, "unknown", "");
    MPI_Comm_set_info(comm, hint(exact, "true"));
    expect_comm_hint(comm, exact, "true");
    expect_comm_hint(comm, any_tag, "true");
    MPI_Comm_dup(comm, &copy);
    expect_comm_hint(copy, any_tag, "false");
    MPI_Comm_idup_with_info(comm, info, &copy, &request);
    MPI_Info_free(&info);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_comm_hint(copy, any_tag, "true");
    expect_comm_hint(copy, exact, "false");
    MPI_Finalize();
}

/* 0 for the null communicator. */
static int size_of_split(int kind, MPI_Info info) {
    MPI_Comm comm;
    int size = 0, own;
    MPI_Comm_split_type(WORLD, kind, -rank, info, &comm);
    if (comm == MPI_COMM_NULL) return 0;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &own);
    CHECK(size < ranks || own == ranks - 1 - rank);
    return size;
}

/* All ranks are on one node. */
static void split_types(void) {
    const char *type = "mpi_hw_resource_type";
    start(MPI_THREAD_SINGLE);
    EQUAL(size_of_split(MPI_COMM_TYPE_HW_GUIDED, hint(type, "mpi_shared_memory")), ranks);
    EQUAL(size_of_split(MPI_COMM_TYPE_HW_GUIDED, hint(type, "unknown")), 0);
    EQUAL(size_of_split(MPI_COMM_TYPE_HW_GUIDED, MPI_INFO_NULL), 0);
    CHECK(size_of_split(MPI_COMM_TYPE_HW_UNGUIDED, MPI_INFO_NULL) < ranks);
    EQUAL(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, hint(type, "mpi_shared_memory")), ranks);
#ifndef MPICH_VERSION /* It splits by a process set only within a session. */
    EQUAL(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, hint("mpi_pset_name", "mpi://WORLD")), ranks);
    EQUAL(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, hint("mpi_pset_name", "mpi://SELF")), 1);
#endif
    EQUAL(size_of_split(MPI_COMM_TYPE_RESOURCE_GUIDED, hint("mpi_pset_name", "unknown")), 0);
    MPI_Finalize();
}

static void lose_a_rank(void) {
    MPI_Session session = open_session();
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Group_rank(group, &rank);
    if (rank == 1) _exit(0);
    CHECK(MPI_Comm_create_from_group(group, "lost", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    EQUAL(MPI_Session_finalize(&session), MPI_SUCCESS);
}

int main(int argc, char **argv) {
    running = argv[1];
    if (!strcmp(running, "alone")) use_a_session(), use_a_session(), expect_world(0, 0);
    else if (!strcmp(running, "around")) around_the_world();
    else if (!strcmp(running, "fork")) fork_between_sessions();
    else if (!strcmp(running, "after")) after_the_world();
    else if (!strcmp(running, "early")) leave_early();
    else if (!strcmp(running, "threads")) threads();
    else if (!strcmp(running, "sets")) process_sets();
    else if (!strcmp(running, "buffer")) buffer();
    else if (!strcmp(running, "hints")) hints();
    else if (!strcmp(running, "split")) split_types();
    else if (!strcmp(running, "lost")) lose_a_rank();
    else return 2;
}
