/* MPI_Alloc_mem, fork and descriptors, on two ranks. The arguments are a case and a transport. */
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)

static void *allocate(MPI_Aint size) {
    void *block;
    MPI_Alloc_mem(size, MPI_INFO_NULL, &block);
    return block;
}

/* Swaps `bytes` with the other rank, between two new blocks. */
static void exchange(int bytes) {
    int count = bytes / sizeof(int), *out = allocate(bytes), *in = allocate(bytes);
    for (int i = 0; i < count; i++) out[i] = bytes + rank + i;
    MPI_Sendrecv(out, count, MPI_INT, above, 0, in, count, MPI_INT, below, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(are_numbers(in, count, bytes + below));
    MPI_Free_mem(out);
    MPI_Free_mem(in);
}

static void limit(int resource, rlim_t most) {
    EQUAL(setrlimit(resource, &(struct rlimit){most, most}), 0);
}

static void expect_success(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
}

/* Each side writes one block and frees another, and then the other side looks at its own. */
static void fork_with_blocks_of(int bytes) {
    int last = bytes - 1, parent_is_done[2];
    char *blocks[4], byte = 0;
    for (int i = 0; i < 4; i++) blocks[i] = allocate(bytes), blocks[i][0] = blocks[i][last] = 7;
    EQUAL(pipe(parent_is_done), 0);
    pid_t child = fork();
    char **ours = child ? blocks : blocks + 2, **theirs = child ? blocks + 2 : blocks;
    ours[0][0] = ours[0][last] = 1;
    MPI_Free_mem(ours[1]);
    char *next = allocate(bytes);
    next[0] = next[last] = 2;
    if (child) {
        EQUAL(write(parent_is_done[1], &byte, 1), 1);
        expect_success(child);
    } else {
        EQUAL(read(parent_is_done[0], &byte, 1), 1);
    }
    for (int i = 0; i < 2; i++) CHECK(theirs[i][0] == 7 && theirs[i][last] == 7);
    if (!child) _exit(0);
}

static void a_child_sees_a_snapshot(void) {
    int sizes[] = {16, 4096, MIB, 100 * MIB};
    for (int i = 0; i < LENGTH(sizes); i++) {
        fork_with_blocks_of(sizes[i]);
        exchange(MIB);
    }
}

/* As a daemon does, a child closes what it inherited, opens files of its own and forks again. */
static void a_grandchild_keeps_its_parents_files(void) {
    enum { FIRST = 3, END = 64 };
    pid_t child = fork();
    if (child) {
        expect_success(child);
        return;
    }
    for (int fd = FIRST; fd < END; fd++) close(fd);
    for (int fd = FIRST; fd < END; fd++) EQUAL(open("/dev/null", O_WRONLY), fd);
    if ((child = fork())) expect_success(child);
    for (int fd = FIRST; fd < END; fd++) EQUAL(write(fd, "x", 1), 1);
    _exit(0);
}

/* Rank 1 dies, and its child lives for as long as rank 0. */
static void a_child_does_not_hide_a_death(void) {
    int ours = getpid(), theirs;
    MPI_Sendrecv(&ours, 1, MPI_INT, above, 0, &theirs, 1, MPI_INT, below, 0, WORLD,
                 MPI_STATUS_IGNORE);
    if (rank == 1) {
        if (!fork())
            while (!kill(theirs, 0)) usleep(10000);
        _exit(0);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Recv(&ours, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_PROC_ABORTED);
    exit(0);
}

static void close_stdio(void) {
    for (int fd = 0; fd <= 2; fd++) close(fd);
}

static void stdio_stays_closed(void) {
    char *text = strcpy(allocate(MIB), "the program's data");
    exchange(MIB);
    EQUAL(write(1, "a log line", 10), -1);
    CHECK(!strcmp(text, "the program's data"));
    for (int fd = 0; fd <= 2; fd++) EQUAL(fcntl(fd, F_GETFD), -1);
}

/* Blocks that stay lie between large ones that come and go, and then 40 GB stay. */
static void descriptors_stay_few(void) {
    limit(RLIMIT_NOFILE, 64);
    for (int i = 0; i < 2000; i++) {
        *(char *)allocate(i % 2 ? 64 : 64 << 10) = 1;
        char *large = allocate((16 + i % 40) * MIB);
        *large = 1;
        MPI_Free_mem(large);
    }
    for (int i = 0; sizeof(void *) == 8 && i < 1000; i++) allocate(40 * MIB);
    CHECK(fopen("/dev/null", "r"));
    exchange(MIB);
}

static void a_file_size_limit_is_no_obstacle(void) {
    limit(RLIMIT_FSIZE, 10000 * 512);
    limit(RLIMIT_NOFILE, 128);
    exchange(MIB);
    exchange(16 * MIB);
    int count = 4 * MIB, *sums = numbers(count, rank);
    MPI_Reduce(rank ? sums : MPI_IN_PLACE, sums, count, MPI_INT, MPI_MAX, 0, WORLD);
    CHECK(are_numbers(sums, count, 1));
    for (int i = 0; i < 200; i++) *(char *)allocate(4 * MIB) = 1;
    CHECK(fopen("/dev/null", "r"));
}

static long resident_pages(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    EQUAL(fscanf(file, "%*d %ld", &pages), 1);
    fclose(file);
    return pages;
}

static void small_blocks_take_little_room(void) {
    long start = resident_pages();
    for (int i = 0; i < 200000; i++) *(volatile char *)malloc(16) = 1;
    long middle = resident_pages();
    for (int i = 0; i < 200000; i++) *(char *)allocate(16) = 1;
    CHECK(resident_pages() - middle < 2 * (middle - start));
}

static void only_a_live_block_is_freed(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int bytes = 0; bytes <= MIB; bytes = 16 * bytes + 16) {
        char *block = allocate(bytes);
        FAILS(MPI_Free_mem(block + 1), MPI_ERR_BASE);
        FAILS(MPI_Free_mem(block + 16), MPI_ERR_BASE);
        FAILS(MPI_Free_mem(block), MPI_SUCCESS);
        FAILS(MPI_Free_mem(block), MPI_ERR_BASE);
    }
    void *block;
    FAILS(MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &block), MPI_ERR_NO_MEM);
}

