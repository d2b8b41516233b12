/*
 * The device inside the program. Each rank passes a mebibyte of device memory to the next, and
 * waits in poll, where an event loop would also watch its other descriptors.
 *
 *     cc dev-mpi/examples/library.c $(pkg-config --cflags --libs libdevmpi) -o library
 *     devmpi run -n 4 ./library
 *
 * Outside a job its neighbour is the feed.
 */
#include <devmpi.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEN = 1 << 20 };

static void fail(void)
{
    fprintf(stderr, "library: %s\n", devmpi_error());
    exit(1);
}

int main(void)
{
    int device = devmpi_open("/dev/mpi", O_RDWR);
    if (device < 0)
        fail();
    int rank = devmpi_rank(), size = devmpi_size();
    unsigned char *out = devmpi_alloc(LEN), *in = devmpi_alloc(LEN);
    struct pollfd ready = {.fd = devmpi_descriptor(device), .events = POLLIN};
    if (!out || !in || ready.fd < 0) {
        perror("library");
        return 1;
    }
    memset(out, rank, LEN);

    struct devmpi_slot ring[2] = {
        {.userdata = out, .count = LEN, .datatype = 1, .source = (rank + 1) % size, .xmit = 1},
        {.userdata = in, .count = LEN, .datatype = 1, .source = (rank + size - 1) % size},
    };
    if (devmpi_register(device, ring, 2) < 0 || devmpi_command(device, 'p') < 0)
        fail();
    while (!ring[0].done || !ring[1].done) {
        poll(&ready, 1, -1);
        if (devmpi_command(device, 'p') < 0)
            fail();
    }
    printf("rank %d of %d: %u bytes from rank %u, ending in %d\n", rank, size,
           (unsigned)ring[1].bytes, (unsigned)ring[1].tag[2], in[LEN - 1]);

    devmpi_free(out);
    devmpi_free(in);
    return devmpi_close(device) != 0;
}
