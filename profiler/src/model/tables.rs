//! The tables of a result. `docs/tables.md` is made from these comments.

use super::column::Column;
use super::table::{table, vocabulary};
use super::{
    ColumnInfo, Construct, Effort, FileKind, FrameId, Inlined, LockId, LockKind, ProcessId, Row, Runtime,
    StackId, State, Text, ThreadId,
};

table! {
    /// One row is a thread, between its start or exec and its end.
    Thread in "threads" {
        /// The key of this table. It survives the reuse of a `tid`.
        thread_id: ThreadId,
        /// Shared by the threads of one process between its start or exec and its end.
        process_id: ProcessId,
        /// The process id in the profiler's PID namespace; -1 in the row `outside`.
        pid: i32,
        /// The thread id in the profiler's PID namespace; -1 in the row `outside`.
        tid: i32,
        /// The process id in the initial PID namespace.
        host_pid: i32,
        /// The thread id in the initial PID namespace.
        host_tid: i32,
        /// The thread's last name. Bytes that are not UTF-8 become U+FFFD.
        name: Text,
        /// The name of the process's main thread.
        process: Text,
        /// The MPI rank in the process's environment, or -1.
        rank: i32,
        /// How many CPUs it was last allowed to run on.
        allowed_cpus: i32,
        /// When it started, ran exec, or became a target.
        start_ns: i64,
        /// When it ended or, if `alive`, was last seen.
        end_ns: i64,
        /// Whether it outlived the recording.
        alive: bool,
    }
}

table! {
    /// One row is a thread's exact time in one state during one slice. A slice is about 100 ms, or
    /// longer while the thread stays in one state. A thread's rows add up to its lifetime.
    Entry in "ledger" {
        /// The start of the slice.
        time_ns: i64,
        /// The end of the slice.
        end_ns: i64,
        /// The thread.
        thread_id: ThreadId,
        /// `running`, `runnable`, or the reason for blocking.
        state: State,
        /// The time in that state.
        duration_ns: i64,
        /// How many times the thread was in that state.
        count: i64,
    }
}

table! {
    /// One row is a CPU sample.
    Sample in "samples" {
        /// When it was taken.
        time_ns: i64,
        /// The thread that was running.
        thread_id: ThreadId,
        /// The CPU that it ran on.
        cpu: i32,
        /// What it was running.
        stack_id: StackId,
        /// The CPU time that the sample stands for.
        weight_ns: i64,
        /// The kind of lock that it was taking or releasing, or empty. Kernel locks that `contentions` has are left out.
        lock_kind: LockKind,
        /// That lock, if the registers told which it was, or -1.
        lock_id: LockId,
        /// Whether it was on that lock's slow path: spinning, or in the kernel.
        contended: bool,
    }
}

table! {
    /// One row is a sampled wait. Every wait of 8 ms or more has a row. The sum of `weight_ns` estimates
    /// time, and that of `weight_ns / duration_ns` estimates the number of waits.
    Wait in "waits" {
        /// The switch-out or, for `runnable` after a wake-up, that wake-up.
        time_ns: i64,
        /// The thread that waited.
        thread_id: ThreadId,
        /// The CPU on which it next ran, or -1.
        cpu: i32,
        /// The reason for blocking, or `runnable` for time in the run queue.
        reason: State,
        /// What it waited on: a lock's name or else its address, or a descriptor. Empty if there is none.
        object: Text,
        /// The futex or file lock, or -1. The time in the run queue after a wait has it too.
        lock_id: LockId,
        /// What the stack and the futex operation say that lock is, or empty.
        lock_kind: LockKind,
        /// For a wait with no timeout that no release ended: the thread that owned the lock, or was being joined. Otherwise -1.
        owner_thread_id: ThreadId,
        /// For a blocked thread: the path, pipe or socket that its call or its page fault was about, or empty.
        file: Text,
        /// What that is, or empty.
        file_kind: FileKind,
        /// The type of its file system, such as `ext4` or `nfs4`. Empty if the call took a path, or for a page fault.
        file_system: Text,
        /// For `runnable`: the process that had the CPU just before, as `name (pid)`; a kernel thread in brackets; `outside`; or `idle`.
        occupant: Text,
        /// The occupant if it is a thread of the target, or -1. For one that was exiting, the first thread of its process.
        occupant_thread_id: ThreadId,
        /// The system call that it was in. Empty if there is none.
        syscall: Text,
        /// The state letter that `/proc` would have shown.
        task_state: Text,
        /// The kernel's `__state` at the switch-out.
        raw_state: i32,
        /// The length of this wait.
        duration_ns: i64,
        /// The whole stay off the CPU that it is part of: blocked, and then runnable.
        absence_ns: i64,
        /// The waiting time that it stands for.
        weight_ns: i64,
        /// Whether the start or the end of the recording cut it short.
        clipped: bool,
        /// Where it waited.
        stack_id: StackId,
        /// What ended the wait.
        waker: Waker,
        /// For a waker `outside` the target, its name in the manner of `occupant`.
        waker_name: Text,
        /// The thread that ended it, or -1. Never one that an interrupt merely landed on.
        waker_thread_id: ThreadId,
        /// The code that ended it, or -1.
        waker_stack_id: StackId,
    }
}

