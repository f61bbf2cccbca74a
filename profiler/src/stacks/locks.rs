//! Gives each lock an id and a name.

use profiler_common::futex;
use profiler_common::wire::{KernelLock, Object, lock_flags};
use rustc_hash::{FxHashMap, FxHashSet};

use super::forgetting::Ids;
use super::space::AddressSpace;
use crate::binary::names::function_name;
use crate::kernel::patience::within_reason;
use crate::kernel::proc::{self, FileId};
use crate::kernel::symbols::SYMBOLS;
use crate::model::{Lock, LockId, Part, ProcessId, Text, Thread};

/// The two words of a condition variable, or of a readers' lock, share eight bytes.
const WORD_PAIR: u64 = !7;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    Private(ProcessId, u64, Text),
    /// By the file behind the memory, and the offset in it.
    Shared(FileId, u64),
    File(u64, Text),
    Kernel(ProcessId, Text),
}

#[derive(Clone, Default)]
pub struct Known {
    pub id: LockId,
    /// Empty if it has none.
    pub name: Text,
}

#[derive(Default)]
pub struct Locks {
    by_identity: FxHashMap<Identity, Known>,
    /// By the address at which a process sees each word.
    sightings: FxHashMap<(ProcessId, u64), Known>,
    /// The last shared word at each address, for a forked process that is gone before it can be asked.
    last_shared: FxHashMap<u64, Known>,
    ids: Ids,
    pub new_rows: Vec<Lock>,
}

impl Locks {
    fn intern(&mut self, identity: Identity, name: impl FnOnce() -> Text) -> Known {
        let add = |identity: &Identity| {
            let (process_id, address) = match *identity {
                Identity::Private(process, address, _) => (process, address),
                Identity::Shared(_, address) | Identity::File(address, _) => (ProcessId::NONE, address),
                Identity::Kernel(process, _) => (process, 0),
            };
            let (id, name) = (LockId(self.ids.take()), name());
            self.new_rows.push(Lock { lock_id: id, name: name.clone(), process_id, address: address as i64 });
            Known { id, name }
        };
        self.by_identity.entry(identity).or_insert_with_key(add).clone()
    }

    /// Frees these locks, and gives each a blank row.
    pub fn forget(&mut self, locks: &FxHashSet<LockId>, part: &mut Part) {
        self.by_identity.retain(|_, known| !locks.contains(&known.id));
        self.last_shared.retain(|_, known| !locks.contains(&known.id));
        // A shared lock outlives the processes that have seen it.
        self.sightings.clear();
        for &lock_id in locks {
            self.ids.free(lock_id.0);
            part.locks.settled.push(Lock { lock_id, ..Lock::default() });
        }
    }

    /// The futex or file that a thread's system call is about.
    pub fn find(
        &mut self,
        object: &Object,
        is_join: bool,
        thread: &Thread,
        space: Option<&AddressSpace>,
    ) -> Option<Known> {
        if object.inode != 0 {
            let name = super::text(&object.file_name.0);
            return Some(self.intern(Identity::File(object.inode, name.clone()), || name));
        }
        let address = Some(object.address).filter(|&address| address != 0)?;
        // A join does not say that its word is private, but it is, and to look would be slow.
        Some(self.word(address, object.operation & futex::PRIVATE != 0 || is_join, thread, space))
    }

    pub fn word(
        &mut self,
        address: u64,
        is_private: bool,
        thread: &Thread,
        space: Option<&AddressSpace>,
    ) -> Known {
        if let Some(known) = self.sightings.get(&(thread.process_id, address)) {
            return known.clone();
        }
        let shared = if is_private { None } else { self.shared(address & WORD_PAIR, thread) };
        let known = shared.unwrap_or_else(|| {
            let name: Text = space
                .and_then(|space| space.variable(address))
                .as_deref()
                .map_or_default(variable_name)
                .into();
            self.intern(Identity::Private(thread.process_id, address & WORD_PAIR, name.clone()), || name)
        });
        self.sightings.entry((thread.process_id, address)).or_insert(known).clone()
    }

    fn shared(&mut self, address: u64, thread: &Thread) -> Option<Known> {
        let tid = thread.tid as u32;
        let Some(mapping) =
            within_reason(thread.pid as u32, move || proc::shared_mapping(tid, address)).flatten()
        else {
            return self.last_shared.get(&address).cloned();
        };
        let mapping = mapping?;
        let (offset, path) = (mapping.offset.wrapping_add(address - mapping.start), mapping.path_text());
        // Anonymous shared memory shows as one of these.
        let file = path.rsplit('/').next().filter(|_| path != "/dev/zero" && !path.starts_with("/SYSV"));
        let name = || file.map_or_default(|file| format!("{file}+{offset:#x}").into());
        let known = self.intern(Identity::Shared(mapping.file, offset), name);
        self.last_shared.insert(address, known.clone());
        Some(known)
    }

    /// Kernel addresses stay out of the result, so a lock with no name has no row.
    pub fn kernel(&mut self, lock: KernelLock, thread: &Thread) -> LockId {
        let (process, name) = match SYMBOLS.variable(lock.address) {
            _ if lock.flags & lock_flags::ADDRESS_SPACE != 0 => (thread.process_id, "mmap_lock"),
            Some(name) => (ProcessId::NONE, name),
            None => return LockId::NONE,
        };
        self.intern(Identity::Kernel(process, name.into()), || name.into()).id
    }
}

/// GCC numbers the statics of C functions: `lock.3`.
fn variable_name(symbol: &str) -> String {
    let numbered = symbol.rsplit_once('.').filter(|(name, number)| {
        !name.is_empty() && !name.starts_with("_Z") && number.parse::<u32>().is_ok()
    });
    function_name(numbered.map_or(symbol, |(name, _)| name))
}
