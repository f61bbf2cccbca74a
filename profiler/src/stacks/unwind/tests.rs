//! The unwinder on made-up code, with an array as the stack.

use bytemuck::Zeroable;

use super::*;

const BASE: u64 = 0x7000;
/// Each function is 0x100 bytes, and its number is its frame id.
const LEAF: u64 = 0x100;
const BIG_FRAME: u64 = 0x200;
const START: u64 = 0x300;
const SIGNAL_RETURN: u64 = 0x400;
const STUB: u64 = 0x500;
const JIT: u64 = 0x600;

struct Example;

impl Code for Example {
    fn site(&mut self, address: u64) -> Option<Rc<Site>> {
        let rule = |size, recipe, is_signal_frame| {
            Some(Rule {
                cfa: Recipe::Register(STACK_POINTER, size),
                saved: [(RETURN_ADDRESS, recipe)].into(),
                is_signal_frame,
            })
        };
        let function = address & !0xff;
        let rule = match function {
            LEAF => rule(8, Recipe::AtCfa(-8), false),
            BIG_FRAME => rule(24, Recipe::AtCfa(-8), false),
            START => rule(8, Recipe::Undefined, false),
            // DW_OP_breg7 (rsp) + 0
            SIGNAL_RETURN => rule(8, Recipe::AtExpression([0x77, 0].into()), true),
            STUB | JIT => None,
            _ => return None,
        };
        Some(Rc::new(Site {
            frame: FrameId((address >> 8) as i32),
            rule,
            module_has_cfi: function != JIT,
            ..Site::default()
        }))
    }

    fn restore(&mut self, _: &Site, _: &Site, _: &mut Vec<FrameId>) {}

    fn follows_call(&mut self, address: u64) -> Option<bool> {
        Some((LEAF..JIT).contains(&address) && address & 0xff == 5)
    }
}

fn unwind(ip: u64, fp: u64, user_part: u32, stack: &[u64]) -> (Vec<i32>, Ending, bool) {
    let mut capture = Capture { stack_base: BASE, user_part, ..Capture::zeroed() };
    let registers = &mut capture.registers;
    (registers.ip, registers.sp, registers.bp, registers.call) = (ip, BASE, fp, u64::MAX);
    let mut frames = Vec::new();
    let Walk { ending, guessed } = walk(&capture, bytemuck::cast_slice(stack), &mut Example, &mut frames);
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