table! {
    /// One row is a stay on a CPU, rounded to a grid that all CPUs share, so that the rows which cover an
    /// instant are the threads that were running together. Cells are 1.05 ms, and 4.19 ms after 8.6 s.
    Activity in "activity" {
        /// The start of the first cell whose middle the stay covered.
        time_ns: i64,
        /// A whole number of cells.
        duration_ns: i64,
        /// The thread.
        thread_id: ThreadId,
    }
}

table! {
    /// One row is a distinct stack.
    Stack in "stacks" {
        /// The key of this table.
        stack_id: StackId,
        /// The function of the leaf.
        function: Text,
        /// The module of the leaf.
        module: Text,
        /// Every function, inlined ones too: leaf first, kernel then user.
        functions: Vec<Text>,
        /// The rows of `frames`, in the order of `functions`.
        frame_ids: Vec<FrameId>,
        /// Whether it reaches the thread's first frame, or has no user part to reach.
        complete: bool,
        /// Why it ends where it does.
        ending: Ending,
        /// Whether some frame had no unwind data, and was crossed by reading its instructions or by frame pointer.
        guessed: bool,
        /// What running there achieves.
        effort: Effort,
        /// The part of OpenMP or MPI that it is in, or empty.
        construct: Construct,
    }
}

table! {
    /// One row is a distinct code location. An address with inlined code has a row for each function.
    Frame in "frames" {
        /// The key of this table.
        frame_id: FrameId,
        /// The file's name; `[kernel]`, or a kernel module in brackets. For generated code its script, or else its runtime in brackets.
        module: Text,
        /// The path by which the process knew the file.
        path: Text,
        /// The file's build id in hexadecimal; `code-` and a hash of its code if it has none; or empty.
        build_id: Text,
        /// The address as `addr2line` takes it; in the kernel, the distance from the start of `symbol`.
        /// For a caller it is the return address less one, and so inside the call.
        offset: i64,
        /// The short name: demangled, without parameters or long template arguments. With no symbol, the module and the function's address.
        function: Text,
        /// The name as the file has it, or empty.
        symbol: Text,
        /// The source file, or empty.
        file: Text,
        /// The source line, or 0.
        line: i32,
        /// Whether the function was inlined into the next frame.
        inlined: bool,
        /// Whether a tail call had taken the function off the stack, and the code of its caller showed that it belongs there.
        restored: bool,
        /// Whether it is kernel code.
        kernel: bool,
        /// What generated the code as the program ran, or empty.
        runtime: Runtime,
        /// Whether the file could not be read, so that `offset` is only the place in it.
        unread: bool,
    }
}

