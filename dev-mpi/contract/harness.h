/* What tests of a device share: checks, slots, guarded memory, and a process for each clause. */
#ifndef HARNESS_H
#define HARNESS_H

#include <devmpi.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#ifdef DEVMPI_LIBRARY
#define open devmpi_open
#define close devmpi_close
#define read devmpi_read
#define pread devmpi_pread
#define write devmpi_write
#endif

enum { FEED = 0, SELF = 1, SLOTS = 4, MIB = DEVMPI_FEED_SIZE, SECONDS_PER_CLAUSE = 60 };

#define CHECK(condition) check(!!(condition), #condition, __LINE__)
#define CHECK_FAILS(call, expected) CHECK((call) == -1 && errno == (expected))
#define CLAUSE(function) {#function, function}

struct clause {
    const char *name;
    void (*test)(void);
};

/* A clause starts with the device open, and this ring registered and parked. */
static const char *device_path = "/dev/mpi";
static int device = -1;
static struct devmpi_slot ring[SLOTS];

static inline void check(int holds, const char *condition, int line)
{
    if (!holds) {
        printf("# line %d: %s (errno: %s)\n", line, condition, strerror(errno));
        exit(1);
    }
}

static inline int command(char verb)
{
    return devmpi_command(device, verb);
}

static inline void reopen(void)
{
    close(device);
    CHECK((device = open(device_path, O_RDWR)) >= 0);
}

static inline void open_parked(void)
{
    for (int slot = 0; slot < SLOTS; slot++)
        ring[slot].done = 1;
    reopen();
    CHECK(devmpi_register(device, ring, SLOTS) == 0);
}

static inline size_t page(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Whole pages of zeros. */
static inline char *allocate(size_t len)
{
    int zero = open("/dev/zero", O_RDWR);
    char *start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE, zero, 0);
    CHECK(start != MAP_FAILED && close(zero) == 0);
    return start;
}

/* `good` ordinary bytes, followed by a mebibyte that has only `protection`. */
static inline void *guarded(size_t good, int protection)
{
    char *guard = allocate(2 * MIB) + MIB;
    CHECK(mprotect(guard, MIB, protection) == 0);
    return guard - good;
}

static inline struct devmpi_slot receive(uint32_t from, uint32_t tag, void *into, uint32_t len)
{
    return (struct devmpi_slot){
        .userdata = into, .count = len, .datatype = 1, .source = from, .itag = tag};
}

static inline struct devmpi_slot send_to(uint32_t to, uint32_t tag, const void *from, uint32_t len)
{
    struct devmpi_slot slot = receive(to, tag, (void *)from, len);
    slot.xmit = 1;
    return slot;
}

static inline int ended(const struct devmpi_slot *slot, uint32_t status, uint64_t bytes)
{
    return slot->done == 1 && slot->status == status && slot->bytes == bytes;
}

static inline int holds_feed(const struct devmpi_slot *slot, uint64_t number)
{
    return ended(slot, DEVMPI_OK, MIB) &&
           devmpi_pattern_check(DEVMPI_FEED_SEED, DEVMPI_FEED_BODIES, number, slot->userdata,
                                MIB) == MIB;
}

/* Whether the ring's first slot gets the feed's first message. */
static inline int still_receives(void)
{
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
    return command('g') == 0 && holds_feed(&ring[0], 0);
}

static inline int succeeded(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status))
        printf("# %s\n", WTERMSIG(status) == SIGALRM ? "it hung" : strsignal(WTERMSIG(status)));
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

/* Returns the program's status. */
static inline int run_clauses(const struct clause *clauses, size_t count)
{
    int all_hold = 1;
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("1..%zu\n", count);
    for (size_t i = 0; i < count; i++) {
        pid_t child = fork();
        if (child == 0) {
            setpgid(0, 0);
            alarm(SECONDS_PER_CLAUSE);
            open_parked();
            clauses[i].test();
            exit(0);
        }
        int holds = succeeded(child);
        /* A clause's own children have no alarm, and one that hangs would keep our output open. */
        kill(-child, SIGKILL);
        printf("%s %zu - %s\n", holds ? "ok" : "not ok", i + 1, clauses[i].name);
        all_hold &= holds;
    }
    return !all_hold;
}

/* Runs the clause that has this name in this process, as a rank of a job must. */
static inline int run_clause(const struct clause *clauses, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, clauses[i].name) == 0) {
            open_parked();
            clauses[i].test();
            return 0;
        }
    return 2;
}

#endif
