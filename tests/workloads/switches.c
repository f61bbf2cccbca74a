// For benchmarks: on each cue, two threads on one CPU switch to and fro, and say what a switch cost.
#include "common.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#define BATCHES 61
#define ROUNDS 1000

static int by_futex;
static int pipes[2][2];
static atomic_int turn;

static void hand_to(int side) {
    if (by_futex) {
        turn = side;
        syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
    } else {
        require(write(pipes[side][1], "", 1) == 1, "write");
    }
}

static void await_turn(int side) {
    char byte;
    if (by_futex)
        while (turn != side) syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !side, NULL);
    else require(read(pipes[side][0], &byte, 1) == 1, "read");
}

static void *answer(void *unused) {
    for (;;) {
        await_turn(1);
        hand_to(0);
    }
    return unused;
}

static int64_t switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// A batch lasts for milliseconds, so it has its share of samples. The median leaves out a neighbour's bursts.
static void serve(int64_t futex) {
    by_futex = futex != 0;
    require(pipe(pipes[0]) == 0 && pipe(pipes[1]) == 0, "pipe");
    pin(0);
    start(answer, NULL);
    for (char cue; read(STDIN_FILENO, &cue, 1) == 1;) {
        int64_t costs_ns[BATCHES];
        for (int batch = 0; batch < BATCHES; batch++) {
            int64_t before = switches(), start_ns = now_ns();
            for (int round = 0; round < ROUNDS; round++) {
                hand_to(1);
                await_turn(0);
            }
            costs_ns[batch] = (now_ns() - start_ns) / (switches() - before);
        }
        qsort(costs_ns, BATCHES, sizeof *costs_ns, ascending);
        fact("switch_ns", costs_ns[BATCHES / 2]);
    }
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"serve", serve}, {NULL, NULL}};
    return play(scenes, argc, argv);
}
