//! Finds the separate files that hold a program's debug data, and refuses those of another build.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::headers::{Headers, hex};
use crate::kernel::held::Held;
use crate::kernel::identity::User;
use crate::kernel::patience;

const SYSTEM_DIRECTORY: &str = "usr/lib/debug";

type FilesByKey<'a> = &'a dyn Fn(&str) -> Vec<PathBuf>;

/// Where to look, beside this machine's own places.
#[derive(Clone, Default)]
pub struct Search<'a> {
    /// The root of the process that has the program mapped.
    pub root: Option<PathBuf>,
    /// No file is read that this user could not read.
    pub user: User,
    pub directories: Vec<PathBuf>,
    /// A last resort: the files that have a build id or, for want of one, a name.
    pub catalogue: Option<FilesByKey<'a>>,
}

pub struct DebugFile {
    pub file: Held,
    pub headers: Headers,
    /// Its path, as its program would spell it.
    pub name: PathBuf,
}

#[derive(Default)]
pub struct DebugFiles {
    pub own: Option<DebugFile>,
    /// The file that dwz made.
    pub shared: Option<DebugFile>,
    pub refused: Option<PathBuf>,
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

impl Search<'_> {
    /// `path` is the program's, as its process knows it.
    pub fn run(&self, path: &Path, headers: &Headers) -> DebugFiles {
        let (mut found, folder) = (DebugFiles::default(), path.parent().unwrap_or(path));
        if !headers.has_dwarf && (headers.build_id.is_some() || headers.debug_link.is_some()) {
            let name = headers.debug_link.as_ref().and_then(|(name, _)| name.file_name());
            let folders = [
                folder.into(),
                folder.join(".debug"),
                under(&under("/".as_ref(), SYSTEM_DIRECTORY.as_ref()), folder),
            ];
            let linked =
                name.into_iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
            let crc = headers.debug_link.as_ref().map(|&(_, crc)| crc);
            (found.own, found.refused) = self.first(headers.build_id.clone(), crc, linked.collect());
        }
        let (path, headers) = found.own.as_ref().map_or((path, headers), |own| (&own.name, &own.headers));
        if let Some((link, id)) = &headers.shared_link {
            found.shared = self.first(Some(id.clone()), None, vec![path.with_file_name("").join(link)]).0;
        }
        found
    }

    /// The first file that has the build id or, if there is none, the CRC. And the first that has not.
    fn first(
        &self,
        id: Option<Box<[u8]>>,
        crc: Option<u32>,
        linked: Vec<PathBuf>,
    ) -> (Option<DebugFile>, Option<PathBuf>) {
        let by_id = id.as_deref().and_then(<[u8]>::split_first);
        let by_id = by_id.map(|(first, rest)| format!(".build-id/{first:02x}/{}.debug", hex(rest)));
        let installed = by_id.iter().map(|tail| Path::new("/").join(SYSTEM_DIRECTORY).join(tail));
        let usual: Vec<PathBuf> = installed.chain(linked.iter().cloned()).collect();
        let tails = || {
            by_id
                .iter()
                .map(Path::new)
                .chain(linked.iter().filter_map(|path| Some(path.file_name()?.as_ref())))
        };
        let given =
            self.directories.iter().flat_map(|directory| tails().map(move |tail| directory.join(tail)));
        let inside =
            self.root.iter().flat_map(|root| usual.iter().map(move |name| (under(root, name), name.clone())));
        let places =
            inside.chain(given.chain(usual.iter().cloned()).map(|path| (path.clone(), path))).collect();
        let key = id
            .as_deref()
            .map(hex)
            .or_else(|| Some(linked.first()?.file_name()?.to_string_lossy().into_owned()));
        let (user, subject) = (self.user, usual.last().cloned().unwrap_or_default());
        let search = |places| {
            let id = id.clone();
            patience::on_file(&subject, move || first_fit(places, id, crc, user)).unwrap_or_default()
        };
        match (search(places), self.catalogue.zip(key)) {
            ((None, refused), Some((catalogue, key))) => {
                let (found, _) =
                    search(catalogue(&key).into_iter().map(|path| (path.clone(), path)).collect());
                let refused = refused.filter(|_| found.is_none());
                (found, refused)
            }
            (found, _) => found,
        }
    }
}

/// Each place is a path, and its name.
fn first_fit(
    places: Vec<(PathBuf, PathBuf)>,
    id: Option<Box<[u8]>>,
    crc: Option<u32>,
    user: User,
) -> (Option<DebugFile>, Option<PathBuf>) {
    let look = |file: &File| {
        let is_of_use =
            |headers: &Headers| headers.has_dwarf || headers.has_symbol_table || headers.segments.is_empty();
        let headers = Headers::read(file).filter(is_of_use)?;
        let fits = if id.is_some() { headers.build_id == id } else { checksum(file) == crc };
        Some((headers, fits))
    };
    let (user, mut refused) = (user.identity(), None);
    for (path, name) in places {
        match Held::open(&path, user.as_ref(), look) {
            Some((file, (headers, true))) => return (Some(DebugFile { file, headers, name }), None),
            Some(_) => _ = refused.get_or_insert(name),
            None => {}
        }
    }
    (None, refused)
}

fn checksum(mut file: &File) -> Option<u32> {
    std::io::Seek::rewind(&mut file).ok()?;
    let (mut file, mut hasher) = (BufReader::with_capacity(1 << 18, file), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = file.fill_buf().ok()? {
        hasher.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
    Some(hasher.finalize())
}
