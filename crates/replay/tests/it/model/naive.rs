//! A replay that keeps every step for ever, and finds everything by searching.

use std::ops::Range;

use stepwell_replay::{Capacity, Stats};

use super::cases::{Bounds, Kind, Next, Settings};
use super::rows::Row;

/// A writer, and a place among its steps.
pub(super) type At = (usize, usize);

const ENDLESS: usize = 1 << 40;

/// Every kind of item is a window from an anchor, perhaps with a prefix before that.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Grid {
    pub(super) length: usize,
    stride: usize,
    pub(super) prefix: usize,
    pub(super) bounds: Bounds,
}

impl From<Kind> for Grid {
    fn from(kind: Kind) -> Self {
        let (length, stride, prefix, bounds) = match kind {
            Kind::Transitions { .. } => (1, 1, 0, Bounds::Within),
            Kind::Online { length } => (length, 1, 0, Bounds::Across),
            Kind::Episodes => (ENDLESS, ENDLESS, 0, Bounds::Padded),
            Kind::Windows { length, stride, burn_in, bounds: Bounds::Padded, .. } => {
                (length, stride, burn_in, Bounds::Padded)
            }
            Kind::Windows { length, stride, burn_in, bounds, .. } => {
                (burn_in + length, stride, 0, bounds)
            }
        };
        Self { length, stride, prefix, bounds }
    }
}

pub(super) struct Step {
    pub(super) row: Row,
    /// Its place as step ids count, which includes each shared first observation.
    pub(super) index: usize,
    /// The place of its episode's first step.
    pub(super) episode: usize,
    /// Whether its episode ended here although no flag says so.
    pub(super) cut: bool,
    pub(super) priority: f64,
    age: usize,
}

#[derive(Default)]
pub(super) struct Lane {
    pub(super) steps: Vec<Step>,
    /// The steps before this are evicted.
    pub(super) head: usize,
    pub(super) open: bool,
    pub(super) in_episode: bool,
    pub(super) seat: usize,
    /// Strides count from here, or from a later start of an episode.
    origin: usize,
    /// The end of the newest window.
    covered: usize,
    online_windows: usize,
}

pub(super) struct Item {
    pub(super) at: At,
    pub(super) priority: Option<f64>,
    /// False once it was removed on sampling, while an older one of its writer is held.
    pub(super) live: bool,
    age: usize,
}

pub(super) struct Naive {
    pub(super) settings: Settings,
    pub(super) lanes: Vec<Lane>,
    pub(super) items: Vec<Item>,
    pub(super) online: Vec<At>,
    /// The writer, length and return of each.
    pub(super) finished: Vec<(u64, u64, f64)>,
    pub(super) stats: Stats,
    /// The seats whose writers a restore has closed, and that no one has taken since.
    abandoned_seats: Vec<usize>,
    clock: usize,
}

impl Lane {
    pub(super) fn held(&self) -> Range<usize> {
        self.head..self.steps.len()
    }

    /// The held steps of the episode that `place` is in.
    pub(super) fn episode(&self, place: usize) -> Range<usize> {
        let start = self.steps[place].episode;
        start.max(self.head)..self.steps.partition_point(|step| step.episode <= start)
    }
}

impl Naive {
    pub(super) fn new(settings: Settings) -> Self {
        let (lanes, items, online, finished, stats, abandoned_seats, clock) = Default::default();
        Self { settings, lanes, items, online, finished, stats, abandoned_seats, clock }
    }

    pub(super) fn grid(&self) -> Grid {
        self.settings.shape.kind.into()
    }

    pub(super) fn step(&self, (lane, place): At) -> &Step {
        &self.lanes[lane].steps[place]
    }

    /// The steps held, by position.
    pub(super) fn held(&self) -> Vec<At> {
        let lanes = self.lanes.iter().enumerate();
        lanes.flat_map(|(at, lane)| lane.held().map(move |place| (at, place))).collect()
    }

