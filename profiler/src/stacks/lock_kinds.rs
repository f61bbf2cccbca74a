//! Tells what kind of lock a thread is busy with. Every futex has the same kernel stack, so the
//! evidence is the operation and the user stack. Only names that a stripped libc still has are needed.

use profiler_common::arch::Registers;
use profiler_common::futex;
use profiler_common::wire::{Capture, KernelLock, Object, lock_flags};

use crate::model::{Construct, Effort, Frame, LockKind};

/// How a C function's name starts, after any underscores, and the lock that it works on. `my_sem_wait` is not libc's.
const C_FUNCTIONS: [(&str, LockKind); 17] = [
    ("pthread_mutex_", LockKind::Mutex),
    ("lll_lock_", LockKind::Mutex),
    ("mtx_", LockKind::Mutex),
    ("pthread_rwlock_", LockKind::RwLock),
    ("pthread_spin_", LockKind::Spinlock),
    ("pthread_cond_", LockKind::Condition),
    ("cnd_", LockKind::Condition),
    ("sem_wait", LockKind::Semaphore),
    ("sem_timedwait", LockKind::Semaphore),
    ("sem_clockwait", LockKind::Semaphore),
    ("sem_post", LockKind::Semaphore),
    ("new_sem_", LockKind::Semaphore),
    ("pthread_barrier_", LockKind::Barrier),
    ("pthread_join", LockKind::Join),
    ("pthread_timedjoin", LockKind::Join),
    ("pthread_clockjoin", LockKind::Join),
    ("thrd_join", LockKind::Join),
];
/// The same for any part of a path in C++ or Rust.
const METHODS: [(&str, LockKind); 9] = [
    ("futex::Mutex::", LockKind::Mutex),
    ("RawMutex::", LockKind::Mutex),
    ("absl::Mutex::", LockKind::Mutex),
    ("futex::RwLock::", LockKind::RwLock),
    ("RawRwLock::", LockKind::RwLock),
    ("Condvar::", LockKind::Condition),
    ("::park", LockKind::Condition),
    ("__atomic_futex_unsigned", LockKind::Condition),
    ("std::thread::join", LockKind::Join),
];
/// Functions that run only when a lock was found taken.
const SLOW_PATHS: [&str; 3] = ["__lll_lock_", "_contended", "_slow"];
const GIL_FUNCTIONS: [&str; 5] =
    ["take_gil", "drop_gil", "PyEval_RestoreThread", "PyEval_SaveThread", "PyEval_AcquireThread"];
const GLIBC: [&str; 3] = ["libc.so.", "libc-2.", "libpthread"];
/// The variable that holds the GIL. Stripped interpreters export it.
const GIL_VARIABLE: &str = "_PyRuntime";
/// A writer spins in these before the kernel's tracepoint begins.
const RWSEM_SPINNING: [&str; 3] =
    ["rwsem_optimistic_spin", "rwsem_spin_on_owner", "rwsem_down_write_slowpath"];
/// How far from the leaf a locking function can be: when running, and when in the futex call.
const NEAR_FRAMES: usize = 3;
const FAR_FRAMES: usize = 8;

/// What one stack says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clues {
    /// The lock that the nearest known function works on.
    kind: LockKind,
    is_near: bool,
    is_slow: bool,
    is_at_pause: bool,
    in_gil: bool,
    /// Whether glibc makes the system call for its own ends.
    in_glibc: bool,
    in_kernel: bool,
    spins_on_rwsem: bool,
    /// A runtime spins and sleeps in ways of its own.
    construct: Construct,
    /// A path does not show that it is a pipe's.
    pub opens_pipe: bool,
}

fn kind_of(function: &str) -> Option<LockKind> {
    let plain = function.trim_start_matches('_');
    let in_path =
        || function.contains(':').then(|| METHODS.iter().find(|(part, _)| function.contains(part)))?;
    C_FUNCTIONS.iter().find(|(start, _)| plain.starts_with(start)).or_else(in_path).map(|&(_, kind)| kind)
}

