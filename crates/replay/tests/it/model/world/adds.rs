//! Every way for steps to go in.

use stepwell_replay::{Autoreset, Capacity, Error, StepId, VectorStep, VectorWriter};

use super::{NAMES, World};
use crate::Outcome;
use crate::model::cases::{Flag, MOST_ENVIRONMENTS, Next, Op, Settings, Shape, WRITERS};
use crate::model::rows::{self, Row};

impl World {
    /// A new step, which goes on from `before` if that is given.
    fn row(&mut self, flag: Flag, before: Option<&Row>) -> Row {
        let before = before.filter(|before| !before.ends() && flag != Flag::First);
        let obs = before.map_or_else(|| self.number(), |before| before.next[0]);
        let next = self.number();
        Row {
            obs: vec![obs],
            next: vec![next],
            reward: (next % 5) as f32,
            state: next,
            is_first: flag == Flag::First,
            is_last: flag == Flag::Last,
            terminated: flag == Flag::Terminated,
            truncated: flag == Flag::Truncated,
            id: [0; 2],
        }
    }

    fn newest(&self, lane: usize) -> Option<Row> {
        let lane = &self.naive.lanes[lane];
        lane.steps.last().filter(|_| lane.in_episode).map(|step| step.row.clone())
    }

    pub(super) fn add(
        &mut self,
        at: usize,
        flags: &[Flag],
        at_once: bool,
        with_priority: bool,
    ) -> Outcome {
        let (mut writer, lane) = match self.writers[at].take() {
            Some(open) => open,
            None => (self.replay.named_writer(NAMES[at])?, self.naive.open()),
        };
        let (newest, mut rows) = (self.newest(lane), Vec::new());
        assert_eq!(writer.in_episode(), newest.is_some());
        for &flag in flags {
            rows.push(self.row(flag, rows.last().or(newest.as_ref())));
        }
        let priorities: Vec<f64> = rows.iter().map(|row| f64::from(row.state % 4)).collect();
        let leading = at_once.then_some(rows.len());
        let steps = rows::batch(&self.naive.settings, &rows, leading.as_slice(), None);
        match (at_once, with_priority) {
            (false, false) => writer.add(&steps),
            (false, true) => writer.add_with_priority(&steps, priorities[0]),
            (true, false) => writer.add_many(&steps),
            (true, true) => writer.add_many_with_priorities(&steps, &priorities),
        }?;
        self.writers[at] = Some((writer, lane));
        self.follow_budget()?;
        for (row, priority) in rows.into_iter().zip(priorities) {
            self.naive.add(lane, row, with_priority.then_some(priority));
        }
        Ok(())
    }

    pub(super) fn add_vector(
        &mut self,
        time_steps: &[[Option<Flag>; MOST_ENVIRONMENTS]],
        at_once: bool,
        jump: bool,
    ) -> Outcome {
        let (settings, count) = (self.naive.settings, self.naive.settings.environments);
        let (mut writer, first) = match self.vector.take() {
            Some(open) => open,
            None => {
                (self.vector_writer()?, Vec::from_iter((0..count).map(|_| self.naive.open()))[0])
            }
        };
        let mut newest = Vec::from_iter((first..first + count).map(|lane| self.newest(lane)));
        let (mut resetting, mut rows, mut are_stored, mut continues) =
            (self.resetting, vec![], vec![], false);
        let flags = || time_steps.iter().flat_map(|flags| flags[..count].iter().enumerate());
        for (at, &flag) in flags() {
            let row = self
                .row(flag.filter(|_| !resetting[at]).unwrap_or(Flag::Plain), newest[at].as_ref());
            let is_stored = flag.is_some() && !std::mem::take(&mut resetting[at]);
            continues = is_stored && newest[at].is_some() && !row.is_first;
            if is_stored {
                resetting[at] = row.ends() && settings.autoreset == Autoreset::NextStep;
                newest[at] = Some(row.clone()).filter(|row| !row.ends());
            }
            rows.push(row);
            are_stored.push(is_stored);
        }
        let (mut given, jump) = (rows.clone(), jump && continues && settings.next == Next::Shared);
        given[rows.len() - 1].obs[0] += u32::from(jump);

        let leading = &[time_steps.len(), count][usize::from(!at_once)..];
        let same_step = settings.autoreset == Autoreset::SameStep && settings.next != Next::Absent;
        let finals = rows::batch(&settings, &rows, leading, None).child("next");
        for row in given.iter_mut().filter(|row| same_step && row.ends()) {
            row.next[0] = self.number();
        }
        let steps = rows::batch(&settings, &given, leading, None);
        let mask = Vec::from_iter(flags().map(|(_, flag)| flag.is_some()));
        let priorities = Vec::from_iter(rows.iter().map(|row| f64::from(row.state % 4)));
        let step = VectorStep::new(&steps).mask(&mask).priorities(&priorities);
        let step = match &finals {
            Ok(finals) if same_step => step.final_observations(finals),
            _ => step,
        };
        let result = if at_once { writer.add_many(step) } else { writer.add(step) };
        self.vector = Some((writer, first));
        self.follow_budget()?;
        match result {
            Err(Error::Discontinuous { .. }) if jump => return Ok(()),
            result => result?,
        }
        assert!(!jump, "a jump was taken");
        self.resetting = resetting;
        for (place, row) in rows.into_iter().enumerate().filter(|(place, _)| are_stored[*place]) {
            self.naive.add(first + place % count, row, Some(priorities[place]));
        }
        Ok(())
    }

