//! Works out, for one result, which lock each wait, sample and release belongs to.
//!
//! Rows know a word of memory. A lock is known by name, so that the words of one variable, and heap locks
//! that are taken in one place, come together.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lengths::Lengths;
use super::{Holder, Locks, Name};
use crate::analysis::library::{functions, kernel_locker};
use crate::analysis::site::{Site, Spot};
use crate::analysis::source::{Source, Weight};
use crate::analysis::tally::Tally;
use crate::model::{Contention, Lock, LockId, LockKind, Release, StackId, Text, Thread, ThreadId, Waker};

/// Locking that never meets another thread is not contention, however long it takes. A function's time on
/// the fast path counts once it has spent one part in this many on the slow one.
const FAST_PATH_RATIO: i64 = 100;

/// A word, and whether it is a lock with a holder. Memory is reused, so it can be each in its time.
type Word = (LockId, bool);

/// One stack's dealings with one word, or with a lock that the rows could not identify.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Access {
    word: LockId,
    kind: LockKind,
    stack: StackId,
    process: Text,
}

impl Access {
    fn new(thread: &Thread, word: LockId, kind: LockKind, stack: StackId) -> Self {
        Self { word, kind, stack, process: thread.process.clone() }
    }
}

#[derive(Default)]
struct Use {
    /// Waits, as opposed to samples.
    waited_ns: i64,
    spin_ns: i64,
    timeouts: f64,
    lengths: Lengths,
    waiters: FxHashSet<ThreadId>,
    wakers: FxHashSet<ThreadId>,
}

#[derive(Default)]
struct Rows {
    uses: FxHashMap<Access, Use>,
    /// Samples in locking functions that may or may not have met contention.
    fast_ns: FxHashMap<Access, i64>,
}

fn read(source: &Source) -> Result<Rows> {
    let Rows { mut uses, mut fast_ns } = Rows::default();
    source.waits(|wait, thread, Weight { time_ns, count }| {
        if wait.lock_id != LockId::NONE {
            let access = Access::new(thread, wait.lock_id, wait.lock_kind, wait.stack_id);
            let used = uses.entry(access).or_default();
            used.waited_ns += time_ns;
            used.timeouts += if wait.waker == Waker::Timer { count } else { 0.0 };
            used.waiters.insert(wait.thread_id);
            used.wakers.insert(wait.waker_thread_id);
            // A thread waits for a lock until it runs again, so both of its rows stand for the whole stay.
            used.lengths.add(wait.absence_ns, time_ns as f64 / wait.absence_ns.max(1) as f64);
        }
    })?;
    source.scan(&[], |rows: &[Contention]| {
        for row in rows {
            let time_ns = source.weight(row.time_ns, row.duration_ns, row.weight_ns).time_ns;
            if let Some(thread) = source.keeps(row.thread_id, row.stack_id).filter(|_| time_ns > 0) {
                let access = Access::new(thread, row.lock_id, row.lock_kind, row.stack_id);
                let used = uses.entry(access).or_default();
                *(if row.lock_kind == LockKind::KernelSpinlock {
                    &mut used.spin_ns
                } else {
                    &mut used.waited_ns
                }) += time_ns;
                used.waiters.insert(row.thread_id);
                used.lengths.add(row.duration_ns, time_ns as f64 / row.duration_ns.max(1) as f64);
            }
        }
    })?;
    source.locking_samples(|sample, thread| {
        let access = Access::new(thread, sample.lock_id, sample.lock_kind, sample.stack_id);
        if sample.contended {
            let used = uses.entry(access).or_default();
            used.spin_ns += sample.weight_ns;
            used.waiters.insert(sample.thread_id);
        } else {
            *fast_ns.entry(access).or_default() += sample.weight_ns;
        }
    })?;
    Ok(Rows { uses, fast_ns })
}

/// Where an access takes or releases its lock: the function, and the function with its line.
fn whereabouts(source: &Source, access: &Access) -> (Text, String) {
    let own = || Site::of(source, access.stack).map(|site| site.innermost);
    let frame = if access.kind.is_kernel() { kernel_locker(source, access.stack) } else { own() };
    frame.map_or_default(|frame| (frame.function.clone(), Spot::of(frame).to_string()))
}

fn unnamed(kind: LockKind, place: &str, process: &Text) -> Name {
    let process = if kind.is_kernel() { Text::default() } else { process.clone() };
    match kind {
        LockKind::Gil => Name { lock: "GIL".into(), kind, process },
        _ => Name { lock: format!("{} in {place}", kind.name()).into(), kind, process },
    }
}

/// Names each word by its symbol, or else by where it is most waited for. Its kind goes by a vote, in
/// which waits outweigh samples, since a thread that wakes others says less about the lock.
fn name_words(source: &Source, uses: &FxHashMap<Access, Use>) -> Result<FxHashMap<Word, Name>> {
    let mut votes = FxHashMap::<Word, [Tally<(LockKind, String, Text)>; 3]>::default();
    for (access, used) in uses.iter().filter(|(access, _)| access.word != LockId::NONE) {
        let rank = match (access.kind, used.waited_ns) {
            (LockKind::Futex, 0) => 2,
            (_, 0) => 1,
            _ => 0,
        };
        let choice = (access.kind, whereabouts(source, access).1, access.process.clone());
        votes.entry((access.word, access.kind.has_holder())).or_default()[rank]
            .add(choice, used.waited_ns + used.spin_ns);
    }
    let mut names = FxHashMap::default();
    source.scan(&[], |rows: &[Lock]| {
        for (row, word) in rows.iter().flat_map(|row| [true, false].map(|held| (row, (row.lock_id, held)))) {
            let Some(((kind, place, process), _)) =
                votes.get(&word).and_then(|votes| votes.iter().find_map(Tally::top))
            else {
                continue;
            };
            let process = if row.is_shared() { Text::default() } else { process.clone() };
            let is_named = !row.name.is_empty() && *kind != LockKind::Gil;
            names.insert(
                word,
                if is_named {
                    Name { lock: row.name.clone(), kind: *kind, process }
                } else {
                    unnamed(*kind, place, &process)
                },
            );
        }
    })?;
    Ok(names)
}

