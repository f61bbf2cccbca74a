//! Where in a file the uprobes go: its allocator, its locks, and the regions that a user has named.

use std::cell::LazyCell;
use std::ffi::CStr;

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use profiler_common::calls::role::*;

use super::Binary;
use super::arch::code::flows;
use super::arch::frames::{CALL_BYTES, STACK_POINTER};
use super::cfi::{Recipe, Rule};
use super::code::{Destination, Flow};
use super::inference::Code;
use super::names::function_name;
use super::symbols::choosers;
use crate::kernel::uprobes::Point;
use crate::model::Extras;

/// Each role, how many arguments it reads, and its functions. C++'s own `new` counts only in a file that has a `malloc` too.
const ALLOCATING: [(u64, usize, &str); 7] = [
    (
        MALLOC,
        1,
        "malloc valloc pvalloc mallocx _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t _ZnwmSt11align_val_t _ZnamSt11align_val_t",
    ),
    (CALLOC, 2, "calloc"),
    (REALLOC, 2, "realloc rallocx"),
    (MEMALIGN, 2, "memalign aligned_alloc"),
    (POSIX_MEMALIGN, 3, "posix_memalign"),
    (MAP, 4, "mmap"),
    (REMAP, 3, "mremap"),
];
const FREEING: [(u64, usize, &str); 2] = [
    (
        FREE,
        1,
        "free free_sized dallocx sdallocx _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t",
    ),
    (UNMAP, 2, "munmap"),
];
/// jemalloc's names, by default and in Rust.
const ALLOCATOR_PREFIXES: [&str; 3] = ["", "je_", "_rjem_"];
/// After `pthread_`. A spin lock starts with a locked instruction, which the kernel cannot probe.
const LOCKING: [(u64, usize, &str); 6] = [
    (LOCK, 1, "mutex_lock rwlock_wrlock"),
    (LOCK | SHARED, 1, "rwlock_rdlock"),
    (
        TRY_LOCK,
        1,
        "mutex_trylock mutex_timedlock mutex_clocklock rwlock_trywrlock rwlock_timedwrlock rwlock_clockwrlock",
    ),
    (TRY_LOCK | SHARED, 1, "rwlock_tryrdlock rwlock_timedrdlock rwlock_clockrdlock"),
    (UNLOCK, 1, "mutex_unlock rwlock_unlock"),
    (RENEW, 1, "mutex_init mutex_destroy rwlock_init rwlock_destroy"),
];
/// The longest chain of tail calls that is followed to its returns.
const MAX_HOPS: usize = 3;
const MAX_NOTE_BYTES: u64 = 1 << 20;

/// A region's two markers, if it is `START..END` or `START,END` and no function.
pub fn markers_of(region: &str) -> Option<(&str, &str)> {
    let (start, end) = region
        .split_once("..")
        .or_else(|| region.split_once(','))
        .filter(|_| !region.contains(['<', '(']))?;
    Some((start.trim(), end.trim()))
}

/// The points so far, by address.
struct Plan<'a> {
    binary: &'a Binary,
    points: Vec<Point>,
}

