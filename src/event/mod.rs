//! Scan, filter, project and tag: bytes in, bytes out, with no I/O and no JSON tree.

mod filter;
mod path;
mod project;
mod scalar;
mod scan;
mod split;
mod string;
mod tagged;
pub mod time;
mod walk;

pub use filter::{Condition, Filter, FilterError, Op};
pub use path::{Path, PathError};
pub use project::Projection;
pub use scan::{Fault, ScanError};
pub use split::{SplitError, Splitter};
pub use tagged::{Event, Tags};
