// Processes that come, go and change their identity.
#include "common.h"

#include <dlfcn.h>
#include <signal.h>

FRAME static void brief_work(int64_t ms) {
    burn(ms * MS);
    KEEP_FRAME();
}

static void become_worker(const char *ms) {
    execl("/proc/self/exe", "processes", "work", ms, NULL);
    require(0, "exec");
}

static void spawn_each(int64_t children, const char *ms) {
    for (int i = 0; i < children; i++) {
        if (fork() == 0) become_worker(ms);
        wait(NULL);
    }
    fact("children_usage", usage_ns(RUSAGE_CHILDREN));
}

static void spawn(int64_t children) { spawn_each(children, "10"); }

static void spawn_longer(int64_t children) { spawn_each(children, "50"); }

static void storm(int64_t children) {
    int64_t start_ns = now_ns();
    for (int i = 0; i < children; i++) {
        if (fork() == 0) _exit(0);
        wait(NULL);
    }
    fact("per_second", children * 1000 * MS / (now_ns() - start_ns));
}

static pthread_barrier_t all_there;

static void *meet(void *unused) {
    pthread_barrier_wait(&all_there);
    return unused;
}

static void crowd(int64_t count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    require(threads && !pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, 128 << 10), "set-up");
    pthread_barrier_init(&all_there, NULL, count);
    for (int i = 0; i < count; i++) require(pthread_create(threads + i, &small, meet, NULL) == 0, "pthread_create");
    for (int i = 0; i < count; i++) join(threads[i]);
    free(threads);
}

FRAME static void tick(void) { churn(1); }

// Between two cues: this many calls of `tick`, and then a storm.
static void flood(int64_t calls) {
    fact("ready", 1);
    await_cue();
    for (int i = 0; i < calls; i++) tick();
    storm(6000);
    await_cue();
}

// Has a secret on its stack while it runs and while it sleeps.
static void confide(int64_t unused) {
    (void)unused;
    char secrets[200][16];
    for (int i = 0; i < 200; i++) snprintf(secrets[i], sizeof *secrets, "%s-in-stack", getenv("SECRET"));
    __asm__ volatile("" : : "r"(secrets) : "memory");
    brief_work(100);
    nap(100 * MS);
    __asm__ volatile("" : : "r"(secrets) : "memory");
}

FRAME static void *exec_from_thread(void *unused) {
    name_thread("old-worker");
    nap(200 * MS);
    become_worker("200");
    return unused;
}

static void thread_exec(int64_t unused) {
    (void)unused;
    name_thread("old-main");
    start(exec_from_thread, NULL);
    pause();
}

// Needs a PID namespace of its own.
static void reuse(int64_t pid) {
    const char *names[] = {"first", "second"};
    for (int i = 0; i < 2;) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
        require(last && fprintf(last, "%d", (int)pid - 1) > 0 && fclose(last) == 0, "ns_last_pid");
        if (fork() == 0) {
            // One of the profiler's threads may have come first.
            if (getpid() != pid) _exit(0);
            name_thread(names[i]);
            brief_work(50);
            _exit(0);
        }
        i += wait(NULL) == pid;
    }
}

FRAME static void *use_library(void *main_thread) {
    join(*(pthread_t *)main_thread);
    fact("main_gone", 1);
    await_cue();
    void *library = dlopen("libm.so.6", RTLD_NOW);
    require(library != NULL, "dlopen");
    double (*function)(double) = (double (*)(double))dlsym(library, "tgamma");
    for (int64_t deadline_ns = cpu_ns() + 300 * MS; cpu_ns() < deadline_ns;)
        for (int i = 0; i < 1000; i++) function(1.5 + i * 0.01);
    exit(0);
}

static void main_exits(int64_t wait_first) {
    static pthread_t main_thread;
    main_thread = pthread_self();
    start(use_library, &main_thread);
    fact("started", 1);
    if (wait_first) await_cue();
    pthread_exit(NULL);
}

FRAME static void *named(void *name) {
    name_thread(name);
    brief_work(30);
    return NULL;
}

static void odd_names(int64_t unused) {
    (void)unused;
    static char names[][20] = {"a) (b", "line\nbreak", "a;b,\"c\"", "cut-in-a-lette\xc3\xa9", "\x1b[2J", "=1+1"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) join(start(named, names[i]));
}

static volatile sig_atomic_t received;

static void note_signal(int signal) { received += signal != 0; }

// Counts the signals that come with the first, or soon after it.
static void count_signals(int64_t unused) {
    (void)unused;
    signal(SIGINT, note_signal);
    signal(SIGTERM, note_signal);
    signal(SIGHUP, note_signal);
    fact("ready", 1);
    while (!received) nap(MS);
    for (int i = 0; i < 50; i++) nap(10 * MS);
    fact("signals", received);
    exit(5);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"work", brief_work},       {"spawn", spawn},
                                   {"spawn-longer", spawn_longer}, {"storm", storm},
                                   {"crowd", crowd}, {"flood", flood}, {"confide", confide},
                                   {"thread-exec", thread_exec}, {"reuse", reuse},
                                   {"main-exits", main_exits}, {"odd-names", odd_names},
                                   {"count-signals", count_signals}, {NULL, NULL}};
    return play(scenes, argc, argv);
}
