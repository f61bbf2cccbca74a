//! The unwinder on made-up code, with an array as the stack.

use bytemuck::Zeroable;

use profiler_common::wire::{Capture, user_part};

use super::*;
use crate::collect::RawStack;

const BASE: u64 = 0x7000;
/// Each function is 0x100 bytes, and its number is its frame id.
const LEAF: u64 = 0x100;
const BIG_FRAME: u64 = 0x200;
const START: u64 = 0x300;
const SIGNAL_RETURN: u64 = 0x400;
const STUB: u64 = 0x500;
const JIT: u64 = 0x600;
const HUGE_FRAME: u64 = 0x700;

struct Example;

impl Code for Example {
    fn site(&mut self, address: u64, _: bool) -> Option<Rc<Site>> {
        let function = address & !0xff;
        let rule = match function {
            LEAF => Some(Rule::called(STACK_POINTER, 8, [])),
            BIG_FRAME => Some(Rule::called(STACK_POINTER, 24, [])),
            HUGE_FRAME => Some(Rule::called(STACK_POINTER, 2 << 20, [])),
            START => Some(Rule::Last(Ending::FirstFrame)),
            // DW_OP_breg7 (rsp) + 0
            SIGNAL_RETURN => Some(Rule::Step {
                cfa: Recipe::Register(STACK_POINTER, 8),
                saved: [(INSTRUCTION_POINTER, Recipe::AtExpression([0x77, 0].into()))].into(),
                is_interruption: true,
            }),
            STUB | JIT => None,
            _ => return None,
        };
        let frame = FrameId((address >> 8) as i32);
        Some(Rc::new(Site { frame, rule, is_trampoline: function == STUB, ..Site::default() }))
    }

    fn restore(&mut self, _: &Site, _: &Site, _: &mut Vec<FrameId>) {}

    fn can_return_to(&mut self, address: u64) -> Option<bool> {
        Some((LEAF..JIT).contains(&address) && address & 0xff == 5)
    }
}

fn raw(ip: u64, fp: u64, user_part: u32, stack: &[u64]) -> RawStack {
    let mut capture = Capture { stack_base: BASE, user_part, ..Capture::zeroed() };
    let registers = &mut capture.registers;
    (registers.ip, registers.sp, registers.bp, registers.call) = (ip, BASE, fp, -1);
    RawStack { capture, bytes: bytemuck::cast_slice(stack).to_vec(), pages: Vec::new() }
}

fn unwind(ip: u64, fp: u64, user_part: u32, stack: &[u64]) -> (Vec<i32>, Ending, bool) {
    let mut frames = Vec::new();
    let Walk { ending, guessed } =
        walk(&Memory::new(&raw(ip, fp, user_part, stack)), &mut Example, &mut frames);
    (frames.iter().map(|frame| frame.0).collect(), ending, guessed)
}

fn whole(ip: u64, fp: u64, stack: &[u64]) -> (Vec<i32>, Ending, bool) {
    unwind(ip, fp, user_part::WHOLE, stack)
}

#[test]
fn a_call_that_ends_its_function_belongs_to_that_function() {
    assert_eq!(whole(LEAF, 0, &[START, 0, 0, START + 5]), (vec![1, 2, 3], Ending::FirstFrame, false));
}

#[test]
fn an_interrupted_address_is_taken_as_it_is() {
    assert_eq!(whole(LEAF, 0, &[SIGNAL_RETURN + 1, START]), (vec![1, 4, 3], Ending::FirstFrame, false));
}

#[test]
fn a_stack_that_is_cut_short_says_why() {
    assert_eq!(unwind(LEAF, 0, user_part::CAPPED, &[BIG_FRAME + 5]), (vec![1, 2], Ending::TooDeep, false));
    assert_eq!(whole(LEAF, 0, &[0]), (vec![1], Ending::Unreadable, false));
    assert_eq!(whole(LEAF, 0, &[0x9999]), (vec![1], Ending::UnknownCode, false));
    assert_eq!(whole(STUB, 0, &[0, START + 9]), (vec![5], Ending::NoUnwindData, false));
}

#[test]
fn frames_without_unwind_data_are_crossed_only_on_evidence() {
    assert_eq!(whole(STUB, 0, &[0, START + 5]), (vec![5, 3], Ending::FirstFrame, true));
    // A stale return address among a JIT frame's locals is no caller.
    assert_eq!(whole(JIT, BASE + 16, &[0, LEAF + 5, 0, START + 5]), (vec![6, 3], Ending::FirstFrame, true));
}

#[test]
fn a_huge_frame_asks_for_the_page_above_it_and_is_crossed_with_that() {
    let mut stack = raw(HUGE_FRAME, 0, user_part::CAPPED, &[0; 8]);
    let outcome = |stack: &RawStack| {
        let memory = Memory::new(stack);
        (walk(&memory, &mut Example, &mut Vec::new()).ending, memory.into_needed())
    };
    let page = BASE + (2 << 20) - 4096;
    assert_eq!(outcome(&stack), (Ending::TooDeep, vec![page]));
    stack.pages.push((page, bytemuck::cast_slice(&[START + 5; 512]).to_vec()));
    assert_eq!(outcome(&stack), (Ending::FirstFrame, vec![page]));
}

#[test]
fn any_garbage_ends_within_the_copy() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut word = || {
            [random.u64(LEAF..JIT + 0x100) & !0xfa, BASE + random.u64(..32) * 8, random.u64(..)]
                [random.usize(..3)]
        };
        let stack: Vec<u64> = (0..32).map(|_| word()).collect();
        assert!(whole(word(), word(), &stack).0.len() <= stack.len() + 1);
    }
}
