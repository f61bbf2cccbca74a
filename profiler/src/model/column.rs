//! The types that a column can have. All are non-null, and signed, so that every reader takes them alike.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int32Array, Int64Array, ListArray, StringArray,
    StringBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int32Type, Int64Type};

use super::{Access, Construct, Effort, Ending, FileKind, LockKind, Operation, Runtime, State, Waker};

pub type Text = Arc<str>;

pub trait Column: Sized + 'static {
    fn data_type() -> DataType;
    fn encode<'a>(values: impl Iterator<Item = &'a Self>) -> ArrayRef;
    /// `None` if the array has another type.
    fn decode(array: &dyn Array) -> Option<impl Iterator<Item = Self>>;

    fn stack(&self) -> Option<StackId> {
        (self as &dyn Any).downcast_ref().copied()
    }
}

macro_rules! number {
    ($rust:ty, $arrow:ident, $array:ident, $primitive:ident, $unwrap:expr, $wrap:expr) => {
        impl Column for $rust {
            fn data_type() -> DataType {
                DataType::$arrow
            }

            fn encode<'a>(values: impl Iterator<Item = &'a Self>) -> ArrayRef {
                Arc::new($array::from_iter_values(values.copied().map($unwrap)))
            }

            fn decode(array: &dyn Array) -> Option<impl Iterator<Item = Self>> {
                Some(array.as_primitive_opt::<$primitive>()?.values().iter().copied().map($wrap))
            }
        }
    };
}

number!(i32, Int32, Int32Array, Int32Type, i32::from, i32::from);
number!(i64, Int64, Int64Array, Int64Type, i64::from, i64::from);
number!(f64, Float64, Float64Array, Float64Type, f64::from, f64::from);

macro_rules! ids {
    ($($name:ident),*) => {$(
        /// Counts from 0 within one recording.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub i32);

        impl $name {
            pub const NONE: Self = Self(-1);

            /// Past the end of any list for [`NONE`](Self::NONE).
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::NONE
            }
        }

        number!($name, Int32, Int32Array, Int32Type, |id| id.0, Self);
    )*};
}

ids!(ThreadId, ProcessId, StackId, FrameId, LockId);

impl Column for bool {
    fn data_type() -> DataType {
        DataType::Boolean
    }

    fn encode<'a>(values: impl Iterator<Item = &'a Self>) -> ArrayRef {
        Arc::new(BooleanArray::new(values.copied().collect(), None))
    }

    fn decode(array: &dyn Array) -> Option<impl Iterator<Item = Self>> {
        Some(array.as_boolean_opt()?.values().iter())
    }
}

fn encode_text<'a>(values: impl Iterator<Item = &'a str>) -> ArrayRef {
    let mut builder = StringBuilder::with_capacity(values.size_hint().0, 0);
    values.for_each(|value| builder.append_value(value));
    Arc::new(builder.finish())
}

/// Converts each run of equal strings once.
fn decode_text<T: Clone>(array: &dyn Array, convert: fn(&str) -> T) -> Option<impl Iterator<Item = T>> {
    let array: &StringArray = array.as_string_opt()?;
    let mut last = ("", convert(""));
    Some(array.iter().map(move |text| {
        let text = text.unwrap_or_default();
        if text != last.0 {
            last = (text, convert(text));
        }
        last.1.clone()
    }))
}

macro_rules! text {
    ($rust:ty, $to_text:expr, $from_text:expr) => {
        impl Column for $rust {
            fn data_type() -> DataType {
                DataType::Utf8
            }

            fn encode<'a>(values: impl Iterator<Item = &'a Self>) -> ArrayRef {
                encode_text(values.map($to_text))
            }

            fn decode(array: &dyn Array) -> Option<impl Iterator<Item = Self>> {
                decode_text(array, $from_text)
            }
        }
    };
}

text!(Text, |text| &**text, |text| text.into());
text!(State, |state| state.name(), |name| State::from_name(name).unwrap_or(State::Other));
text!(Ending, |ending| ending.name(), Ending::from_name);
text!(Access, |access| access.name(), Access::from_name);
text!(Runtime, |runtime| runtime.name(), Runtime::from_name);
text!(Effort, |effort| effort.name(), Effort::from_name);
text!(Construct, |construct| construct.name(), Construct::from_name);
text!(LockKind, |kind| kind.name(), LockKind::from_name);
text!(FileKind, |kind| kind.name(), FileKind::from_name);
text!(Operation, |operation| operation.name(), Operation::from_name);
text!(Waker, |waker| waker.name(), Waker::from_name);

fn element<T: Column>() -> FieldRef {
    Arc::new(Field::new("element", T::data_type(), false))
}

impl<T: Column> Column for Vec<T> {
    fn data_type() -> DataType {
        DataType::List(element::<T>())
    }

    fn encode<'a>(lists: impl Iterator<Item = &'a Self>) -> ArrayRef {
        let lists: Vec<&Self> = lists.collect();
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.len()));
        Arc::new(ListArray::new(element::<T>(), offsets, T::encode(lists.into_iter().flatten()), None))
    }

    fn decode(array: &dyn Array) -> Option<impl Iterator<Item = Self>> {
        let array = array.as_list_opt::<i32>()?;
        let mut values = T::decode(array.values())?.skip(array.offsets()[0] as usize);
        Some(array.offsets().lengths().map(move |length| values.by_ref().take(length).collect()))
    }
}
