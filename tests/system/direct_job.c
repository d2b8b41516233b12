/* Two ranks under `devmpi exec --direct`. Rank 0 waits in commands, while signals and other threads
 * get in its way. Rank 1 answers each message that it gets, so a wait lasts until rank 0 asks. */
#define _GNU_SOURCE
#include "harness.h"
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>

enum { PEER = 1, MICROSECONDS = 20000 };

static sigjmp_buf escape;
static atomic_int signals, value, is_armed, has_returned;

static void ask(void)
{
    ring[1] = send_to(PEER, 0, NULL, 0);
    CHECK(command('g') == 0 && ended(&ring[0], DEVMPI_OK, 0));
}

static void handle(void (*handler)(int), int flags)
{
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL) == 0);
}

static void stop_the_timer(void)
{
    CHECK(signal(SIGALRM, SIG_IGN) != SIG_ERR);
    ualarm(0, 0);
}

static void count(int signal)
{
    (void)signal;
    signals++;
}

static void a_handler_from_before_the_open_interrupts(void)
{
    ualarm(MICROSECONDS, MICROSECONDS);
    CHECK_FAILS(command('g'), EINTR);
    CHECK(signals > 0);
    CHECK_FAILS(command('w'), EINTR);
}

static void ask_at_the_third(int signal)
{
    count(signal);
    if (signals == 3)
        ask();
}

static void with_sa_restart_the_wait_goes_on_and_a_handler_may_use_the_device(void)
{
    handle(ask_at_the_third, SA_RESTART);
    CHECK(command('p') == 0);
    ualarm(MICROSECONDS, MICROSECONDS);
    CHECK(command('g') == 0 && signals >= 3 && ring[0].done);
}

static void jump(int signal)
{
    siglongjmp(escape, signal);
}

static void a_handler_may_jump_out_of_a_command(void)
{
    CHECK(signal(SIGALRM, jump) != SIG_ERR);
    if (sigsetjmp(escape, 1) == 0) {
        ualarm(MICROSECONDS, 0);
        CHECK(command('g') && !"it returned");
    }
}

static void *go(void *descriptor)
{
    static char landed;
    /* After this many commands the open's lock is biased to this thread. */
    for (int i = 0; i < 1100; i++)
        CHECK(command('p') == 0);
    ring[2] = send_to(0, 5, "x", 1);
    ring[3] = receive(0, 5, &landed, 1);
    is_armed = 1;
    intptr_t result = devmpi_command(*(int *)descriptor, 'g') == 0 ? 0 : errno;
    has_returned = 1;
    return (void *)result;
}

/* It starts a thread on `descriptor`, and returns once that thread is surely in its command. */
static pthread_t block_a_thread(int *descriptor)
{
    pthread_t thread;
    is_armed = 0;
    CHECK(pthread_create(&thread, NULL, go, descriptor) == 0);
    while (!is_armed || !__atomic_load_n(&ring[3].done, __ATOMIC_ACQUIRE))
        usleep(1000);
    return thread;
}

static intptr_t result_of(pthread_t thread)
{
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return (intptr_t)result;
}

static void take_value(int signal, siginfo_t *info, void *context)
{
    (void)context;
    value = info->si_value.sival_int;
    count(signal);
}

static void one_signal_interrupts_and_is_delivered_once_with_its_value(void)
{
    struct sigaction once = {.sa_sigaction = take_value, .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER};
    CHECK(sigaction(SIGRTMIN, &once, NULL) == 0);
    pthread_t thread = block_a_thread(&device);
    CHECK(pthread_sigqueue(thread, SIGRTMIN, (union sigval){.sival_int = 42}) == 0);
    CHECK(result_of(thread) == EINTR && signals == 1 && value == 42);
    CHECK(sigaction(SIGRTMIN, NULL, &once) == 0 && once.sa_handler == SIG_DFL);
}

static void a_waiting_thread_can_be_cancelled(void)
{
    for (int round = 0; round < 2; round++) {
        pthread_t thread = block_a_thread(&device);
        CHECK(pthread_cancel(thread) == 0 && result_of(thread) == (intptr_t)PTHREAD_CANCELED);
    }
}

static void a_waiting_thread_holds_up_no_other_call_and_outlasts_its_descriptor(void)
{
    char text[256];
    int copy = dup(device), status = open("/dev/devmpi/status", O_RDONLY);
    handle(count, 0);
    pthread_t thread = block_a_thread(&copy);
    CHECK(poll(&(struct pollfd){device, POLLIN, 0}, 1, 0) >= 0 && read(status, text, sizeof text) > 0);
    CHECK(mmap(NULL, MIB, PROT_READ, MAP_SHARED, device, 0) != MAP_FAILED);
    CHECK(close(copy) == 0 && close(device) == 0 && usleep(MICROSECONDS) == 0 && !has_returned);
    CHECK_FAILS(open(device_path, O_RDWR), EBUSY);
    /* The close takes effect with a slot in flight, so the rank leaves the job. */
    CHECK(pthread_kill(thread, SIGALRM) == 0 && result_of(thread) == EINTR);
    CHECK_FAILS(open(device_path, O_RDWR), EIO);
}

int main(void)
{
    static const struct clause scenes[] = {
        CLAUSE(a_handler_from_before_the_open_interrupts),
        CLAUSE(with_sa_restart_the_wait_goes_on_and_a_handler_may_use_the_device),
        CLAUSE(a_handler_may_jump_out_of_a_command),
        CLAUSE(one_signal_interrupts_and_is_delivered_once_with_its_value),
        CLAUSE(a_waiting_thread_can_be_cancelled),
        CLAUSE(a_waiting_thread_holds_up_no_other_call_and_outlasts_its_descriptor),
    };
    handle(count, 0);
    open_parked();
    /* Rank 1 ends when it loses rank 0. */
    while (atoi(getenv("DEVMPI_RANK")) == PEER) {
        ring[0] = receive(0, 0, NULL, 0);
        if (command('g') != 0)
            return !ended(&ring[0], DEVMPI_PEER_LOST, 0);
        ring[1] = send_to(0, 0, NULL, 0);
        CHECK(command('g') == 0);
    }
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        if (!ring[0].done)
            ask();
        signals = has_returned = 0;
        ring[0] = receive(PEER, 0, NULL, 0);
        scenes[i].test();
        stop_the_timer();
        printf("ok %zu - %s\n", i + 1, scenes[i].name);
    }
    return 0;
}
