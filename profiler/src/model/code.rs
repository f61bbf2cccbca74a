//! The tables about the programs' own code.

use super::column::Column;
use super::table::{table, vocabulary};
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
        /// Its assembly, on x86-64 in Intel's syntax, with the name of any function that it calls.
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

table! {
    /// One row is a program or a library that `frames` names, as it was when the recording ended.
    ModuleFile in "modules" {
        /// When it was last written, or 0.
        modified_unix_ns: i64,
        /// As in `frames`.
        path: Text,
        /// As in `frames`.
        build_id: Text,
        /// Whether it could be read.
        access: Access,
        /// The separate file that gave its names and lines, or empty.
        debug_file: Text,
        /// A debug file that was passed over for being of another build, or empty.
        refused_file: Text,
    }
}

vocabulary! {
    /// Whether a program's file could be read.
    Access {
        Read = "read", "It could.";
        Unreadable = "unreadable", "It was gone, replaced or denied by the time that it was opened, or it is not sound ELF.";
        Changed = "changed", "It was written to after it was opened. What had been read by then is kept.";
        Hung = "hung", "Its file system stopped answering.";
    }
}

vocabulary! {
    /// What generated some code as the program ran.
    Runtime {
        None = "", "Nothing: the code is from a file.";
        Node = "node", "Node.js.";
        Java = "java", "A Java virtual machine.";
        DotNet = "dotnet", ".NET.";
        Python = "python", "Python.";
        Other = "jit", "Something else.";
    }
}

impl Runtime {
    /// The runtime that a file of this name is the core of.
    pub fn of_module(name: &str) -> Self {
        let is =
            |stem: &str| name.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        match () {
            () if is("node") || is("nodejs") || is("libnode") => Self::Node,
            () if is("libjvm") => Self::Java,
            () if is("libcoreclr") => Self::DotNet,
            () if is("python3") || is("libpython3") => Self::Python,
            () => Self::None,
        }
    }
}
