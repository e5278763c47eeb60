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

    fn least(&self) -> f64 {
        let min = |a: f64, b: f64| if a < b { a } else { b };
        let [a, b, c, d, e, f, g, h] = self.0;
        min(min(min(a, e), min(c, g)), min(min(b, f), min(d, h)))
    }

    /// The least value above zero, or infinity if there is none.
    fn least_above_zero(&self) -> f64 {
        Self(self.0.map(|weight| if weight > 0.0 { weight } else { f64::INFINITY })).least()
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
        if self.0[child] == 0.0 {
            child = self.last_child_with_weight();
        }
        (child, target - before[child])
    }

    #[cold]
    fn last_child_with_weight(&self) -> usize {
        self.0.iter().rposition(|&weight| weight > 0.0).unwrap_or(0)
    }
}

/// A parent is always computed afresh from its children, so no rounding error builds up, and the
/// whole tree is a function of its leaves alone. A weight of negative zero counts as zero, and keeps its sign.
#[derive(Clone, Debug)]
pub(super) struct Tree {
    leaves: Table<Node>,
    /// From the leaves' parents up. The last level has one node.
    levels: Vec<Level>,
    total: f64,
    least: f64,
}

/// For each node of the level below, the sum of the weights under it, and the least of those above zero.
#[derive(Clone, Debug, Default)]
struct Level {
    sums: Vec<Node>,
    leasts: Vec<Node>,
}

impl Level {
    #[inline(always)]
    fn set(&mut self, child: usize, (sum, least): (f64, f64)) {
        self.sums[child / WIDTH].0[child % WIDTH] = sum;
        self.leasts[child / WIDTH].0[child % WIDTH] = least;
    }

    #[inline(always)]
    fn summary(&self, node: usize) -> (f64, f64) {
        (self.sums[node].sum(), self.leasts[node].least())
    }
}

#[inline(always)]
fn summary_of_leaves(leaves: &Node) -> (f64, f64) {
    (leaves.sum(), leaves.least_above_zero())
}

impl Tree {
    pub(super) fn new() -> Self {
        Self {
            leaves: Table::default(),
            levels: vec![Level::default()],
            total: 0.0,
            least: f64::INFINITY,
        }
    }

    pub(super) fn total(&self) -> f64 {
        self.total
    }

    /// The least weight above zero, or infinity.
    pub(super) fn least(&self) -> f64 {
        self.least
    }

    /// A bound on the indexes that have a weight.
    pub(super) fn len(&self) -> usize {
        self.leaves.len() * WIDTH
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> f64 {
        self.leaves.get(index / WIDTH).map_or(0.0, |node| node.0[index % WIDTH])
    }

    /// The weights, as `f64`s by index.
    pub(super) fn freeze(&mut self) -> Frozen {
        self.leaves.freeze()
    }

    #[inline]
    pub(super) fn set(&mut self, index: usize, weight: f64) {
        if self.get(index).to_bits() != weight.to_bits() {
            self.set_many(&mut [(index, weight)]);
        }
    }

    /// Sets each index to its weight, the later of two last. It goes up level by level, so that no
    /// load waits for the store just before it.
    pub(super) fn set_many(&mut self, updates: &mut [(usize, f64)]) {
        let Some(last) = updates.iter().map(|(index, _)| *index).max() else { return };
        if last >= self.len() {
            self.grow(last);
        }
        for (index, weight) in &mut *updates {
            self.leaves[*index / WIDTH].0[*index % WIDTH] = *weight;
            *index /= WIDTH;
        }
        let (mut below, above) = self.levels.split_first_mut().expect("there is a level");
        for (node, _) in &mut *updates {
            below.set(*node, summary_of_leaves(&self.leaves[*node]));
            *node /= WIDTH;
        }
        for level in above {
            if below.sums.len() <= updates.len() {
                (0..below.sums.len()).for_each(|node| level.set(node, below.summary(node)));
            } else {
                for (node, _) in &mut *updates {
                    level.set(*node, below.summary(*node));
                    *node /= WIDTH;
                }
            }
            below = level;
        }
        (self.total, self.least) = below.summary(0);
    }

    fn grow(&mut self, index: usize) {
        let mut nodes = index / WIDTH + 1;
        self.leaves.grow_to(nodes, Node::default());
        for height in 0.. {
            nodes = nodes.div_ceil(WIDTH);
            let is_new = height == self.levels.len();
            self.levels.extend(is_new.then(Level::default));
            let level = &mut self.levels[height];
            level.sums.resize(nodes, Node::default());
            level.leasts.resize(nodes, Node([f64::INFINITY; WIDTH]));
            if is_new {
                level.set(0, (self.total, self.least));
            }
            if nodes == 1 {
                break;
            }
        }
    }

    /// Turns each `(0, share of the total)` into `(index, _)`. The draws descend level by level
    /// together, so that their cache misses overlap.
    pub(super) fn find(&self, draws: &mut [(usize, f64)]) {
        let descend = |node: &Node, (index, target): &mut (usize, f64)| {
            let (child, rest) = node.child(*target);
            (*index, *target) = (*index * WIDTH + child, rest);
        };
        draws.iter_mut().for_each(|(_, target)| *target *= self.total);
        for (below, level) in self.levels.iter().zip(&self.levels[1..]).rev() {
            for draw in &mut *draws {
                descend(&level.sums[draw.0], draw);
                prefetch(below.sums.as_ptr().wrapping_add(draw.0));
            }
        }
        for draw in &mut *draws {
            descend(&self.levels[0].sums[draw.0], draw);
            prefetch(&self.leaves[draw.0]);
        }
        draws.iter_mut().for_each(|draw| descend(&self.leaves[draw.0], draw));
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