vocabulary! {
    /// Why a stack ends where it does.
    Ending {
        Missed = "missed", "The stack could not be taken.";
        FirstFrame = "first-frame", "Complete: it reaches the thread's first frame.";
        KernelOnly = "kernel-only", "Complete: a kernel thread, or the kernel's part of a wake-up by an interrupt, from outside the target, or in a storm of switches.";
        Exec = "exec", "Complete: the thread was between two programs.";
        Exit = "exit", "Complete: the thread was exiting.";
        Probe = "probe", "Complete: the thread was serving a uprobe.";
        Coroutine = "coroutine", "Complete: it reaches the base of a stack that the program made for itself. What switched to it is not known.";
        TooDeep = "too-deep", "The stack goes on beyond the parts of it that were copied.";
        NoUnwindData = "no-unwind-data", "A frame has no unwind data, and neither its instructions nor a frame pointer lead to its caller.";
        Unreadable = "unreadable", "A saved register was in memory that was not copied.";
        UnknownCode = "unknown-code", "A return address is in no known mapping.";
        Bits32 = "32-bit", "32-bit code, of which only the innermost function is known.";
    }
}

impl Ending {
    pub fn is_complete(self) -> bool {
        matches!(
            self,
            Self::FirstFrame | Self::Coroutine | Self::KernelOnly | Self::Exec | Self::Exit | Self::Probe
        )
    }
}

vocabulary! {
    /// What ended a wait.
    Waker {
        Unknown = "unknown", "Nothing yet, or it was not seen.";
        Thread = "thread", "A thread of the target.";
        Outside = "outside", "A task that is not part of the target.";
        Timer = "timer", "A timer's interrupt.";
        Disk = "disk", "The completion of block I/O.";
        Network = "network", "The arrival of a packet.";
        Interrupt = "interrupt", "Some other interrupt.";
    }
}

impl Stack {
    /// What stands in for the missing frames of a stack that is not complete.
    pub fn cut_mark(&self) -> Text {
        format!("[incomplete: {}]", self.ending.name()).into()
    }
    /// Puts before each frame those that were inlined into it.
    pub fn add_inlined(&mut self, inlined: &Inlined, frames: &[Frame]) {
        let expanded = self.frame_ids.iter().flat_map(|id| inlined.get(id).into_iter().flatten().chain([id]));
        self.set_frames(expanded.copied().collect(), frames);
    }

    /// Sets the frames, and the columns that follow from them. `frames` is the whole table, by id.
    pub fn set_frames(&mut self, frame_ids: Vec<FrameId>, frames: &[Frame]) {
        let rows = || frame_ids.iter().filter_map(|id| frames.get(id.index()));
        self.functions = rows().map(|frame| frame.function.clone()).collect();
        if let Some(leaf) = rows().next() {
            (self.function, self.module) = (leaf.function.clone(), leaf.module.clone());
        }
        self.frame_ids = frame_ids;
    }
}

impl Frame {
    /// Whether it runs only because of a uprobe: a trap, or the page in which the kernel puts a process's probed instructions.
    pub fn is_uprobe(&self) -> bool {
        let is_trap = || {
            self.function.contains("uprobe")
                || self.function.contains("uretprobe")
                || ["asm_exc_int3", "asm_exc_debug", "el0_dbg", "el0_brk64", "el0_softstp"]
                    .contains(&&*self.function)
        };
        if self.kernel {
            is_trap() && !self.function.starts_with("uprobe_m")
        } else {
            self.module.starts_with("[uprobes")
        }
    }
}

impl Wait {
    /// Its file, or else its lock or descriptor.
    pub fn subject(&self) -> &Text {
        if self.file.is_empty() { &self.object } else { &self.file }
    }

    /// Whether its file is served by a process or another machine, rather than by a disk of this one.
    pub fn is_on_remote_file(&self) -> bool {
        ["fuse", "nfs", "lustre", "cifs", "smb", "ceph", "gpfs", "beegfs", "9p", "virtiofs"]
            .iter()
            .any(|name| self.file_system.starts_with(name))
    }
    /// Whether it had not ended when the result was last written.
    pub fn is_open(&self) -> bool {
        self.cpu < 0
    }
}

impl Thread {
    /// Whether this is the one row for all tasks beyond the profiler's PID namespace.
    pub fn is_outside(&self) -> bool {
        self.pid < 0
    }
}
