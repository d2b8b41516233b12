/* One of two ranks under `devmpi exec`, playing the scene that its argument names. */
#define _GNU_SOURCE
#include "harness.h"
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

static uint32_t rank, peer;

static void go(struct devmpi_slot slot)
{
    ring[0] = slot;
    CHECK(command('g') == 0);
}

static void ignore(int signal)
{
    (void)signal;
}

/* Rank 1 sends only once rank 0 has been interrupted. */
static void interrupt(void)
{
    char landed = 0;
    if (rank == 1) {
        go(receive(peer, 1, NULL, 0));
        go(send_to(peer, 2, "x", 1));
        return;
    }
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    ualarm(100000, 100000);
    ring[1] = receive(peer, 2, &landed, 1);
    CHECK_FAILS(command('g'), EINTR);
    CHECK_FAILS(command('w'), EINTR);
    CHECK(signal(SIGALRM, SIG_IGN) != SIG_ERR && !ring[1].done);
    CHECK_FAILS(devmpi_register(device, ring, SLOTS), EBUSY);
    go(send_to(peer, 1, NULL, 0));
    CHECK(ended(&ring[1], DEVMPI_OK, 1) && landed == 'x');
}

/* Both wait for ever. */
static void block(void)
{
    printf("blocked %d\n", (int)getpid());
    fflush(stdout);
    go(receive(peer, 0, NULL, 0));
}

/* Rank 1 closes the device on a send that rank 0 has not matched. */
static void abandon(void)
{
    if (rank == 1) {
        ring[0] = send_to(peer, 1, allocate(MIB), MIB);
        CHECK(command('p') == 0 && close(device) == 0);
        CHECK_FAILS(open(device_path, O_RDWR), EIO);
        return;
    }
    ring[0] = receive(peer, 2, NULL, 0);
    CHECK_FAILS(command('g'), EIO);
    CHECK(ended(&ring[0], DEVMPI_PEER_LOST, 0));
}

/* Opens take turns, and long messages cross in both directions at once. */
static void exchange(void)
{
    CHECK_FAILS(open(device_path, O_RDWR), EBUSY);
    for (int turn = 0; turn < 3; turn++) {
        char *out = memset(allocate(3 * MIB), 10 * turn + rank, 3 * MIB), *in = allocate(3 * MIB);
        reopen();
        CHECK(devmpi_register(device, ring, SLOTS) == 0);
        ring[1] = send_to(peer, turn, out, 3 * MIB);
        go(receive(peer, turn, in, 3 * MIB));
        CHECK(memcmp(in, memset(out, 10 * turn + peer, 3 * MIB), 3 * MIB) == 0);
    }
}

/* FUSE gives a server no way to have a write restarted. */
static void no_restart(void)
{
    if (rank == 1) {
        go(receive(peer, 1, NULL, 0));
        return;
    }
    struct sigaction restarting = {.sa_handler = ignore, .sa_flags = SA_RESTART};
    CHECK(sigaction(SIGALRM, &restarting, NULL) == 0);
    ualarm(100000, 100000);
    ring[1] = receive(peer, 2, NULL, 0);
    CHECK_FAILS(command('g'), EINTR);
    CHECK(signal(SIGALRM, SIG_IGN) != SIG_ERR && command('c') == 0);
    go(send_to(peer, 1, NULL, 0));
}

static int events(int timeout)
{
    struct pollfd polled = {device, timeout ? POLLIN : POLLIN | POLLOUT, 0};
    CHECK(poll(&polled, 1, timeout) >= 0);
    return polled.revents;
}

