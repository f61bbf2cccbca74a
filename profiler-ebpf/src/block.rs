//! Block I/O. The owner is taken where a bio is queued: later, any task or interrupt may be running.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap};
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::block::{self, Account, LATENCY_SHIFT, SIZE_SHIFT, Slow, Totals, operation};
use profiler_common::ledger::SLICE_NS;
use profiler_common::wire::{Counter, Occasion, Who, kind};

use crate::capture::{Extent, Request};
use crate::maps::{Channel, Cpu, STACK_RING, add, config, count, frozen_ns, header, now_ns, scatter};
use crate::sightings::who;
use crate::task::{Task, load, read};
use crate::thread::Thread;

const PENDING_BITS: u32 = 15;
const DIRTIER_BITS: u32 = 14;
const FILE_TYPE: u16 = 0o170_000;
const REGULAR_FILE: u16 = 0o100_000;

/// A bio on its way. One that is merged into another is never seen again, so the oldest entry gives way.
#[repr(C)]
#[derive(Clone, Copy)]
struct Pending {
    /// 0 for a free entry.
    bio: u64,
    account: Account,
    queued_at_ns: u64,
    issued_at_ns: u64,
    bytes: u64,
    fingerprint: u64,
}

#[btf_map]
static PENDING: Array<[Pending; 2], { 1 << PENDING_BITS }> = Array::new();

/// The last task to dirty a page of each file, by the file's `address_space`.
#[repr(C)]
struct Dirtier {
    mapping: u64,
    host_tid: u64,
    who: Who,
}

#[btf_map]
static DIRTIERS: Array<Dirtier, { 1 << DIRTIER_BITS }> = Array::new();

/// User space removes the accounts that have gone quiet.
#[btf_map]
static ACCOUNTS: HashMap<Account, Totals, 8192> = HashMap::new();

/// Never written: what an account starts as.
#[btf_map]
static NO_TOTALS: Array<Totals, 1> = Array::new();

#[inline(always)]
fn ways(bio: u64) -> Option<&'static mut [Pending; 2]> {
    // SAFETY: a map value. Two bios that race for one entry cost one of them its owner.
    PENDING.get_ptr_mut(scatter(bio, PENDING_BITS)).map(|ways| unsafe { &mut *ways })
}

#[inline(always)]
fn find(bio: u64) -> Option<&'static mut Pending> {
    let [first, second] = ways(bio).filter(|_| bio != 0)?;
    if first.bio == bio { Some(first) } else { Some(second).filter(|second| second.bio == bio) }
}

#[inline(always)]
fn claim(bio: u64) -> Option<&'static mut Pending> {
    let [first, second] = ways(bio)?;
    let takes_first = second.bio != bio && (first.bio == bio || first.queued_at_ns <= second.queued_at_ns);
    Some(if takes_first { first } else { second })
}

#[inline(always)]
fn dirtier(mapping: u64) -> Option<&'static mut Dirtier> {
    // SAFETY: a map value. A race costs one file its dirtier.
    DIRTIERS.get_ptr_mut(scatter(mapping, DIRTIER_BITS)).map(|dirtier| unsafe { &mut *dirtier })
}

/// An address that the verifier takes for a number, so that it can be hashed.
#[inline(always)]
fn number(pointer: *const c_void) -> u64 {
    read((&raw const pointer) as u64, 0)
}

#[btf_tracepoint(function = "writeback_dirty_folio")]
fn writeback_dirty_folio(context: BtfTracePointContext) {
    let (task, mapping) = (Task::current(), number(context.arg(1)));
    let host_tid = u64::from(task.host_tid());
    if let Some(dirtier) =
        dirtier(mapping).filter(|last| last.mapping != mapping || last.host_tid != host_tid)
        && !task.is_kernel_thread()
    {
        *dirtier = Dirtier { mapping, host_tid, who: who(task) };
    }
}

#[btf_tracepoint(function = "block_bio_queue")]
fn block_bio_queue(context: BtfTracePointContext) {
    let (bio, task) = (context.arg::<*const c_void>(0), Task::current());
    let bytes: u32 = load(bio, config!(layout.bio_bytes));
    let Some(operation) = block::classify(load(bio, config!(layout.bio_flags)), bytes) else { return };
    let address = number(bio);
    let Some(pending) = claim(address).filter(|_| frozen_ns() == 0) else { return };
    let now_ns = now_ns();
    let device = load(load::<*const c_void>(bio, config!(layout.bio_device)), config!(layout.device_number));
    let account = Account { who: who(task), device, operation, writeback: 0 };
    *pending = Pending {
        bio: address,
        account,
        queued_at_ns: now_ns,
        issued_at_ns: 0,
        bytes: bytes.into(),
        fingerprint: 0,
    };
    if task.is_kernel_thread() {
        if operation == operation::WRITE {
            note_writeback(address, &mut pending.account);
        }
    } else if let Some(thread) = Thread::of(task) {
        pending.fingerprint = task.registers().fingerprint();
        send_stack(context.as_ptr(), task, thread, pending.fingerprint, now_ns);
    }
}

#[inline(always)]
fn note_writeback(bio: u64, account: &mut Account) {
    // A `bio_vec` starts with its page. The low bits of a mapping mark anonymous memory.
    let mapping: u64 = read(read(read(bio, config!(layout.bio_vectors)), 0), config!(layout.page_mapping));
    let mode: u16 = read(read(mapping, config!(layout.mapping_inode)), config!(layout.inode_mode));
    if mapping & 3 == 0 && mode & FILE_TYPE == REGULAR_FILE {
        account.writeback = 1;
        if let Some(dirtier) = dirtier(mapping).filter(|dirtier| dirtier.mapping == mapping) {
            account.who = dirtier.who;
        }
    }
}

