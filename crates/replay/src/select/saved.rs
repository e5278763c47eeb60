//! Making a selector of this crate again, from its saved settings.

use super::shares::Shares;
use super::{Fifo, Lifo, Mixture, Prioritized, Recency, Selector, Shuffled, Uniform};
use crate::error::{Error, Result};
use crate::format::BuiltInSelector;

pub(crate) fn restore_selector(saved: BuiltInSelector) -> Result<Box<dyn Selector>> {
    Ok(match saved {
        BuiltInSelector::Uniform => Box::new(Uniform),
        BuiltInSelector::Shuffled => Box::new(Shuffled::new()),
        BuiltInSelector::Fifo => Box::new(Fifo::new()),
        BuiltInSelector::Lifo => Box::new(Lifo::new()),
        BuiltInSelector::Recency { cumulative_weights } => {
            Box::new(Recency::with_shares(Shares::restore(cumulative_weights)))
        }
        BuiltInSelector::Prioritized { alpha, beta, epsilon } => Box::new(
            beta.into_iter().fold(Prioritized::new(alpha).epsilon(epsilon), Prioritized::beta),
        ),
        BuiltInSelector::Mixture { cumulative_weights, members } => {
            if members.len() != cumulative_weights.len() {
                return Err(Error::damaged("a mixture's members and fractions disagree"));
            }
            let members = members.into_iter().map(restore_selector).collect::<Result<_>>()?;
            Box::new(Mixture::with_shares(members, Shares::restore(cumulative_weights)))
        }
    })
}