    pub(super) fn vector_writer(&self) -> Outcome<VectorWriter> {
        let autoreset = self.naive.settings.autoreset;
        Ok(self.replay.named_vector_writer(
            NAMES[WRITERS],
            self.naive.settings.environments,
            autoreset,
        )?)
    }

    pub(super) fn has_byte_capacity(&self) -> bool {
        matches!(self.naive.settings.shape.capacity, Capacity::Bytes(_))
    }

    /// Evicts from the model what a capacity in bytes has just evicted from the replay.
    fn follow_budget(&mut self) -> Outcome {
        if self.has_byte_capacity() && self.replay.spec().is_some() {
            let steps = self.replay.positions().keys(["step_id"]).all()?;
            let ids = StepId::from_tensor(steps.get("step_id")?)?;
            for at in 0..self.naive.lanes.len() {
                let oldest = ids.iter().find(|id| id.writer() == at as u64);
                let oldest = oldest.map_or(usize::MAX, |id| id.index() as usize);
                let head = self.naive.lanes[at].steps.partition_point(|step| step.index < oldest);
                assert!(head >= self.naive.lanes[at].head, "an evicted step came back");
                self.naive.evict_before((at, head));
            }
        }
        Ok(())
    }

    /// Drops a writer, and returns its lanes.
    pub(super) fn close(&mut self, writer: usize) -> Vec<usize> {
        if writer < WRITERS {
            return self.writers[writer].take().into_iter().map(|(_, lane)| lane).collect();
        }
        self.resetting = Default::default();
        let environments = self.naive.settings.environments;
        self.vector.take().into_iter().flat_map(|(_, first)| first..first + environments).collect()
    }

    /// The model gets the other's steps in the order of their age, through writers that come and go as its did.
    pub(super) fn append(&mut self, shape: Shape, ops: &[Op]) -> Outcome {
        if self.has_byte_capacity() {
            return Ok(());
        }
        let mut other = Self::new(Settings { shape, ..self.naive.settings }, self.serial)?;
        ops.iter().try_for_each(|op| other.apply(op))?;
        self.serial = other.serial;
        self.replay.append(&other.replay)?;

        let (source, reported) = (&other.naive, self.naive.finished.len());
        let mut unopened =
            (0..source.lanes.len()).filter(|&at| !source.lanes[at].held().is_empty()).peekable();
        // A lane of the source, and the one here.
        let mut open: Vec<(usize, usize)> = Vec::new();
        for (at, place) in source.held_by_age() {
            while let Some(next) = unopened.next_if(|&next| next <= at) {
                let has_its_seat = |(earlier, _): &mut (usize, usize)| {
                    source.lanes[*earlier].seat == source.lanes[next].seat
                };
                open.extract_if(.., has_its_seat).for_each(|(_, lane)| self.naive.close(lane));
                open.push((next, self.naive.open()));
            }
            let &(_, lane) = open.iter().find(|(own, _)| *own == at).expect("it is open");
            self.naive.add(lane, source.row((at, place), None), None);
            if place + 1 == source.lanes[at].steps.len() {
                self.naive.cut(lane, false);
            }
        }
        open.into_iter().for_each(|(_, lane)| self.naive.close(lane));
        self.naive.finished.truncate(reported);
        Ok(())
    }
}
