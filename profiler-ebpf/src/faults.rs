//! Page faults, each with the mapping that it was in.

use core::ffi::c_void;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_find_vma;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::wire::{Counter, Detail, Occasion, kind};

use crate::capture::{Extent, Request};
use crate::files;
use crate::maps::{Channel, Cpu, config, count, frozen_ns, header, now_ns, random};
use crate::task::{Task, read};
use crate::thread::Thread;

#[derive(Default)]
struct Area {
    start: u64,
    end: u64,
    file: u64,
}

extern "C" fn note_area(_: *mut c_void, found: u64, area: &mut Area) -> i64 {
    (area.start, area.end) = (read(found, config!(layout.area_start)), read(found, config!(layout.area_end)));
    area.file = read(found, config!(layout.area_file));
    0
}

#[perf_event]
fn page_fault(context: PerfEventContext) -> u32 {
    let task = Task::current();
    let Some(thread) = Thread::of(task).filter(|_| frozen_ns() == 0) else { return 0 };
    let Some(weight @ 1..) = Cpu::current().map(|cpu| cpu.faults.take(config!(fault_parts), random())) else {
        return 0;
    };
    let (mut area, now_ns) = (Area::default(), now_ns());
    if config!(finds_mappings) != 0 {
        // SAFETY: the verifier checks the context's field, and what the callback does with its arguments.
        unsafe {
            bpf_find_vma(task.0, (*context.ctx).addr, note_area as *mut c_void, (&raw mut area).cast(), 0)
        };
    }
    if area.file != 0 {
        files::send_open(area.file, thread.report.key, now_ns);
    }
    let heap_end: u64 = read(task.memory(), config!(layout.mm_break));
    let bytes = area.end - area.start;
    let detail = Detail {
        address: area.start,
        bytes,
        weight,
        tag: (heap_end.wrapping_sub(area.start + 1) < bytes).into(),
    };
    let occasion = &Occasion { detail, ..Occasion::default() };
    let request = Request {
        header: header(kind::FAULT, now_ns),
        thread: thread.report.key,
        occasion,
        extent: Extent::of(task),
        subject: task,
    };
    if !request.send(context.as_ptr(), Channel::Stacks) {
        count(Counter::LostCounts);
    }
    0
}
