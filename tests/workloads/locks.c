// Locks of every kind, contended in known ways.
#include "common.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static int64_t deadline_ns;
static _Atomic int64_t waited_ns;

#define TIMED(total, call)                                                                                             \
    do {                                                                                                               \
        int64_t timed_from_ns = now_ns();                                                                              \
        call;                                                                                                          \
        total += now_ns() - timed_from_ns;                                                                             \
    } while (0)

static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t pool_work = PTHREAD_COND_INITIALIZER;

FRAME static void *parked(void *unused) {
    name_thread("parked");
    pthread_mutex_lock(&pool_lock);
    for (;;) pthread_cond_wait(&pool_work, &pool_lock);
    return unused;
}

static void park(int threads) {
    for (int i = 0; i < threads; i++) start(parked, NULL);
}

FRAME static void long_holder(void) {
    TIMED(waited_ns, pthread_mutex_lock(&ledger_lock));
    spin_until(now_ns() + 10 * MS);
    pthread_mutex_unlock(&ledger_lock);
    KEEP_FRAME();
}

// Its unlock is a jump, so it is not on the stack when it releases the lock.
FRAME static void tail_holder(void) {
    TIMED(waited_ns, pthread_mutex_lock(&ledger_lock));
    spin_until(now_ns() + 10 * MS);
    pthread_mutex_unlock(&ledger_lock);
}

FRAME static void brief_holder(void) {
    TIMED(waited_ns, pthread_mutex_lock(&ledger_lock));
    churn(1000);
    pthread_mutex_unlock(&ledger_lock);
    KEEP_FRAME();
}

static int64_t by_tail_call;

FRAME static void *slow_thread(void *unused) {
    while (now_ns() < deadline_ns) {
        if (by_tail_call) tail_holder();
        else long_holder();
        nap(2 * MS);
    }
    return unused;
}

FRAME static void *quick_thread(void *unused) {
    while (now_ns() < deadline_ns) {
        brief_holder();
        nap(MS / 2);
    }
    return unused;
}

// One long holder, three brief ones, and two hundred idle threads.
static void convoy_for(int64_t ms) {
    park(200);
    deadline_ns = now_ns() + ms * MS;
    pthread_t threads[] = {start(slow_thread, NULL), start(quick_thread, NULL),
                           start(quick_thread, NULL), start(quick_thread, NULL)};
    for (int i = 0; i < 4; i++) join(threads[i]);
    fact("waited", waited_ns);
}

static void convoy(int64_t tail_call) {
    by_tail_call = tail_call;
    convoy_for(2000);
}

// Idle until the cue, and then a convoy for good.
static void cued(int64_t unused) {
    (void)unused;
    park(200);
    fact("ready", 1);
    await_cue();
    deadline_ns = INT64_MAX;
    for (int i = 0; i < 3; i++) start(quick_thread, NULL);
    join(start(slow_thread, NULL));
}

static void in_two_threads(void *(*body)(void *), int64_t ms) {
    static int cpus[] = {0, 1};
    deadline_ns = now_ns() + ms * MS;
    pthread_t first = start(body, &cpus[0]), second = start(body, &cpus[1]);
    join(first);
    join(second);
}

FRAME static void *lock_alone(void *cpu) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pin(*(int *)cpu);
    while (now_ns() < deadline_ns)
        for (int i = 0; i < 1000; i++) pthread_mutex_lock(&own), pthread_mutex_unlock(&own);
    return NULL;
}

// All its time goes on locking, but no lock is ever shared.
static void uncontended(int64_t ms) {
    park(8);
    in_two_threads(lock_alone, ms);
}

static pthread_spinlock_t busy_lock;

FRAME static void *spin_for_lock(void *cpu) {
    pin(*(int *)cpu);
    int64_t spun_ns = 0;
    while (now_ns() < deadline_ns) {
        int64_t start_ns = cpu_ns();
        pthread_spin_lock(&busy_lock);
        spun_ns += cpu_ns() - start_ns;
        spin_until(now_ns() + 2 * MS);
        pthread_spin_unlock(&busy_lock);
        spin_until(now_ns() + MS / 4);
    }
    waited_ns += spun_ns;
    return NULL;
}

