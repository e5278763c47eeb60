//! A small network from observations to a few numbers.

use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use stepwell::streams::Rng;

use crate::environments::OBSERVATION;

const HIDDEN: usize = 64;

pub(crate) struct Network {
    /// Each layer's weight, then its bias.
    pub(crate) parameters: Vec<Var>,
}

impl Network {
    /// The weights come from `rng`, because candle's CPU generator cannot be seeded.
    pub(crate) fn new(outputs: usize, rng: &mut Rng) -> Result<Self> {
        let mut parameters = Vec::new();
        for (from, to) in [(OBSERVATION, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, outputs)] {
            for rows in [from, 1] {
                let draw = |_| ((2.0 * rng.f64() - 1.0) / (from as f64).sqrt()) as f32;
                let values = (0..rows * to).map(draw).collect();
                parameters.push(Var::from_vec(values, (rows, to), &Device::Cpu)?);
            }
        }
        Ok(Self { parameters })
    }

    /// From `[N, OBSERVATION]` to `[N, outputs]`.
    pub(crate) fn forward(&self, observations: &Tensor) -> Result<Tensor> {
        let mut x = observations.reshape(((), OBSERVATION))?;
        for (i, layer) in self.parameters.chunks(2).enumerate() {
            if i > 0 {
                x = x.relu()?;
            }
            x = x.matmul(&layer[0])?.broadcast_add(&layer[1])?;
        }
        Ok(x)
    }

    pub(crate) fn adam(&self, learning_rate: f64) -> Result<AdamW> {
        let settings = ParamsAdamW { lr: learning_rate, weight_decay: 0.0, ..Default::default() };
        AdamW::new(self.parameters.clone(), settings)
    }
}

pub(crate) fn tensor<T: candle_core::WithDType>(values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(values, values.len(), &Device::Cpu)
}

/// From `[N, ACTIONS]`, each row's entry for its action.
pub(crate) fn of_actions(rows: &Tensor, actions: &Tensor) -> Result<Tensor> {
    rows.gather(&actions.unsqueeze(1)?, 1)?.squeeze(1)
}
