//! Reading the kernel's `task_struct`, at the offsets that the loader found.

use core::ffi::c_void;
use core::mem::{MaybeUninit, offset_of};

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use profiler_common::arch::{CALL_ARGUMENTS, CallNumber, Registers};
use profiler_common::config::CALLS;
use profiler_common::ledger::RUNNABLE;
use profiler_common::state::{self, Blocking, State, bits};
use profiler_common::wire::Footprint;

use crate::maps::{config, opaque};

const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
const PF_USER_WORKER: u32 = 0x4000;
const PF_KTHREAD: u32 = 0x20_0000;
const MM_FILEPAGES: u32 = 0;
const MM_ANONPAGES: u32 = 1;
const MM_SHMEMPAGES: u32 = 3;
const MAX_PID_NAMESPACE_LEVEL: u64 = 32;
/// The size of `struct upid`.
const UPID_BYTES: u64 = 16;

/// Reads the field at `bits` in the kernel struct at `address`; zeroes if there is nothing there.
#[inline(always)]
pub fn read<T: Copy>(address: u64, bits: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the source, and fills the destination even when it fails.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, (address + bits / 8) as _);
        value.assume_init()
    }
}

/// The same in the current task's own memory.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: as above.
    unsafe {
        bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

/// A field in one load, from a pointer whose type the verifier knows.
#[inline(always)]
pub fn load<T>(pointer: *const c_void, bits: u64) -> T {
    // SAFETY: the verifier checks the offset and size against the kernel's BTF.
    unsafe { pointer.byte_add((bits / 8) as usize).cast::<T>().read_volatile() }
}

/// Where a `struct pid` keeps its number in the namespace at this level.
#[inline(always)]
fn upid(pid: u64, level: u64) -> u64 {
    pid + config!(layout.pid_numbers) / 8 + level * UPID_BYTES
}

/// A task pointer whose type the verifier knows, so that its fields cost one load each.
#[derive(Clone, Copy)]
pub struct Task(pub *mut task_struct);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() })
    }

    #[inline(always)]
    pub fn from_argument(pointer: *const task_struct) -> Self {
        Self(pointer.cast_mut())
    }

    #[inline(always)]
    fn field<T>(self, bits: u64) -> T {
        load(self.0.cast(), bits)
    }

    #[inline(always)]
    pub fn raw_state(self) -> u32 {
        self.field(config!(layout.task_state))
    }

    #[inline(always)]
    fn flags(self) -> u32 {
        self.field(config!(layout.task_flags))
    }

    /// Whether it never runs user code.
    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.flags() & (PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER) != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.flags() & PF_EXITING != 0
    }

    #[inline(always)]
    pub fn is_zombie(self) -> bool {
        self.field::<u32>(config!(layout.task_exit_state)) != 0
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        self.field::<u8>(config!(layout.task_on_cpu)) != 0
    }

    #[inline(always)]
    pub fn allowed_cpus(self) -> u32 {
        self.field(config!(layout.task_allowed_cpus))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        read(read(self.0 as u64, config!(layout.task_credentials)), config!(layout.credentials_uid))
    }

    /// The verifier allows a bit field to be read only as part of its whole word.
    #[inline(always)]
    fn bit(self, bits: u64) -> bool {
        self.field::<u32>(bits & !31) >> (bits & 31) & 1 != 0
    }

    /// 0 for the idle tasks.
    #[inline(always)]
    pub fn host_tid(self) -> u32 {
        self.field(config!(layout.task_pid))
    }

    #[inline(always)]
    pub fn host_pid(self) -> u32 {
        self.field(config!(layout.task_tgid))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.field(config!(layout.task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.field(config!(layout.task_parent)))
    }

    #[inline(always)]
    pub fn switches(self) -> u64 {
        self.field::<u64>(config!(layout.task_voluntary_switches))
            + self.field::<u64>(config!(layout.task_involuntary_switches))
    }

    #[inline(always)]
    pub fn name(self) -> [u8; 16] {
        read(self.0 as u64, config!(layout.task_comm))
    }

    /// Where libc keeps the thread's control block: at the top of its stack, except for a main thread.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        self.field(config!(layout.task_thread_pointer))
    }

    /// Its `mm_struct`, or 0.
    #[inline(always)]
    pub fn memory(self) -> u64 {
        read(self.0 as u64, config!(layout.task_mm))
    }

    #[inline(always)]
    pub fn start_stack(self) -> u64 {
        read(self.memory(), config!(layout.mm_start_stack))
    }

    #[inline(always)]
    pub fn footprint(self) -> Footprint {
        let memory = self.memory();
        let pages = |kind: u32| {
            let count = memory + u64::from(kind * config!(page_count_bytes) + config!(page_count_offset));
            // Each CPU keeps a little back, so the sum can be negative.
            let pages: i64 = read(count, config!(layout.mm_pages));
            (pages & !(pages >> 63)) as u32
        };
        let anonymous = pages(MM_ANONPAGES);
        let resident = anonymous + pages(MM_FILEPAGES) + pages(MM_SHMEMPAGES);
        Footprint { resident, anonymous, peak: read(memory, config!(layout.mm_peak)), was_killed: 0 }
    }

    /// The most pages that its process had in any program that has ended, and whether it was killed for want of more.
    #[inline(always)]
    pub fn last_footprint(self) -> Footprint {
        let signal = read(self.0 as u64, config!(layout.task_signal));
        let victim: u64 = read(signal, config!(layout.signal_victim));
        Footprint {
            peak: read(signal, config!(layout.signal_peak)),
            was_killed: (victim != 0).into(),
            ..Footprint::default()
        }
    }

    #[inline(always)]
    pub fn registers(self) -> SavedRegisters {
        // SAFETY: the verifier knows the pointer to be a task.
        SavedRegisters(unsafe { bpf_task_pt_regs(self.0) } as *const Registers)
    }

    /// Its thread id in the collector's PID namespace, or 0 if it is outside.
    #[inline(always)]
    pub fn local_tid(self) -> u32 {
        let pid: u64 = read(self.0 as u64, config!(layout.task_thread_pid));
        let deepest = u64::from(read::<u32>(pid, config!(layout.pid_level)));
        for level in 0..=MAX_PID_NAMESPACE_LEVEL {
            // Otherwise the compiler counts down to zero, and older verifiers see no end to that.
            if level > opaque(deepest) {
                break;
            }
            let upid = upid(pid, level);
            let namespace = read(upid, config!(layout.upid_namespace));
            if read::<u32>(namespace, config!(layout.namespace_inode)) == config!(pid_namespace) {
                return read(upid, config!(layout.upid_number));
            }
        }
        0
    }

    /// Its thread id in its own PID namespace.
    #[inline(always)]
    pub fn own_tid(self) -> u32 {
        let pid: u64 = read(self.0 as u64, config!(layout.task_thread_pid));
        read(upid(pid, read::<u32>(pid, config!(layout.pid_level)).into()), config!(layout.upid_number))
    }

    /// The index of the [`State`] that the task is in while it is off the CPU with this raw state.
    #[inline(always)]
    pub fn off_cpu_state(self, raw_state: u32) -> u32 {
        if state::wants_cpu(raw_state) {
            return RUNNABLE;
        }
        let in_iowait = self.bit(config!(layout.task_in_iowait));
        let suggested = match self.registers().call() {
            // The freezer of cgroup v2 leaves a task in a plain sleep. A vfork's parent has the bit too.
            _ if raw_state & bits::INTERRUPTIBLE != 0 && self.bit(config!(layout.task_frozen)) => {
                State::Stopped as u8
            }
            call if call < CALLS as u64 => config!(call_reasons[call as usize]),
            u64::MAX => State::PageFault as u8,
            _ => State::Other as u8,
        };
        Blocking { raw_state, in_iowait, kernel_thread: self.is_kernel_thread(), suggested }.reason()
    }
}

/// The user registers that a task saved as it entered the kernel.
#[derive(Clone, Copy)]
pub struct SavedRegisters(*const Registers);

impl SavedRegisters {
    #[inline(always)]
    pub fn word(self, offset: usize) -> u64 {
        load(self.0.cast(), 8 * offset as u64)
    }

    #[inline(always)]
    pub fn call(self) -> u64 {
        load::<CallNumber>(self.0.cast(), 8 * offset_of!(Registers, call) as u64) as u64
    }

    #[inline(always)]
    pub fn first_argument(self) -> u64 {
        self.word(CALL_ARGUMENTS[0])
    }

    #[inline(always)]
    pub fn second_argument(self) -> u64 {
        self.word(CALL_ARGUMENTS[1])
    }

    /// Equal for two calls from one instruction, at one depth of the stack.
    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        self.word(offset_of!(Registers, ip)).rotate_left(32) ^ self.sp()
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.word(offset_of!(Registers, sp))
    }

    #[inline(always)]
    pub fn copy_to(self, registers: &mut Registers) {
        // SAFETY: the helper checks the source, and the destination has this size.
        unsafe {
            bpf_probe_read_kernel((&raw mut *registers).cast(), size_of::<Registers>() as u32, self.0.cast())
        };
    }
}
