//! Sums and minimums over weights that change, for drawing in proportion to them.

use bytemuck::{Pod, Zeroable};

use crate::mem::{Frozen, Table, prefetch};

const WIDTH: usize = 8;

/// One cache line of children.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(64))]
struct Node([f64; WIDTH]);

impl Node {
    fn sum(&self) -> f64 {
        let [a, b, c, d, e, f, g, h] = self.0;
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }

    /// The least value above zero, or zero if there is none.
    fn least(&self) -> f64 {
        // Such floats order as their bits do, and subtracting one sends zero to the far end.
        let least =
            self.0.iter().fold(u64::MAX, |least, value| least.min(value.to_bits().wrapping_sub(1)));
        f64::from_bits(least.wrapping_add(1))
    }

    /// The child that `target` falls in, and how far into it. Never one of weight zero, even where
    /// rounding has carried `target` past the sum.
    #[inline]
    fn child(&self, target: f64) -> (usize, f64) {
        let mut before = [0.0; WIDTH];
        for child in 1..WIDTH {
            before[child] = before[child - 1] + self.0[child - 1];
        }
        let mut child = before[1..].iter().filter(|&&sum| sum <= target).count();
        while self.0[child] == 0.0 && child > 0 {
            child -= 1;
        }
        (child, target - before[child])
    }
}

/// A parent is always computed afresh from its children, so no rounding error builds up, and the
/// whole tree is a function of its leaves alone. A weight of negative zero counts as zero, and keeps its sign.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    /// The leaves first; the last level has one node.
    sums: Vec<Table<Node>>,
    /// `leasts[k]` is shaped like `sums[k + 1]`.
    leasts: Vec<Table<Node>>,
    total: f64,
    least: f64,
}

impl Tree {
    pub(super) fn new() -> Self {
        Self { sums: vec![Table::default()], leasts: Vec::new(), total: 0.0, least: 0.0 }
    }

    pub(super) fn total(&self) -> f64 {
        self.total
    }

    /// The least weight above zero.
    pub(super) fn least(&self) -> f64 {
        self.least
    }

    /// A bound on the indexes that have a weight.
    pub(super) fn len(&self) -> usize {
        self.sums[0].len() * WIDTH
    }

    pub(super) fn get(&self, index: usize) -> f64 {
        self.sums[0].get(index / WIDTH).map_or(0.0, |node| node.0[index % WIDTH])
    }

    /// The weights, as `f64`s by index.
    pub(super) fn freeze(&mut self) -> Frozen {
        self.sums[0].freeze()
    }

    pub(super) fn set(&mut self, mut index: usize, weight: f64) {
        if self.get(index).to_bits() == weight.to_bits() {
            return;
        }
        if index >= self.len() {
            self.grow(index);
        }
        let leaves = &mut self.sums[0][index / WIDTH];
        leaves.0[index % WIDTH] = weight;
        let (mut sum, mut least) = (leaves.sum(), Some(leaves.least()));
        for (sums, leasts) in self.sums[1..].iter_mut().zip(&mut self.leasts) {
            index /= WIDTH;
            let (node, child) = (index / WIDTH, index % WIDTH);
            let sums = &mut sums[node];
            sums.0[child] = sum;
            sum = sums.sum();
            // A change of minimum seldom reaches far up.
            least = least
                .filter(|&least| std::mem::replace(&mut leasts[node].0[child], least) != least);
            least = least.map(|_| leasts[node].least());
        }
        (self.total, self.least) = (sum, least.unwrap_or(self.least));
    }