impl Clues {
    pub fn new<'a>(frames: impl Iterator<Item = &'a Frame> + Clone, is_at_pause: bool) -> Self {
        let kernel = frames.clone().take_while(|frame| frame.kernel);
        let leaf = frames.clone().find(|frame| !frame.kernel);
        let user = frames.skip_while(|frame| frame.kernel).map(|frame| &*frame.function);
        let in_kernel = kernel.clone().next().is_some();
        let user = user.take(if in_kernel { FAR_FRAMES } else { NEAR_FRAMES });
        let known = user.clone().enumerate().find_map(|(depth, name)| Some((depth, name, kind_of(name)?)));
        Self {
            kind: known.map_or(LockKind::None, |(.., kind)| kind),
            is_near: known.is_some_and(|(depth, ..)| depth < NEAR_FRAMES),
            is_slow: known.is_some_and(|(_, name, _)| SLOW_PATHS.iter().any(|part| name.contains(part))),
            is_at_pause: is_at_pause && !in_kernel,
            in_gil: known.is_some() && user.clone().any(|name| GIL_FUNCTIONS.contains(&name)),
            in_glibc: leaf.is_some_and(|leaf| {
                leaf.function.starts_with("__lll_lock_")
                    || (GLIBC.iter().any(|name| leaf.module.starts_with(name))
                        && &*leaf.function != "syscall")
            }),
            in_kernel,
            construct: Construct::None,
            opens_pipe: kernel.clone().any(|frame| &*frame.function == "fifo_open"),
            spins_on_rwsem: kernel.take(NEAR_FRAMES).any(|frame| RWSEM_SPINNING.contains(&&*frame.function)),
        }
    }

    pub fn within(self, construct: Construct, effort: Effort) -> Self {
        let is_slow = if construct == Construct::None { self.is_slow } else { effort == Effort::Spin };
        Self { construct, is_slow, ..self }
    }

    /// Whether it burns CPU time for a lock that is taken.
    pub fn is_spinning(self) -> bool {
        !self.in_kernel && self.running_kind(KernelLock::default()).1
    }

    /// For a thread in the futex call. `variable` is the symbol that holds the word, or empty.
    pub fn futex_kind(self, object: &Object, registers: &Registers, variable: &str) -> LockKind {
        let (command, value) = (futex::command(object.operation), registers.arguments()[2] as u32);
        match self.kind {
            _ if self.construct == Construct::OpenMpLock => LockKind::Mutex,
            _ if self.construct == Construct::OpenMp => LockKind::Barrier,
            _ if self.construct == Construct::OpenMpIdle => LockKind::Condition,
            _ if self.in_gil || variable == GIL_VARIABLE => LockKind::Gil,
            _ if matches!(command, futex::LOCK_PI | futex::LOCK_PI2 | futex::UNLOCK_PI) => LockKind::PiMutex,
            // A condition variable takes its mutex back before it returns, and libc has locks of its own.
            LockKind::Condition | LockKind::None if self.in_glibc && command == futex::WAIT && value == 2 => {
                LockKind::Mutex
            }
            LockKind::None if command == futex::WAIT_REQUEUE_PI => LockKind::Condition,
            // `pthread_join` is a tail call, which a caller through a pointer hides. The value is a thread's id.
            LockKind::None
                if object.operation == futex::WAIT_BITSET | futex::CLOCK_REALTIME && value != 0 =>
            {
                LockKind::Join
            }
            LockKind::None => LockKind::Futex,
            kind => kind,
        }
    }

    /// For a sample outside the futex call: the kind of lock that it is busy with, and whether that is contended.
    pub fn running_kind(self, traced: KernelLock) -> (LockKind, bool) {
        match self.kind {
            _ if self.spins_on_rwsem && traced.address == 0 => (LockKind::KernelRwsem, true),
            _ if self.construct == Construct::OpenMpLock => (LockKind::Mutex, self.is_slow),
            _ if self.in_kernel || self.construct != Construct::None => (LockKind::None, false),
            kind if kind.has_holder() && self.is_near => {
                (if self.in_gil { LockKind::Gil } else { kind }, self.is_slow || self.is_at_pause)
            }
            LockKind::None if self.is_at_pause => (LockKind::Spinlock, true),
            _ => (LockKind::None, false),
        }
    }

    pub fn is_join(self, capture: &Capture) -> bool {
        self.futex_kind(&capture.object, &capture.registers, "") == LockKind::Join
    }

    pub fn is_in_spinlock(self) -> bool {
        self.kind == LockKind::Spinlock && !self.in_kernel
    }
}

