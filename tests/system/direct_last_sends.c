/* Rank 0 sends more than a socket holds to a slow reader, and ends as its argument says. Rank 1 must
 * get it all. */
#define _GNU_SOURCE
#include "harness.h"

enum { MESSAGES = 100, BYTES = 16000 };

int main(int argc, char **argv)
{
    static char bytes[BYTES];
    CHECK(argc == 2);
    open_parked();
#ifdef DEVMPI_LIBRARY
    int rank = devmpi_rank();
#else
    int rank = atoi(getenv("DEVMPI_RANK"));
#endif
    if (rank == 1)
        usleep(300000);
    for (int i = 0; i < MESSAGES; i++) {
        ring[0] = rank == 0 ? send_to(1, 0, bytes, BYTES) : receive(0, 0, bytes, BYTES);
        CHECK(command('g') == 0);
    }
    if (rank == 1)
        return puts("all came") < 0;
    if (strcmp(argv[1], "close") == 0 && close(device) == 0)
        execl("/bin/true", "true", NULL);
    if (strcmp(argv[1], "exec") == 0)
        execv("/bin/true", (char *[]){"true", NULL});
    return 3;
}
