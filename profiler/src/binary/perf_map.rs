//! A perf map: the text in which a runtime names the code that it generates, a line for each function.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::model::Runtime;

const MAX_LINE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct PerfMap {
    /// By start: each function's end, and its name. None overlap.
    functions: BTreeMap<u64, (u64, Rc<str>)>,
    /// A line whose end has yet to be written.
    unfinished: Vec<u8>,
}

impl PerfMap {
    /// Takes more of the text. New code replaces whatever it overlaps.
    pub fn extend(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece.iter().take(MAX_LINE_BYTES - self.unfinished.len()));
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished);
                self.add(&String::from_utf8_lossy(&line));
            }
        }
    }

    /// For a file that has been written afresh.
    pub fn restart(&mut self) {
        self.unfinished.clear();
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.trim().split_once([' ', '\t'])?;
        let (bytes, name) = rest.trim_start().split_once([' ', '\t'])?;
        let start = number(start)?;
        let end = start.checked_add(number(bytes).filter(|&bytes| bytes > 0)?)?;
        while let Some((&old, _)) =
            self.functions.range(..end).next_back().filter(|(_, (end, _))| *end > start)
        {
            self.functions.remove(&old);
        }
        self.functions.insert(start, (end, name.trim_start().into()));
        Some(())
    }

    pub fn find(&self, address: u64) -> Option<&Rc<str>> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

/// A function's short name, which is the same at every tier of compilation, and its script.
pub fn split_name(runtime: Runtime, name: &str) -> (String, &str) {
    let python =
        || name.strip_prefix("py::")?.split_once(':').map(|(function, file)| (function.to_owned(), file));
    // `JS:*relax /srv/grid.js:3:15`
    let script = || {
        let (kind, rest) = name.split_once(':').filter(|_| runtime == Runtime::Node)?;
        // An `o` before the tier's mark is for code that replaced a running loop's.
        let rest = rest.strip_prefix('o').filter(|rest| rest.starts_with(['*', '+'])).unwrap_or(rest);
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        let at = [" /", " file:", " node:"]
            .iter()
            .filter_map(|start| rest.find(start))
            .min()
            .or_else(|| rest.rfind(' '));
        let (function, place) = rest
            .split_at(at.filter(|_| ["JS", "LazyCompile", "Function", "Script", "Eval"].contains(&kind))?);
        let mut place = place.trim_start().trim_start_matches("file://").rsplitn(3, ':').skip(1);
        let (line, file) = (place.next()?, place.next()?);
        Some((if function.is_empty() { format!("(anonymous):{line}") } else { function.to_owned() }, file))
    };
    // `long Grid.relax(int)`, or `instance int64 [app] Grid::Relax(int32)[OptimizedTier1]`
    let method = || {
        let (head, _) =
            name.split_once('(').filter(|_| matches!(runtime, Runtime::Java | Runtime::DotNet))?;
        let start = if runtime == Runtime::Java {
            head.find(' ')? + 1
        } else {
            head[..head.find("::")?].rfind("] ")? + 2
        };
        Some((head[start..].to_owned(), "")).filter(|(method, _)| !method.is_empty())
    };
    python().or_else(script).or_else(method).unwrap_or_else(|| (name.to_owned(), ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_whole_line_to_cover_an_address_names_it_however_the_text_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut text, mut living) = (String::new(), Vec::<(std::ops::Range<u64>, String)>::new());
            for index in 0..20 {
                let (start, bytes, name) = (random.u64(..64), random.u64(1..12), format!("f {index}"));
                text += &format!(
                    "{}{start:x} {bytes:x} {name}{}\n",
                    ["", "0x"][index % 2],
                    ["", "\r"][index / 10]
                );
                living.retain(|(code, _)| code.end <= start || code.start >= start + bytes);
                living.push((start..start + bytes, name));
            }
            let mut map = PerfMap::default();
            (text + "nonsense\n0 50 hal")
                .as_bytes()
                .chunks(random.usize(1..40))
                .for_each(|bytes| map.extend(bytes));
            for address in 0..80 {
                let expected =
                    living.iter().find(|(code, _)| code.contains(&address)).map(|(_, name)| &**name);
                assert_eq!(map.find(address).map(|name| &**name), expected);
            }
        }
    }

    #[test]
    fn names_lose_their_tiers_and_signatures() {
        for (runtime, name, function, file) in [
            (Runtime::Node, "JS:*relax /srv/my grid.js:3:15", "relax", "/srv/my grid.js"),
            (Runtime::Node, "JS:o+'outer /a.js:2:19", "outer", "/a.js"),
            (Runtime::Node, "JS:outer /a.js:2:19", "outer", "/a.js"),
            (Runtime::Node, "LazyCompile:~get size node:fs:9:1", "get size", "node:fs"),
            (Runtime::Node, "JS:^ file:///srv/a.mjs:7:2", "(anonymous):7", "/srv/a.mjs"),
            (Runtime::Node, "RegExp:a b:1:2", "RegExp:a b:1:2", ""),
            (Runtime::Python, "py::Grid.relax:/srv/grid.py", "Grid.relax", "/srv/grid.py"),
            (Runtime::Java, "long app.Grid.relax(int, int)", "app.Grid.relax", ""),
            (Runtime::Java, "StubRoutines (1)", "StubRoutines (1)", ""),
            (Runtime::DotNet, "instance int64 [app] Grid::Relax(int32)[OptimizedTier1]", "Grid::Relax", ""),
        ] {
            assert_eq!(split_name(runtime, name), (function.to_owned(), file));
        }
    }
}
