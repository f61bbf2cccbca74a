//! Finds struct members in the kernel's BTF. One pass indexes the types, and nothing else is decoded.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const FUNC: u32 = 12;
const TYPE_TAG: u32 = 18;
/// Deeper nesting than this is a loop.
const MAX_DEPTH: usize = 16;

pub struct Btf<'a> {
    strings: &'a [u8],
    /// Each type's words, by id less one: name, info, size or type, then any members.
    types: Vec<&'a [[u8; 4]]>,
    structs: FxHashMap<&'a [u8], u32>,
}

fn word(words: &[[u8; 4]], index: usize) -> Option<u32> {
    words.get(index).copied().map(u32::from_ne_bytes)
}

fn kind(words: &[[u8; 4]]) -> Option<u32> {
    Some(word(words, 1)? >> 24 & 0x1f)
}

impl<'a> Btf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = data.as_chunks().0;
        ensure!(word(header, 0).is_some_and(|word| word & 0xffff == MAGIC), "not BTF");
        let section = |at: usize| {
            let start = word(header, 1)? as usize + word(header, at)? as usize;
            data.get(start..start + word(header, at + 1)? as usize)
        };
        let (types, strings) = section(2).zip(section(4)).context("truncated BTF")?;
        let mut btf = Self { strings, types: Vec::new(), structs: FxHashMap::default() };
        let mut rest = types.as_chunks().0;
        while let Some((kind, info)) = kind(rest).zip(word(rest, 1)) {
            let members = (info & 0xffff) as usize;
            let extra_words = match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                STRUCT | UNION | 15 | 19 => 3 * members,
                6 | 13 => 2 * members,
                0..=TYPE_TAG => 0,
                _ => anyhow::bail!("BTF type kind {kind} is newer than this program"),
            };
            let words = rest.split_off(..3 + extra_words).context("truncated BTF")?;
            btf.types.push(words);
            if kind == STRUCT {
                let (name, id) = (btf.name(words), btf.types.len() as u32);
                btf.structs.entry(name).or_insert(id);
            }
        }
        Ok(btf)
    }

    fn name(&self, words: &[[u8; 4]]) -> &'a [u8] {
        let text = word(words, 0).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.split(|&byte| byte == 0).next()).unwrap_or_default()
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.has(FUNC, name)
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.has(TYPEDEF, &format!("btf_trace_{name}"))
    }

    fn has(&self, wanted: u32, name: &str) -> bool {
        self.types.iter().any(|words| kind(words) == Some(wanted) && self.name(words) == name.as_bytes())
    }

    /// The offset of `struct.member.member`, or of the first that exists of several joined by `|`.
    pub fn bit_offset(&self, paths: &str) -> Result<u64> {
        let follow = |path: &str| {
            let mut names = path.split('.');
            let root = *self.structs.get(names.next()?.as_bytes())?;
            names.try_fold((root, 0), |(id, bits), name| {
                self.member(id, name, MAX_DEPTH).map(|(id, more)| (id, bits + more))
            })
        };
        let found = paths.split('|').find_map(follow);
        found.map(|(_, bits)| bits).with_context(|| format!("this kernel has no field {paths}"))
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        word(self.types[*self.structs.get(name.as_bytes())? as usize - 1], 2)
    }

    /// A member's type and offset. Looks through typedefs, and into anonymous structs and unions.
    fn member(&self, id: u32, name: &str, depth: usize) -> Option<(u32, u64)> {
        let (words, depth) = (*self.types.get(id.checked_sub(1)? as usize)?, depth.checked_sub(1)?);
        match kind(words)? {
            TYPEDEF | VOLATILE | CONST | TYPE_TAG => return self.member(word(words, 2)?, name, depth),
            STRUCT | UNION => {}
            _ => return None,
        }
        // With the kind flag, a bit field's width is in the top byte of its offset.
        let mask = if word(words, 1)? >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        words[3..].chunks(3).find_map(|member| {
            let (id, bits) = (word(member, 1)?, u64::from(word(member, 2)? & mask));
            match self.name(member) {
                b"" => self.member(id, name, depth).map(|(id, more)| (id, bits + more)),
                found => (found == name.as_bytes()).then_some((id, bits)),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct s { int a; union { int b; }; int c:1; }`
    fn example() -> Vec<u8> {
        let types: [&[u32]; 3] = [
            &[0, 1 << 24, 4, 32],
            &[0, UNION << 24 | 1, 4, 5, 1, 0],
            &[1, 1 << 31 | STRUCT << 24 | 3, 12, 3, 1, 0, 0, 2, 32, 7, 1, 1 << 24 | 67],
        ];
        let (types, strings) = (types.concat(), b"\0s\0a\0b\0c\0");
        let bytes = 4 * types.len() as u32;
        let header = [MAGIC, 24, 0, bytes, bytes, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn finds_plain_anonymous_and_bit_field_members() {
        let data = example();
        let btf = Btf::parse(&data).unwrap();
        let found =
            ["s.a", "s.b", "s.c", "s.gone|s.b", "s.gone", "t.a"].map(|path| btf.bit_offset(path).ok());
        assert_eq!(found, [Some(0), Some(32), Some(67), Some(32), None, None]);
    }

    #[test]
    fn damaged_input_is_refused_or_read_but_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let refused = (0..5000).filter(|_| {
            let mut data = example();
            let at = random.usize(..data.len());
            data[at] = random.u8(..);
            Btf::parse(&data).and_then(|btf| btf.bit_offset("s.b")).is_err()
        });
        assert!((500..4500).contains(&refused.count()));
    }
}
