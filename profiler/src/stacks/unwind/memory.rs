//! The copy of a stack, as a walk reads it. It notes the far pages that were asked for.

use std::cell::RefCell;

use profiler_common::wire::{Capture, MAX_WINDOWS, PAGE_BYTES, user_part};

use crate::collect::RawStack;

pub struct Memory<'a> {
    stack: &'a RawStack,
    needed: RefCell<Vec<u64>>,
}

fn word(bytes: &[u8], base: u64, address: u64) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(usize::try_from(address.checked_sub(base)?).ok()?..)?.first_chunk()?))
}

impl<'a> Memory<'a> {
    pub fn new(stack: &'a RawStack) -> Self {
        Self { stack, needed: RefCell::default() }
    }

    pub fn capture(&self) -> &Capture {
        &self.stack.capture
    }

    pub fn is_capped(&self) -> bool {
        self.capture().user_part == user_part::CAPPED
    }

    fn near(&self, address: u64) -> Option<u64> {
        word(&self.stack.bytes, self.capture().stack_base, address)
    }

    fn far(&self, address: u64) -> Option<u64> {
        self.stack.pages.iter().find_map(|(base, bytes)| word(bytes, *base, address))
    }

    pub fn has(&self, address: u64) -> bool {
        self.near(address).or_else(|| self.far(address)).is_some()
    }

    pub fn read(&self, address: u64) -> Option<u64> {
        self.near(address).or_else(|| {
            let (mut needed, page) = (self.needed.borrow_mut(), address - address % PAGE_BYTES);
            if page as i64 > 0 && needed.len() <= MAX_WINDOWS && !needed.contains(&page) {
                needed.push(page);
            }
            self.far(address)
        })
    }

    pub fn into_needed(self) -> Vec<u64> {
        self.needed.into_inner()
    }
}
