//! What became of the responses that gateways showed us.

use metrics::counter;

use super::catalog::{GATEWAY_RESPONSES, GATEWAY_TOOL_CALLS, GATEWAY_UNCHECKED};
use crate::settings::Policy;

macro_rules! labels {
    ($($(#[$doc:meta])* $kind:ident { $($name:ident = $label:literal,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $($name,)+
        }

        impl $kind {
            const ALL: &[Self] = &[$(Self::$name),+];

            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)+
                }
            }
        }
    )+};
}

labels! {
    Via {
        ExtProc = "ext_proc",
        LiteLlm = "litellm",
        Proxy = "proxy",
    }
    Fate {
        Blocked = "blocked",
        Unchecked = "unchecked",
        Cancelled = "cancelled",
        Flagged = "flagged",
        Clean = "clean",
        NoText = "no_text",
    }
    /// Why some or all of a response was not checked.
    Gap {
        NotSampled = "not_sampled",
        Config = "config",
        Request = "request",
        Background = "background",
        Upstream = "upstream",
        Compressed = "compressed",
        Format = "format",
        TooLong = "too_long",
        Overload = "overload",
        Deadline = "deadline",
        Coverage = "coverage",
        Error = "error",
    }
}

pub fn count_response(via: Via, policy: Policy, fate: Fate, gap: Option<Gap>) {
    responses(via, policy, fate).increment(1);
    gap.inspect(|&gap| unchecked(via, gap).increment(1));
}

pub fn count_tool_call(is_flagged: bool) {
    tool_calls(is_flagged).increment(1);
}

pub(super) fn start_at_zero() {
    let _ = [true, false].map(tool_calls);
    for &via in Via::ALL {
        Gap::ALL.iter().for_each(|&gap| drop(unchecked(via, gap)));
        for policy in Policy::ALL {
            Fate::ALL.iter().for_each(|&fate| drop(responses(via, policy, fate)));
        }
    }
}

fn responses(via: Via, policy: Policy, fate: Fate) -> metrics::Counter {
    counter!(GATEWAY_RESPONSES, "via" => via.label(), "policy" => policy.name(), "result" => fate.label())
}

fn tool_calls(is_flagged: bool) -> metrics::Counter {
    let fate = if is_flagged { Fate::Flagged } else { Fate::Clean };
    counter!(GATEWAY_TOOL_CALLS, "result" => fate.label())
}

fn unchecked(via: Via, gap: Gap) -> metrics::Counter {
    counter!(GATEWAY_UNCHECKED, "via" => via.label(), "reason" => gap.label())
}
