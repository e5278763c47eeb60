//! Operations on a batch's keys. None of them copies tensor data.

use std::collections::HashSet;

use crate::keys::{Entry, relative};
use crate::{Batch, Error, ErrorKind, Keys, Result, Tensor, Value};

/// Operations on the keys. None copies tensor data.
impl Batch {
    /// Puts a tensor or a child at `path`, replacing whatever was there.
    ///
    /// Missing parents are created; a parent that is a tensor is an error.
    pub fn insert(&mut self, path: &str, value: impl Into<Value>) -> Result<()> {
        self.insert_value(path, value.into())
    }

    fn insert_value(&mut self, path: &str, value: Value) -> Result<()> {
        match (self.keys.position(path), value) {
            (Some(position), Value::Tensor(tensor)) => self.tensors[position] = tensor,
            (_, Value::Tensor(tensor)) => {
                let (gone, position) = self.keys.replace(path, None)?;
                self.tensors.drain(gone);
                self.tensors.insert(position, tensor);
            }
            (_, Value::Batch(child)) => {
                let (gone, first) = self.keys.replace(path, Some(&child.keys))?;
                self.tensors.drain(gone);
                self.tensors.splice(first..first, child.tensors);
            }
        }
        Ok(())
    }

    /// Inserts or replaces each top-level key of `other`. A child is replaced whole.
    ///
    /// ```
    /// use stepwell_batch::batch;
    ///
    /// let mut batch = batch! { "a" => 1, "info" => { "x" => 2, "y" => 3 } };
    /// batch.update(&batch! { "b" => "new", "info" => { "x" => 4.0 } });
    /// assert_eq!(batch, batch! { "a" => 1, "b" => "new", "info/x" => 4.0 });
    /// ```
    pub fn update(&mut self, other: &Batch) {
        let mut entries = self.entries_where(|path| {
            !other.contains(path.split_once('/').map_or(path, |(top, _)| top))
        });
        entries.extend(other.entries_where(|_| true));
        *self = Self::from_tree(entries);
    }

    /// Takes out the tensor at `path`. A parent that held nothing else goes with it.
    pub fn remove(&mut self, path: &str) -> Result<Tensor> {
        let position = self.keys.find(path)?;
        self.keys.remove(position);
        Ok(self.tensors.remove(position))
    }

    /// The child at `path`, sharing its tensors.
    pub fn child(&self, path: &str) -> Result<Self> {
        self.expect_key(path)?;
        if self.keys.position(path).is_some() {
            return Err(ErrorKind::NotABatch.at(path));
        }
        let entries = self.keys.entries(&self.tensors).filter_map(|(known, leaf)| {
            let rest = relative(known, path).filter(|rest| !rest.is_empty())?;
            Some((rest.to_owned(), leaf.cloned()))
        });
        Self::from_entries(entries.collect())
    }

    /// Takes out the child at `path`. A parent that held nothing else goes with it.
    pub fn remove_child(&mut self, path: &str) -> Result<Self> {
        let child = self.child(path)?;
        *self = self.filter(|known| relative(known, path).is_none());
        Ok(child)
    }

    /// The tensors and empty children whose path `keep` accepts.
    #[must_use]
    pub fn filter(&self, keep: impl FnMut(&str) -> bool) -> Self {
        Self::from_tree(self.entries_where(keep))
    }

    /// Only the tensors and children at `paths`, each of which must exist.
    ///
    /// ```
    /// use stepwell_batch::batch;
    ///
    /// let batch = batch! { "obs" => { "x" => 1, "y" => 2 }, "reward" => 0.5, "done" => true };
    /// assert_eq!(batch.select(["obs", "done"])?, batch.exclude(["reward"])?);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn select(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        self.partition(paths, true)
    }

    /// All but the tensors and children at `paths`, each of which must exist.
    pub fn exclude(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        self.partition(paths, false)
    }

    fn partition(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
        named: bool,
    ) -> Result<Self> {
        let paths = Vec::from_iter(paths);
        paths.iter().try_for_each(|path| self.expect_key(path.as_ref()))?;
        Ok(self.filter(|known| {
            paths.iter().any(|path| relative(known, path.as_ref()).is_some()) == named
        }))
    }

    /// Moves the tensor or child at `from` to `to`, which must be free.
    pub fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.expect_key(from)?;
        if from != to && self.contains(to) {
            return Err(ErrorKind::DuplicateKey.at(to));
        }
        *self = self.map_paths(|path| match relative(path, from) {
            Some(_) => format!("{to}{}", &path[from.len()..]),
            None => path.to_owned(),
        })?;
        Ok(())
    }

    /// A batch of one level, whose keys are the paths joined by `separator`.
    ///
    /// It is an error if two paths give one key.
    ///
    /// ```
    /// use stepwell_batch::batch;
    ///
    /// let nested = batch! { "obs" => { "x" => 1 }, "reward" => 0.5 };
    /// let flat = nested.flatten_keys(".")?;
    /// assert_eq!(flat.keys().paths(), ["obs.x", "reward"]);
    /// assert_eq!(flat.unflatten_keys(".")?, nested);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn flatten_keys(&self, separator: &str) -> Result<Self> {
        check_separator(separator)?;
        let flatten = |path: &str| path.replace('/', separator);
        // Elsewhere two empty children of one name merge; here that would lose a key.
        let mut seen = HashSet::new();
        match self.keys.entries(&self.tensors).find(|(path, _)| !seen.insert(flatten(path))) {
            Some((path, _)) => Err(ErrorKind::DuplicateKey.at(&flatten(path))),
            None => self.map_paths(flatten),
        }
    }

    /// Nests the keys at each `separator`, merging them into children that exist.
    ///
    /// It is an error if two keys give one path, or one would lie below a tensor.
    pub fn unflatten_keys(&self, separator: &str) -> Result<Self> {
        check_separator(separator)?;
        self.map_paths(|path| path.replace(separator, "/"))
    }

    fn map_paths(&self, f: impl Fn(&str) -> String) -> Result<Self> {
        let entries = self.keys.entries(&self.tensors).map(|(path, leaf)| (f(path), leaf.cloned()));
        Self::from_entries(entries.collect())
    }

    fn expect_key(&self, path: &str) -> Result<()> {
        if self.contains(path) { Ok(()) } else { Err(ErrorKind::MissingKey.at(path)) }
    }

    /// A batch from entries that are known not to clash.
    pub(crate) fn from_tree(entries: Vec<Entry<Tensor>>) -> Self {
        let (keys, tensors) = Keys::sort_valid(entries).expect("the entries form a tree");
        Self { keys, tensors }
    }

    fn entries_where(&self, mut keep: impl FnMut(&str) -> bool) -> Vec<Entry<Tensor>> {
        let kept = self.keys.entries(&self.tensors).filter(|(path, _)| keep(path));
        kept.map(|(path, leaf)| (path.to_owned(), leaf.cloned())).collect()
    }
}

fn check_separator(separator: &str) -> Result<()> {
    if separator.is_empty() || separator.contains('/') {
        return Err(Error::invalid(format_args!(
            "expected a separator that is not empty and has no `/`, got {separator:?}"
        )));
    }
    Ok(())
}
