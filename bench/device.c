/* One ring through /dev/mpi, for every way of having it. Prints million messages a second.
 *
 *   device receive|send SIZE SLOTS malloc|device    from or to the feed
 *   device rate SIZE SLOTS malloc|device            rank 0 to rank 1, one acknowledgement a ring
 *
 * dev-mpi/examples/yardstick.rs does the same jobs in Rust. Device memory is the window, or in a
 * build for libdevmpi what devmpi_alloc gives.
 */
#define _FILE_OFFSET_BITS 64
#include <devmpi.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifdef DEVMPI_LIBRARY
#define open devmpi_open
#define write devmpi_write
#define device_memory(len) devmpi_alloc(len)
#define own_rank() devmpi_rank()
#else
#define device_memory(len) mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, device, 0)
#define own_rank() atoi(getenv("DEVMPI_RANK"))
#endif

#define LONG_ENOUGH 0.15
enum { ACKNOWLEDGEMENT = 1 };

static int device;
static struct devmpi_slot *ring;

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Arms the slots from `first` to before `end`, and runs them. */
static void go(size_t first, size_t end) {
    for (size_t i = first; i < end; i++) ring[i].done = 0;
    require(devmpi_command(device, 'g') == 0, "write 'g'");
}

/* Rings a second. The batch doubles until it lasts long enough; the shorter ones warm up. */
static double time_rings(size_t slots) {
    for (long rounds = 4;; rounds *= 2) {
        double start = seconds();
        for (long round = 0; round < rounds; round++) go(0, slots);
        double took = seconds() - start;
        if (took >= LONG_ENOUGH) return rounds / took;
    }
}

int main(int argc, char **argv) {
    if (argc != 5) return fputs("usage: device receive|send|rate SIZE SLOTS malloc|device\n", stderr), 2;
    int in_job = !strcmp(argv[1], "rate"), is_malloc = !strcmp(argv[4], "malloc");
    size_t size = strtoul(argv[2], NULL, 0), slots = strtoul(argv[3], NULL, 0);
    size_t stride = (size + 63) / 64 * 64, ring_bytes = (slots + 1) * sizeof *ring;
    size_t room = ring_bytes + stride * slots;

    char text[80];
    int len = sprintf(text, "window %zu\n", room);
    if (!in_job) len += sprintf(text + len, "size %zu\n", size);
    require(write(open("/dev/devmpi/ctl", O_WRONLY), text, len) == len, "/dev/devmpi/ctl");
    require((device = open("/dev/mpi", O_RDWR)) >= 0, "/dev/mpi");
    ring = is_malloc ? malloc(room) : device_memory(room);
    require(ring && ring != MAP_FAILED, "memory");
    char *memory = (char *)memset(ring, 0x3f, room) + ring_bytes;

    unsigned rank = own_rank(), sends = in_job ? rank == 0 : !strcmp(argv[1], "send");
    static char is_last;
    ring[0] = (struct devmpi_slot){.userdata = &is_last, .count = 1, .datatype = 1, .source = 1 - rank,
                                   .itag = ACKNOWLEDGEMENT, .xmit = !sends, .done = 1};
    for (size_t i = 0; i < slots; i++)
        ring[1 + i] = (struct devmpi_slot){
            .userdata = memory + i * stride, .count = size, .datatype = 1, .source = 1 - rank, .xmit = sends};
    ring += !in_job;
    size_t end = slots + in_job;
    require(devmpi_register(device, ring, end) == 0, "write 'r'");

    if (in_job && sends) {
        while (!is_last) go(0, end);
        return 0;
    }
    /* In a job, each later command first acknowledges the ring before it. */
    go(in_job, end);
    double rings = time_rings(end);
    require(ring[end - 1].bytes == size, "a message's length");
    is_last = 1;
    if (in_job) go(0, 1);
    printf("%.6f\n", rings * slots / 1e6);
    return 0;
}
