//! A linked program's size, and the size of each function in it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gimli::{BaseAddresses, CieOrFde, EhFrame, RunTimeEndian, UnwindSection};
use object::{BinaryFormat, Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolKind, elf};
use serde::{Deserialize, Serialize};

/// An unwind entry's bytes beyond its own length: that length, and its row in `.eh_frame_hdr`.
const UNWIND_ENTRY_OVERHEAD: u64 = 4 + 8;
/// What the system adds to start a program and to call shared libraries. It is not counted as code.
const SYSTEM_SECTIONS: [&str; 5] = [".interp", ".init", ".fini", ".plt", ".iplt"];

pub(crate) struct Program {
    path: PathBuf,
    bytes: Vec<u8>,
    format: Format,
    sizes: Sizes,
    has_debug_info: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Elf,
    Wasm,
}

/// Neither counts symbols or debug information, so stripping changes neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sizes {
    /// Code, constants and unwind tables: what the search makes smaller.
    pub(crate) code: u64,
    /// All that is loaded or flashed, so also variables' first values and relocations.
    pub(crate) loaded: u64,
}

/// A function in a program. Those that the linker has folded into one have the same address.
pub(crate) struct Symbol<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: u64,
    /// Its code and its unwind entry.
    pub(crate) bytes: u64,
}

impl Program {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file = object::File::parse(&*bytes).ok();
        let (format, file) = match file.map(|file| (file.format(), file)) {
            Some((BinaryFormat::Elf, file)) => (Format::Elf, file),
            Some((BinaryFormat::Wasm, file)) => (Format::Wasm, file),
            _ => bail!(
                "this target cannot be driven: {} is neither ELF nor a WebAssembly module",
                path.display()
            ),
        };
        let (sizes, has_debug_info) = (sizes(&file), file.has_debug_symbols());
        Ok(Self { path: path.to_owned(), bytes, format, sizes, has_debug_info })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub(crate) fn has_debug_info(&self) -> bool {
        self.has_debug_info
    }

    pub(crate) fn checksum(&self) -> u32 {
        crc_fast::crc32_iscsi(&self.bytes)
    }

    pub(crate) fn functions(&self) -> Result<Vec<Symbol<'_>>> {
        let file = object::File::parse(&*self.bytes)?;
        let unwind_bytes = unwind_bytes(&file).context("cannot read `.eh_frame`")?;
        let mut functions = Vec::new();
        for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0) {
            let address = symbol.address();
            let bytes = symbol.size() + unwind_bytes.get(&address).unwrap_or(&0);
            functions.extend(symbol.name().ok().map(|name| Symbol { name, address, bytes }));
        }
        Ok(functions)
    }
}

fn sizes(file: &object::File<'_>) -> Sizes {
    let mut sizes = Sizes::default();
    for section in file.sections() {
        let (is_loaded, is_code) = match section.flags() {
            SectionFlags::Elf { sh_type, sh_flags } => {
                let has = |flag| sh_flags.contains(flag);
                // Arm's unwind index has the same type number as x86-64's unwind tables.
                let is_compiled = [elf::SHT_PROGBITS, elf::SHT_X86_64_UNWIND].contains(&sh_type);
                let is_constant = has(elf::SHF_EXECINSTR) || !has(elf::SHF_WRITE);
                let is_own = !section.name().is_ok_and(|name| SYSTEM_SECTIONS.contains(&name));
                let is_loaded = has(elf::SHF_ALLOC) && sh_type != elf::SHT_NOBITS;
                (is_loaded, is_compiled && is_constant && is_own)
            }
            // WebAssembly's own sections are given names such as `<code>`, and custom ones are not.
            _ => (section.name().is_ok_and(|name| name.starts_with('<')), true),
        };
        if is_loaded {
            sizes.loaded += section.size();
            sizes.code += if is_code { section.size() } else { 0 };
        }
    }
    sizes
}

/// The size of each function's unwind entry, by the function's address.
fn unwind_bytes(file: &object::File<'_>) -> Result<HashMap<u64, u64>> {
    let mut bytes = HashMap::new();
    let Some(section) = file.section_by_name(".eh_frame") else { return Ok(bytes) };
    let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let mut table = EhFrame::new(section.data()?, endian);
    table.set_address_size(if file.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = table.entries(&bases);
    while let Some(entry) = entries.next()? {
        if let CieOrFde::Fde(entry) = entry {
            let entry = entry.parse(EhFrame::cie_from_offset)?;
            bytes.insert(entry.initial_address(), entry.entry_len() as u64 + UNWIND_ENTRY_OVERHEAD);
        }
    }
    Ok(bytes)
}
