// Two known chains of calls, in a main thread and in another, in C that any compiler and library will take.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#ifndef LEAF
#define LEAF leaf
#endif
#ifndef MS
#define MS 120
#endif
#define FRAME __attribute__((noinline))

static volatile unsigned sink;

static inline __attribute__((always_inline)) void stir(int steps) {
    for (int step = 0; step < steps; step++) sink = sink * 3 + 1;
}

FRAME void LEAF(int steps) { stir(steps); }

FRAME int compare(const void *a, const void *b) {
    LEAF(500);
    return *(const int *)a - *(const int *)b;
}

FRAME void middle(int count) {
    int numbers[count];
    for (int i = 0; i < count; i++) numbers[i] = i * 7 % count;
    // cppcheck-suppress uninitvar ; count is never 0
    qsort(numbers, count, sizeof *numbers, compare);
    sink += numbers[0];
}

FRAME void handler(int signal) {
    LEAF(signal * 2000);
    sink++;
}

FRAME void *outer(void *unused) {
    struct timespec used;
    do {
        middle(16 + sink % 2);
        LEAF(20000);
        raise(SIGUSR1);
        // cppcheck-suppress unreachableCode ; the signal is handled
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < MS);
    return unused;
}

int main(void) {
    pthread_t thread;
    signal(SIGUSR1, handler);
    pthread_create(&thread, NULL, outer, NULL);
    sink += outer(NULL) != NULL;
    pthread_join(thread, NULL);
    return 0;
}
