//! The last seconds of a live recording, in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Stored;
use crate::model::{Order, Part, Run, Stack, put};

/// A window whose rows would take more than this is shorter than was asked for.
const MAX_BYTES: usize = 256 << 20;

pub struct Window {
    length_ns: i64,
    from_ns: i64,
    /// Frames, stacks and locks, by id. They mirror the collector's, which forgets what the window no longer needs.
    names: Arc<Part>,
    parts: VecDeque<Arc<Part>>,
}

impl Window {
    pub fn new(length_ns: i64) -> Self {
        Self { length_ns, from_ns: 0, names: Arc::default(), parts: VecDeque::new() }
    }

    /// Slides on by one part, and returns the window as it then is. Later parts leave that as it was.
    pub fn add(&mut self, run: Run, mut part: Part) -> Stored {
        for frame in std::mem::take(&mut part.frames.settled) {
            put(&mut Arc::make_mut(&mut self.names).frames.settled, frame.frame_id.index(), frame);
        }
        for stack in std::mem::take(&mut part.stacks.settled) {
            let stack = Stack { functions: Vec::new(), ..stack };
            put(&mut Arc::make_mut(&mut self.names).stacks.settled, stack.stack_id.index(), stack);
        }
        for lock in std::mem::take(&mut part.locks.settled) {
            put(&mut Arc::make_mut(&mut self.names).locks.settled, lock.lock_id.index(), lock);
        }
        if !part.orders.settled.is_empty() {
            let orders = &mut Arc::make_mut(&mut self.names).orders.settled;
            orders.append(&mut part.orders.settled);
            orders.drain(..orders.len().saturating_sub(Order::MAX_LIVE));
        }
        let provisional = Arc::new(part.take_provisional());
        self.parts.push_back(Arc::new(part));
        self.from_ns = self.from_ns.max(run.duration_ns - self.length_ns);
        let mut bytes: usize = self.parts.iter().map(|part| part.bytes()).sum();
        while self.parts.len() > 1
            && let Some(old) =
                self.parts.pop_front_if(|old| old.duration_ns <= self.from_ns || bytes > MAX_BYTES)
        {
            bytes -= old.bytes();
            self.from_ns = self.from_ns.max(old.duration_ns);
        }
        let parts = [&self.names].into_iter().chain(&self.parts).chain([&provisional]).cloned().collect();
        let run = Run { complete: true, ..run };
        Stored {
            directory: "the recording".into(),
            run,
            from_ns: self.from_ns,
            job: None,
            faults: None,
            in_memory: Some(parts),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Sample, StackId};
    use crate::store::stream;

    #[test]
    fn a_window_holds_its_last_parts_and_one_set_of_provisional_rows() {
        let (mut window, mut random) = (Window::new(50), fastrand::Rng::with_seed(1));
        let (mut now_ns, mut frozen) = (0, None);
        for _ in 0..200 {
            let (mut part, start_ns) = (Part::default(), now_ns);
            now_ns += random.i64(1..20);
            part.samples.settled =
                (start_ns..now_ns).map(|time_ns| Sample { time_ns, ..Sample::default() }).collect();
            part.samples.provisional.push(Sample { time_ns: now_ns, ..Sample::default() });
            part.stacks.settled.push(Stack {
                stack_id: StackId(0),
                guessed: now_ns % 2 == 0,
                ..Stack::default()
            });
            let mut wire = Vec::new();
            stream::send(&mut wire, &Run { duration_ns: now_ns, ..Run::default() }, &part).unwrap();
            let (run, part) = stream::receive(&mut &wire[..]).unwrap().unwrap();
            let stored = window.add(run, part);
            let times: Vec<i64> =
                stored.load(&[]).unwrap().iter().map(|sample: &Sample| sample.time_ns).collect();
            assert_eq!(stored.from_ns, (now_ns - 50).max(0));
            assert!(
                times[0] <= stored.from_ns
                    && times.len() <= 70
                    && times.iter().copied().eq(times[0]..=now_ns)
            );
            frozen.get_or_insert((stored, now_ns));
        }
        let (frozen, then_ns) = frozen.unwrap();
        assert_eq!(frozen.load::<Stack>(&[]).unwrap()[0].guessed, then_ns % 2 == 0);
        assert_eq!(window.names.stacks.settled.len(), 1);
    }
}
