//! More room for a program that overflows its linker script's memory, so that it can be measured.
//!
//! No option makes lld write such a program. So it is told to read a copy of each script that
//! declares memory, in which every region is longer. The result is never built that way.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::Result;

/// Goes in front of each region's length. It is 16 MiB.
const MORE_ROOM: &str = " 0x1000000 +";
const WORDS_FOR_LENGTH: [&str; 3] = ["LENGTH", "len", "l"];

/// Writes the copies beside `archive`, which lld has made of a link's inputs, and returns the
/// options by which it reads them.
pub(super) fn linker_options(archive: &Path) -> Result<Vec<String>> {
    let mut options = Vec::new();
    for entry in tar::Archive::new(File::open(archive)?).entries()? {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        entry.read_to_end(&mut bytes)?;
        let is_text = !bytes.contains(&0);
        if let Some(script) = is_text.then(|| String::from_utf8_lossy(&bytes))
            && let Some(roomy) = with_room(&script)
            && let Some(name) = entry.path()?.file_name()
        {
            let checksum = crc_fast::crc32_iscsi(roomy.as_bytes());
            let copy = archive.with_file_name(format!("{checksum:08x}-roomy.x"));
            fs::write(&copy, roomy)?;
            let (name, copy) = (name.display(), copy.display());
            options
                .extend(["", "*/"].map(|folder| format!("--remap-inputs={folder}{name}={copy}")));
        }
    }
    Ok(options)
}

/// `script` with longer regions, if it declares any.
fn with_room(script: &str) -> Option<String> {
    let (start, rest) = script.split_at(script.find("MEMORY")?);
    let mut roomy = start.to_owned();
    for piece in rest.split_inclusive('=') {
        roomy.push_str(piece);
        let before_sign = piece.strip_suffix('=').unwrap_or_default().trim_end();
        let word = before_sign.rsplit(|it: char| it == ',' || it.is_whitespace()).next();
        if word.is_some_and(|word| WORDS_FOR_LENGTH.contains(&word)) {
            roomy.push_str(MORE_ROOM);
        }
    }
    (roomy != script).then_some(roomy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lengths_of_regions_grow() {
        let script = "MEMORY { A : ORIGIN = 0, LENGTH = 4K\nB : o=8K,l=1K }\nend = LENGTH(A);";
        let roomy = script.replace("= 4K", "= 0x1000000 + 4K").replace("=1K", "= 0x1000000 +1K");
        assert_eq!(with_room(script), Some(roomy));
        assert_eq!(with_room("/* MEMORY */ INCLUDE memory.x\nend = LENGTH(A);"), None);
    }
}
