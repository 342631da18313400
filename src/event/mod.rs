//! Scans, filters, projects and tags JSON events, and infers their types. Works on bytes, with no
//! I/O and no JSON tree.

pub mod decimal;
mod envelope;
mod escape;
mod filter;
mod leaves;
mod line;
mod number;
mod path;
mod project;
mod record_filter;
pub mod request_json;
mod scalar;
mod scan;
pub mod schema;
mod split;
mod state_key;
mod string;
mod tagged;
pub mod time;
pub mod walk;

pub use envelope::{Envelope, Headers, KAFKA_HEADERS, KAFKA_KEY, text_or_hex};
pub use escape::write_quoted;
pub use filter::{Clause, Condition, DecodedPaths, Filter, FilterError, Op, Term};
pub use leaves::{Leaf, Leaves};
pub use line::Line;
pub use number::Number;
pub use path::{Path, PathError};
pub use project::Projection;
pub use record_filter::RecordFilter;
pub use scalar::Scalar;
pub use scan::{Member, ScanError, ScanErrorKind, compact, escape_line_separators};
pub use split::{SplitError, Splitter};
pub use state_key::{Change, STATE_SETTINGS, StateKey, Version};
pub use tagged::{Event, Tags};
