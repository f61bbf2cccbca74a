// `gaps spin SECONDS`: keeps every CPU busy, and says how many millionths of that time were taken from it.
// Unlike the time of a fixed job, that does not depend on how fast a shared CPU happens to be.
#include "../common.h"

#include <stdatomic.h>

#define GAP_NS 1000

static int64_t length_ns;
static _Atomic int64_t taken_ns;

static void *watch(void *cpu) {
    pin((int)(intptr_t)cpu);
    for (int64_t last_ns = now_ns(), end_ns = last_ns + length_ns; last_ns < end_ns;) {
        int64_t gap_ns = now_ns() - last_ns;
        if (gap_ns > GAP_NS) taken_ns += gap_ns;
        last_ns += gap_ns;
    }
    return NULL;
}

static void spin(int64_t seconds) {
    intptr_t cpus = sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[cpus];
    length_ns = seconds * 1000 * MS;
    for (intptr_t cpu = 0; cpu < cpus; cpu++) threads[cpu] = start(watch, (void *)cpu);
    for (intptr_t cpu = 0; cpu < cpus; cpu++) join(threads[cpu]);
    fact("taken_ppm", taken_ns / (cpus * seconds * 1000));
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"spin", spin}, {NULL, NULL}};
    return play(scenes, argc, argv);
}
