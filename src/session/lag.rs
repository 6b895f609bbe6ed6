//! Times how long a stream's text waits for its report, and to settle.

use std::time::Instant;

use crate::stats::Arrivals;
use crate::telemetry;

#[derive(Default)]
pub struct Lag {
    unanswered: Arrivals,
    /// The chunks with unsettled text, and last the answer's end.
    unsettled: Arrivals,
    settled_bytes: usize,
}

impl Lag {
    pub fn chunk_came(&mut self, end: usize) {
        let now = Instant::now();
        self.unanswered.push(end, now);
        self.unsettled.push(end, now);
    }

    pub fn answer_ended(&mut self) {
        self.unsettled.push(usize::MAX, Instant::now());
    }

    pub fn record(&mut self, answered_bytes: usize, settled_bytes: usize) {
        while let Some(came) = self.unanswered.pop_within(answered_bytes) {
            telemetry::record_report_lag(came.elapsed());
        }
        if settled_bytes > self.settled_bytes {
            self.settled_bytes = settled_bytes;
            // A sentence is closed by whatever brought the character after it.
            while self.unsettled.pop_within(settled_bytes).is_some() {}
            self.unsettled
                .oldest()
                .inspect(|closed| telemetry::record_settle_lag(closed.elapsed()));
        }
    }
}
