/* Preloaded, it makes the kernel's first request announce version 7.$FUSE_MINOR of FUSE. */
#include <linux/fuse.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t read(int descriptor, void *buffer, size_t room)
{
    struct {
        struct fuse_in_header header;
        struct fuse_init_in init;
    } *request = buffer;
    ssize_t length = syscall(SYS_read, descriptor, buffer, room);

    if (length >= (ssize_t)sizeof *request && request->header.len == length &&
        request->header.opcode == FUSE_INIT)
        request->init.minor = atoi(getenv("FUSE_MINOR"));
    return length;
}
