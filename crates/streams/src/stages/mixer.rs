//! A seeded choice among sources.

use super::inputs::Inputs;
use crate::{Error, Result, Rng, State, Stream};

/// Takes each item whole from one source, chosen at random by weight. Only that source advances.
///
/// The choice for item number `n` is a pure function of the seed, `n` and the weights, whatever
/// order the sources were given in. If the chosen source fails, the next call asks it again, so the
/// mixer ends when a chosen source does. A load restores the seed, but not the weights.
///
/// ```
/// use stepwell_streams::{Mixer, Stream, from_iter, generate};
///
/// let recent = generate(|_| "recent").boxed();
/// let expert = from_iter(std::iter::repeat("expert")).boxed();
/// let mut mixed = Mixer::new([("recent", 3.0, recent), ("expert", 1.0, expert)], 7)?;
///
/// let experts = mixed.iter().take(1000).flatten().filter(|item| *item == "expert").count();
/// assert!((200..300).contains(&experts));
/// # Ok::<(), stepwell_streams::Error>(())
/// ```
#[derive(Debug)]
pub struct Mixer<S> {
    /// Sorted by name.
    sources: Inputs<S>,
    /// For each source, the probability of it or one before it. The last is exactly 1.
    cumulative: Vec<f64>,
    seed: u64,
    index: u64,
}

impl<S: Stream> Mixer<S> {
    /// Mixes `sources`, each given as its name, its weight and itself.
    ///
    /// The names must differ. Weights must be finite and not negative, and at least one positive.
    pub fn new(
        sources: impl IntoIterator<Item = (impl Into<String>, f64, S)>,
        seed: u64,
    ) -> Result<Self> {
        let mut sources: Vec<(String, _, _)> = sources
            .into_iter()
            .map(|(name, weight, source)| (name.into(), weight, source))
            .collect();
        sources.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some([(name, ..), _]) = sources.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::invalid("mixer", "each name once", format!("`{name}` twice")));
        }

        let (mut cumulative, mut total) = (Vec::new(), 0.0);
        for (name, weight, _) in &sources {
            if !(weight.is_finite() && *weight >= 0.0) {
                return Err(Error::invalid(
                    format!("mixer: `{name}`"),
                    "a finite weight of at least 0",
                    weight,
                ));
            }
            total += weight;
            cumulative.push(total);
        }
        if !(total.is_finite() && total > 0.0) {
            return Err(Error::invalid("mixer", "weights with a finite, positive sum", total));
        }
        cumulative.iter_mut().for_each(|sum| *sum /= total);

        let sources = Inputs::new(sources.into_iter().map(|(name, _, source)| (name, source)));
        Ok(Self { sources, cumulative, seed, index: 0 })
    }
}

impl<S: Stream> Stream for Mixer<S> {
    type Item = S::Item;

    fn next(&mut self) -> Result<S::Item> {
        let point = Rng::for_purpose(*b"mixer\0\0\0", self.seed, self.index).f64();
        let chosen = self.cumulative.partition_point(|sum| *sum <= point);
        let item = self.sources.next(chosen)?;
        self.index = self.index.wrapping_add(1);
        Ok(item)
    }

    fn save(&self) -> Result<State> {
        self.sources.add_to(
            State::new("mixer").with_number("seed", self.seed).with_number("index", self.index),
        )
    }

    fn load(&mut self, state: &State) -> Result<()> {
        let before = self.save()?;
        state.check_fits(&before)?;
        self.sources.load(state, &before)?;
        (self.seed, self.index) = (state.number("seed")?, state.number("index")?);
        Ok(())
    }
}
