/* The C library's ways to the device, under `devmpi exec --direct`. It is built twice: plainly, and
 * with the 64-bit and fortified forms of the calls. */
#define _GNU_SOURCE
#include "harness.h"
#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum { THREADS = 4, ROUNDS = 200, SIGNALLED_BYTES = 12345 };

static const uintptr_t go = 'g';
/* The compiler cannot see these, so a fortified build calls the checking forms. */
static volatile int read_write = O_RDWR;
static volatile size_t one = 1, eight = 8;
static void *volatile null;

static long status_number(const char *format)
{
    char line[256];
    long number = 0;
    FILE *status = fopen("/dev/devmpi/status", "r");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status)) {
        long found;
        int end = 0;
        if (sscanf(line, format, &found, &end) == 1 && end > 0)
            number = found;
    }
    CHECK(fclose(status) == 0);
    return number;
}

static long opens(void)
{
    return status_number("opens %ld%n");
}

static long split_copies(void)
{
    return status_number("path %ld split copy%n");
}

static void arm(void)
{
    ring[0] = receive(FEED, 0, allocate(MIB), MIB);
}

/* Whether a command on `descriptor` brings the feed's message `number`. */
static int receives(int descriptor, uint64_t number)
{
    arm();
    return devmpi_command(descriptor, 'g') == 0 && holds_feed(&ring[0], number);
}

static int is_new_device(int descriptor)
{
    return devmpi_register(descriptor, ring, SLOTS) == 0 && receives(descriptor, 0) &&
           close(descriptor) == 0;
}

/* Whether the lowest free number is `descriptor`, and then serves a pipe. */
static int is_free(int descriptor)
{
    int ends[2];
    char byte = 0;
    CHECK(pipe(ends) == 0 && ends[0] == descriptor && write(ends[1], "x", 1) == 1);
    return read(ends[0], &byte, 1) == 1 && byte == 'x' && !close(ends[0]) && !close(ends[1]);
}

static char *window(size_t len, int protection, int sharing, off_t offset)
{
    char *start = mmap(NULL, len, protection, sharing, device, offset);
    CHECK(start != MAP_FAILED);
    return start;
}

static void every_name_and_form_of_open_leads_to_it(void)
{
    int dev = open("/dev", O_RDONLY), ours = open("/dev/devmpi", O_RDONLY | O_DIRECTORY);
    CHECK(is_new_device(open("/dev/mpi", read_write)) && is_new_device(creat("/dev/mpi", 0600)));
    CHECK(is_new_device(open("//dev/../dev/./mpi", O_WRONLY)));
    CHECK(is_new_device(openat(AT_FDCWD, "/dev/devmpi/mpi", O_RDWR)));
    CHECK(is_new_device(openat(dev, "mpi", read_write)) && is_new_device(openat(ours, "mpi", O_RDWR)));
    CHECK(is_new_device(openat(dev, "devmpi/mpi", O_RDWR)));
    CHECK_FAILS(open("mpi", O_RDWR), ENOENT);
    CHECK_FAILS(open("/dev/status", O_RDONLY), ENOENT);
    CHECK(chdir("/dev") == 0 && is_new_device(open("mpi", O_RDWR)) && opens() == 1);
}

static void the_flags_of_an_open_hold(void)
{
    char bytes[24];
    int reader = open("/dev/mpi", O_RDONLY | O_CLOEXEC), writer = open("/dev/mpi", O_WRONLY);
    CHECK(reader == device + 1 && writer > reader);
    CHECK(fcntl(reader, F_GETFD) == FD_CLOEXEC && fcntl(writer, F_GETFD) == 0);
    CHECK((fcntl(reader, F_GETFL) & O_ACCMODE) == O_RDONLY && !isatty(reader));
    CHECK_FAILS(devmpi_command(reader, 'g'), EBADF);
    CHECK_FAILS(read(writer, bytes, 8), EBADF);
    CHECK_FAILS(read(reader, bytes, 8), EINVAL);
    CHECK(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, reader, 0) == MAP_FAILED && errno == EACCES);
    CHECK_FAILS(open("/dev/bintime", O_RDWR), EACCES);
    CHECK_FAILS(open("/dev/devmpi/status", O_WRONLY), EACCES);
    CHECK_FAILS(open("/dev/mpi", O_RDWR | O_CREAT | O_EXCL, 0600), EEXIST);
    CHECK_FAILS(open("/dev/mpi", O_RDONLY | O_DIRECTORY), ENOTDIR);
    CHECK(open("/dev/mpi", O_PATH) >= 0 && opens() == 3);
}

