//! The words for how a call ended, which metrics and the verdict record share.

pub const COMPLETED: &str = "completed";

macro_rules! failures {
    ($($outcome:literal: $($name:ident = $reason:literal),+;)+) => {
        /// Why a call did not complete.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Failure {
            $($($name),+),+
        }

        impl Failure {
            pub const ALL: &[Self] = &[$($(Self::$name),+),+];

            /// The outcome and the reason.
            pub fn labels(self) -> (&'static str, &'static str) {
                match self {
                    $($(Self::$name => ($outcome, $reason)),+),+
                }
            }
        }
    };
}

failures! {
    "cancelled": Client = "client", Deadline = "deadline", Idle = "idle", Age = "age";
    "invalid": Malformed = "malformed", UnknownModel = "unknown_model", TooLong = "too_long";
    "refused": Loading = "loading", Draining = "draining", Streams = "streams", Cache = "cache",
        Backlog = "backlog";
    "failed": Forward = "forward", NotANumber = "nan", Stopped = "stopped", Shutdown = "shutdown",
        Internal = "internal";
}
