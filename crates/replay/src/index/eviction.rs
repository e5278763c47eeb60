//! Whose step or item goes next. `evict` carries that out.

use std::collections::{BTreeSet, VecDeque};

use super::arrivals::Arrivals;
use super::timeline::{LaneId, PerLane};
use crate::config::{Capacity, Settings};
use crate::format::OrderOf;

pub(super) struct Eviction {
    capacity: Capacity,
    /// What `arrivals` has an entry for.
    order_of: OrderOf,
    arrivals: Arrivals,
    removes_on_sample: bool,
    rows_kept_before_anchor: u64,
    quotas: Vec<Quota>,
    quota_of_lane: PerLane<u32>,
    /// The quotas that no open writer has.
    vacant_quotas: BTreeSet<u32>,
}

/// The room of one writer under [`Capacity::StepsPerWriter`]. It outlasts the writer, and a new writer
/// takes the first vacant one.
#[derive(Default)]
struct Quota {
    /// The lanes that have steps in it, oldest first.
    lanes: VecDeque<LaneId>,
    steps: usize,
}

/// What has to go for the capacity to hold.
#[derive(Clone, Copy)]
pub(super) enum Victim {
    OldestStepOf(LaneId),
    OldestItemOf(LaneId),
}

impl Eviction {
    pub(super) fn new(settings: &Settings) -> Self {
        let capacity = settings.choices().capacity;
        Self {
            capacity,
            order_of: match capacity {
                Capacity::Steps(_) | Capacity::Bytes(_) => OrderOf::Steps,
                Capacity::Items(_) => OrderOf::Items,
                Capacity::Unbounded | Capacity::StepsPerWriter(_) => OrderOf::Nothing,
            },
            arrivals: Arrivals::default(),
            removes_on_sample: settings.choices().remove_on_sample,
            rows_kept_before_anchor: settings.rows_kept_before_anchor(),
            quotas: Vec::new(),
            quota_of_lane: PerLane::default(),
            vacant_quotas: BTreeSet::new(),
        }
    }

    pub(super) fn capacity(&self) -> Capacity {
        self.capacity
    }

    pub(super) fn removes_on_sample(&self) -> bool {
        self.removes_on_sample
    }

    /// If steps go as soon as no item needs them, how many rows before an anchor are needed.
    #[inline(always)]
    pub(super) fn rows_needed_before_anchor(&self) -> Option<u64> {
        let follows_items = self.order_of == OrderOf::Items || self.removes_on_sample;
        follows_items.then_some(self.rows_kept_before_anchor)
    }

    /// A bound on what it keeps for each step. A queue's buffer is touched all round, and may be twice
    /// its length.
    pub(super) fn bytes_per_step(&self) -> usize {
        if self.order_of == OrderOf::Nothing { 0 } else { 16 }
    }

    #[inline(always)]
    fn has_quotas(&self) -> bool {
        matches!(self.capacity, Capacity::StepsPerWriter(_))
    }

    /// Gives a lane its `saved_quota`, or else the first vacant one.
    pub(super) fn open_lane(&mut self, lane: LaneId, saved_quota: Option<u32>) {
        let quota = saved_quota.or(self.vacant_quotas.first().copied());
        let quota = quota.unwrap_or(self.quotas.len() as u32);
        while self.quotas.len() <= quota as usize {
            self.vacant_quotas.insert(self.quotas.len() as u32);
            self.quotas.push(Quota::default());
        }
        self.vacant_quotas.remove(&quota);
        self.quota_of_lane.set(lane, quota);
        self.arrivals.open_lane(lane);
        if self.has_quotas() {
            self.quotas[quota as usize].lanes.push_back(lane);
        }
    }

    pub(super) fn close_lane(&mut self, lane: LaneId) {
        self.vacant_quotas.insert(self.quota_of_lane[lane]);
    }

    pub(super) fn forget_lane(&mut self, lane: LaneId) {
        self.quota_mut(lane).lanes.retain(|&other| other != lane);
    }

    pub(super) fn quota_of(&self, lane: LaneId) -> u32 {
        self.quota_of_lane[lane]
    }

    #[inline(always)]
    fn quota_mut(&mut self, lane: LaneId) -> &mut Quota {
        &mut self.quotas[self.quota_of_lane[lane] as usize]
    }

    #[inline(always)]
    pub(super) fn add_step(&mut self, lane: LaneId) {
        if self.order_of == OrderOf::Steps {
            self.arrivals.push(lane);
        } else if self.has_quotas() {
            self.quota_mut(lane).steps += 1;
        }
    }

    #[inline(always)]
    pub(super) fn remove_step(&mut self, lane: LaneId) {
        if self.order_of == OrderOf::Steps {
            self.arrivals.remove(lane);
        } else if self.has_quotas() {
            self.quota_mut(lane).steps -= 1;
        }
    }

    #[inline(always)]
    pub(super) fn add_item(&mut self, lane: LaneId) {
        if self.order_of == OrderOf::Items {
            self.arrivals.push(lane);
        }
    }

    #[inline(always)]
    pub(super) fn remove_item(&mut self, lane: LaneId) {
        if self.order_of == OrderOf::Items {
            self.arrivals.remove(lane);
        }
    }

    /// The oldest of what the capacity counts.
    #[inline(always)]
    pub(super) fn oldest(&self) -> Option<Victim> {
        let lane = self.arrivals.oldest()?;
        Some(match self.order_of {
            OrderOf::Items => Victim::OldestItemOf(lane),
            _ => Victim::OldestStepOf(lane),
        })
    }

    /// What has to go, if anything, now that `lane` has grown and the replay holds these counts.
    #[inline(always)]
    pub(super) fn victim(
        &self,
        lane: LaneId,
        steps: usize,
        live_items: usize,
        consumed_items: usize,
    ) -> Option<Victim> {
        match self.capacity {
            Capacity::Steps(most) if steps > most => self.oldest(),
            // Consumed items keep their steps while an older item of their lane is live, so they too
            // need a bound.
            Capacity::Items(most) if live_items.max(consumed_items) > most => self.oldest(),
            Capacity::StepsPerWriter(most) => {
                let quota = &self.quotas[self.quota_of_lane[lane] as usize];
                (quota.steps > most).then(|| Victim::OldestStepOf(quota.lanes[0]))
            }
            _ => None,
        }
    }

    pub(super) fn order_of(&self) -> OrderOf {
        self.order_of
    }

    pub(super) fn arrivals(&mut self) -> &mut Arrivals {
        &mut self.arrivals
    }
}
