//! Limits the duty cycle of a recurring task.

use std::time::Duration;

use tokio::time::Instant;

/// The duration charged for a run is at most this multiple of the previous run's duration.
const MAX_DURATION_GROWTH: u32 = 4;

pub struct Throttle {
    /// The task may use `1 / duty_cycle_divisor` of the elapsed time.
    duty_cycle_divisor: u32,
    /// Idle time that can accumulate, so that several runs start without delay after an idle period.
    burst: Duration,
    min_interval: Duration,
    max_interval: Duration,
    last_duration: Duration,
    next_run: Instant,
    /// When a run was first requested, or `None` if no run is requested.
    requested_at: Option<Instant>,
}

impl Throttle {
    pub fn new(duty_cycle_divisor: u32, burst: Duration, min_interval: Duration, max_interval: Duration) -> Self {
        let now = Instant::now();
        let next_run = now.checked_sub(burst).unwrap_or(now);
        Self {
            duty_cycle_divisor,
            burst,
            min_interval,
            max_interval,
            last_duration: Duration::ZERO,
            next_run,
            requested_at: None,
        }
    }

    /// A throttle that delays a run by at most 250 ms.
    pub fn for_urgent_task() -> Self {
        Self::new(10, Duration::from_millis(250), Duration::ZERO, Duration::from_millis(250))
    }

    pub fn for_background_task(min_interval: Duration, max_interval: Duration) -> Self {
        Self::new(50, Duration::ZERO, min_interval, max_interval)
    }

    /// A throttle for redrawing a view, which leaves it unchanged for 0.5 s to 60 s.
    pub fn for_display(duty_cycle_divisor: u32) -> Self {
        Self::new(duty_cycle_divisor, Duration::ZERO, Duration::from_millis(500), Duration::from_secs(60))
    }

    pub fn request(&mut self) {
        self.requested_at.get_or_insert_with(Instant::now);
    }

    /// Returns the earliest start of the next run, or `None` if no run is requested.
    pub fn get_due_time(&self) -> Option<Instant> {
        self.requested_at.map(|_| self.next_run)
    }

    pub fn is_due(&self) -> bool {
        self.get_due_time().is_some_and(|due_at| due_at <= Instant::now())
    }

    pub fn delay(&mut self, duration: Duration) {
        self.next_run = self.next_run.max(Instant::now() + duration);
    }

    /// Records a run that has just finished, and returns the earliest start of the next one.
    pub fn record_run(&mut self, started_at: Instant) -> Instant {
        let now = Instant::now();
        let earliest = started_at.checked_sub(self.burst).unwrap_or(started_at);
        // A single slow run usually means CPU contention, so the charged duration is capped.
        let duration =
            (now - started_at).min(std::mem::replace(&mut self.last_duration, now - started_at) * MAX_DURATION_GROWTH);
        self.next_run = (self.next_run.max(earliest) + duration * self.duty_cycle_divisor).min(now + self.max_interval);
        if !self.min_interval.is_zero() {
            self.delay(self.min_interval);
        }
        self.requested_at = None;
        self.next_run
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interval_grows_only_after_consecutive_slow_runs() {
        let mut throttle = Throttle::new(50, Duration::ZERO, Duration::ZERO, Duration::from_secs(1000));
        let mut measure_interval = |seconds| {
            throttle.next_run = Instant::now() - Duration::from_secs(seconds);
            throttle.record_run(throttle.next_run);
            throttle.next_run.saturating_duration_since(Instant::now()).as_secs()
        };
        assert_eq!([0, 10, 10].map(|seconds| measure_interval(seconds) > 400), [false, false, true]);
    }
}