static void opens_past_the_limit_are_emfile(void)
{
    int last = device;
    for (int count = 1; count < 64; count++)
        CHECK((last = open(device_path, O_RDWR)) >= 0);
    CHECK_FAILS(open(device_path, O_RDWR), EMFILE);
    CHECK(close(last) == 0 && open(device_path, O_RDWR) >= 0 && still_receives());
}

static void every_form_of_write_is_one_command(void)
{
    uintptr_t words[3] = {'r', (uintptr_t)ring, SLOTS};
    struct iovec pieces[] = {{words, 3}, {NULL, 0}, {(char *)words + 3, sizeof words - 3}};
    struct iovec whole = {(void *)&go, sizeof go};
    CHECK(writev(device, pieces, 3) == sizeof words && write(device, &go, 0) == 0);
    arm();
    CHECK(pwrite(device, &go, sizeof go, 99) == sizeof go && holds_feed(&ring[0], 0));
    arm();
    CHECK(pwritev(device, &whole, 1, 0) == sizeof go && holds_feed(&ring[0], 1));
    arm();
    CHECK(pwritev2(device, &whole, 1, -1, 0) == sizeof go && holds_feed(&ring[0], 2));
    CHECK_FAILS(syscall(SYS_write, device, &go, sizeof go), EPERM);
}

static void every_form_of_read_gives_the_clock(void)
{
    unsigned char times[7][8];
    struct iovec halves[] = {{times[2], 3}, {times[2] + 3, 5}}, third = {times[3], 8}, fourth = {times[4], 8};
    int clock = open("/dev/bintime", O_RDONLY);
    FILE *stream = fopen("/dev/bintime", "r");
    CHECK(read(clock, times[0], eight) == 8 && pread(clock, times[1], eight, 5) == 8);
    CHECK(readv(clock, halves, 2) == 8 && preadv(clock, &third, 1, 7) == 8);
    CHECK(preadv2(clock, &fourth, 1, -1, 0) == 8 && fread(times[5], eight, 1, stream) == 1);
    CHECK(read(fileno(stream), times[6], 8) == 8);
    for (int i = 1; i < 7; i++)
        CHECK(devmpi_big_endian(times[i]) - devmpi_big_endian(times[i - 1]) < UINT64_C(60000000000));
    CHECK_FAILS(read(clock, times, 7), EINVAL);
    CHECK_FAILS(pread(clock, times, 8, -1), EINVAL);
}

static void a_bad_pointer_is_efault(void)
{
    int clock = open("/dev/bintime", O_RDONLY), ctl = open("/dev/devmpi/ctl", O_RDWR);
    struct iovec bad = {guarded(4, PROT_NONE), 8};
    CHECK_FAILS(write(device, null, 8), EFAULT);
    CHECK_FAILS(write(device, bad.iov_base, 8), EFAULT);
    CHECK_FAILS(writev(device, &bad, 1), EFAULT);
    CHECK_FAILS(writev(device, guarded(0, PROT_NONE), 1), EFAULT);
    CHECK_FAILS(write(ctl, bad.iov_base, 8), EFAULT);
    CHECK_FAILS(read(clock, guarded(0, PROT_READ), 8), EFAULT);
    CHECK_FAILS(readv(ctl, &bad, 1), EFAULT);
    CHECK_FAILS(open(null, O_RDONLY), EFAULT);
    CHECK_FAILS(open((char *)null + 8, O_RDONLY), EFAULT);
    char *unended = memcpy(bad.iov_base, "/dev", 4), *at_the_end = guarded(9, PROT_NONE);
    CHECK_FAILS(openat(AT_FDCWD, unended, O_RDONLY), EFAULT);
    CHECK_FAILS(readlink(unended, at_the_end, 1), EFAULT);
    CHECK(fopen(unended, "r") == NULL && errno == EFAULT);
    CHECK(is_new_device(open(strcpy(at_the_end, "/dev/mpi"), O_RDWR)));
    CHECK(still_receives());
}

