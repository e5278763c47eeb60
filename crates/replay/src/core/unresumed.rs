//! Writers that were open in a saved replay, and that nobody goes on with.
//!
//! Closing one cuts its episode off, which shows in batches. A restore does that at once. A load leaves it
//! until the replay gets a writer, so that a copy gives the batches of its original.

use super::{Core, State};
use crate::index::LaneId;

impl State {
    pub(super) fn close_unresumed_lane(&mut self, lane: LaneId) {
        match &mut self.unresumed_lanes {
            Some(lanes) => lanes.push(lane),
            None => self.index.close_lane(lane),
        }
    }
}

impl Core {
    /// Has the restore that follows leave its lanes open until [`Self::close_unresumed_lanes`].
    pub(crate) fn keep_unresumed_lanes(&self) {
        self.lock().unresumed_lanes = Some(Vec::new());
    }

    pub(super) fn close_unresumed_lanes(&self) {
        let mut state = self.lock();
        let Some(lanes) = state.unresumed_lanes.take() else { return };
        lanes.into_iter().for_each(|lane| state.index.close_lane(lane));
        drop(state);
        self.state.wake_all();
    }
}
