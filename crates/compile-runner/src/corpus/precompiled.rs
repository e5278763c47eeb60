//! Putting headers back in the place of precompiled ones, which fit only the compiler and the
//! optimisation level that made them, and may not have been built yet.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::driver_flags::Flag;
use super::has_extension;

const EXTENSIONS: [&str; 2] = ["pch", "gch"];

/// The header behind each precompiled one that a database's entries make.
#[derive(Default)]
pub(super) struct Headers(HashMap<PathBuf, PathBuf>);

impl Headers {
    /// Notes an entry that compiles `file` with `words`, if its output is a precompiled header.
    pub(super) fn note(&mut self, directory: &Path, file: &Path, words: &[String]) {
        let output = words.windows(2).find(|pair| pair[0] == "-o").map(|pair| Path::new(&pair[1]));
        if let Some(output) = output.filter(|output| has_extension(output, &EXTENSIONS)) {
            self.0.insert(directory.join(output), directory.join(file));
        }
    }

    /// Rewrites the flags that include a header first. The error is the reason to skip the entry.
    pub(super) fn replace(&self, directory: &Path, flags: Vec<Flag>) -> Result<Vec<Flag>, String> {
        let mut folders = vec![directory.to_owned()];
        folders
            .extend(flags.iter().filter_map(Flag::include_folder).map(|own| directory.join(own)));
        let included = Vec::from_iter(flags.iter().filter_map(|flag| flag.value_of("-include")));
        let precompiled_for = |header: &str| {
            let paths = Vec::from_iter(folders.iter().map(|folder| folder.join(header)));
            paths.into_iter().flat_map(|path| EXTENSIONS.map(|own| path.with_added_extension(own)))
        };
        // Given `-include H`, clang's driver would take a precompiled header beside H unasked.
        let is_shadowed =
            included.iter().flat_map(|own| precompiled_for(own)).any(|own| own.exists());
        let include = |header: &str| Flag::forwarded("-include", header);

        let mut replaced = Vec::new();
        for flag in &flags {
            if let Some(precompiled) = flag.value_of("-include-pch") {
                let precompiled = directory.join(precompiled);
                let beside = precompiled.with_extension("");
                // CMake names the header as well.
                if !included.iter().any(|header| directory.join(header) == beside) {
                    let header = self.0.get(&precompiled).or(beside.is_file().then_some(&beside));
                    let header = header.and_then(|header| header.to_str()).ok_or_else(|| {
                        format!("the header behind {} cannot be found", precompiled.display())
                    })?;
                    replaced.push(include(header));
                }
            } else if let Some(name) = flag.value_of("-include") {
                // Meson gives GCC a bare name, and on the path only the precompiled header has it.
                let header = precompiled_for(name).find_map(|path| self.0.get(&path)?.to_str());
                let is_found = folders.iter().any(|folder| folder.join(name).is_file());
                replaced.push(match header.filter(|_| !is_found) {
                    Some(header) => include(header),
                    None if is_shadowed => include(name),
                    None => flag.clone(),
                });
            } else {
                replaced.push(flag.clone());
            }
        }
        Ok(replaced)
    }
}