static void a_text_is_made_afresh_when_it_is_read_from_the_start(void)
{
    char text[256] = "";
    int ctl = open("/dev/devmpi/ctl", O_RDWR), copy = dup(ctl);
    CHECK(read(ctl, text, 5) == 5 && read(copy, text + 5, 8) == 8 && !strcmp(text, "size 1048576\n"));
    CHECK(dprintf(ctl, "seed %d\n", 7) == 7 && lseek(ctl, 0, SEEK_SET) == 0);
    CHECK(read(ctl, text, sizeof text - 1) > 0 && strstr(text, "seed 7\n") && read(ctl, text, 1) == 0);
    CHECK(write(ctl, "seed 0", 6) == 6 && pread(ctl, text, sizeof text - 1, 0) > 0 && strstr(text, "seed 0\n"));
    CHECK_FAILS(write(ctl, "sede 0", 6), EINVAL);
    long before = status_number("received %ld%n");
    CHECK(still_receives() && status_number("received %ld%n") == before + 1);
}

static void copies_share_one_open_which_the_last_close_ends(void)
{
    int copies[] = {dup(device), dup2(device, 20), dup3(device, 21, O_CLOEXEC),
                    fcntl(device, F_DUPFD, 30), fcntl(device, F_DUPFD_CLOEXEC, 40)};
    CHECK(dup2(device, device) == device && dup2(copies[0], 20) == 20);
    CHECK_FAILS(dup3(device, device, 0), EINVAL);
    CHECK_FAILS(dup2(99, device), EBADF);
    CHECK(receives(device, 0) && close(device) == 0 && is_free(device));
    for (int i = 0; i < 5; i++)
        CHECK(opens() == 1 && receives(copies[i], i + 1) && close(copies[i]) == 0);
    CHECK(opens() == 0);
    CHECK_FAILS(command('g'), EBADF);
}

static void each_way_to_close_frees_the_number(void)
{
    int sink = open("/dev/null", O_WRONLY);
    CHECK(dup2(sink, device) == device && opens() == 0 && command('x') == 0 && close(sink) == 0);
    device = -1;
    open_parked();
    CHECK(close_range(device, device, CLOSE_RANGE_CLOEXEC) == 0 && opens() == 1);
    CHECK(close_range(device, device, 0) == 0 && opens() == 0 && is_free(device));
    device = -1;
    open_parked();
    closefrom(device);
    CHECK(opens() == 0 && is_free(device));
    device = -1;
    open_parked();
    CHECK(syscall(SYS_close, device) == 0 && opens() == 0 && is_free(device));
    device = -1;
    open_parked();
    CHECK(syscall(SYS_close_range, device, ~0U, 0) == 0 && opens() == 0 && is_free(device));
}

static void closing_or_replacing_every_other_descriptor_does_no_harm(void)
{
    CHECK(receives(device, 0) && close_range(device + 1, ~0U, 0) == 0);
    closefrom(device + 1);
    for (int other = device + 1; other < 1024; other++)
        close(other);
    for (int other = device + 1; other < 256; other++)
        CHECK(dup2(0, other) == other);
    for (int number = 1; number < 20; number++)
        CHECK(receives(device, number));
    CHECK(is_new_device(open(device_path, O_RDWR)));
}

/* Meanwhile the feed accepts, receives the window's memfd and makes its own buffers. */
static void a_feed_leaves_the_programs_numbers_alone(void)
{
    for (int round = 0; round < 20; round++) {
        open_parked();
        ring[0] = send_to(FEED, 0, window(MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 0), MIB);
        for (int step = 0, next = device + 1; step < 200 || !ring[0].done; step++) {
            CHECK(step % 50 != 49 || command('p') == 0);
            closefrom(next);
            CHECK(open("/dev/null", O_RDONLY) == next && dup(next) == next + 1);
            CHECK(close(next) == 0 && close(next + 1) == 0 && is_free(next));
            CHECK_FAILS(close(next), EBADF);
            CHECK(eventfd(0, 0) == next && close(next) == 0);
            DIR *root = opendir("/");
            CHECK(root && dirfd(root) == next && closedir(root) == 0);
            CHECK(dup2(0, next) == next && fcntl(next, F_GETFD) == 0 && close(next) == 0);
        }
        CHECK(ended(&ring[0], DEVMPI_OK, MIB) && still_receives());
    }
}

