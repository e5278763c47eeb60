//! The size of an object file, with no external tool.

use object::{Object, ObjectSection, SectionFlags, elf};

use crate::{Error, Result};

/// The bytes of code and read-only data in an object: the `text` column of `llvm-size`.
///
/// For ELF that is every allocated section that is executable or not writable, and so includes
/// constants and unwind tables. For Mach-O it is the sections of the `__TEXT` segment.
///
/// ```
/// let this_program = std::fs::read(std::env::current_exe()?)?;
/// let size = stepwell_compile_runner::llvm::text_size(&this_program)?;
/// assert!(0 < size && size < this_program.len() as u64);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn text_size(object: &[u8]) -> Result<u64> {
    if object.starts_with(b"\0asm") {
        return Err(Error::invalid("expected an ELF or Mach-O object, got WebAssembly"));
    }
    let file = object::File::parse(object).map_err(|error| {
        let start = object[..object.len().min(8)].escape_ascii();
        Error::invalid(format!("expected an ELF or Mach-O object, got \"{start}\"...: {error}"))
    })?;
    let is_text = |section: &object::Section<'_, '_>| match section.flags() {
        SectionFlags::Elf { sh_flags, .. } => {
            let has = |flag| sh_flags.contains(flag);
            has(elf::SHF_ALLOC) && (has(elf::SHF_EXECINSTR) || !has(elf::SHF_WRITE))
        }
        _ => section.segment_name() == Ok(Some("__TEXT")),
    };
    Ok(file.sections().filter(is_text).map(|section| section.size()).fold(0, u64::saturating_add))
}
