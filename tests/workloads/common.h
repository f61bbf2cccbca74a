// What the workloads share. Each measures itself, and prints what it found as `key=value` lines.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS INT64_C(1000000)
// Keeps a function whole, apart from its twins, and under its own name.
#define FRAME __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))
// After a call, keeps it from becoming a jump, which would take the caller off the stack.
#define KEEP_FRAME() __asm__ volatile("")
#ifdef __aarch64__
#define SQUARE "mul %0, %0, %0"
#else
#define SQUARE "imul %0, %0"
#endif

INLINE void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(99);
    }
}

INLINE int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

INLINE int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

INLINE int64_t cpu_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

INLINE int64_t usage_ns(int whose) {
    struct rusage usage;
    getrusage(whose, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 * MS +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

INLINE void churn(int steps) {
    uint64_t value = 3;
    for (int step = 0; step < steps; step++) __asm__ volatile(SQUARE : "+r"(value) : : "cc");
}

INLINE void spin_until(int64_t deadline_ns) {
    while (now_ns() < deadline_ns) churn(2000);
}

// Uses this much CPU time, however long that takes, and returns exactly how much it was.
INLINE int64_t burn(int64_t duration_ns) {
    int64_t start_ns = cpu_ns(), used_ns;
    while ((used_ns = cpu_ns() - start_ns) < duration_ns) churn(100000);
    return used_ns;
}

// Returns how long it really took.
INLINE int64_t nap(int64_t duration_ns) {
    int64_t start_ns = now_ns();
    struct timespec duration = {duration_ns / (1000 * MS), duration_ns % (1000 * MS)};
    nanosleep(&duration, NULL);
    return now_ns() - start_ns;
}

INLINE void name_thread(const char *name) { prctl(PR_SET_NAME, name); }

INLINE void pin_thread(pthread_t thread, int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    require(pthread_setaffinity_np(thread, sizeof set, &set) == 0, "pin");
}

INLINE void pin(int cpu) { pin_thread(pthread_self(), cpu); }

INLINE pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, body, argument) == 0, "pthread_create");
    return thread;
}

INLINE void join(pthread_t thread) { pthread_join(thread, NULL); }

INLINE void fact(const char *key, int64_t value) {
    printf("%s=%lld\n", key, (long long)value);
    fflush(stdout);
}

// Waits for the test to send a byte, or to close the input.
INLINE void await_cue(void) {
    char cue;
    require(read(STDIN_FILENO, &cue, 1) >= 0, "read");
}

// The time that the kernel says this thread has spent in run queues, or -1 if it does not say.
INLINE int64_t run_delay_ns(void) {
    long long running_ns = 0, delay_ns = -1;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (file) {
        require(fscanf(file, "%lld %lld", &running_ns, &delay_ns) == 2, "schedstat");
        fclose(file);
    }
    return delay_ns;
}

struct scene {
    const char *name;
    void (*play)(int64_t number);
};

// A workload's `main`: `PROGRAM SCENE [NUMBER]`. The scenes end with a null name.
INLINE int play(const struct scene *scenes, int argc, char *const *argv) {
    for (; argc > 1 && scenes->name; scenes++) {
        if (strcmp(scenes->name, argv[1]) == 0) {
            scenes->play(argc > 2 ? atoll(argv[2]) : 0);
            return 0;
        }
    }
    fprintf(stderr, "no such scene\n");
    return 99;
}
