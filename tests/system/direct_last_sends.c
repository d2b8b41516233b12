/* Rank 0 sends more than a socket holds to a slow reader, and ends as its argument says. Rank 1 must
 * get it all. A second argument says for how many seconds it computes first. */
#define _GNU_SOURCE
#include "harness.h"

enum { MESSAGES = 100, BYTES = 16000 };

static void fail_at_once(int signal)
{
    _exit(signal);
}

int main(int argc, char **argv)
{
    static char bytes[BYTES];
    CHECK(argc >= 2);
    open_parked();
#ifdef DEVMPI_LIBRARY
    int rank = devmpi_rank();
#else
    int rank = atoi(getenv("DEVMPI_RANK"));
#endif
    if (rank == 1)
        usleep(argc > 2 ? atoi(argv[2]) * 1000000 : 300000);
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
    if (strcmp(argv[1], "execl") == 0)
        execl("/bin/true", "true", NULL);
    if (strcmp(argv[1], "execveat") == 0)
        execveat(AT_FDCWD, "/bin/true", (char *[]){"true", NULL}, environ, 0);
    if (strcmp(argv[1], "handler") == 0 && signal(SIGUSR1, fail_at_once) != SIG_ERR)
        raise(SIGUSR1);
    /* A receive that is still in flight must not keep it from delivering. Rank 1 may have gone. */
    ring[0] = receive(0, 0, bytes, BYTES);
    CHECK(command('p') == 0);
    return 3;
}
