//! The guests, and which tests each is for.

pub struct Guest {
    pub name: &'static str,
    pub kernel: &'static str,
    pub is_arm: bool,
    /// QEMU's arguments, and the kernel's.
    pub machine: &'static str,
    pub options: &'static str,
    /// Its tests have one of these in their name.
    pub tests: &'static str,
}

const PC: &str = "qemu-system-x86_64 -accel tcg -smp 2 -m 3G \
    -drive file=fast,id=fast,if=none,format=raw,cache=unsafe -device nvme,drive=fast,serial=fast \
    -drive file=slow,id=slow,if=none,format=raw,cache=unsafe,throttling.iops-total=25,throttling.bps-total=20000000 \
    -device nvme,drive=slow,serial=slow";
/// The emulated CPUs share the host's clock, so the guest may trust it.
const PC_OPTIONS: &str = "console=ttyS0 tsc=reliable";

pub const ALL: [Guest; 4] = [
    Guest {
        name: "6.1",
        kernel: "6.1",
        is_arm: false,
        machine: PC,
        options: PC_OPTIONS,
        tests: "cpu::known cpu::a_thread disks:: errors:: files:: guest:: heap::a_leak heap::forks heap::a_kill order::an_ regions::five \
                ledger::a_ ledger::states ledger::two ledger::waits locks::a_ locks::every locks::the_long locks::threads memory::page \
                node::a_ node::sleep shapes::threads_ shapes::a_program stacks::a_stack targets::a_pid targets::a_process targets::a_v2 \
                targets::an_exec targets::in_a waits::one waits::w why::why_spells why::owners",
    },
    // What differs between kernels: their verifiers, their hooks, and the structures that the probes read.
    Guest {
        name: "6.12",
        kernel: "6.12",
        is_arm: false,
        machine: PC,
        options: PC_OPTIONS,
        tests: "cpu::known disks::requests disks::each disks::a_stacked errors::no_probe files::pipes guest::a_v1 ledger::two ledger::a_pipe \
                ledger::states locks::the_long locks::threads memory::page heap::forks heap::steady targets::in_a waits::one",
    },
    Guest {
        name: "arm64",
        kernel: "6.12",
        is_arm: true,
        machine: "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off -accel tcg -smp 2 -m 3G",
        options: "console=ttyAMA0",
        tests: "cpu::known files::pipes ledger::two ledger::a_pipe ledger::waits ledger::states locks::the_long locks::every \
                loops:: memory::page heap::forks order::an_ regions:: shapes::a_coroutine shapes::generated_code_in shapes::the_vdso shapes::assembly stacks::a_ stacks::stacks stacks::cpp \
                targets::descendants targets::an_exec waits::wait_stacks why::why_spells",
    },
    // Its clock is its count of instructions, which its one CPU's counters have exactly. Half its memory is on another node.
    Guest {
        name: "arm64-exact",
        kernel: "6.12",
        is_arm: true,
        machine: "qemu-system-aarch64 -M virt -cpu max,pmu=on,pauth-impdef=on,sve256=on -icount shift=0,sleep=off -smp 1 -m 2G \
                  -object memory-backend-ram,id=near,size=1G -object memory-backend-ram,id=far,size=1G \
                  -numa node,memdev=near,cpus=0 -numa node,memdev=far",
        options: "console=ttyAMA0",
        tests: "exact::",
    },
];
