//! Who waits on each futex and file lock, and what each release is to blame for.
//!
//! A release that wakes someone is charged with all the waiting on that lock since the last one. To charge
//! each wait to whoever ended it would blame the brief holders in a convoy behind a long one.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use profiler_common::arch::{FCNTL, FLOCK, FUTEX, FUTEX_WAITV};
use profiler_common::state::State;
use profiler_common::wire::{Counter, Object};
use profiler_common::{futex, queue};

use crate::files;
use crate::maps::{add, config, count, scatter};
use crate::task::{Task, read, read_user};

const SLOT_BITS: u32 = 16;
/// A lock can be in any of this many neighbouring slots.
const WAYS: u32 = 4;
const PAGE_MASK: u64 = 0xfff;

/// A slot can go to another lock whenever nobody sleeps in it, so the table never needs cleaning.
#[repr(C)]
struct Queue {
    key: u64,
    /// See [`queue`].
    word: u64,
    /// The mark at the last release.
    charged: u64,
}

/// Slot 0 is never used.
#[btf_map]
static QUEUES: Array<Queue, { (1 << SLOT_BITS) + WAYS as usize }> = Array::new();

#[inline(always)]
fn slot(index: u32) -> Option<&'static mut Queue> {
    // SAFETY: a map value. `word` is changed only atomically, and a race on the rest costs one charge.
    QUEUES.get_ptr_mut(index).map(|queue| unsafe { &mut *queue })
}

/// A blocked thread's place in a lock's queue.
#[repr(C)]
pub struct Ticket {
    /// 0 if it is in none.
    slot: u32,
    /// Nonzero if a release ended its last wait.
    pub released: u32,
    /// The futex's address, or 0 for a file lock.
    address: u64,
}

impl Ticket {
    /// At a switch-out, into this state.
    #[inline(always)]
    pub fn enter(&mut self, task: Task, state: u32, now_ns: u64) {
        let key = if state == State::Futex as u32
            && let registers = task.registers()
            && registers.call() == FUTEX
        {
            self.address = registers.first_argument();
            if registers.second_argument() as u32 & futex::PRIVATE != 0 {
                self.address ^ u64::from(task.host_pid()) << 42
            } else {
                // Each process may see a shared word at another address, but not at another place in its page.
                self.address | !PAGE_MASK
            }
        } else if state == State::FileLock as u32 {
            self.address = 0;
            read(files::of(task), config!(layout.file_inode))
        } else {
            return;
        };
        let Some((index, queue)) = claim(key) else { return count(Counter::UnqueuedWaits) };
        add(&mut queue.word, queue::enter(now_ns));
        self.slot = index;
    }

    /// At a wake-up, or at the switch-in if the wake-up came too early to see the ticket.
    #[inline(always)]
    pub fn leave(&mut self, now_ns: u64) -> Option<u32> {
        let index = Some(self.slot).filter(|&index| index != 0)?;
        self.slot = 0;
        add(&mut slot(index)?.word, queue::leave(now_ns));
        Some(index)
    }

    /// At a wake-up. Returns the waiting that the waker is to blame for, if it is releasing this lock.
    #[inline(always)]
    pub fn wake(&mut self, now_ns: u64) -> u64 {
        let Some(queue) = self.leave(now_ns).and_then(slot) else { return 0 };
        // A file lock is also released by closing the file, or by exiting.
        let waker = Task::current().registers();
        if self.address != 0
            && (waker.call() != FUTEX || (waker.first_argument() ^ self.address) & PAGE_MASK != 0)
        {
            return 0;
        }
        self.released = 1;
        let mark = queue::mark(queue.word, now_ns);
        let charge_ns = queue::between_ns(queue.charged, mark);
        if charge_ns > 0 {
            queue.charged = mark;
        }
        charge_ns
    }
}

#[inline(always)]
fn claim(key: u64) -> Option<(u32, &'static mut Queue)> {
    let first = scatter(key, SLOT_BITS) + 1;
    for index in first..first + WAYS {
        let queue = slot(index)?;
        if queue.key == key {
            return Some((index, queue));
        }
        let word = queue.word;
        if queue::sleepers(word) == 0 {
            (queue.key, queue.charged) = (key, word);
            return Some((index, queue));
        }
    }
    None
}

/// Says which futex or file a task's system call is about. Its words can be read only if it is the current task.
#[inline(always)]
pub fn describe(task: Task, read_words: bool, object: &mut Object) {
    *object = Object::default();
    let registers = task.registers();
    match registers.call() {
        FUTEX => {
            (object.address, object.operation) =
                (registers.first_argument(), registers.second_argument() as u32);
            if read_words && config!(copies_stacks) != 0 {
                object.words = read_user(object.address & !7);
            }
        }
        FUTEX_WAITV if config!(copies_stacks) != 0 => {
            // The first `struct futex_waitv`: a value, an address, and flags with the same bit for private.
            let first: [u64; 3] = read_user(registers.first_argument());
            (object.address, object.operation) =
                (first[1], futex::WAIT_BITSET | first[2] as u32 & futex::PRIVATE);
        }
        FLOCK | FCNTL => {
            let file = files::of(task);
            object.inode = read(read(file, config!(layout.file_inode)), config!(layout.inode_number));
            let name: u64 = read(read(file, config!(layout.file_dentry)), config!(layout.dentry_name));
            files::read_name(name, &mut object.file_name.0);
        }
        _ => {}
    }
}