    pub(super) fn held_by_age(&self) -> Vec<At> {
        let mut held = self.held();
        held.sort_by_key(|&at| self.step(at).age);
        held
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.live)
    }

    /// The real steps of the item anchored at `at`.
    pub(super) fn extent(&self, (lane, anchor): At) -> Range<usize> {
        let (grid, episode) = (self.grid(), self.lanes[lane].episode(anchor));
        if grid.bounds != Bounds::Padded {
            return anchor..anchor + grid.length;
        }
        anchor.saturating_sub(grid.prefix).max(episode.start)..episode.end.min(anchor + grid.length)
    }

    pub(super) fn open(&mut self) -> usize {
        let is_free = |seat: &usize| self.lanes.iter().all(|lane| !lane.open || lane.seat != *seat);
        let seat = (0..).find(is_free).unwrap();
        self.abandoned_seats.retain(|&abandoned| abandoned != seat);
        self.lanes.push(Lane { open: true, seat, ..Lane::default() });
        self.lanes.len() - 1
    }

    pub(super) fn close(&mut self, lane: usize) {
        self.cut(lane, false);
        self.lanes[lane].open = false;
        self.trim(lane);
    }

    pub(super) fn add(&mut self, at: usize, row: Row, priority: Option<f64>) {
        if row.is_first {
            self.cut(at, true);
        }
        let (age, ends, lane) = (self.tick(), row.ends(), &mut self.lanes[at]);
        let (place, last) = (lane.steps.len(), lane.steps.last());
        let lead = self.settings.next == Next::Shared && !lane.in_episode;
        let index = last.map_or(0, |last| last.index + 1) + usize::from(lead);
        let episode = last.filter(|_| lane.in_episode).map_or(place, |last| last.episode);
        let step = Step { row, index, episode, cut: false, priority: priority.unwrap_or(1.0), age };
        lane.steps.push(step);
        lane.in_episode = true;
        self.stats.inserts += 1;
        self.complete_window((at, place), priority);
        if ends {
            self.end_episode(at, priority, true);
        }
        self.enforce_capacity(at);
    }

    pub(super) fn cut(&mut self, lane: usize, report: bool) {
        if self.lanes[lane].in_episode {
            self.lanes[lane].steps.last_mut().unwrap().cut = true;
            self.end_episode(lane, None, report);
            self.enforce_capacity(lane);
        }
    }

    fn end_episode(&mut self, at: usize, priority: Option<f64>, report: bool) {
        self.pad_tail((at, self.lanes[at].steps.len() - 1), priority);
        let lane = &mut self.lanes[at];
        lane.in_episode = false;
        let steps = &lane.steps[lane.steps.last().unwrap().episode..];
        let reward = steps.iter().map(|step| f64::from(step.row.reward)).sum();
        self.finished.extend(report.then_some((at as u64, steps.len() as u64, reward)));
        self.trim(at);
    }

    /// The held steps up to `newest` at which a window may start.
    fn anchors(&self, (lane, newest): At) -> impl Iterator<Item = usize> + use<> {
        let (grid, lane) = (self.grid(), &self.lanes[lane]);
        let episode = if grid.bounds == Bounds::Across { 0 } else { lane.steps[newest].episode };
        let head = lane.head;
        (lane.origin.max(episode)..=newest).step_by(grid.stride).filter(move |&place| place >= head)
    }

    fn unfinished_window(&self, newest: At) -> Option<usize> {
        self.anchors(newest).find(|anchor| anchor + self.grid().length > newest.1 + 1)
    }

    fn complete_window(&mut self, newest: At, priority: Option<f64>) {
        let ((lane, place), length) = (newest, self.grid().length);
        if let Some(anchor) = self.anchors(newest).find(|anchor| anchor + length == place + 1) {
            self.lanes[lane].covered = place + 1;
            self.insert((lane, anchor), priority);
        }
    }

    fn pad_tail(&mut self, last: At, priority: Option<f64>) {
        if self.grid().bounds == Bounds::Padded
            && self.lanes[last.0].covered <= last.1
            && let Some(anchor) = self.unfinished_window(last)
        {
            self.insert((last.0, anchor), priority);
        }
    }

    fn insert(&mut self, at: At, priority: Option<f64>) {
        let age = self.tick();
        self.items.push(Item { at, priority, live: true, age });
        self.stats.item_inserts += 1;
        if let Kind::Online { length } = self.settings.shape.kind {
            let windows = &mut self.lanes[at.0].online_windows;
            self.online.extend((*windows % length == 1 % length).then_some(at));
            *windows += 1;
        }
    }

    fn tick(&mut self) -> usize {
        self.clock += 1;
        self.clock
    }

    pub(super) fn evict_before(&mut self, (lane, head): At) {
        self.lanes[lane].head = head;
        self.items.retain(|item| item.at.0 != lane || item.at.1 >= head);
    }

    fn enforce_capacity(&mut self, lane: usize) {
        loop {
            let mut held = self.held();
            let (most, live) = (self.settings.shape.capacity, self.live().count());
            match most {
                Capacity::Steps(most) if held.len() > most => {
                    held.sort_by_key(|&at| self.step(at).age);
                }
                Capacity::StepsPerWriter(most) => {
                    held.retain(|at| self.lanes[at.0].seat == self.lanes[lane].seat);
                    if held.len() <= most {
                        return;
                    }
                }
                Capacity::Items(most) if live > most || self.items.len() - live > most => {
                    let oldest = (0..self.items.len()).min_by_key(|&item| self.items[item].age);
                    let (lane, _) = self.items.remove(oldest.unwrap()).at;
                    self.trim(lane);
                    continue;
                }
                _ => return,
            }
            self.evict_before((held[0].0, held[0].1 + 1));
            if let (Capacity::StepsPerWriter(_), Some(&(lane, place))) =
                (most, self.held_by_age().first())
                && self.abandoned_seats.contains(&self.lanes[lane].seat)
            {
                self.evict_before((lane, place + 1));
            }
        }
    }

    /// Where items decide what is held, evicts the steps that none needs or will need.
    pub(super) fn trim(&mut self, at: usize) {
        let by_items = matches!(self.settings.shape.capacity, Capacity::Items(_));
        if self.lanes[at].steps.is_empty() || !(by_items || self.settings.remove_on_sample) {
            return;
        }
        let oldest = self.live().filter(|item| item.at.0 == at).map(|item| item.at.1).min();
        self.items.retain(|item| item.at.0 != at || oldest.is_some_and(|old| item.at.1 >= old));
        let (grid, lane) = (self.grid(), &self.lanes[at]);
        let newest = lane.steps.len() - 1;
        let goes_on = lane.open && (lane.in_episode || grid.bounds == Bounds::Across);
        let needed = oldest.or(self.unfinished_window((at, newest)).filter(|_| goes_on));
        let lookback = grid.prefix + self.settings.stack.unwrap_or(1) - 1;
        let kept_from = match needed {
            Some(place) => lane.steps[place].index.saturating_sub(lookback),
            None if lane.open => (lane.steps[newest].index + 1).saturating_sub(lookback),
            None => usize::MAX,
        };
        let head = lane.steps.partition_point(|step| step.index < kept_from).max(lane.head);
        self.evict_before((at, head));
    }

    /// Takes new settings. Steps keep their ages, and an item that had none that counted gets its last step's.
    pub(super) fn restore(&mut self, settings: Settings, closed: &[usize]) {
        if !matches!(self.settings.shape.capacity, Capacity::Items(_)) {
            for item in 0..self.items.len() {
                let at = self.items[item].at;
                self.items[item].age = self.step((at.0, self.extent(at).end - 1)).age;
            }
        }
        let grid = self.grid();
        self.settings = settings;
        if grid != self.grid() {
            self.cut_anew();
        }
        if grid != self.grid() || !matches!(settings.shape.kind, Kind::Online { .. }) {
            self.online.clear();
        }
        closed.iter().for_each(|&lane| self.close(lane));
        let is_known = |&lane: &usize| self.lanes[lane].open || !self.lanes[lane].held().is_empty();
        for lane in Vec::from_iter((0..self.lanes.len()).filter(is_known)) {
            self.enforce_capacity(lane);
        }
        for lane in 0..self.lanes.len() {
            if matches!(settings.shape.capacity, Capacity::Items(_)) && !self.lanes[lane].open {
                self.trim(lane);
            }
        }
        self.abandoned_seats.extend(closed.iter().map(|&lane| self.lanes[lane].seat));
    }

    fn cut_anew(&mut self) {
        let stats = self.stats;
        let windows: Vec<usize> = self.lanes.iter().map(|lane| lane.online_windows).collect();
        self.items.clear();
        self.lanes.iter_mut().for_each(|lane| (lane.origin, lane.covered) = (lane.head, 0));
        for (at, place) in self.held_by_age() {
            self.complete_window((at, place), None);
            let lane = &self.lanes[at];
            let end = lane.episode(place).end;
            if place + 1 == end && !(end == lane.steps.len() && lane.in_episode) {
                self.pad_tail((at, place), None);
            }
        }
        self.stats = stats;
        self.lanes.iter_mut().zip(windows).for_each(|(lane, count)| lane.online_windows = count);
    }
}