/// Whether a request is slow is known only later, so each place that submits sends its stack once a slice.
#[inline(always)]
fn send_stack(context: *mut c_void, task: Task, thread: &mut Thread, fingerprint: u64, now_ns: u64) {
    let bit = 1 << scatter(fingerprint ^ thread.reported_ns, 6);
    if thread.submitted_from & bit == 0 {
        thread.submitted_from |= bit;
        let occasion = &Occasion { fingerprint, ..Occasion::default() };
        let (header, extent) = (header(kind::SUBMISSION, now_ns), Extent::of(task));
        Request { header, thread: thread.report.key, occasion, extent, subject: task }
            .send(context, Channel::Stacks);
    }
}

#[btf_tracepoint(function = "block_rq_issue")]
fn block_rq_issue(context: BtfTracePointContext) {
    let bio: u64 = read(context.arg(0), config!(layout.request_bio));
    // A piece that was split off a large bio was never queued itself, but points to the rest.
    let pending = match find(read(bio, config!(layout.bio_private))) {
        Some(&mut whole) => claim(bio).map(|piece| {
            *piece = Pending { bio, ..whole };
            piece
        }),
        None => find(bio),
    };
    if let Some(pending) = pending {
        pending.issued_at_ns = now_ns();
    }
}

#[btf_tracepoint(function = "block_rq_complete")]
fn block_rq_complete(context: BtfTracePointContext) {
    let (request, bytes) = (context.arg::<*const c_void>(0), context.arg::<u32>(2));
    let bio: u64 = read(context.arg(0), config!(layout.request_bio));
    complete(bio, Some(bytes), bytes >= load(request, config!(layout.request_bytes)));
}

/// Only for devices that take bios rather than requests: LVM, software RAID, zram.
#[btf_tracepoint(function = "block_bio_complete")]
fn block_bio_complete(context: BtfTracePointContext) {
    complete(number(context.arg(1)), None, true);
}

/// `bytes` is `None` for a whole bio.
#[inline(always)]
fn complete(bio: u64, bytes: Option<u32>, is_last_part: bool) {
    if bio == 0 || frozen_ns() != 0 {
        return;
    }
    let mut slow = Slow {
        header: header(kind::SLOW_REQUEST, now_ns()),
        account: Account::default(),
        queued_at_ns: 0,
        issued_at_ns: 0,
        bytes: 0,
        fingerprint: 0,
    };
    if let Some(pending) = find(bio) {
        // Multipath NVMe reports the first bio of a request as well as the request.
        if bytes.is_none() && pending.issued_at_ns != 0 {
            return;
        }
        (slow.account, slow.queued_at_ns, slow.fingerprint) =
            (pending.account, pending.queued_at_ns, pending.fingerprint);
        slow.issued_at_ns = pending.issued_at_ns.max(pending.queued_at_ns);
        slow.bytes = bytes.map_or(pending.bytes, u64::from);
        if is_last_part {
            (pending.bio, pending.queued_at_ns) = (0, 0);
        }
    } else {
        // A write with a flush around it completes a second time, with no bytes.
        let Some(bytes @ 1..) = bytes else { return };
        let Some(operation) = block::classify(read(bio, config!(layout.bio_flags)), bytes) else { return };
        let device = read(read(bio, config!(layout.bio_device)), config!(layout.device_number));
        (slow.account, slow.bytes) = (Account { device, operation, ..Account::default() }, bytes.into());
    }
    let Some(totals) = totals(&slow.account) else { return count(Counter::LostRequests) };
    add(&mut totals.bytes, slow.bytes);
    if !is_last_part {
        return;
    }
    add_to_bucket(&mut totals.sizes, block::bucket(slow.bytes, SIZE_SHIFT));
    if slow.queued_at_ns != 0 {
        let latency_ns = slow.header.time_ns.saturating_sub(slow.queued_at_ns);
        add(&mut totals.queued_ns, slow.issued_at_ns - slow.queued_at_ns);
        add(&mut totals.device_ns, slow.header.time_ns.saturating_sub(slow.issued_at_ns));
        add_to_bucket(&mut totals.latencies, block::bucket(latency_ns, LATENCY_SHIFT));
        if is_among_slowest(latency_ns, slow.header.time_ns) {
            _ = STACK_RING.output_untyped::<Slow>(&slow, BPF_RB_NO_WAKEUP.into());
        }
    }
}

#[inline(always)]
fn add_to_bucket(histogram: &mut [u64], bucket: usize) {
    if let Some(count) = histogram.get_mut(crate::maps::opaque(bucket as u64) as usize) {
        add(count, 1);
    }
}

#[inline(always)]
fn totals(account: &Account) -> Option<&'static mut Totals> {
    let totals = ACCOUNTS.get_ptr_mut(account).or_else(|| {
        _ = ACCOUNTS.insert(account, NO_TOTALS.get(0)?, BPF_NOEXIST.into());
        ACCOUNTS.get_ptr_mut(account)
    });
    // SAFETY: a map value, which is only ever added to, atomically.
    totals.map(|totals| unsafe { &mut *totals })
}

/// Each request that passes the bar raises it part of the way, so the slowest of a slice always passes.
#[inline(always)]
fn is_among_slowest(latency_ns: u64, now_ns: u64) -> bool {
    let Some(cpu) = Cpu::current() else { return false };
    if now_ns.wrapping_sub(cpu.slow_since_ns) >= SLICE_NS {
        (cpu.slow_since_ns, cpu.slow_bar_ns) = (now_ns, 0);
    }
    let passes = latency_ns > cpu.slow_bar_ns;
    if passes {
        cpu.slow_bar_ns = (cpu.slow_bar_ns + latency_ns / 4).min(latency_ns);
    }
    passes
}
