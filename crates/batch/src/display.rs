//! Batches and specs as text.

use std::fmt::{self, Debug, Display, Formatter};

use crate::{Batch, Keys, Spec};

/// Shows the tree, with the dtype and shape of each tensor.
///
/// ```
/// let step = stepwell_batch::batch! { "obs" => { "x" => [0.5f32, 1.5] }, "done" => false, "info" => {} };
/// assert_eq!(step.to_string(), "\
/// Batch {
///     done: bool[],
///     info: {},
///     obs: {
///         x: f32[2],
///     },
/// }");
/// ```
impl Display for Batch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        tree(f, "Batch", self.keys(), self.tensors())
    }
}

/// Shows the tree, as for a [`Batch`].
impl Display for Spec {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        tree(f, "Spec", self.keys(), self.leaves())
    }
}

impl Debug for Batch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        flat(f, self.keys(), self.tensors())
    }
}

impl Debug for Spec {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        flat(f, self.keys(), self.leaves())
    }
}

fn flat(f: &mut Formatter<'_>, keys: &Keys, leaves: &[impl Debug]) -> fmt::Result {
    let mut map = f.debug_map();
    for (path, leaf) in keys.entries(leaves) {
        match leaf {
            Some(leaf) => map.entry(&path, leaf),
            None => map.entry(&path, &format_args!("{{}}")),
        };
    }
    map.finish()
}

fn tree(f: &mut Formatter<'_>, title: &str, keys: &Keys, leaves: &[impl Display]) -> fmt::Result {
    if keys.is_keyless() {
        return write!(f, "{title} {{}}");
    }
    let mut entries: Vec<_> = keys.entries(leaves).collect();
    entries.sort_by(|a, b| a.0.split('/').cmp(b.0.split('/')));
    let indent = |depth: usize| "    ".repeat(depth + 1);
    let close = |f: &mut Formatter<'_>, from: usize, to: usize| {
        (to..from).rev().try_for_each(|depth| writeln!(f, "{}}},", indent(depth)))
    };

    writeln!(f, "{title} {{")?;
    let mut open: Vec<&str> = Vec::new();
    for (path, leaf) in entries {
        let mut parents: Vec<&str> = path.split('/').collect();
        let name = parents.pop().unwrap_or(path);
        let shared = open.iter().zip(&parents).take_while(|(a, b)| a == b).count();
        close(f, open.len(), shared)?;
        for (depth, parent) in parents.iter().enumerate().skip(shared) {
            writeln!(f, "{}{parent}: {{", indent(depth))?;
        }
        match leaf {
            Some(leaf) => writeln!(f, "{}{name}: {leaf},", indent(parents.len()))?,
            None => writeln!(f, "{}{name}: {{}},", indent(parents.len()))?,
        }
        open = parents;
    }
    close(f, open.len(), 0)?;
    f.write_str("}")
}