static void streams_reach_it(void)
{
    uintptr_t bad = 'x';
    FILE *stream = fdopen(dup(device), "w");
    arm();
    CHECK(fwrite(&go, sizeof go, 1, stream) == 1 && !ring[0].done);
    CHECK(fflush(stream) == 0 && holds_feed(&ring[0], 0));
    CHECK(fwrite(&bad, sizeof bad, 1, stream) == 1);
    CHECK(fflush(stream) == EOF && errno == EINVAL && ferror(stream));
    CHECK((stream = freopen("/dev/mpi", "r+e", stream)) && opens() == 2);
    CHECK(fcntl(fileno(stream), F_GETFD) == FD_CLOEXEC && is_new_device(dup(fileno(stream))));
    CHECK((stream = freopen("/dev/null", "w", stream)) && opens() == 1 && fclose(stream) == 0);

    CHECK((stream = fopen("/dev/mpi", "wb")) && devmpi_register(fileno(stream), ring, SLOTS) == 0);
    int number = fileno(stream);
    arm();
    CHECK(fwrite(&go, sizeof go, 1, stream) == 1 && fclose(stream) == 0 && holds_feed(&ring[0], 0));
    CHECK(opens() == 1 && is_free(number));
    CHECK(fopen("/dev/bintime", "w") == NULL && errno == EACCES && is_free(number));
}

static void dprintf_takes_arguments_from_registers_and_from_the_stack(void)
{
#define MANY "%.0Lf %d %s %d %d %d %d %d %g %g %g %g %g %g %g %g %g %d", 1.0L, 2, "three", 4, 5, 6, 7, 8, \
             .1, .2, .3, .4, .5, .6, .7, .8, .9, 10
    char expected[256], text[256] = "";
    int ends[2], len = sprintf(expected, MANY), ctl = open("/dev/devmpi/ctl", O_RDWR);
    CHECK(pipe(ends) == 0 && dprintf(ends[1], MANY) == len);
    CHECK(read(ends[0], text, sizeof text) == len && strcmp(text, expected) == 0);
    /* It is one write, however long. */
    CHECK(dprintf(ctl, "seed %*.0f\n", 3000, 9.0) == 3006);
    CHECK(pread(ctl, text, sizeof text - 1, 0) > 0 && strstr(text, "seed 9\n") && dprintf(ctl, "seed %d", 0) == 6);
    CHECK_FAILS(dprintf(ctl, "sede %d", 0), EINVAL);
}

static void execl_takes_arguments_from_registers_and_from_the_stack(void)
{
#define SHELL(test) "sh", "-c", test, "0", "1", "2", "3", "4", "5", "6", "7", (char *)NULL
    CHECK_FAILS(execl("/missing", SHELL("")), ENOENT);
    for (int form = 0; form < 3; form++) {
        pid_t child = fork();
        if (child == 0) {
            if (form == 0)
                execl("/bin/sh", SHELL("test \"$*\" = '1 2 3 4 5 6 7'"));
            if (form == 1)
                execlp("sh", SHELL("test $# = 7"));
            if (form == 2)
                execle("/bin/sh", SHELL("test $7$ONLY = 7this"), (char *[]){"ONLY=this", NULL});
            _exit(1);
        }
        CHECK(succeeded(child));
    }
}

static void a_standard_stream_follows_its_descriptor(void)
{
    int saved = dup(1);
    arm();
    CHECK(dup2(device, 1) == 1);
    size_t written = fwrite(&go, sizeof go, 1, stdout);
    CHECK(dup2(saved, 1) == 1 && written == 1 && holds_feed(&ring[0], 0));
}

