//! What a result holds. Knows neither the kernel nor the screen.

mod code;
mod column;
mod effort;
mod hardware;
mod locks;
mod node;
mod part;
#[cfg(test)]
pub(crate) mod reference;
mod retime;
mod run;
mod table;
mod tables;
mod tidy;
mod watched;

pub use profiler_common::state::State;

pub use self::code::*;
pub(crate) use self::column::Column as Storable;
pub use self::column::{FrameId, LockId, ProcessId, StackId, Text, ThreadId};
pub use self::effort::{Construct, Effort};
pub use self::hardware::*;
pub use self::locks::*;
pub use self::node::*;
pub use self::part::*;
pub use self::run::{Cost, Extras, FORMAT, Loss, Mark, Pause, Run, Settings, Target};
pub use self::table::{ColumnInfo, RECORDING, Row};
pub use self::tables::*;
pub use self::tidy::Tidy;
pub use self::watched::*;
