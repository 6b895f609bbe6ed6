//! Why a span is flagged.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SpanKind {
    /// The evidence says otherwise.
    Contradicted,
    /// The evidence does not say.
    Unsupported,
}