pub fn kernel_kind(lock: KernelLock) -> LockKind {
    match lock.flags {
        _ if !lock.can_sleep() => LockKind::KernelSpinlock,
        flags if flags & (lock_flags::MUTEX | lock_flags::REAL_TIME) != 0 => LockKind::KernelMutex,
        _ => LockKind::KernelRwsem,
    }
}

/// The id, in its own PID namespace, of the thread that a wait with no timeout depends on. `words` is the
/// memory from the futex's aligned address up. The layouts are glibc's, so other locks give none.
pub fn owner(kind: LockKind, object: &Object, registers: &Registers, words: &[u32; 5]) -> Option<u32> {
    let [_, _, value, timeout, ..] = registers.arguments();
    let command = futex::command(object.operation);
    let tid = match kind {
        _ if timeout != 0 => 0,
        LockKind::Join => value as u32,
        LockKind::PiMutex => words[0] & futex::OWNER_MASK,
        LockKind::Mutex if command == futex::WAIT && value as u32 & futex::WAITERS != 0 => {
            words[0] & futex::OWNER_MASK
        }
        // `__owner`. Rust's mutex waits with another operation.
        LockKind::Mutex if command == futex::WAIT && words[0] != 0 => words[2],
        // `__cur_writer`. Rust's lock does not ask for this clock.
        LockKind::RwLock if object.operation & futex::CLOCK_REALTIME != 0 => words[4],
        _ => 0,
    };
    Some(tid).filter(|&tid| tid != 0)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    fn kind(functions: &[&str], operation: u32, value: u64) -> LockKind {
        let frame = |(depth, &name): (usize, &&str)| Frame {
            function: name.into(),
            module: "libc.so.6".into(),
            kernel: depth == 0,
            ..Frame::default()
        };
        let frames: Vec<Frame> = ["futex_wait"].iter().chain(functions).enumerate().map(frame).collect();
        let (object, registers) =
            (Object { operation, ..Object::default() }, Registers { dx: value, ..Registers::default() });
        Clues::new(frames.iter(), false).futex_kind(&object, &registers, "")
    }

    #[test]
    fn kinds_need_no_private_names() {
        const INNER: &str = "libc.so.6+0x85e00";
        assert_eq!(kind(&[INNER, "pthread_mutex_lock", "work"], 128, 2), LockKind::Mutex);
        assert_eq!(kind(&[INNER, "pthread_cond_wait", "work"], 393, 0), LockKind::Condition);
        assert_eq!(kind(&[INNER, INNER, "pthread_cond_wait"], 128, 2), LockKind::Mutex);
        assert_eq!(kind(&["pthread_barrier_wait"], 128, 2), LockKind::Barrier);
        assert_eq!(kind(&[INNER, INNER, "sem_wait"], 393, 0), LockKind::Semaphore);
        assert_eq!(kind(&[INNER, "pthread_mutex_lock"], 134, 0), LockKind::PiMutex);
        assert_eq!(
            kind(&["syscall", "std::sys::sync::mutex::futex::Mutex::lock_contended"], 137, 2),
            LockKind::Mutex
        );
        assert_eq!(
            kind(&[INNER, "pthread_cond_timedwait", "python3+0x1", "PyEval_RestoreThread"], 137, 0),
            LockKind::Gil
        );
        assert_eq!(kind(&["syscall", "my_sem_wait"], 128, 2), LockKind::Futex);
    }
}
