/* Exchanges ROUNDS short messages with the feed and reads the clock as often, for a count of system calls.
 * With "others" it writes to /dev/null instead, for a count of instructions. */
#define _GNU_SOURCE
#include "harness.h"

int main(int argc, char **argv)
{
    char landed[8];
    int clock = open("/dev/bintime", O_RDONLY), sink = open("/dev/null", O_WRONLY);
    CHECK(argc == 3);
    int others = strcmp(argv[1], "others") == 0;
    if (!others)
        open_parked();
    for (long rounds = atol(argv[2]); rounds > 0; rounds--) {
        if (others) {
            CHECK(write(sink, "x", 1) == 1);
            continue;
        }
        ring[0] = receive(FEED, 0, landed, 8);
        ring[1] = send_to(FEED, 0, "8 bytes", 8);
        CHECK(command('g') == 0 && read(clock, landed, 8) == 8);
    }
    return 0;
}
