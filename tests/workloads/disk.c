// Reading and writing in known amounts. Each scene works on files in the working directory.
#include "common.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define MIB (1 << 20)

static char block[MIB] __attribute__((aligned(4096)));

FRAME static void write_file(const char *name, int flags, int64_t mib) {
    name_thread(name);
    int fd = open(name, O_WRONLY | O_CREAT | flags, 0600);
    for (int i = 0; i < mib; i++) require(write(fd, block, MIB) == MIB, name);
    close(fd);
}

static void direct(int64_t mib) { write_file("direct", O_DIRECT, mib); }

static void buffered(int64_t mib) { write_file("buffered", 0, mib); }

FRAME static void touch_pages(int64_t unused) {
    (void)unused;
    int fd = open("direct", O_RDONLY);
    const volatile char *memory = mmap(NULL, MIB, PROT_READ, MAP_SHARED, fd, 0);
    madvise((void *)memory, MIB, MADV_RANDOM);
    int64_t start_ns = now_ns();
    for (int offset = 0; offset < MIB; offset += 16384) (void)memory[offset];
    fact("faulting", now_ns() - start_ns);
    nap(500 * MS);
}

// Waits on a ring for a pipe that stays empty.
static void empty_ring(int64_t ms) {
    struct io_uring_params parameters = {0};
    int ends[2], ring = (int)syscall(SYS_io_uring_setup, 1, &parameters);
    require(ring >= 0 && pipe(ends) == 0, "io_uring_setup");
    char *queue = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = ends[0], .addr = (uintptr_t)block, .len = 1};
    memcpy(queue + parameters.sq_off.tail, &(uint32_t){1}, 4);
    if (fork() == 0) {
        nap(ms * MS);
        _exit(write(ends[1], "", 1) != 1);
    }
    require(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1, "io_uring_enter");
}

// A file system of one file, whose every read takes 50 ms.
static void serve_slowly(int device) {
    name_thread("slow-fs");
    const struct fuse_in_header *request = (const struct fuse_in_header *)block;
    while (read(device, block, MIB) > 0) {
        struct {
            struct fuse_out_header header;
            union {
                struct fuse_init_out init;
                struct fuse_entry_out entry;
                struct fuse_attr_out attributes;
                struct fuse_open_out open;
            } body;
        } reply = {.header.unique = request->unique};
        const struct fuse_attr file = {.ino = 2, .size = MIB, .mode = S_IFREG | 0444, .nlink = 1};
        size_t bytes = 0;
        switch (request->opcode) {
        case FUSE_INIT:
            reply.body.init = (struct fuse_init_out){.major = 7, .minor = 31, .max_write = 4096};
            bytes = sizeof reply.body.init;
            break;
        case FUSE_LOOKUP:
            nap(50 * MS);
            reply.body.entry = (struct fuse_entry_out){.nodeid = 2, .entry_valid = 99, .attr_valid = 99, .attr = file};
            bytes = sizeof reply.body.entry;
            break;
        case FUSE_OPEN:
            reply.body.open.open_flags = FOPEN_DIRECT_IO;
            bytes = sizeof reply.body.open;
            break;
        case FUSE_READ:
            nap(50 * MS);
            bytes = 1;
            break;
        default:
            reply.header.error = -38;
        }
        reply.header.len = (uint32_t)(sizeof reply.header + bytes);
        if (write(device, &reply, reply.header.len) < 0) break;
    }
}

// Needs a mount namespace of its own.
static void mount_slow(int64_t unused) {
    (void)unused;
    char options[80];
    int device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    require(mkdir("slow", 0700) == 0 && mount("slow", "slow", "fuse", 0, options) == 0, "mount");
    if (fork() == 0) serve_slowly(device);
}

FRAME static void read_slowly(int64_t reads) {
    int fd = open("slow/data", O_RDONLY);
    int64_t start_ns = now_ns();
    for (int i = 0; i < reads; i++) require(read(fd, block, 1) == 1, "read");
    fact("reading", now_ns() - start_ns);
}

// Needs a network namespace of its own, or at least loopback.
static void await_answer(int64_t ms) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(server, (struct sockaddr *)&address, length) == 0 && listen(server, 1) == 0, "listen");
    getsockname(server, (struct sockaddr *)&address, &length);
    fact("port", ntohs(address.sin_port));
    require(connect(client, (struct sockaddr *)&address, length) == 0, "connect");
    if (fork() == 0) {
        nap(ms * MS);
        _exit(write(accept(server, NULL, NULL), "", 1) != 1);
    }
    require(read(client, block, 1) == 1, "read");
}

int main(int argc, char **argv) {
    const struct scene scenes[] = {{"direct", direct},         {"buffered", buffered},     {"fault", touch_pages},
                                   {"empty-ring", empty_ring}, {"mount-slow", mount_slow}, {"read-slowly", read_slowly},
                                   {"answer", await_answer},   {NULL, NULL}};
    return play(scenes, argc, argv);
}
