//! How one declaration gives a table its row type, its Arrow schema and its reference page.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

/// The column, in every table, that names the recording.
pub const RECORDING: &str = "recording";

pub struct ColumnInfo {
    pub name: &'static str,
    pub data_type: DataType,
    pub meaning: &'static str,
}

pub trait Row: Default + Clone {
    /// The table's folder.
    const TABLE: &str;
    const MEANING: &str;

    fn columns() -> Vec<ColumnInfo>;
    fn encode(rows: &[Self]) -> Vec<ArrayRef>;
    /// A column that the batch lacks keeps its default.
    fn decode(batch: &RecordBatch) -> Result<Vec<Self>>;

    /// Hands over each stack that it refers to.
    fn each_stack(&self, visit: &mut impl FnMut(super::StackId));

    fn schema() -> SchemaRef {
        let fields =
            Self::columns().into_iter().map(|column| Field::new(column.name, column.data_type, false));
        Arc::new(Schema::new(
            fields.chain([Field::new(RECORDING, DataType::Utf8, false)]).collect::<Vec<_>>(),
        ))
    }

    fn batch(rows: &[Self], recording: &str) -> Result<RecordBatch> {
        let mut arrays = Self::encode(rows);
        arrays.push(Arc::new(StringArray::new_repeated(recording, rows.len())));
        Ok(RecordBatch::try_new(Self::schema(), arrays)?)
    }
}

macro_rules! table {
    ($(#[doc = $meaning:literal])+ $row:ident in $table:literal { $($(#[doc = $doc:literal])+ $name:ident: $type:ty,)* }) => {
        $(#[doc = $meaning])+
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $row {
            $($(#[doc = $doc])+ pub $name: $type,)*
        }

        impl Row for $row {
            const TABLE: &str = $table;
            const MEANING: &str = concat!($($meaning),+);

            fn columns() -> Vec<ColumnInfo> {
                vec![$(ColumnInfo { name: stringify!($name), data_type: <$type>::data_type(), meaning: concat!($($doc),+) },)*]
            }

            fn encode(rows: &[Self]) -> Vec<arrow::array::ArrayRef> {
                vec![$(Column::encode(rows.iter().map(|row| &row.$name)),)*]
            }

            fn each_stack(&self, visit: &mut impl FnMut(super::StackId)) {
                $(self.$name.stack().filter(|_| $table != "stacks").into_iter().for_each(&mut *visit);)*
            }

            fn decode(batch: &arrow::array::RecordBatch) -> anyhow::Result<Vec<Self>> {
                let mut rows = vec![Self::default(); batch.num_rows()];
                $(if let Some(array) = batch.column_by_name(stringify!($name)) {
                    let values = <$type>::decode(array);
                    let values = anyhow::Context::context(values, concat!("column ", stringify!($name), " has the wrong type"))?;
                    rows.iter_mut().zip(values).for_each(|(row, value)| row.$name = value);
                })*
                Ok(rows)
            }
        }
    };
}
pub(super) use table;

/// Declares a column's vocabulary. A word that is not in it reads as the first.
macro_rules! vocabulary {
    ($(#[$attribute:meta])* $type:ident { $($variant:ident = $name:literal, $meaning:literal;)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type {
            #[default]
            $(#[doc = $meaning] $variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Self {
                match name { $($name => Self::$variant,)* _ => Self::default() }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}
pub(super) use vocabulary;