static void the_files_can_be_examined(void)
{
    struct stat by_name, by_descriptor, other;
    struct statx extended;
    char real[PATH_MAX];
    CHECK(stat("/dev/mpi", &by_name) == 0 && fstat(device, &by_descriptor) == 0);
    CHECK(S_ISCHR(by_name.st_mode) && by_name.st_mode == by_descriptor.st_mode);
    CHECK(by_name.st_ino == by_descriptor.st_ino && by_name.st_dev == by_descriptor.st_dev);
    CHECK(lstat("/dev/bintime", &other) == 0 && other.st_ino != by_name.st_ino);
    CHECK(fstatat(device, "", &other, AT_EMPTY_PATH) == 0 && other.st_ino == by_name.st_ino);
    CHECK(fstatat(AT_FDCWD, "/dev/devmpi/", &other, 0) == 0 && S_ISDIR(other.st_mode));
    CHECK(statx(AT_FDCWD, "/dev/mpi", 0, STATX_ALL, &extended) == 0);
    CHECK(extended.stx_ino == by_name.st_ino && extended.stx_mode == by_name.st_mode);
    CHECK(access("/dev/mpi", R_OK | W_OK) == 0 && faccessat(AT_FDCWD, "/dev/devmpi/ctl", W_OK, 0) == 0);
    CHECK_FAILS(access("/dev/bintime", W_OK), EACCES);
    CHECK_FAILS(stat((char *)null + 8, &other), EFAULT);
    CHECK_FAILS(access((char *)null + 8, R_OK), EFAULT);
    CHECK(strcmp(realpath("/dev/mpi", real), "/dev/devmpi/mpi") == 0);
    CHECK(strcmp(realpath("/dev/bintime", NULL), "/dev/devmpi/bintime") == 0);
    CHECK(strcmp(realpath("/dev/./null", NULL), "/dev/null") == 0);
}

/* Whether poll, select and epoll all find `device` readable. They must agree. */
static int is_readable(int set, int milliseconds)
{
    struct pollfd asked[] = {{device, POLLIN, 0}};
    struct epoll_event event;
    struct timespec none = {0};
    fd_set reads;
    int ready = poll(asked, one, milliseconds);
    CHECK(asked[0].revents == (ready ? POLLIN : 0) && ppoll(asked, one, &none, NULL) == ready);
    FD_ZERO(&reads);
    FD_SET(device, &reads);
    CHECK(select(device + 1, &reads, NULL, NULL, &(struct timeval){0}) == ready);
    CHECK(!!FD_ISSET(device, &reads) == ready);
    FD_SET(device, &reads);
    CHECK(pselect(device + 1, &reads, NULL, NULL, &none, NULL) == ready);
    CHECK(epoll_wait(set, &event, 1, ready ? -1 : 0) == ready);
    return ready;
}

static void it_is_readable_only_with_slots_in_flight(void)
{
    int set = epoll_create1(0), waits = 0;
    struct pollfd both[] = {{device, POLLIN | POLLOUT, 0}, {-1, POLLIN, 0}, {99, POLLIN, 0}};
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, device, &(struct epoll_event){.events = EPOLLIN}) == 0);
    CHECK(!is_readable(set, 20));
    CHECK(poll(both, 3, -1) == 2 && both[0].revents == POLLOUT && both[2].revents == POLLNVAL);
    for (uint64_t number = 0; number < 20 || waits == 0; number++) {
        arm();
        for (CHECK(command('p') == 0); !ring[0].done; waits++)
            CHECK(is_readable(set, -1) && !ring[0].done && command('p') == 0 && ring[0].done);
        CHECK(holds_feed(&ring[0], number) && !is_readable(set, 0));
    }
}

static void buffers_in_the_window_take_the_split_copy(void)
{
    long before = split_copies();
    char *memory = window(2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 3 * MIB);
    char *alias = window(MIB, PROT_READ, MAP_SHARED, 3 * MIB);
    ring[0] = receive(FEED, 0, memory + 17, MIB);
    CHECK(command('g') == 0 && holds_feed(&ring[0], 0) && memcmp(alias, memory, MIB) == 0);
    CHECK(munmap(memory, page()) == 0);
    ring[0] = send_to(FEED, 0, memory + MIB, MIB);
    CHECK(command('g') == 0 && split_copies() == before + 2);
    ring[0] = receive(FEED, 0, alias, MIB);
    CHECK(command('g') == -1 && ended(&ring[0], DEVMPI_BAD_ADDRESS, 0));
}

static void each_open_has_its_own_window_which_outlives_it(void)
{
    char *first = window(MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 0);
    ring[0] = receive(FEED, 0, first, MIB);
    CHECK(command('g') == 0);
    reopen();
    CHECK(memcmp(window(MIB, PROT_READ, MAP_SHARED, 0), allocate(MIB), MIB) == 0);
    CHECK(holds_feed(&ring[0], 0) && memset(first, 0, MIB) && devmpi_register(device, ring, SLOTS) == 0);
    ring[0].done = 0;
    CHECK(command('g') == 0 && holds_feed(&ring[0], 0));
}

