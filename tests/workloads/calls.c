// Many quick calls of one function, and five that are slow, each for a reason of its own.
#include "common.h"
#include <semaphore.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, ready;
static int ends[2];
static int64_t calls;

// A USDT marker, as <sys/sdt.h> makes one.
#define MARKER(name)                                                                                                   \
    __asm__ volatile("990: nop\n.pushsection .note.stapsdt, \"\", @note\n.balign 4\n.4byte 8, 992f - 991f, 3\n"        \
                     ".asciz \"stapsdt\"\n991: .8byte 990b, 0, 0\n.asciz \"calls\", \"" name "\", \"\"\n"              \
                     "992: .balign 4\n.popsection")

FRAME static void rebuild_index(void) { burn(150 * MS); }
FRAME static void compact(void) { burn(130 * MS); }

static void *helper(void *unused) {
    sem_wait(&asked);
    pthread_mutex_lock(&table_lock);
    sem_post(&ready);
    nap(170 * MS);
    pthread_mutex_unlock(&table_lock);
    sem_wait(&asked);
    nap(190 * MS);
    require(write(ends[1], "x", 1) == 1, "write");
    return unused;
}

FRAME static void handle(int64_t call) {
    char byte;
    churn(5000);
    pthread_mutex_lock(&table_lock);
    pthread_mutex_unlock(&table_lock);
    if (call == calls / 6) rebuild_index();
    if (call == calls / 6 * 3) require(read(ends[0], &byte, 1) == 1, "read");
    if (call == calls / 6 * 4) compact();
    // A tail call.
    if (call == calls / 6 * 5) usleep(210000);
}

static void serve(int64_t number) {
    calls = number;
    require(pipe(ends) == 0 && sem_init(&asked, 0, 0) == 0 && sem_init(&ready, 0, 0) == 0, "set-up");
    pthread_t thread = start(helper, NULL);
    int64_t longest_ns = 0;
    for (int64_t call = 0; call < calls; call++) {
        if (call == calls / 6 * 2 || call == calls / 6 * 3) sem_post(&asked);
        if (call == calls / 6 * 2) sem_wait(&ready);
        int64_t start_ns = now_ns();
        MARKER("begin");
        handle(call);
        MARKER("end");
        int64_t took_ns = now_ns() - start_ns;
        if (took_ns > longest_ns) longest_ns = took_ns;
    }
    join(thread);
    fact("longest", longest_ns);
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"serve", serve}, {NULL, NULL}};
    return play(scenes, argc, argv);
}
