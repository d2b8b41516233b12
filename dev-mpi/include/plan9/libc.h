/* The little of Plan 9's C library that a test of /dev/mpi needs, on top of glibc.
 * If DEVMPI_LIBRARY is defined, the device runs inside the program, which links libdevmpi. */
#ifndef PLAN9_LIBC_H
#define PLAN9_LIBC_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "u.h"

enum { OREAD, OWRITE, ORDWR };

#define nelem(array) (sizeof(array) / sizeof((array)[0]))
#define USED(value) ((void)(value))

/* Plan 9's offsets have 64 bits, and its programs declare pread themselves, not as unistd.h does.
 * They count on fresh memory being zero. */
#ifdef DEVMPI_LIBRARY
extern int open(const char *, int, ...) __asm__("devmpi_open");
extern int close(int) __asm__("devmpi_close");
extern int read(int, void *, unsigned) __asm__("devmpi_read");
extern int write(int, const void *, unsigned) __asm__("devmpi_write");
extern int pread(int, void *, int, uvlong) __asm__("devmpi_pread");

extern void *devmpi_alloc(size_t), *devmpi_realloc(void *, size_t), devmpi_free(void *);
#define malloc devmpi_alloc
#define realloc devmpi_realloc
#define free devmpi_free
#else
extern int open(const char *, int, ...) __asm__("open64");
extern int close(int);
extern int read(int, void *, unsigned);
extern int write(int, const void *, unsigned);
extern int pread(int, void *, int, uvlong) __asm__("pread64");

#define malloc(size) calloc(1, size)
#endif

/* An empty or nil message is success. */
__attribute__((noreturn)) static inline void exits(const char *message)
{
    exit(message && *message);
}

/* Unlike in C, u is a flag, so %ulld is an unsigned vlong, and %r is the last error.
 * The text goes out in one write, so the lines of several ranks do not mix. */
static inline int vfprint(int fd, const char *format, va_list arguments)
{
    int error = errno;
    char *text;
    size_t len;
    FILE *out = open_memstream(&text, &len);
    if (!out)
        return -1;
    while (*format) {
        int plain = (int)strcspn(format, "%");
        if (plain > 0) {
            fprintf(out, "%.*s", plain, format);
            format += plain;
            continue;
        }
        char spec[48] = "%";
        int at = 1, longs = 0, is_unsigned = 0;
        for (format++; *format && strchr("ulh*#+- .0123456789", *format) && at < 32; format++) {
            if (*format == 'u')
                is_unsigned = 1;
            else if (*format == 'l')
                longs++;
            else if (*format == '*')
                at += sprintf(spec + at, "%d", va_arg(arguments, int));
            else if (*format != 'h')
                spec[at++] = *format;
        }
        char verb = *format;
        format += verb != 0;
        switch (verb) {
        case 'd':
        case 'o':
        case 'x':
        case 'X': {
            int is_signed = verb == 'd' && !is_unsigned;
            uvlong value = longs > 1   ? va_arg(arguments, uvlong)
                           : is_signed ? (uvlong)va_arg(arguments, int)
                                       : va_arg(arguments, uint);
            sprintf(spec + at, "ll%c", verb == 'd' && is_unsigned ? 'u' : verb);
            fprintf(out, spec, value);
            break;
        }
        case 'e':
        case 'f':
        case 'g':
            spec[at] = verb;
            fprintf(out, spec, va_arg(arguments, double));
            break;
        case 'c':
            spec[at] = verb;
            fprintf(out, spec, va_arg(arguments, int));
            break;
        case 'p':
            spec[at] = 'x';
            fprintf(out, spec, (uint)va_arg(arguments, void *));
            break;
        case 'r':
        case 's':
            spec[at] = 's';
            fprintf(out, spec, verb == 'r' ? strerror(error) : va_arg(arguments, char *));
            break;
        default:
            fprintf(out, verb == '%' || !verb ? "%%" : "%%%c", verb);
        }
    }
    int written = fclose(out) == 0 ? write(fd, text, len) : -1;
    free(text);
    errno = error;
    return written;
}

static inline int fprint(int fd, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int written = vfprint(fd, format, arguments);
    va_end(arguments);
    return written;
}

#define print(...) fprint(1, __VA_ARGS__)

#endif
