//! Times how long a stream's text waits for its report, and to settle.

use std::collections::VecDeque;
use std::time::Instant;

use crate::telemetry;

#[derive(Default)]
pub struct Lag {
    /// When each unanswered chunk came, by the byte at which it ends.
    unanswered: VecDeque<(usize, Instant)>,
    /// The same for each chunk with unsettled text, and last for the answer's end.
    unsettled: VecDeque<(usize, Instant)>,
    settled_bytes: usize,
}

impl Lag {
    pub fn chunk_came(&mut self, end: usize) {
        for queue in [&mut self.unanswered, &mut self.unsettled] {
            // Empty chunks share an entry, so that the answer's limit bounds the queue.
            if queue.back().is_none_or(|&(last, _)| last < end) {
                queue.push_back((end, Instant::now()));
            }
        }
    }

    pub fn answer_ended(&mut self) {
        self.unsettled.push_back((usize::MAX, Instant::now()));
    }

    pub fn record(&mut self, answered_bytes: usize, settled_bytes: usize) {
        while let Some((_, came)) = self.unanswered.pop_front_if(|(end, _)| *end <= answered_bytes)
        {
            telemetry::record_report_lag(came.elapsed());
        }
        if settled_bytes > self.settled_bytes {
            self.settled_bytes = settled_bytes;
            // Whatever brought the next character is what closed the sentence.
            while self.unsettled.pop_front_if(|(end, _)| *end <= settled_bytes).is_some() {}
            if let Some((_, closed)) = self.unsettled.front() {
                telemetry::record_settle_lag(closed.elapsed());
            }
        }
    }
}