impl Plan<'_> {
    fn add(&mut self, cookie: u64, address: u64) {
        self.points.push(Point { cookie, at_return: cookie & RETURNED != 0, offset: address, semaphore: 0 });
    }

    /// Returns where its probe is.
    fn enter(&mut self, cookie: u64, arguments: usize, start: u64) -> Option<u64> {
        let function = self.binary.function_around(start).unwrap_or(start..start.saturating_add(1));
        let bytes = Some(self.binary.code_at(function))
            .filter(|bytes| !bytes.is_empty() && self.binary.is_code(start))?;
        let place = Code(&bytes, start).place_for_probe(arguments);
        self.add(cookie, place);
        Some(place)
    }

    /// The kernel catches a return by changing its address, which an exception or Go's runtime would trip over. So
    /// where those may come, each way out has a probe instead.
    fn leave(&mut self, cookie: u64, start: u64, hops: usize) {
        let (binary, Some(function)) = (self.binary, self.binary.function_around(start)) else { return };
        let is_frameless = |address| {
            matches!(
                binary.rule(address),
                Some(Rule::Step { cfa: Recipe::Register(STACK_POINTER, CALL_BYTES), .. })
            )
        };
        for (address, flow) in flows(&binary.code_at(function.clone()), function.start) {
            let exit = flow.exit_from(&function).map(|target| binary.destination(target));
            match (flow, exit) {
                (Flow::Return, _) => self.add(cookie, address),
                (_, Some(Some(Destination::Local(next)))) if hops > 0 => self.leave(cookie, next, hops - 1),
                (Flow::Jump(_), Some(Some(Destination::Import(name)))) if is_frameless(address) => {
                    self.add(if name.starts_with("_Z") { cookie } else { cookie | RETURNED }, address);
                }
                _ => {}
            }
        }
    }

    fn add_library(&mut self, prefix: &str, functions: &[(u64, usize, &str)]) {
        let symbols = self.binary.symbols();
        let has_malloc = !symbols.addresses("malloc").is_empty();
        for &(cookie, arguments, names) in functions {
            for name in names.split(' ').filter(|name| has_malloc || !name.starts_with("_Z")) {
                for start in symbols.addresses(&format!("{prefix}{name}")) {
                    // glibc gives one function several names, and the first role is the right one.
                    let is_new = |plan: &Self| {
                        plan.binary
                            .function_around(start)
                            .is_none_or(|own| plan.points.iter().all(|point| !own.contains(&point.offset)))
                    };
                    let Some(place) = is_new(self).then(|| self.enter(cookie, arguments, start)).flatten()
                    else {
                        continue;
                    };
                    match cookie & MASK {
                        FREE | UNMAP | UNLOCK | RENEW | LOCK => {}
                        _ if name.starts_with("_Z") => self.leave(RETURN, start, MAX_HOPS),
                        _ => self.add(RETURN | RETURNED, place),
                    }
                }
            }
        }
    }

    fn add_function(&mut self, number: u64, wanted: &str) {
        let (wanted, symbols) = (wanted.trim_end_matches("()"), self.binary.symbols());
        let last = wanted.rsplit([':', '.']).next().unwrap_or(wanted).to_lowercase();
        let is_wanted = |symbol: &str| {
            let is_named = |name: String| {
                let is_fortran = (symbol.ends_with('_') || symbol.contains("_MOD_"))
                    && name.trim_end_matches('_').rsplit(':').next() == Some(&last);
                is_fortran
                    || name
                        .split('<')
                        .next()
                        .and_then(|name| name.strip_suffix(wanted))
                        .is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.']))
                    || name == wanted
            };
            // A compiler's pieces of a function are not calls of it.
            symbol == wanted
                || (symbol.contains(last.split('<').next().unwrap_or_default())
                    || symbol.to_lowercase().contains(&last))
                    && !symbol.contains(".cold")
                    && is_named(function_name(symbol))
        };
        let headers = &self.binary.headers;
        let is_c = |symbol: &str| {
            !symbol.starts_with("_Z") && !symbol.starts_with("_R") && headers.go_table.is_none()
        };
        let is_libc = !symbols.addresses("__libc_start_main").is_empty()
            && headers.entry != 0
            && self.binary.path.to_string_lossy().contains("/libc");
        let choosers = LazyCell::new(|| self.binary.file.with(choosers).unwrap_or_default());
        for (symbol, start) in
            symbols.all().filter(|(symbol, start)| is_wanted(symbol) && !choosers.contains(start))
        {
            let Some(place) = self.enter(number | REGION, 0, start) else { continue };
            if is_c(symbol) && (is_libc || !headers.has_handlers) {
                self.add(number | REGION_END | RETURNED, place);
            } else {
                self.leave(number | REGION_END, start, MAX_HOPS);
            }
        }
    }

    /// A marker is `NAME` or `PROVIDER:NAME`.
    fn add_marker(&mut self, cookie: u64, wanted: &str) -> Option<()> {
        let offsets = self.binary.headers.markers.clone()?.offsets;
        let bytes = self.binary.file.read(offsets.start..offsets.end.min(offsets.start + MAX_NOTE_BYTES))?;
        for note in NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes).ok()?.map_while(Result::ok) {
            let (addresses, names) = note.desc().split_at_checked(24)?;
            let [address, _, semaphore]: [u64; 3] = bytemuck::pod_read_unaligned(addresses);
            let provider = CStr::from_bytes_until_nul(names).ok()?.to_str().ok()?;
            let name = CStr::from_bytes_until_nul(&names[provider.len() + 1..]).ok()?.to_str().ok()?;
            if wanted.strip_prefix(provider).and_then(|rest| rest.strip_prefix(':')).unwrap_or(wanted) == name
            {
                let semaphore = Some(semaphore)
                    .filter(|&address| address != 0)
                    .and_then(|address| self.binary.offset_of(address));
                self.points.push(Point {
                    cookie: cookie | MARKER,
                    at_return: false,
                    offset: address,
                    semaphore: semaphore.unwrap_or(0),
                });
            }
        }
        Some(())
    }
}

impl Binary {
    fn is_code(&self, address: u64) -> bool {
        self.headers.segments.iter().any(|(segment, is_code)| *is_code && segment.from(address).is_some())
    }

    /// In the order in which they must go in.
    pub fn points(&self, extras: &Extras) -> Vec<Point> {
        let mut plan = Plan { binary: self, points: Vec::new() };
        // The loader has an allocator of its own, for before there is a libc.

        for prefix in ALLOCATOR_PREFIXES.into_iter().filter(|_| !self.is_loader()) {
            // New memory has no old locks.
            plan.add_library(prefix, if extras.heap || extras.lock_order { &ALLOCATING } else { &[] });
            plan.add_library(prefix, if extras.heap { &FREEING } else { &[] });
        }
        plan.add_library("pthread_", if extras.lock_order { &LOCKING } else { &[] });
        for (number, region) in (0..).map(|index| index << REGION_SHIFT).zip(&extras.regions) {
            match markers_of(region) {
                Some((start, end)) => {
                    _ = (plan.add_marker(number | REGION, start), plan.add_marker(number | REGION_END, end))
                }
                None => plan.add_function(number, region),
            }
        }
        let in_file = |point: Point| {
            Some(Point {
                offset: self.offset_of(point.offset).filter(|_| self.is_code(point.offset))?,
                ..point
            })
        };
        let mut points =
            Vec::from_iter(plan.points.into_iter().filter_map(in_file).filter(|_| self.headers.is_native()));
        points.sort_unstable_by_key(|&point| (point.cookie & MASK, point));
        points.dedup();
        points
    }
}