/* Rank 0 sleeps in poll or in epoll_wait for each message, and then for the end of rank 1. */
static void readiness(void)
{
    char *buffer = allocate(3 * MIB), *expected = allocate(3 * MIB);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int set = epoll_create1(0);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, device, &event) == 0);
    for (int turn = 1; turn <= 6; turn++) {
        uint32_t len = turn <= 2 ? 8 : turn <= 4 ? 20000 : 3 * MIB;
        memset(expected, turn, len);
        if (rank == 1) {
            go(receive(peer, 0, NULL, 0));
            usleep(20000);
            go(send_to(peer, 0, expected, len));
            continue;
        }
        CHECK(events(0) == POLLOUT);
        ring[1] = receive(peer, 0, buffer, len);
        CHECK(command('p') == 0 && events(0) == POLLOUT && events(5) == 0);
        CHECK(epoll_wait(set, &event, 1, 0) == 0);
        ring[0] = send_to(peer, 0, NULL, 0);
        CHECK(command('p') == 0);
        while (!ring[1].done) {
            CHECK(turn % 2 ? events(-1) == POLLIN : epoll_wait(set, &event, 1, -1) == 1);
            CHECK(events(0) == (POLLIN | POLLOUT) && !ring[1].done);
            int was_sending = !ring[0].done;
            CHECK(command('p') == 0 && (ring[1].done || (was_sending && ring[0].done)));
        }
        CHECK(ended(&ring[1], DEVMPI_OK, len) && memcmp(buffer, expected, len) == 0);
    }
    if (rank == 1) {
        go(receive(peer, 0, NULL, 0));
        return;
    }
    go(send_to(peer, 0, NULL, 0));
    /* The second receive starts when no rank is left. */
    for (int i = 0; i < 2; i++) {
        ring[0] = receive(DEVMPI_ANY, 0, NULL, 0);
        if (command('p') == 0) {
            CHECK(events(-1) == POLLIN);
            CHECK_FAILS(command('p'), EIO);
        }
        CHECK(ended(&ring[0], DEVMPI_PEER_LOST, 0));
    }
}

enum { BURST = 2500, STRIDE = 9000, BAD_SEND = 70, BAD_RECEIVE = 1500 };

static uint32_t burst_length(int slot)
{
    return slot % 97 == 96 ? STRIDE - slot : slot % 41;
}

/* Checks that each slot's results are there as soon as its done is. */
static void *watch(void *ring)
{
    struct devmpi_slot *slots = ring;
    for (int i = 0; i < BURST; i++) {
        while (!__atomic_load_n(&slots[i].done, __ATOMIC_ACQUIRE))
            sched_yield();
        if (i != BAD_SEND)
            CHECK(i == BAD_RECEIVE ? ended(&slots[i], DEVMPI_BAD_ADDRESS, 0)
                                   : ended(&slots[i], DEVMPI_OK, burst_length(i)));
        for (uint32_t at = 0; i != BAD_SEND && i != BAD_RECEIVE && at < slots[i].bytes; at++)
            CHECK(((char *)slots[i].userdata)[at] == (char)(1 + (i + at) % 127));
    }
    return NULL;
}

/* More short messages than one batch holds, each beside the last or apart from it, and a bad buffer
 * on each side. The ring and the buffers are each in the window or outside it. */
static void burst(void)
{
    size_t size = BURST * (64 + STRIDE);
    char *memory[] = {allocate(size), mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0)};
    CHECK(memory[1] != MAP_FAILED);
    for (int turn = 0; turn < 4; turn++) {
        struct devmpi_slot *slots = (void *)memory[turn / 2];
        char *start = memory[turn % 2] + BURST * 64, *buffer = memset(start, 0, BURST * STRIDE);
        pthread_t watcher;
        for (int i = 0; i < BURST; i++) {
            uint32_t len = burst_length(i);
            slots[i] = rank ? receive(peer, i, buffer, len) : send_to(peer, i, buffer, len);
            for (uint32_t at = 0; rank == 0 && at < len; at++)
                buffer[at] = 1 + (i + at) % 127;
            buffer += len + i % 2;
        }
        int bad = rank ? BAD_RECEIVE : BAD_SEND;
        slots[BAD_SEND].done = rank;
        slots[bad].userdata = guarded(0, rank ? PROT_READ : PROT_NONE);
        CHECK(devmpi_register(device, slots, BURST) == 0);
        CHECK(rank == 0 || !pthread_create(&watcher, NULL, watch, slots));
        CHECK_FAILS(command('g'), EIO);
        CHECK(rank == 0 || !pthread_join(watcher, NULL));
        for (int i = 0; i < BURST; i++) {
            CHECK(slots[i].done && slots[i].status == (i == bad ? DEVMPI_BAD_ADDRESS : DEVMPI_OK));
            start += burst_length(i);
            CHECK(i % 2 == 0 || *start++ == 0);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct clause scenes[] = {
        CLAUSE(interrupt),  CLAUSE(block),     CLAUSE(abandon), CLAUSE(exchange),
        CLAUSE(no_restart), CLAUSE(readiness), CLAUSE(burst)};
    rank = atoi(getenv("DEVMPI_RANK"));
    peer = 1 - rank;
    return argc == 2 ? run_clause(scenes, sizeof scenes / sizeof *scenes, argv[1]) : 2;
}
