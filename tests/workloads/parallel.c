// Threads and processes that share work well or badly.
#include "common.h"

#define BLOCK (64 << 10)

static char block[BLOCK];

INLINE int take_block(int fd) {
    ssize_t got = 0, more = 1;
    while (got < BLOCK && (more = read(fd, block, BLOCK - got)) > 0) got += more;
    return more > 0;
}

INLINE void pass_block(int fd) { require(write(fd, block, BLOCK) == BLOCK, "write"); }

FRAME static void transform(void) {
    burn(5 * MS);
    KEEP_FRAME();
}

// The last stage waits on a relay, so its blame has to be passed along a chain.
static void stages(int64_t blocks, int sleeps) {
    const char *names[] = {"source", "middle", "relay", "sink"};
    int input = -1;
    for (int stage = 0; stage < 4; stage++) {
        int ends[2];
        require(pipe(ends) == 0, "pipe");
        if (fork() == 0) {
            name_thread(names[stage]);
            for (int i = 0; stage == 0 ? i < blocks : take_block(input); i++) {
                if (stage == 1 && sleeps) nap(30 * MS);
                if (stage == 1 && !sleeps) transform();
                if (stage < 3) pass_block(ends[1]);
            }
            _exit(0);
        }
        close(ends[1]);
        input = ends[0];
    }
    while (wait(NULL) > 0) {}
}

static void pipeline(int64_t blocks) { stages(blocks, 0); }

static void sleepy_pipeline(int64_t blocks) { stages(blocks, 1); }

static int64_t deadline_ns;

FRAME static void *parallel_part(void *cpu) {
    pin(*(int *)cpu);
    spin_until(deadline_ns);
    return NULL;
}

FRAME static void serial_part(int64_t ms) { spin_until(now_ns() + ms * MS); }

static int64_t run_threads(int count, int64_t ms) {
    static int cpus[] = {0, 1, 0, 1, 0, 1};
    pthread_t threads[6];
    int64_t start_ns = now_ns();
    deadline_ns = start_ns + ms * MS;
    for (int i = 0; i < count; i++) threads[i] = start(parallel_part, &cpus[i]);
    for (int i = 0; i < count; i++) join(threads[i]);
    return now_ns() - start_ns;
}

// Twice as long on one CPU as on two, and then a pause.
static void phases(int64_t ms) {
    int64_t start_ns = now_ns();
    serial_part(2 * ms);
    fact("serial", now_ns() - start_ns);
    fact("parallel", run_threads(2, ms));
    fact("idle", nap(ms * MS));
}

static void oversubscribed(int64_t ms) { run_threads(6, ms); }

static int in_step;

// Half busy, in 10 ms turns: either both threads at once, or one after the other.
FRAME static void *take_turns(void *cpu) {
    pin(*(int *)cpu);
    for (int64_t turn_ns = deadline_ns + (in_step ? 0 : *(int *)cpu * 10 * MS), i = 0; i < 75; i++, turn_ns += 20 * MS) {
        struct timespec when = {turn_ns / (1000 * MS), turn_ns % (1000 * MS)};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
        spin_until(turn_ns + 10 * MS);
    }
    return NULL;
}

static void turns(int64_t together) {
    static int cpus[] = {0, 1};
    in_step = together != 0;
    deadline_ns = now_ns() + 10 * MS;
    pthread_t first = start(take_turns, &cpus[0]), second = start(take_turns, &cpus[1]);
    join(first);
    join(second);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"pipeline", pipeline},
                                   {"sleepy-pipeline", sleepy_pipeline},
                                   {"phases", phases},
                                   {"oversubscribed", oversubscribed},
                                   {"turns", turns},
                                   {NULL, NULL}};
    return play(scenes, argc, argv);
}
