/* Starting MPI must leave every signal's handler and the signal mask as they were, and must not
 * leave a monitor named in the environment. Says whether libfabric was loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void handler(int signal) { (void)signal; }

int main(int argc, char **argv)
{
    struct sigaction before[NSIG] = {0}, after;
    sigset_t mask;
    signal(SIGINT, handler);
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    for (int number = 1; number <= SIGSYS; number++) sigaction(number, NULL, &before[number]);
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    sigprocmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number <= SIGSYS; number++) {
        sigaction(number, NULL, &after);
        if (after.sa_handler != before[number].sa_handler || sigismember(&mask, number) != (number == SIGUSR1)) {
            printf("signal %d has changed\n", number);
            return 1;
        }
    }
    if (getenv("FI_MR_CACHE_MONITOR")) {
        puts("FI_MR_CACHE_MONITOR is still set");
        return 1;
    }
    puts(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD) ? "loaded" : "not loaded");
    return MPI_Finalize();
}