static void what_takes_the_windows_place_is_ordinary_memory(void)
{
    int both = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    char *places[SLOTS], *untouched = window(3 * MIB, PROT_READ, MAP_SHARED, MIB);
    for (int i = 0; i < SLOTS; i++)
        places[i] = window(MIB, both, i == 3 ? MAP_PRIVATE : MAP_SHARED, i * MIB);
    /* Otherwise the feed's thread could map something where the window is unmapped. */
    CHECK(close(device) == 0);
    CHECK(mmap(places[0] + page(), 1, both, anonymous | MAP_FIXED, -1, 0) != MAP_FAILED);
    CHECK(munmap(places[1], MIB) == 0 && mmap(places[1], MIB, both, anonymous, -1, 0) == places[1]);
    CHECK(mremap(allocate(MIB), MIB, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, places[2]) == places[2]);
    open_parked();
    for (int i = 0; i < SLOTS; i++)
        ring[i] = receive(FEED, 0, places[i], MIB);
    CHECK(command('g') == 0);
    for (int i = 0; i < SLOTS; i++)
        CHECK(holds_feed(&ring[i], i));
    CHECK(memcmp(untouched, allocate(3 * MIB), 3 * MIB) == 0);
}

static void a_buffer_past_the_windows_end_is_bad(void)
{
    ring[0] = receive(FEED, 0, window(MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 256 * MIB - page()), MIB);
    CHECK(command('g') == -1 && ended(&ring[0], DEVMPI_BAD_ADDRESS, 0));
}

static void a_buffer_past_the_end_of_its_file_is_bad(void)
{
    int file = memfd_create("short", 0);
    char *memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(ftruncate(file, MIB / 2) == 0 && memory != MAP_FAILED);
    ring[0] = receive(FEED, 0, memory, MIB);
    CHECK(command('g') == -1 && ring[0].status == DEVMPI_BAD_ADDRESS);
    ring[0] = send_to(FEED, 0, memory + MIB / 2, 8);
    CHECK(command('g') == -1 && ended(&ring[0], DEVMPI_BAD_ADDRESS, 0));
}

/* Each thread has one slot of the shared ring, and opens a device of its own now and then. */
static void *share_the_open(void *own)
{
    struct devmpi_slot *slot = own, private = receive(FEED, 0, allocate(MIB), MIB);
    for (int round = 0; round < ROUNDS; round++) {
        int copy = dup(device);
        __atomic_store_n(&slot->done, 0, __ATOMIC_RELEASE);
        CHECK(devmpi_command(copy, 'g') == 0 && ended(slot, DEVMPI_OK, 1) && close(copy) == 0);
        if (round % 50 == 0) {
            int other = open(device_path, O_RDWR);
            private.done = 0;
            CHECK(devmpi_register(other, &private, 1) == 0 && devmpi_command(other, 'g') == 0);
            CHECK(holds_feed(&private, 0) && opens() > 1 && close(other) == 0);
        }
    }
    return NULL;
}

static void threads_share_an_open_and_have_their_own(void)
{
    pthread_t threads[THREADS];
    long before = status_number("sent %ld%n");
    for (int i = 0; i < THREADS; i++) {
        ring[i] = send_to(FEED, 0, "x", 1);
        ring[i].done = 1;
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, share_the_open, &ring[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK(opens() == 1 && status_number("sent %ld%n") == before + THREADS * ROUNDS);
}

static void *keep_busy(void *unused)
{
    for (;;)
        CHECK(command('p') == 0 && opens() == 1);
    return unused;
}

static void a_child_shares_the_clock_and_the_window_and_opens_its_own_device(void)
{
    int clock = open("/dev/bintime", O_RDONLY);
    char *memory = window(MIB, PROT_READ | PROT_WRITE, MAP_SHARED, 0), time[8];
    struct devmpi_slot slot = receive(FEED, 0, memory, MIB);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, keep_busy, NULL) == 0);
    for (int round = 0; round < 10; round++) {
        memset(memory, 0, MIB);
        pid_t child = fork();
        if (child == 0) {
            CHECK_FAILS(devmpi_command(dup(device), 'g'), EPERM);
            reopen();
            CHECK(devmpi_register(device, &slot, 1) == 0 && command('g') == 0);
            exit(read(clock, time, 8) != 8);
        }
        CHECK(succeeded(child));
        CHECK(devmpi_pattern_check(DEVMPI_FEED_SEED, DEVMPI_FEED_BODIES, 0, memory, MIB) == MIB);
    }
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0 && still_receives());
}

