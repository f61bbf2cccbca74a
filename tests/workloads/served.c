// `served FILE UID OPENS`: a FUSE file system on `mount`, which only that user may enter, in which any name is
// that file. After so many opens, it stops answering. It needs a mount namespace of its own.
#include "common.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MIB (1 << 20)

static struct {
    struct fuse_in_header header;
    struct fuse_read_in read;
    // cppcheck-suppress unusedStructMember ; room for what follows the header
    char rest[MIB];
} request;

static struct {
    struct fuse_out_header header;
    union {
        struct fuse_init_out init;
        struct fuse_entry_out entry;
        struct fuse_attr_out attributes;
        struct fuse_open_out open;
        char bytes[MIB];
    } body;
} reply;

static void serve(int device, int file, int opens) {
    const struct fuse_attr root = {.ino = 1, .mode = S_IFDIR | 0700, .nlink = 2};
    const struct fuse_attr program = {.ino = 2, .size = lseek(file, 0, SEEK_END), .mode = S_IFREG | 0700, .nlink = 1};
    while (read(device, &request, sizeof request) > 0) {
        ssize_t bytes = 0;
        reply.header = (struct fuse_out_header){.unique = request.header.unique};
        switch (request.header.opcode) {
        case FUSE_INIT:
            reply.body.init = (struct fuse_init_out){.major = 7, .minor = 31, .max_write = 4096};
            bytes = sizeof reply.body.init;
            break;
        case FUSE_LOOKUP:
            reply.body.entry = (struct fuse_entry_out){.nodeid = 2, .entry_valid = 99, .attr = program};
            bytes = sizeof reply.body.entry;
            break;
        case FUSE_GETATTR:
            reply.body.attributes = (struct fuse_attr_out){.attr = request.header.nodeid == 1 ? root : program};
            bytes = sizeof reply.body.attributes;
            break;
        case FUSE_OPEN:
            if (opens-- <= 0) continue;
            reply.body.open = (struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE};
            bytes = sizeof reply.body.open;
            break;
        case FUSE_READ:
            bytes = pread(file, reply.body.bytes, request.read.size, (off_t)request.read.offset);
            break;
        case FUSE_FORGET:
        case FUSE_BATCH_FORGET:
        case FUSE_INTERRUPT:
            continue;
        default:
            reply.header.error = -38;
        }
        reply.header.len = (uint32_t)(sizeof reply.header + bytes);
        (void)!write(device, &reply, reply.header.len);
    }
}

int main(int argc, char **argv) {
    require(argc == 4, "usage");
    char options[80];
    int device = open("/dev/fuse", O_RDWR), file = open(argv[1], O_RDONLY);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=%s,group_id=%s", device, argv[2], argv[2]);
    require(mkdir("mount", 0755) == 0 && mount("served", "mount", "fuse", 0, options) == 0, "mount");
    pid_t server = fork();
    if (server == 0) {
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        serve(device, file, atoi(argv[3]));
    } else {
        printf("%d\n", server);
    }
    return 0;
}
