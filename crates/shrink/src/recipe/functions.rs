//! The functions that the linker is given, and so that a rule can name.

use std::collections::{BTreeMap, HashMap};

/// A function's place among the [`Functions`], which are in the order of their symbols.
pub(crate) type FunctionId = usize;

#[derive(Default)]
pub(crate) struct Functions {
    functions: Vec<Function>,
    ids: HashMap<String, FunctionId>,
}

/// All that it takes to know a function again in a later build.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) symbol: String,
    /// Its size before the linker optimises it, which tells instances of a generic function apart.
    pub(crate) unoptimised_bytes: u64,
}

impl Function {
    /// Its path in the source, without the hashes that change from one version to the next.
    pub(crate) fn path(&self) -> String {
        format!("{:#}", rustc_demangle::demangle(&self.symbol))
    }
}

impl Functions {
    /// From each function's symbol and unoptimised size.
    pub(crate) fn new<'a>(symbols: impl IntoIterator<Item = (&'a str, u64)>) -> Self {
        let mut table = Self::default();
        for (symbol, unoptimised_bytes) in BTreeMap::from_iter(symbols) {
            table.ids.insert(symbol.to_owned(), table.functions.len());
            table.functions.push(Function { symbol: symbol.to_owned(), unoptimised_bytes });
        }
        table
    }

    pub(crate) fn id(&self, symbol: &str) -> Option<FunctionId> {
        self.ids.get(symbol).copied()
    }

    /// All of them, by id.
    pub(crate) fn all(&self) -> &[Function] {
        &self.functions
    }
}
