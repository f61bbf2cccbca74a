//! The rows of every table for one stretch of a recording.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::*;

/// Rows that go to a table at a checkpoint.
#[derive(Clone, Default)]
pub struct Rows<T> {
    pub settled: Vec<T>,
    /// Living threads and open waits. The next checkpoint replaces them.
    pub provisional: Vec<T>,
}

/// A row type that knows its place in a [`Part`].
pub trait InPart: Row + 'static {
    fn of(part: &Part) -> &Rows<Self>;
    fn of_mut(part: &mut Part) -> &mut Rows<Self>;
}

/// Something that is done to each table.
pub trait EachTable {
    fn visit<T: InPart>(&mut self) -> Result<()>;
}

macro_rules! part {
    ($($field:ident: $row:ty,)*) => {
        /// All that is new since the last checkpoint.
        #[derive(Clone, Default)]
        pub struct Part {
            /// The recording's length so far.
            pub duration_ns: i64,
            /// Totals since the start.
            pub lost: Vec<(Loss, u64)>,
            pub pauses: Vec<Pause>,
            /// The new ones.
            pub marks: Vec<Mark>,
            $(pub $field: Rows<$row>,)*
        }

        $(impl InPart for $row {
            fn of(part: &Part) -> &Rows<Self> {
                &part.$field
            }

            fn of_mut(part: &mut Part) -> &mut Rows<Self> {
                &mut part.$field
            }
        })*

        impl Part {
            pub const TABLES: &[&str] = &[$(<$row>::TABLE,)*];

            /// Hands over each stack that a row names, but for the rows of `stacks` itself.
            pub fn each_stack(&self, mut visit: impl FnMut(StackId)) {
                $(self.$field.settled.iter().chain(&self.$field.provisional).for_each(|row| row.each_stack(&mut visit));)*
            }

            pub fn each_table(action: &mut impl EachTable) -> Result<()> {
                $(action.visit::<$row>()?;)*
                Ok(())
            }

            /// Moves the provisional rows to a part of their own, in which they are settled.
            pub fn take_provisional(&mut self) -> Self {
                let mut taken = Self::default();
                $(taken.$field.settled = std::mem::take(&mut self.$field.provisional);)*
                taken
            }

            /// The memory of the settled rows, without that of their texts and lists.
            pub fn bytes(&self) -> usize {
                0 $(+ size_of_val(&self.$field.settled[..]))*
            }
        }
    };
}

// A table comes before those that refer to it.
part! {
    frames: Frame,
    stacks: Stack,
    threads: Thread,
    locks: Lock,
    ledger: Entry,
    samples: Sample,
    waits: Wait,
    activity: Activity,
    releases: Release,
    contentions: Contention,
    io: Io,
    requests: Request,
    system: Reading,
    counts: Count,
    placements: Placement,
    resident: Residence,
    allocations: Allocation,
    orders: Order,
    calls: Call,
    instructions: Instruction,
    sources: SourceFile,
    modules: ModuleFile,
}

/// For a frame, those inlined into it, innermost first.
pub type Inlined = FxHashMap<FrameId, Vec<FrameId>>;

/// What is read from the programs' files once a recording has ended.
#[derive(Default)]
pub struct Lines {
    /// Every frame, by id: the old ones, amended, and then the inlined ones. Empty if none has changed.
    pub frames: Vec<Frame>,
    pub inlined: Inlined,
    pub instructions: Vec<Instruction>,
    pub sources: Vec<SourceFile>,
    pub modules: Vec<ModuleFile>,
}

/// Sets a list's element for an id. A live recording gives the ids of what it has forgotten to new rows.
pub fn put<T: Clone + Default>(list: &mut Vec<T>, index: usize, value: T) {
    list.resize(list.len().max(index + 1), T::default());
    list[index] = value;
}

/// The part of `amount` that falls in `window`, if it is spread evenly over `span`.
pub fn clip(amount: i64, span: Range<i64>, window: &Range<i64>) -> i64 {
    if span.start >= window.start && span.end <= window.end {
        return amount;
    }
    let overlap = (span.end.min(window.end) - span.start.max(window.start)).max(0);
    (i128::from(amount) * i128::from(overlap) / i128::from((span.end - span.start).max(1))) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_sides_of_any_cut_add_up() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (amount, start, cut) =
                (random.i64(0..1 << 50), random.i64(0..1 << 45), random.i64(0..1 << 46));
            let span = start..start + random.i64(1..1 << 45);
            let sides = clip(amount, span.clone(), &(0..cut)) + clip(amount, span, &(cut..i64::MAX));
            assert!((0..=1).contains(&(amount - sides)));
        }
    }
}
