/* The /dev/mpi device for C and C++ programs. There is nothing to link, unless DEVMPI_LIBRARY is
 * defined: then the device runs inside the program, which links libdevmpi. */
#ifndef DEVMPI_H
#define DEVMPI_H

#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#define DEVMPI_ANY UINT32_C(0xFFFFFFFF) /* on a receive: any source, or any tag */
#define DEVMPI_MAX_SLOTS 1048576

/* A slot's status, once it is done. */
enum devmpi_status {
    DEVMPI_OK = 0,
    DEVMPI_TRUNCATED = 1,
    DEVMPI_BAD_ADDRESS = 2,
    DEVMPI_BAD_RANK = 3,
    DEVMPI_PEER_LOST = 4,
    DEVMPI_CANCELLED = 5,
    DEVMPI_INVALID = 6
};

/* One request, 64 bytes at either word size. The device sets tag, status, bytes and, last, done. */
struct __attribute__((aligned(8))) devmpi_slot {
    uint32_t tag[3];   /* the message's communicator, tag and source rank */
    void *userdata;    /* the buffer */
    uint32_t count;    /* elements */
    uint32_t datatype; /* bytes in an element */
    uint32_t source;   /* the peer's rank: for a send, the destination */
    uint32_t itag;     /* the tag */
    uint32_t comm;     /* the communicator */
    uint32_t status;   /* an enum devmpi_status */
    uint32_t xmit;     /* not zero for a send */
    uint32_t done;     /* 0 arms the slot; 1 parks it */
    uint64_t bytes;    /* bytes moved */
#if UINTPTR_MAX == UINT32_MAX
    uint32_t padding[2];
#endif
};

#ifdef DEVMPI_LIBRARY
#ifdef __cplusplus
extern "C" {
#endif

/* As open, close, read, pread and write, but /dev/mpi, /dev/bintime, /dev/devmpi/ctl and
 * /dev/devmpi/status are served inside this process. Any other file is the C library's.
 * Under a launcher, the first open of one of the four joins the job. */
int devmpi_open(const char *path, int flags);
int devmpi_close(int descriptor);
ssize_t devmpi_read(int descriptor, void *into, size_t len);
ssize_t devmpi_pread(int descriptor, void *into, size_t len, int64_t offset);
ssize_t devmpi_write(int descriptor, const void *from, size_t len);

/* This program's rank, and the number of ranks; or -1 with errno set. They join the job too. */
int devmpi_rank(void);
int devmpi_size(void);

/* The device's last error in words, or "none". It lasts until this thread asks again. */
const char *devmpi_error(void);

/* A descriptor for poll, select or epoll, or -1 with errno set. It is readable when 'p' has work to
 * do for the slots in flight, and never while there are none. It closes with the device. */
int devmpi_descriptor(int device);

/* As calloc, realloc and free, but a block of 32 KiB or more is device memory. The last two also
 * take the C library's blocks. */
void *devmpi_alloc(size_t len);
void *devmpi_realloc(void *block, size_t len);
void devmpi_free(void *block);

#ifdef __cplusplus
}
#endif
#define DEVMPI_WRITE devmpi_write
#else
#define DEVMPI_WRITE write
#endif

/* Writes 'r'. Returns 0, or -1 with errno set. */
static inline int devmpi_register(int device, struct devmpi_slot *ring, size_t slots)
{
    uintptr_t words[3] = {'r', (uintptr_t)ring, slots};
    return DEVMPI_WRITE(device, words, sizeof words) == (ssize_t)sizeof words ? 0 : -1;
}

/* Writes 'g', 'p', 'w' or 'c'. Returns 0, or -1 with errno set. */
static inline int devmpi_command(int device, char verb)
{
    uintptr_t word = (uintptr_t)verb;
    return DEVMPI_WRITE(device, &word, sizeof word) == (ssize_t)sizeof word ? 0 : -1;
}

/* One field of bintime, from Plan 9's byte order. */
static inline uint64_t devmpi_big_endian(const unsigned char bytes[8])
{
    uint64_t value = 0;
    for (int i = 0; i < 8; i++)
        value = value << 8 | bytes[i];
    return value;
}

/* The feed's pattern, unless ctl has changed it. */
#define DEVMPI_FEED_SIZE 1048576
#define DEVMPI_FEED_SEED 0
#define DEVMPI_FEED_BODIES 5

#define DEVMPI_PATTERN_STEP UINT64_C(0x9e3779b97f4a7c15)

static inline uint64_t devmpi_pattern_base(uint64_t seed, uint64_t k)
{
    uint64_t z = seed + (k + 1) * DEVMPI_PATTERN_STEP;
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* The offset of the first wrong byte in the feed's message `number`, or `size` if there is none. */
static inline size_t devmpi_pattern_check(uint64_t seed, uint64_t bodies, uint64_t number,
                                          const void *message, size_t size)
{
    uint64_t stamp = devmpi_pattern_base(seed, number);
    uint64_t body = devmpi_pattern_base(seed, bodies ? number % bodies : number);
    for (size_t at = 0; at < size; at++) {
        uint64_t word = (at < 8 || size - at <= 8 ? stamp : body) + at / 8 * DEVMPI_PATTERN_STEP;
        if (((const unsigned char *)message)[at] != (unsigned char)(word >> at % 8 * 8))
            return at;
    }
    return size;
}

#endif