static void spin(int64_t ms) {
    pthread_spin_init(&busy_lock, PTHREAD_PROCESS_PRIVATE);
    in_two_threads(spin_for_lock, ms);
    fact("waited", waited_ns);
}

FRAME static void *remap(void *cpu) {
    const size_t bytes = 256 << 10;
    pin(*(int *)cpu);
    while (now_ns() < deadline_ns) {
        char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        require(memory != MAP_FAILED, "mmap");
        memory[0] = 1;
        munmap(memory, bytes);
    }
    return NULL;
}

static void address_space(int64_t ms) { in_two_threads(remap, ms); }

// In `kinds`, the main thread holds each of these for a while, and one other task waits for it.
static pthread_mutex_t inheriting, timed = PTHREAD_MUTEX_INITIALIZER, *on_heap;
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t meeting;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER;
static sem_t slots;
// A glibc mutex waits on the value 2 as well, and so does a latch that counts two.
static uint32_t bare_word = 2, vector_word;

#define WAITER(name, call)                                                                                             \
    FRAME static void *wait_for_##name(void *unused) {                                                                 \
        int64_t total_ns = 0;                                                                                          \
        TIMED(total_ns, call);                                                                                         \
        fact(#name, total_ns);                                                                                         \
        return unused;                                                                                                 \
    }

INLINE struct timespec in_ms(int64_t ms) {
    int64_t when_ns = clock_ns(CLOCK_REALTIME) + ms * MS;
    return (struct timespec){when_ns / (1000 * MS), when_ns % (1000 * MS)};
}

INLINE void await_news(void) {
    pthread_mutex_lock(&pool_lock);
    pthread_cond_wait(&news, &pool_lock);
    pthread_mutex_unlock(&pool_lock);
}

INLINE void await_vector(void) {
    struct futex_waitv word = {.uaddr = (uintptr_t)&vector_word, .flags = FUTEX_32 | FUTEX_PRIVATE_FLAG};
    syscall(SYS_futex_waitv, &word, 1, 0, NULL, 0);
}

INLINE void lock_record(short type) {
    static _Thread_local int fd;
    fd = fd ? fd : open("records.db", O_RDWR | O_CREAT, 0600);
    require(fcntl(fd, F_OFD_SETLKW, &(struct flock){.l_type = type}) == 0, "fcntl");
}

WAITER(inheriting, pthread_mutex_lock(&inheriting))
WAITER(timed, struct timespec limit = in_ms(200); pthread_mutex_timedlock(&timed, &limit))
WAITER(on_heap, pthread_mutex_lock(on_heap))
WAITER(table_lock, pthread_rwlock_rdlock(&table_lock))
WAITER(meeting, pthread_barrier_wait(&meeting))
WAITER(news, await_news())
WAITER(slots, sem_wait(&slots))
WAITER(bare_word, syscall(SYS_futex, &bare_word, FUTEX_WAIT_PRIVATE, 2, NULL))
WAITER(vector_word, await_vector())
WAITER(whole_file, flock(open("journal.lock", O_RDWR), LOCK_EX))
WAITER(record, lock_record(F_WRLCK))

// Each call maps the same file at another address.
static pthread_mutex_t *map_shared_mutex(void) {
    int fd = open("segment", O_RDWR | O_CREAT, 0600);
    require(ftruncate(fd, 4096) == 0, "ftruncate");
    return (pthread_mutex_t *)((char *)mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) + 64);
}

FRAME static void wait_for_shared(pthread_mutex_t *shared, const char *name) {
    int64_t total_ns = 0;
    TIMED(total_ns, pthread_mutex_lock(shared));
    pthread_mutex_unlock(shared);
    fact(name, total_ns);
    nap(500 * MS);
    _exit(0);
}