static void an_alignment_hint_is_followed(void) {
    MPI_Info info;
    void *block;
    MPI_Info_create(&info);
    for (int alignment = 16; alignment <= 1 << 21; alignment *= 2) {
        char text[16];
        sprintf(text, "%d", alignment);
        MPI_Info_set(info, "mpi_minimum_memory_alignment", text);
        MPI_Alloc_mem(8, info, &block);
        EQUAL((uintptr_t)memset(block, 1, 8) % alignment, 0);
        MPI_Free_mem(block);
    }
}

/* The peer has each range mapped while it is freed and used again. */
static void reused_blocks_carry_messages(void) {
    for (int i = 0; i < 100; i++) exchange(4 * (1 + random_below(30000)) << random_below(5));
}

int main(int argc, char **argv) {
    alarm(120);
    setenv("DEVMPI_TRANSPORT", argv[2], 1);
    setenv("DEVMPI_INTERFACE", "lo", 1);
    running = argv[1];
    if (!strcmp(running, "closed before")) close_stdio();
    start(MPI_THREAD_MULTIPLE);
    if (!strcmp(running, "closed after")) close_stdio();
    if (!strncmp(running, "closed", 6)) stdio_stays_closed();
    else if (!strcmp(running, "fork")) a_child_sees_a_snapshot(), a_grandchild_keeps_its_parents_files();
    else if (!strcmp(running, "orphan")) a_child_does_not_hide_a_death();
    else if (!strcmp(running, "descriptors")) descriptors_stay_few();
    else if (!strcmp(running, "file size")) a_file_size_limit_is_no_obstacle();
    else {
        RUN(small_blocks_take_little_room);
        RUN(an_alignment_hint_is_followed);
        RUN(reused_blocks_carry_messages);
        RUN(only_a_live_block_is_freed);
    }
    return MPI_Finalize();
}
