//! The tables about the programs' own code.

use super::column::Column;
use super::table::table;
use super::{ColumnInfo, Row, Text};

table! {
    /// One row is a machine instruction of a hot function. Kernel code is not here.
    Instruction in "instructions" {
        /// Its address, as in `frames`.
        offset: i64,
        /// The address at which its function starts.
        start: i64,
        /// As in `frames`.
        path: Text,
        /// As in `frames`.
        build_id: Text,
        /// Its length.
        bytes: i32,
        /// Its assembly, in Intel's syntax, with the name of any function that it calls.
        text: Text,
        /// The functions whose code it is: inlined ones, innermost first, and then the one that holds them. Empty without debug data.
        functions: Vec<Text>,
        /// The source file in each of those.
        files: Vec<Text>,
        /// The line in each of those.
        lines: Vec<i32>,
    }
}

table! {
    /// One row is a source file that `frames` or `instructions` names, as it was when the recording ended.
    SourceFile in "sources" {
        /// When the program that was built from it was last written.
        built_unix_ns: i64,
        /// Its path.
        file: Text,
        /// When it was last written, or 0 if the user could not read it.
        modified_unix_ns: i64,
        /// The XXH3-64 of its bytes in hexadecimal, or empty if the user could not read it.
        hash: Text,
    }
}