static void read_inherited_clock(int signal)
{
    char time[8];
    CHECK(signal == SIGPROF && read(51, time, 8) == 8);
}

/* It has its parent's `mpi` as descriptor 50, and `bintime` as 51. */
static int after_exec(void)
{
    char time[8];
    /* A handler is safe in the middle of malloc, though this program has opened nothing yet. */
    CHECK(signal(SIGPROF, read_inherited_clock) != SIG_ERR);
    void *volatile block = malloc(SIGNALLED_BYTES);
    free(block);
    CHECK_FAILS(devmpi_command(50, 'g'), EPERM);
    CHECK(read(51, time, 8) == 8 && fread(time, 8, 1, fdopen(51, "r")) == 1);
    open_parked();
    return !still_receives();
}

static void the_program_after_an_exec_gets_eperm_and_can_open_it_again(void)
{
    char *arguments[] = {"again", "after-exec", NULL};
    int clock = open("/dev/bintime", O_RDONLY);
    pid_t child = vfork();
    if (child == 0) {
        if (dup2(device, 50) == 50 && dup2(clock, 51) == 51 && close(device) == 0)
            execv("/proc/self/exe", arguments);
        _exit(1);
    }
    CHECK(succeeded(child) && still_receives());
    CHECK_FAILS(devmpi_command(50, 'g'), EBADF);
    CHECK(dup2(device, 50) == 50 && dup2(clock, 51) == 51);
    CHECK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ) == 0 && succeeded(child));
    CHECK(execv("/proc/self/exe", arguments) == 0);
}

