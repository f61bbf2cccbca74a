// Threads that switch, sleep and wait in known ways.
#include "common.h"

#include <signal.h>

static int64_t count;
static int there[2], back[2];

INLINE void pass(int fd) { require(write(fd, "", 1) == 1, "write"); }

INLINE void take(int fd) {
    char byte;
    require(read(fd, &byte, 1) == 1, "read");
}

FRAME static void *pong(void *cpu) {
    name_thread("pong");
    pin(*(int *)cpu);
    for (int64_t i = 0; i < count; i++) {
        take(there[0]);
        pass(back[1]);
    }
    fact("pong_delay", run_delay_ns());
    return NULL;
}

FRAME static void rare_stall(int64_t ms) { fact("stall", nap(ms * MS)); }

// Two threads pass a byte to and fro, so that each round is two waits.
FRAME static void ping(int64_t rounds, int other_cpu, int64_t stall_ms) {
    count = rounds;
    require(pipe(there) == 0 && pipe(back) == 0, "pipe");
    pin(0);
    pthread_t other = start(pong, &other_cpu);
    int64_t start_ns = now_ns();
    for (int64_t i = 0; i < rounds; i++) {
        pass(there[1]);
        take(back[0]);
        if (stall_ms && i == rounds * 3 / 5) rare_stall(stall_ms);
    }
    fact("elapsed", now_ns() - start_ns);
    join(other);
}

static void ping_pong(int64_t rounds) { ping(rounds, 0, 0); }

static void across_cpus(int64_t rounds) { ping(rounds, 1, 0); }

static void stall(int64_t rounds) { ping(rounds, 0, 100); }

FRAME static void *long_wait(void *unused) {
    rare_stall(2000);
    KEEP_FRAME();
    return unused;
}

FRAME static void *compute(void *unused) {
    name_thread("compute");
    burn(500 * MS);
    return unused;
}

static void beside(int64_t rounds) {
    pthread_t waiter = start(long_wait, NULL), computer = start(compute, NULL);
    ping_pong(rounds);
    join(waiter);
    join(computer);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The wake-up often comes before the sleeper has left its CPU.
FRAME static void *contend(void *cpu) {
    name_thread("contender");
    pin(*(int *)cpu);
    for (int64_t deadline_ns = now_ns() + count * MS; now_ns() < deadline_ns;) {
        pthread_mutex_lock(&lock);
        churn(300);
        pthread_mutex_unlock(&lock);
    }
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    fact(*(int *)cpu ? "switches_1" : "switches_0", usage.ru_nvcsw + usage.ru_nivcsw);
    return NULL;
}

static void mutex(int64_t ms) {
    int cpus[] = {0, 1};
    count = ms;
    pthread_t first = start(contend, &cpus[0]), second = start(contend, &cpus[1]);
    join(first);
    join(second);
}

FRAME static void *spinner(void *deadline_ns) {
    name_thread("spinner");
    spin_until(*(int64_t *)deadline_ns);
    return NULL;
}

FRAME static void *napper(void *deadline_ns) {
    name_thread("napper");
    while (now_ns() < *(int64_t *)deadline_ns) nap(10 * MS);
    fact("napper_delay", run_delay_ns());
    return NULL;
}

// Two spinners and a timer's sleeper, all on one CPU.
static void crowd(int64_t ms) {
    int64_t deadline_ns = now_ns() + ms * MS;
    pin(0);
    pthread_t threads[] = {start(spinner, &deadline_ns), start(spinner, &deadline_ns), start(napper, &deadline_ns)};
    for (int i = 0; i < 3; i++) join(threads[i]);
}

static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;

FRAME static void inner(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    int64_t deadline_ns = deadline.tv_nsec + 5 * MS;
    deadline = (struct timespec){deadline.tv_sec + deadline_ns / (1000 * MS), deadline_ns % (1000 * MS)};
    pthread_mutex_lock(&lock);
    pthread_cond_timedwait(&condition, &lock, &deadline);
    pthread_mutex_unlock(&lock);
    KEEP_FRAME();
}

FRAME static void outer(int64_t times) {
    for (int i = 0; i < times; i++) inner();
}

FRAME static void *sleep_throughout(void *unused) {
    name_thread("asleep");
    sigset_t none;
    sigemptyset(&none);
    sigsuspend(&none);
    KEEP_FRAME();
    return unused;
}

FRAME static void *wake_early(void *unused) {
    name_thread("early");
    await_cue();
    fact("woke", now_ns());
    pass(there[1]);
    spin_until(INT64_MAX);
    return unused;
}

FRAME static void *sleep_late(void *unused) {
    name_thread("late");
    take(there[0]);
    spin_until(now_ns() + 1000 * MS);
    fact("slept", now_ns());
    nap(1000000 * MS);
    return unused;
}

// Waits that cross the start and the end of a recording.
static void edges(int64_t unused) {
    (void)unused;
    require(pipe(there) == 0, "pipe");
    start(sleep_throughout, NULL);
    start(wake_early, NULL);
    start(sleep_late, NULL);
    fact("realtime_offset", clock_ns(CLOCK_REALTIME) - now_ns());
    pause();
}

// One thread only spins, and one only sleeps.
static void steady(int64_t unused) {
    (void)unused;
    int64_t never_ns = INT64_MAX;
    start(sleep_throughout, NULL);
    start(spinner, &never_ns);
    fact("pid", getpid());
    await_cue();
    fact("survived", 1);
    exit(0);
}

FRAME static void *wanderer(void *unused) {
    name_thread("wanderer");
    int64_t slept_ns = 0;
    for (int i = 0; i < count; i++) {
        pass(there[1]);
        slept_ns += nap(10 * MS);
    }
    fact("slept", slept_ns);
    take(back[0]);
    return unused;
}

// Moves a thread to the other CPU during each of its sleeps.
static void migrate(int64_t sleeps) {
    count = sleeps;
    require(pipe(there) == 0 && pipe(back) == 0, "pipe");
    pthread_t thread = start(wanderer, NULL);
    for (int i = 0; i < sleeps; i++) {
        take(there[0]);
        nap(3 * MS);
        pin_thread(thread, i % 2);
    }
    pass(back[1]);
    join(thread);
}

FRAME static void *one_of_many(void *unused) {
    name_thread("many");
    pause();
    KEEP_FRAME();
    return unused;
}

static void many(int64_t threads) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_attr_setguardsize(&small, 0);
    for (int i = 0; i < threads; i++) {
        pthread_t thread;
        require(pthread_create(&thread, &small, one_of_many, NULL) == 0, "pthread_create");
    }
    fact("ready", 1);
    await_cue();
    exit(0);
}

// A sleeper, a stopped process and the parent of a `vfork`, each with its id as a fact.
static void states(int64_t unused) {
    (void)unused;
    const char *names[] = {"sleeper", "stopped", "vforker"};
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            name_thread(names[i]);
            if (i == 1) raise(SIGSTOP);
            // cppcheck-suppress vforkCalled
            if (i == 2 && vfork() == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
            nap(1000000 * MS);
            _exit(0);
        }
        fact(names[i], child);
    }
    await_cue();
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"ping-pong", ping_pong}, {"across-cpus", across_cpus}, {"stall", stall},
                                   {"beside", beside},       {"mutex", mutex},             {"crowd", crowd},
                                   {"condition", outer},     {"edges", edges},             {"steady", steady},
                                   {"migrate", migrate},     {"many", many},               {"states", states},
                                   {NULL, NULL}};
    return play(scenes, argc, argv);
}
