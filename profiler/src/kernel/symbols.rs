//! The kernel's names, from `/proc/kallsyms`.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// The kernel takes tens of milliseconds to print the list, so start [`SYMBOLS`] on a thread early.
pub static SYMBOLS: LazyLock<Symbols> = LazyLock::new(|| {
    modules().list = module_list();
    Symbols::parse(read("kallsyms"))
});

/// Modules come and go, and so have a list of their own once any has.
struct Modules {
    /// Each one's name and address.
    list: String,
    checked: Option<Instant>,
    symbols: Option<&'static Symbols>,
}

const CHECK_MODULES_EVERY: Duration = Duration::from_millis(20);
const CORE: &str = "[kernel]";

fn modules() -> std::sync::MutexGuard<'static, Modules> {
    static MODULES: Mutex<Modules> =
        Mutex::new(Modules { list: String::new(), checked: None, symbols: None });
    MODULES.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{name}")).unwrap_or_default()
}

fn module_list() -> String {
    read("modules").lines().flat_map(|line| line.split(' ').step_by(5)).collect()
}

pub fn is_core(address: u64) -> bool {
    SYMBOLS.find(address).is_some_and(|(symbol, _)| symbol.module == CORE)
}

/// The function around an address, as of the last [`refresh`], and the address's distance from its start.
pub fn find(address: u64) -> Option<(Symbol<'static>, u64)> {
    let first = SYMBOLS.find(address);
    match first {
        Some((Symbol { module: CORE, .. }, _)) => first,
        _ => modules().symbols.map_or(first, |symbols| symbols.find(address)),
    }
}

/// Reads the names of modules again, and says so, if one has been loaded or unloaded.
pub fn refresh() -> bool {
    let mut modules = modules();
    if modules.checked.is_some_and(|checked| checked.elapsed() < CHECK_MODULES_EVERY) {
        return false;
    }
    let list = module_list();
    let has_changed = list != modules.list;
    if has_changed {
        let lines = read("kallsyms").split_inclusive('\n').filter(|line| line.contains('\t')).collect();
        modules.list = list;
        modules.symbols = Some(Box::leak(Box::new(Symbols::parse(lines))));
    }
    modules.checked = Some(Instant::now());
    has_changed
}

/// Symbols have no sizes. An address this far past one is in code that was loaded after the list was read.
const MAX_FUNCTION_BYTES: u64 = 128 << 10;

pub struct Symbols {
    text: String,
    /// Each function's address, and where its name starts in the text, by address.
    functions: Vec<(u64, u32)>,
    /// The same for variables, which are listed only under `CONFIG_KALLSYMS_ALL`.
    variables: Vec<(u64, u32)>,
}

#[derive(Debug, PartialEq)]
pub struct Symbol<'a> {
    pub name: &'a str,
    /// `[ext4]`, or `[kernel]`.
    pub module: &'a str,
}

impl Symbols {
    fn parse(text: String) -> Self {
        let (mut functions, mut variables) = (Vec::new(), Vec::new());
        for (address, rest) in text.lines().filter_map(|line| line.split_once(' ')) {
            let Some((address @ 1.., (kind, name))) =
                u64::from_str_radix(address, 16).ok().zip(rest.split_once(' '))
            else {
                continue;
            };
            let list = if matches!(kind, "t" | "T" | "w" | "W") { &mut functions } else { &mut variables };
            list.push((address, (name.as_ptr().addr() - text.as_ptr().addr()) as u32));
        }
        [&mut functions, &mut variables]
            .into_iter()
            .for_each(|list| list.sort_by_key(|&(address, _)| address));
        Self { text, functions, variables }
    }

    /// True under `kptr_restrict=2`, which shows even root only zeroes.
    pub fn are_hidden(&self) -> bool {
        self.functions.is_empty()
    }

    fn symbol(&self, at: u32) -> Symbol<'_> {
        let line = self.text[at as usize..].lines().next().unwrap_or_default();
        let (name, module) = line.split_once('\t').unwrap_or((line, CORE));
        Symbol { name, module }
    }

    /// The function around an address, and the address's distance from its start.
    fn find(&self, address: u64) -> Option<(Symbol<'_>, u64)> {
        let index = self.functions.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        let (start, at) = self.functions[index];
        let symbol = self.symbol(at);
        let past_the_end =
            address - start >= MAX_FUNCTION_BYTES || matches!(symbol.name, "_etext" | "_einittext");
        (!past_the_end).then_some((symbol, address - start))
    }

    /// The variable that starts at an address.
    pub fn variable(&self, address: u64) -> Option<&str> {
        let index = self.variables.binary_search_by_key(&address, |&(start, _)| start).ok()?;
        Some(self.symbol(self.variables[index].1).name)
    }

    /// A function's name, with any suffix that the compiler gave it.
    pub fn spelling(&self, function: &str) -> Option<&str> {
        let mut names = self.functions.iter().map(|&(_, at)| self.symbol(at).name);
        names.find(|name| name.split('.').next() == Some(function) && !name.ends_with(".cold"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_functions_modules_and_variables_apart() {
        let text = "f000 t read\t[ext4]\n1000 t run.cold\n2000 t run.isra.0\n2100 D data\n3000 T _etext\n";
        let symbols = Symbols::parse(text.to_owned());
        assert_eq!(symbols.find(0x2110), Some((Symbol { name: "run.isra.0", module: "[kernel]" }, 0x110)));
        assert_eq!(symbols.find(0xf001), Some((Symbol { name: "read", module: "[ext4]" }, 1)));
        assert_eq!([0xfff, 0x3001, 0xff_0000].map(|address| symbols.find(address)), [None, None, None]);
        assert_eq!(
            [0x2100, 0x2108, 0x2000].map(|address| symbols.variable(address)),
            [Some("data"), None, None]
        );
        assert_eq!(symbols.spelling("run"), Some("run.isra.0"));
        assert!(Symbols::parse("0000000000000000 T _text\n".to_owned()).are_hidden());
    }
}
