//! Whose step or item goes next. `evict` carries that out.

use std::collections::{BTreeSet, VecDeque};

use super::arrivals::Arrivals;
use super::timeline::{LaneId, LaneRange, PerLane};
use crate::config::{Capacity, Settings};
use crate::format;

pub(super) struct Eviction {
    capacity: Capacity,
    /// Kept under every capacity, since the replay may be restored or appended under another.
    steps: Arrivals,
    /// Kept only under [`Capacity::Items`].
    items: Option<Arrivals>,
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
    /// Whether a restore closed its writer and no other has taken it, as when a run is resumed with fewer
    /// environments. Its steps then go as the other writers' steps of their age do.
    is_abandoned: bool,
}

/// What has to go for the capacity to hold.
#[derive(Clone, Copy)]
pub(super) enum Victim {
    OldestStepsOf(LaneRange),
    OldestItemOf(LaneId),
}

impl Eviction {
    pub(super) fn new(settings: &Settings) -> Self {
        let capacity = settings.choices().capacity;
        Self {
            capacity,
            steps: Arrivals::default(),
            items: matches!(capacity, Capacity::Items(_)).then(Arrivals::default),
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
        (self.items.is_some() || self.removes_on_sample).then_some(self.rows_kept_before_anchor)
    }

    /// A bound on the order that the capacity goes by: an entry of its own for each step, and as many stale ones.
    ///
    /// What is evicted or refused must not depend on how well an order happens to compress, which a restore changes.
    pub(super) fn bytes_per_step(&self, has_several_writers: bool) -> usize {
        let is_counted = match self.capacity {
            // A budget cannot count on there never being a second writer.
            Capacity::Bytes(_) => true,
            Capacity::Steps(_) | Capacity::Items(_) => has_several_writers,
            Capacity::Unbounded | Capacity::StepsPerWriter(_) => false,
        };
        if is_counted { 2 * size_of::<format::LaneRun>() } else { 0 }
    }

    /// What the order of the steps takes where the capacity does not go by it.
    pub(super) fn spare_order_bytes(&self) -> usize {
        match self.capacity {
            Capacity::Steps(_) | Capacity::Bytes(_) => 0,
            _ => self.steps.memory_bytes(),
        }
    }

    #[inline(always)]
    pub(super) fn has_quotas(&self) -> bool {
        matches!(self.capacity, Capacity::StepsPerWriter(_))
    }

    /// Gives a new lane the first vacant quota.
    pub(super) fn open_lane(&mut self, lane: LaneId) {
        let quota = self.vacant_quotas.first().copied().unwrap_or(self.quotas.len() as u32);
        self.give_quota(lane, quota).is_abandoned = false;
    }

    fn give_quota(&mut self, lane: LaneId, quota: u32) -> &mut Quota {
        while self.quotas.len() <= quota as usize {
            self.vacant_quotas.insert(self.quotas.len() as u32);
            self.quotas.push(Quota::default());
        }
        self.vacant_quotas.remove(&quota);
        self.quota_of_lane.set(lane, quota);
        self.steps.open_lane(lane);
        self.items.iter_mut().for_each(|items| items.open_lane(lane));
        if self.has_quotas() {
            self.quota_mut(lane).lanes.push_back(lane);
        }
        self.quota_mut(lane)
    }

    pub(super) fn close_lane(&mut self, lane: LaneId) {
        self.vacant_quotas.insert(self.quota_of_lane[lane]);
    }

    pub(super) fn abandon_quota_of(&mut self, lane: LaneId) {
        self.quota_mut(lane).is_abandoned = true;
    }

    pub(super) fn forget_lane(&mut self, lane: LaneId) {
        self.quota_mut(lane).lanes.retain(|&other| other != lane);
    }

    pub(super) fn quota_of(&self, lane: LaneId) -> u32 {
        self.quota_of_lane[lane]
    }

    #[inline(always)]
    fn quota(&self, lane: LaneId) -> &Quota {
        &self.quotas[self.quota_of_lane[lane] as usize]
    }

    #[inline(always)]
    fn quota_mut(&mut self, lane: LaneId) -> &mut Quota {
        &mut self.quotas[self.quota_of_lane[lane] as usize]
    }

    #[inline(always)]
    pub(super) fn add_steps(&mut self, lanes: LaneRange) {
        self.steps.push(lanes);
        if self.has_quotas() {
            lanes.iter().for_each(|lane| self.quota_mut(lane).steps += 1);
        }
    }

    #[inline(always)]
    pub(super) fn remove_steps(&mut self, lanes: LaneRange) {
        self.steps.remove(lanes);
        if self.has_quotas() {
            lanes.iter().for_each(|lane| self.quota_mut(lane).steps -= 1);
        }
    }

    #[inline(always)]
    pub(super) fn add_items(&mut self, lanes: LaneRange) {
        if let Some(items) = &mut self.items {
            items.push(lanes);
        }
    }

    #[inline(always)]
    pub(super) fn remove_item(&mut self, lane: LaneId) {
        if let Some(items) = &mut self.items {
            items.remove(LaneRange::one(lane));
        }
    }

    pub(super) fn oldest_step(&self) -> Option<LaneId> {
        self.steps.oldest(1).map(LaneRange::first)
    }

    /// The lane of the oldest step, if that is in an abandoned quota.
    #[inline(always)]
    pub(super) fn oldest_if_abandoned(&self) -> Option<LaneId> {
        let oldest = self.has_quotas().then(|| self.oldest_step())??;
        self.quota(oldest).is_abandoned.then_some(oldest)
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
            Capacity::Steps(most) if steps > most => {
                self.steps.oldest(steps - most).map(Victim::OldestStepsOf)
            }
            // Consumed items keep their steps while an older item of their lane is live, so they too
            // need a bound.
            Capacity::Items(most) if live_items.max(consumed_items) > most => {
                Some(Victim::OldestItemOf(self.items.as_ref()?.oldest(1)?.first()))
            }
            Capacity::StepsPerWriter(most) => {
                let quota = self.quota(lane);
                (quota.steps > most).then(|| Victim::OldestStepsOf(LaneRange::one(quota.lanes[0])))
            }
            _ => None,
        }
    }

    pub(super) fn step_order(&self) -> &Arrivals {
        &self.steps
    }

    /// The order of the steps, and that of the items if it is kept.
    pub(super) fn orders_mut(&mut self) -> (&mut Arrivals, Option<&mut Arrivals>) {
        (&mut self.steps, self.items.as_mut())
    }

    pub(super) fn save_lane(&self, lane: LaneId, saved: &mut format::Lane) {
        saved.quota = self.quota_of(lane).into();
        saved.set(format::Lane::QUOTA_IS_ABANDONED, self.quota(lane).is_abandoned);
        saved.stale_steps = self.steps.stale_in(lane);
        saved.stale_items = self.items.as_ref().map_or(0, |items| items.stale_in(lane));
    }

    /// Takes up a lane that has `steps`. A quota's open lane is its newest, and so comes last.
    pub(super) fn restore_lane(&mut self, lane: LaneId, saved: &format::Lane, steps: usize) {
        let quota = self.give_quota(lane, saved.quota as u32);
        quota.steps += steps;
        quota.is_abandoned = saved.has(format::Lane::QUOTA_IS_ABANDONED);
        if !saved.has(format::Lane::OPEN) {
            self.close_lane(lane);
        }
    }
}
