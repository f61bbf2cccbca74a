// `hooks FILE`: makes the file, and keeps a probe that does nothing on each hook of a context switch until it is interrupted.
#include <linux/bpf.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static long attach(const char *hook) {
    const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr load, link;
    load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT;
    load.insns = (uintptr_t)code;
    load.insn_cnt = 2;
    load.license = (uintptr_t) "GPL";
    link.raw_tracepoint.prog_fd = (uint32_t)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    link.raw_tracepoint.name = (uintptr_t)hook;
    return syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &link, sizeof link);
}

int main(int argc, char *const *argv) {
    signal(SIGINT, SIG_DFL);
    if (argc < 2 || attach("sched_switch") < 0 || attach("sched_waking") < 0 || attach("sched_exit_tp") < 0) return 1;
    FILE *file = fopen(argv[1], "w");
    if (file) fclose(file);
    return pause();
}
