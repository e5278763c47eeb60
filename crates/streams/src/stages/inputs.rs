//! The sources of a stage that has several.

use std::fmt::Display;

use crate::{Result, State, Stream};

/// Each source, under its name in the stage's state.
#[derive(Debug)]
pub(super) struct Inputs<S>(Vec<(String, S)>);

impl<S: Stream> Inputs<S> {
    pub(super) fn new(sources: impl IntoIterator<Item = (impl Display, S)>) -> Self {
        Self(
            sources.into_iter().map(|(name, source)| (format!("sources.{name}"), source)).collect(),
        )
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn next(&mut self, index: usize) -> Result<S::Item> {
        self.0[index].1.next()
    }

    pub(super) fn add_to(&self, state: State) -> Result<State> {
        self.0.iter().try_fold(state, |state, (name, source)| {
            Ok(state.with_source(name.clone(), source.save()?))
        })
    }

    /// Loads all of them from `state`, or puts those that it had loaded back to `before`.
    pub(super) fn load(&mut self, state: &State, before: &State) -> Result<()> {
        for index in 0..self.0.len() {
            let (name, source) = &mut self.0[index];
            if let Err(error) = state.source(name).and_then(|state| source.load(state)) {
                for (name, source) in &mut self.0[..index] {
                    source.load(before.source(name)?)?;
                }
                return Err(error);
            }
        }
        Ok(())
    }
}
