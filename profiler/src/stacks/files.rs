//! Names the file, pipe or socket of a wait.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::libc;
use profiler_common::arch::Registers;
use profiler_common::wire::File;

use super::space::AddressSpace;
use super::text;
use crate::binary::{arch, code};
use crate::kernel::patience::within_reason;
use crate::kernel::proc::{self, Mapping};
use crate::model::{FileKind, Text, Thread};

#[derive(Clone, Default)]
pub struct Named {
    pub name: Text,
    pub kind: FileKind,
    pub file_system: Text,
}

pub fn name(file: &File) -> Named {
    let path = file.path.get(..file.path_bytes as usize).unwrap_or_default();
    let file_system = text(&file.file_system);
    let joined = || {
        let names =
            path.split(|&byte| byte == 0).rev().filter(|name| !name.is_empty()).map(String::from_utf8_lossy);
        let start = match (file.is_whole, path.iter().filter(|&&byte| byte == 0).count()) {
            (1.., _) => "/",
            (_, ..=1) => "",
            _ => "…/",
        };
        start.to_owned() + &names.collect::<Vec<_>>().join("/")
    };
    let (kind, name) = match u32::from(file.mode) & libc::S_IFMT {
        // A path that was an argument is as the program gave it.
        _ if file.mode == 0 => {
            (if path.len() > 1 { FileKind::File } else { FileKind::None }, text(path).to_string())
        }
        libc::S_IFSOCK => (FileKind::Socket, socket(file)),
        libc::S_IFIFO if &*file_system == "pipefs" => (FileKind::Pipe, format!("pipe:[{}]", file.inode)),
        libc::S_IFIFO => (FileKind::Pipe, joined()),
        libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK if &*file_system != "anon_inodefs" => {
            (FileKind::File, joined())
        }
        _ => (FileKind::Device, joined()),
    };
    Named { name: name.into(), kind, file_system }
}

fn socket(file: &File) -> String {
    let address = match i32::from(file.family) {
        libc::AF_INET => Ipv4Addr::from(file.peer_v4).into(),
        libc::AF_INET6 => Ipv6Addr::from(file.peer_v6).to_canonical(),
        _ => return format!("socket:[{}]", file.inode),
    };
    match u16::from_be(file.peer_port) {
        0 => format!("socket on port {}", file.own_port),
        port => format!("socket to {}", SocketAddr::new(address, port)),
    }
}

/// Finds the file behind a page fault. The kernel keeps no address for us, but the instruction gives it.
#[derive(Default)]
pub struct Faults {
    /// The last process that was asked, and its mappings of files.
    known: (i32, Vec<Mapping>),
}

impl Faults {
    pub fn file(&mut self, registers: &Registers, thread: &Thread, space: &AddressSpace) -> Option<Named> {
        let (module, offset) = space.find(registers.ip)?;
        let addresses = arch::code::accesses(
            &module.binary.as_ref()?.file.read(offset..offset + code::MAX_INSTRUCTION_BYTES)?,
            registers,
        );
        let find = |mappings: &[Mapping]| {
            mappings
                .iter()
                .find(|mapping| addresses.iter().any(|at| (mapping.start..mapping.end).contains(at)))
                .cloned()
        };
        let known = (self.known.0 == thread.process_id.0)
            .then_some(&self.known.1)
            .and_then(|mappings| find(mappings));
        let mapping = known.or_else(|| {
            let tid = thread.tid as u32;
            self.known = (
                thread.process_id.0,
                within_reason(thread.pid as u32, move || proc::readable_mappings(tid))
                    .filter(|_| !addresses.is_empty())?,
            );
            find(&self.known.1)
        });
        // An instruction that touches no memory faulted on its own page.
        let name = mapping
            .map(|mapping| mapping.path_text().into())
            .or(addresses.is_empty().then(|| module.path.clone()))?;
        name.starts_with('/').then(|| Named { name, kind: FileKind::File, file_system: Text::default() })
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn paths_are_put_back_in_order_and_sockets_go_by_their_peer() {
        let mut file = File { mode: 0o100_644, path_bytes: 9, is_whole: 1, ..File::zeroed() };
        file.path[..9].copy_from_slice(b"a.db\0tmp\0");
        assert_eq!(&*name(&file).name, "/tmp/a.db");
        assert_eq!(&*name(&File { is_whole: 0, ..file }).name, "…/tmp/a.db");
        let socket = File {
            mode: 0o140_777,
            family: 2,
            peer_v4: [127, 0, 0, 1],
            peer_port: 80u16.to_be(),
            own_port: 99,
            ..file
        };
        assert_eq!(
            [socket, File { peer_port: 0, ..socket }].map(|file| name(&file).name.to_string()),
            ["socket to 127.0.0.1:80", "socket on port 99"]
        );
    }
}