fn word_of<'a>(words: &'a FxHashMap<Word, Name>, access: &Access, used: &Use) -> Option<&'a Name> {
    // A sample in a futex call whose stack says nothing goes with any lock that the word is known to be.
    let is_vague = access.kind == LockKind::Futex && used.waited_ns == 0;
    words
        .get(&(access.word, is_vague || access.kind.has_holder()))
        .or_else(|| words.get(&(access.word, false)))
}

pub fn add(locks: &mut Locks, source: &Source) -> Result<()> {
    let Rows { uses, fast_ns } = read(source)?;
    let words = name_words(source, &uses)?;
    // For each function that locks, the time on each lock's slow path. It places the samples that name no word.
    let mut evidence = FxHashMap::<(Text, Text, bool), Tally<Name>>::default();
    let at = |access: &Access, function: Text| (function, access.process.clone(), access.kind.is_kernel());
    let mut uses: Vec<_> = uses.into_iter().collect();
    uses.sort_by_key(|(access, used)| {
        (access.word == LockId::NONE, used.lengths.longest_ns == 0, access.stack)
    });
    // Who waits on each word of each lock, and who wakes them.
    let mut parties = FxHashMap::<Name, FxHashMap<LockId, [FxHashSet<ThreadId>; 2]>>::default();
    for (access, used) in uses {
        let (function, place) = whereabouts(source, &access);
        let nearby = evidence.entry(at(&access, function)).or_default();
        let likely = nearby
            .top()
            .map(|(name, _)| name)
            .filter(|name| used.lengths.longest_ns == 0 && name.kind.has_holder());
        let name = word_of(&words, &access, &used)
            .or(likely)
            .cloned()
            .unwrap_or_else(|| unnamed(access.kind, &place, &access.process));
        if name.kind.has_holder() {
            nearby.add(name.clone(), used.waited_ns + used.spin_ns);
        }
        let [waiters, wakers] = parties.entry(name.clone()).or_default().entry(access.word).or_default();
        // To be sampled in a futex call is not to wait: it may be the wake-up.
        if used.waited_ns > 0 || name.kind.has_holder() {
            waiters.extend(used.waiters);
        }
        wakers.extend(used.wakers);
        let lock = locks.by_name.entry(name).or_default();
        lock.add_stack(source, access.stack, used.waited_ns, used.spin_ns);
        lock.timeouts += used.timeouts;
        lock.lengths.merge(&used.lengths);
    }
    let mut fast_by_function = Tally::default();
    fast_ns.iter().for_each(|(access, &time_ns)| {
        fast_by_function.add(at(access, whereabouts(source, access).0), time_ns)
    });
    for (access, time_ns) in fast_ns {
        let function = at(&access, whereabouts(source, &access).0);
        let slow = evidence
            .get(&function)
            .filter(|slow| slow.total() * FAST_PATH_RATIO >= fast_by_function.get(&function));
        if let Some(lock) = slow.and_then(Tally::top).and_then(|(name, _)| locks.by_name.get_mut(name)) {
            lock.add_stack(source, access.stack, 0, time_ns);
        }
    }
    for (name, words) in parties {
        let lock = locks.by_name.entry(name).or_default();
        lock.instances += words.keys().filter(|&&word| word != LockId::NONE).count().max(1);
        lock.threads += words.values().flat_map(|[waiters, _]| waiters).collect::<FxHashSet<_>>().len();
        lock.takes_turns |= words.values().any(|[waiters, wakers]| waiters.intersection(wakers).count() > 1);
    }
    add_holders(locks, source, &words)
}

fn add_holders(locks: &mut Locks, source: &Source, words: &FxHashMap<Word, Name>) -> Result<()> {
    let mut by_stack = Tally::default();
    source.scan(&[], |releases: &[Release]| {
        for release in releases.iter().filter(|release| source.span().contains(&release.time_ns)) {
            if let Some(thread) = source.keeps(release.thread_id, release.stack_id) {
                by_stack.add((release.lock_id, release.stack_id, thread.name.clone()), release.weight_ns);
            }
        }
    })?;
    for (&(word, stack, ref thread), time_ns) in by_stack.iter() {
        let name = words.get(&(word, true));
        if let Some((lock, site)) =
            name.and_then(|name| locks.by_name.get_mut(name)).zip(Site::of(source, stack))
        {
            let holder: &mut Holder = lock
                .holders
                .entry((site.innermost.function.clone(), site.innermost.module.clone()))
                .or_default();
            holder.places.add(Spot::of(site.innermost), time_ns);
            holder.threads.add(thread.clone(), time_ns);
            holder.stacks.add(functions(source, stack, |frame| frame.kernel), time_ns);
        }
    }
    Ok(())
}