FRAME static void release_all(pthread_mutex_t *shared, int journal) {
    pthread_mutex_unlock(&inheriting);
    pthread_mutex_unlock(on_heap);
    pthread_mutex_unlock(shared);
    pthread_rwlock_unlock(&table_lock);
    pthread_barrier_wait(&meeting);
    pthread_cond_signal(&news);
    sem_post(&slots);
    syscall(SYS_futex, &bare_word, FUTEX_WAKE_PRIVATE, 1);
    syscall(SYS_futex, &vector_word, FUTEX_WAKE_PRIVATE, 1);
    flock(journal, LOCK_UN);
    lock_record(F_UNLCK);
}

static void kinds(int64_t ms) {
    pthread_mutex_t *shared = map_shared_mutex();
    pthread_mutexattr_t sharing, inheritance;
    pthread_mutexattr_init(&sharing);
    pthread_mutexattr_setpshared(&sharing, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(shared, &sharing);
    pthread_mutex_lock(shared);
    if (fork() == 0) wait_for_shared(map_shared_mutex(), "shared_first");
    if (fork() == 0) wait_for_shared(shared, "shared_second");
    pthread_mutexattr_init(&inheritance);
    pthread_mutexattr_setprotocol(&inheritance, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting, &inheritance);
    on_heap = calloc(1, sizeof *on_heap);
    pthread_barrier_init(&meeting, NULL, 2);
    sem_init(&slots, 0, 0);
    int journal = open("journal.lock", O_RDWR | O_CREAT, 0600);
    pthread_mutex_lock(&inheriting);
    pthread_mutex_lock(&timed);
    pthread_mutex_lock(on_heap);
    pthread_rwlock_wrlock(&table_lock);
    flock(journal, LOCK_EX);
    lock_record(F_WRLCK);
    void *(*waiters[])(void *) = {wait_for_inheriting, wait_for_timed,      wait_for_on_heap,     wait_for_table_lock,
                                  wait_for_meeting,    wait_for_news,       wait_for_slots,       wait_for_bare_word,
                                  wait_for_record,     wait_for_whole_file, wait_for_vector_word};
    enum { WAITERS = sizeof waiters / sizeof *waiters };
    pthread_t threads[WAITERS];
    for (int i = 0; i < WAITERS; i++) threads[i] = start(waiters[i], NULL);
    nap(ms * MS);
    release_all(shared, journal);
    for (int i = 0; i < WAITERS; i++) join(threads[i]);
    while (wait(NULL) > 0) {}
}

static pthread_mutex_t lock_a = PTHREAD_MUTEX_INITIALIZER, lock_b = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *a_then_b(void *unused) {
    name_thread("forward");
    pthread_mutex_lock(&lock_a);
    pthread_barrier_wait(&meeting);
    fact("forward", gettid());
    fact("forward_line", __LINE__ + 1);
    pthread_mutex_lock(&lock_b);
    return unused;
}

FRAME static void *b_then_a(void *unused) {
    name_thread("backward");
    pthread_mutex_lock(&lock_b);
    pthread_barrier_wait(&meeting);
    fact("backward", gettid());
    fact("backward_line", __LINE__ + 1);
    pthread_mutex_lock(&lock_a);
    return unused;
}

// Exits after `ms`, or never.
static void deadlock(int64_t ms) {
    park(8);
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_t first = start(a_then_b, NULL);
    start(b_then_a, NULL);
    if (ms) nap(ms * MS);
    else join(first);
}

FRAME static void *wait_behind(void *unused) {
    name_thread("behind");
    fact("behind", gettid());
    pthread_mutex_lock(&lock_a);
    return unused;
}

// A thread waits for ever, but for an owner that is busy, not stuck.
FRAME static void hog(int64_t unused) {
    (void)unused;
    pthread_mutex_lock(&lock_a);
    start(wait_behind, NULL);
    spin_until(INT64_MAX);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"convoy", convoy},     {"uncontended", uncontended},     {"spin", spin},
                                   {"kinds", kinds},       {"address-space", address_space}, {"hog", hog},
                                   {"deadlock", deadlock}, {"cued", cued},                   {"convoy-for", convoy_for},
                                   {NULL, NULL}};
    return play(scenes, argc, argv);
}