static void a_spawn_that_closes_the_rest_keeps_the_device(void)
{
    char *arguments[] = {"sh", "-c", "test -c /dev/mpi && ! test -e /proc/self/fd/50", NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    CHECK(dup2(0, 50) == 50 && posix_spawn_file_actions_init(&actions) == 0);
    CHECK(posix_spawn_file_actions_addclosefrom_np(&actions, 3) == 0);
    CHECK(posix_spawn(&child, "/bin/sh", &actions, NULL, arguments, environ) == 0 && succeeded(child));
}

static void *outlive(void *main_thread)
{
    CHECK(pthread_join((pthread_t)main_thread, NULL) == 0);
    /* It empties a moment after the join. */
    for (int maps = open("/proc/self/maps", O_RDONLY); pread(maps, &(char){0}, 1, 0) == 1;) {
        close(maps);
        maps = open("/proc/self/maps", O_RDONLY);
    }
    ring[0] = receive(FEED, 0, (void *)4096, MIB);
    CHECK(command('g') == -1 && ring[0].status == DEVMPI_BAD_ADDRESS);
    return NULL;
}

static void a_thread_may_outlive_the_main_one_and_its_end_is_an_exit(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, outlive, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}

static int shared_clock;
static volatile sig_atomic_t ticks;

static void tick(int signal)
{
    char time[24];
    int saved = errno;
    CHECK(signal == SIGPROF && read(shared_clock, time, sizeof time) == sizeof time);
    CHECK(ticks > 0 || (read(shared_clock, null, 8) == -1 && errno == EFAULT));
    /* Each of these allocates: the vector, the list of descriptors, and a message with no receive. */
    ring[0] = send_to(SELF, 0, "abc", 4);
    CHECK(writev(device, &(struct iovec){(void *)&go, sizeof go}, 1) == sizeof go);
    CHECK(poll(&(struct pollfd){device, POLLIN, 0}, 1, 0) == 0);
    ring[0] = receive(SELF, 0, time, 4);
    CHECK(command('g') == 0 && strcmp(time, "abc") == 0);
    errno = saved;
    ticks++;
}

/* The library calls this too, and must not from a handler. */
void *malloc(size_t len)
{
    extern void *__libc_malloc(size_t);
    static __thread int is_inside;
    if (is_inside++)
        abort();
    if (len == SIGNALLED_BYTES)
        raise(SIGPROF);
    void *block = __libc_malloc(len);
    is_inside--;
    return block;
}

static void a_handler_uses_the_files_in_the_middle_of_malloc(void)
{
    shared_clock = open("/dev/bintime", O_RDONLY);
    CHECK(signal(SIGPROF, tick) != SIG_ERR);
    for (int round = 0; round < ROUNDS; round++) {
        void *volatile block = malloc(SIGNALLED_BYTES);
        free(block);
    }
    CHECK(ticks == ROUNDS && still_receives());
}

static volatile sig_atomic_t last_signal;

static void note(int signal)
{
    last_signal = signal;
}

static void the_program_sees_its_own_handlers(void)
{
    struct sigaction old;
    CHECK(signal(SIGUSR1, note) == SIG_DFL && sigaction(SIGUSR1, NULL, &old) == 0);
    CHECK(old.sa_handler == note && !(old.sa_flags & SA_SIGINFO) && old.sa_flags & SA_RESTART);
    CHECK(raise(SIGUSR1) == 0 && last_signal == SIGUSR1 && signal(SIGUSR1, SIG_IGN) == note);
    CHECK_FAILS(sigaction(SIGKILL, &old, NULL), EINVAL);
    CHECK(signal(-1, note) == SIG_ERR && signal(1000, note) == SIG_ERR);
}

static sigjmp_buf landing;

static void jump(int signal)
{
    siglongjmp(landing, signal);
}

/* After the jump it is in no handler, so `_exit` must still feed its partner. */
static void jump_and_exit(void)
{
    open_parked();
    CHECK(signal(SIGUSR1, jump) != SIG_ERR);
    if (sigsetjmp(landing, 1) == 0)
        raise(SIGUSR1);
    _exit(0);
}

int main(int argc, char **argv)
{
    static const struct clause clauses[] = {
        CLAUSE(every_name_and_form_of_open_leads_to_it),
        CLAUSE(the_flags_of_an_open_hold),
        CLAUSE(opens_past_the_limit_are_emfile),
        CLAUSE(every_form_of_write_is_one_command),
        CLAUSE(every_form_of_read_gives_the_clock),
        CLAUSE(a_bad_pointer_is_efault),
        CLAUSE(a_text_is_made_afresh_when_it_is_read_from_the_start),
        CLAUSE(copies_share_one_open_which_the_last_close_ends),
        CLAUSE(each_way_to_close_frees_the_number),
        CLAUSE(closing_or_replacing_every_other_descriptor_does_no_harm),
        CLAUSE(a_feed_leaves_the_programs_numbers_alone),
        CLAUSE(streams_reach_it),
        CLAUSE(dprintf_takes_arguments_from_registers_and_from_the_stack),
        CLAUSE(execl_takes_arguments_from_registers_and_from_the_stack),
        CLAUSE(a_standard_stream_follows_its_descriptor),
        CLAUSE(the_files_can_be_examined),
        CLAUSE(it_is_readable_only_with_slots_in_flight),
        CLAUSE(buffers_in_the_window_take_the_split_copy),
        CLAUSE(each_open_has_its_own_window_which_outlives_it),
        CLAUSE(what_takes_the_windows_place_is_ordinary_memory),
        CLAUSE(a_buffer_past_the_windows_end_is_bad),
        CLAUSE(a_buffer_past_the_end_of_its_file_is_bad),
        CLAUSE(threads_share_an_open_and_have_their_own),
        CLAUSE(a_child_shares_the_clock_and_the_window_and_opens_its_own_device),
        CLAUSE(the_program_after_an_exec_gets_eperm_and_can_open_it_again),
        CLAUSE(a_spawn_that_closes_the_rest_keeps_the_device),
        CLAUSE(a_thread_may_outlive_the_main_one_and_its_end_is_an_exit),
        CLAUSE(a_handler_uses_the_files_in_the_middle_of_malloc),
        CLAUSE(the_program_sees_its_own_handlers),
    };
    if (argc > 1 && strcmp(argv[1], "jump") == 0)
        jump_and_exit();
    return argc > 1 ? after_exec() : run_clauses(clauses, sizeof clauses / sizeof *clauses);
}
