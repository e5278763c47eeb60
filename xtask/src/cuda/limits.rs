//! What the kernels' speed rests on, and a compiler can take away without a word.

use anyhow::{Context, Result, ensure};

/// As many as let four blocks of an `f32` kernel share a multiprocessor, and three of an `f64` one.
fn most_registers(kernel: &str) -> u32 {
    if kernel.ends_with("f64") { 80 } else { 64 }
}

/// Reads the `report` of `ptxas --verbose`.
pub(super) fn check_registers(report: &str) -> Result<()> {
    for (name, text) in kernels(report, "Compiling entry function '", '\'')? {
        let used = text.split_once("Used ").and_then(|(_, rest)| rest.split_once(" registers"));
        let used: u32 = used.with_context(|| format!("no registers for `{name}`"))?.0.parse()?;
        let most = most_registers(name);
        ensure!(used <= most, "`{name}` takes {used} registers, over {most}");
    }
    Ok(())
}

/// A kernel has a path of 16-byte accesses for aligned arrays, and a shorter one of single steps for
/// the others. So most of the bytes in its loads of floats, and in its stores, must be in vectors.
pub(super) fn check_access_widths(ptx: &str) -> Result<()> {
    for (name, text) in kernels(ptx, ".entry ", '(')? {
        for access in ["ld.global.", "st.global."] {
            let instructions = text.split_whitespace().filter(|word| word.starts_with(access));
            let (wide, narrow): (Vec<_>, Vec<_>) =
                instructions.filter_map(float_bytes).partition(|&bytes| bytes == 16);
            let (wide, narrow) = (wide.iter().sum::<u32>(), narrow.iter().sum::<u32>());
            ensure!(
                wide > narrow,
                "`{name}`: {access} moves {wide} bytes 16 at a time, and {narrow} in smaller pieces"
            );
        }
    }
    Ok(())
}

/// Each kernel's name, which stands between `opening` and `closing`, and the text up to the next.
fn kernels<'a>(text: &'a str, opening: &str, closing: char) -> Result<Vec<(&'a str, &'a str)>> {
    let sections = text.split(opening).skip(1);
    let kernels: Vec<_> = sections.filter_map(|section| section.split_once(closing)).collect();
    ensure!(!kernels.is_empty(), "found no kernel to check");
    Ok(kernels)
}

/// What an instruction such as `ld.global.v4.f32` moves, if it moves floats.
fn float_bytes(instruction: &str) -> Option<u32> {
    let mut parts = instruction.rsplit('.');
    let bits: u32 = parts.next()?.strip_prefix('f')?.parse().ok()?;
    let count = parts.next()?.strip_prefix('v').map_or(Some(1), |count| count.parse().ok())?;
    Some(count * bits / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_registers_are_refused() {
        let report =
            |count| format!("Compiling entry function 'gae' for 'sm_90'\nUsed {count} registers");
        check_registers(&report(64)).unwrap();
        let error = check_registers(&report(236)).unwrap_err();
        assert_eq!(error.to_string(), "`gae` takes 236 registers, over 64");
        assert!(check_registers("").is_err());
    }

    #[test]
    fn narrow_accesses_are_refused() {
        let ptx =
            |store| format!(".entry sum(\n ld.global.v4.f32 a;\n ld.global.f32 b;\n {store} c;");
        check_access_widths(&ptx("st.global.v2.f64")).unwrap();
        let error = check_access_widths(&ptx("st.global.v2.f32")).unwrap_err().to_string();
        assert_eq!(error, "`sum`: st.global. moves 0 bytes 16 at a time, and 8 in smaller pieces");
    }
}
