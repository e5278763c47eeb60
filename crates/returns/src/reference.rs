//! The definitions, as plain `f64` loops over one sequence. The tests and the benchmark check every
//! kernel against them. They are not part of the stable API.

/// One transition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub reward: f64,
    pub value: f64,
    pub next_value: f64,
    pub log_rho: f64,
    /// γ, times the step's own discount if it has one.
    pub gamma: f64,
    pub terminated: bool,
    pub truncated: bool,
}

impl Step {
    fn boot(&self) -> f64 {
        if self.terminated { 0.0 } else { self.gamma * self.next_value }
    }

    fn delta(&self) -> f64 {
        self.reward + self.boot() - self.value
    }

    fn ratio(&self, clip: f64) -> f64 {
        let rho = self.log_rho.exp();
        if rho > clip { clip } else { rho }
    }
}

fn end(steps: &[Step], t: usize) -> bool {
    steps[t].terminated || steps[t].truncated || t + 1 == steps.len()
}

/// `y[t] = end[t] ? a(t) : a(t) + b(t)·y[t+1]`
fn scan(steps: &[Step], a: impl Fn(usize) -> f64, b: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut y = vec![0.0; steps.len()];
    for t in (0..steps.len()).rev() {
        y[t] = if end(steps, t) { a(t) } else { a(t) + b(t) * y[t + 1] };
    }
    y
}

pub fn cumsum(x: &[f64], gamma: f64, right: bool) -> Vec<f64> {
    let mut y = x.to_vec();
    for i in 1..y.len() {
        let (t, from) = if right { (y.len() - 1 - i, y.len() - i) } else { (i, i - 1) };
        y[t] += gamma * y[from];
    }
    y
}

/// The gradients for `x` and for `gamma`.
pub fn cumsum_grad(grad_y: &[f64], y: &[f64], gamma: f64, right: bool) -> (Vec<f64>, f64) {
    let u = cumsum(grad_y, gamma, !right);
    let terms = (1..y.len()).map(|t| if right { u[t - 1] * y[t] } else { u[t] * y[t - 1] });
    let grad_gamma = terms.sum();
    (u, grad_gamma)
}

pub fn lambda_returns(steps: &[Step], lambda: f64) -> Vec<f64> {
    let a = |t: usize| match (end(steps, t), lambda < 1.0) {
        (true, _) => steps[t].reward + steps[t].boot(),
        (false, true) => steps[t].reward + (1.0 - lambda) * steps[t].boot(),
        (false, false) => steps[t].reward,
    };
    scan(steps, a, |t| steps[t].gamma * lambda)
}

pub fn gae(steps: &[Step], lambda: f64) -> Vec<f64> {
    scan(steps, |t| steps[t].delta(), |t| steps[t].gamma * lambda)
}

pub fn masked_gae(
    reward: &[f64],
    value: &[f64],
    mask: &[bool],
    gamma: f64,
    lambda: f64,
) -> Vec<f64> {
    let mut advantage = vec![0.0; mask.len()];
    let (mut next_value, mut next_advantage) = (0.0, 0.0);
    for t in (0..mask.len()).rev().filter(|&t| mask[t]) {
        advantage[t] = reward[t] + gamma * next_value - value[t] + gamma * lambda * next_advantage;
        (next_value, next_advantage) = (value[t], advantage[t]);
    }
    advantage
}

pub fn n_step_returns(steps: &[Step], n: usize) -> Vec<f64> {
    let window = |t: usize| {
        let last = (t..).find(|&k| end(steps, k) || k - t + 1 == n).expect("the last step ends");
        let tail = steps[last].reward + steps[last].boot();
        steps[t..last].iter().rev().fold(tail, |sum, step| step.reward + step.gamma * sum)
    };
    (0..steps.len()).map(window).collect()
}

/// `vs` and the policy-gradient advantage. The clips are of ρ, of c and of the advantage's ρ.
pub fn vtrace(steps: &[Step], lambda: f64, clips: [f64; 3]) -> [Vec<f64>; 2] {
    let a = |t: usize| steps[t].ratio(clips[0]) * steps[t].delta();
    let y = scan(steps, a, |t| steps[t].gamma * lambda * steps[t].ratio(clips[1]));
    let advantage = |(t, step): (usize, &Step)| {
        let trace = if end(steps, t) { 0.0 } else { step.gamma * lambda * y[t + 1] };
        step.ratio(clips[2]) * (step.delta() + trace)
    };
    [plus_value(steps, &y), steps.iter().enumerate().map(advantage).collect()]
}

pub fn retrace(steps: &[Step], lambda: f64) -> Vec<f64> {
    let b = |t: usize| steps[t].gamma * lambda * steps[t + 1].ratio(1.0);
    plus_value(steps, &scan(steps, |t| steps[t].delta(), b))
}

pub fn plus_value(steps: &[Step], y: &[f64]) -> Vec<f64> {
    steps.iter().zip(y).map(|(step, y)| y + step.value).collect()
}