    /// Sets each index to its weight, the later of two last. It goes up level by level, so that no
    /// load waits for the store just before it.
    pub(super) fn set_many(&mut self, updates: &mut [(usize, f64)]) {
        let Some(last) = updates.iter().map(|(index, _)| *index).max() else { return };
        if last >= self.len() {
            self.grow(last);
        }
        for (index, weight) in &mut *updates {
            self.sums[0][*index / WIDTH].0[*index % WIDTH] = *weight;
            *index /= WIDTH;
        }
        for height in 0..self.leasts.len() {
            let [below, sums] =
                self.sums.get_disjoint_mut([height, height + 1]).expect("two levels");
            let (lower, leasts) = self.leasts.split_at_mut(height);
            let (lower, leasts) = (lower.last().unwrap_or(below), &mut leasts[0]);
            let mut refresh = |node: usize| {
                sums[node / WIDTH].0[node % WIDTH] = below[node].sum();
                leasts[node / WIDTH].0[node % WIDTH] = lower[node].least();
            };
            if below.len() <= updates.len() {
                (0..below.len()).for_each(refresh);
            } else {
                updates.iter().for_each(|&(node, _)| refresh(node));
            }
            updates.iter_mut().for_each(|(node, _)| *node /= WIDTH);
        }
        self.total = self.sums[self.leasts.len()][0].sum();
        self.least = self.leasts.last().unwrap_or(&self.sums[0])[0].least();
    }

    fn grow(&mut self, index: usize) {
        let mut nodes = index / WIDTH + 1;
        for level in 0.. {
            if level == self.sums.len() {
                let above = |value| {
                    Table::from_iter([Node(std::array::from_fn(|child| {
                        if child == 0 { value } else { 0.0 }
                    }))])
                };
                self.sums.push(above(self.total));
                self.leasts.push(above(self.least));
            }
            self.sums[level].grow_to(nodes, Node::default());
            if level > 0 {
                self.leasts[level - 1].grow_to(nodes, Node::default());
            }
            if nodes == 1 {
                break;
            }
            nodes = nodes.div_ceil(WIDTH);
        }
    }

    /// Turns each `(0, share of the total)` into `(index, _)`. The draws descend level by level
    /// together, so that their cache misses overlap.
    pub(super) fn find(&self, draws: &mut [(usize, f64)]) {
        draws.iter_mut().for_each(|(_, target)| *target *= self.total);
        for (height, level) in self.sums.iter().enumerate().rev() {
            let below = &self.sums[height.saturating_sub(1)];
            for (index, target) in &mut *draws {
                let (child, rest) = level[*index].child(*target);
                (*index, *target) = (*index * WIDTH + child, rest);
                if height > 0 {
                    prefetch(&below[*index]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use stepwell_streams::Rng;

    use super::*;

    #[test]
    fn a_huge_weight_leaves_no_trace() {
        let mut tree = Tree::new();
        [(0, 1.0), (70, 1.0), (900, 1.0), (0, 1e17), (0, 1.0)]
            .into_iter()
            .for_each(|(at, w)| tree.set(at, w));
        assert_eq!((tree.total(), tree.least()), (3.0, 1.0));
    }

    #[test]
    fn draws_never_land_on_zero_and_the_minimum_is_right() {
        let (mut tree, mut weights, mut rng) = (Tree::new(), vec![0.0; 700], Rng::new(1, 0));
        for round in 0..1_000_000 {
            let at = rng.below(700.min(round / 100 + 1)) as usize;
            weights[at] = if rng.below(2) == 0 { 0.0 } else { (rng.f64() * 80.0 - 40.0).exp() };
            tree.set(at, weights[at]);
            if round % 500 == 0 && tree.total() > 0.0 {
                let mut draws = [0.0, rng.f64(), 1.0f64.next_down(), 1.0].map(|share| (0, share));
                tree.find(&mut draws);
                assert!(draws.iter().all(|&(at, _)| weights[at] > 0.0));
                let least = weights.iter().copied().filter(|&w| w > 0.0).fold(f64::MAX, f64::min);
                assert_eq!(tree.least(), least);
            }
        }
    }

    #[test]
    fn setting_many_gives_the_tree_that_setting_each_does() {
        let (mut each, mut many, mut rng) = (Tree::new(), Tree::new(), Rng::new(1, 0));
        for round in 0..60 {
            let update =
                |_| (rng.below(1 + round * round * 3) as usize, rng.below(4) as f64 * rng.f64());
            let mut updates = Vec::from_iter((0..round).map(update));
            updates.iter().for_each(|&(index, weight)| each.set(index, weight));
            many.set_many(&mut updates);
            assert_eq!((many.total(), many.least()), (each.total(), each.least()));
        }
    }
}
