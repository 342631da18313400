//! Keeps derived data apart from that of releases in which its path found less.

use crate::event::{KAFKA_KEY, Path};

/// A suffix for the name under which the data is stored. Earlier releases found neither names with
/// dots nor a record's key, so their data would leave such events out.
pub fn revision(path: &Path) -> &'static str {
    if path.may_find_dotted_names() || path.segments() == [KAFKA_KEY] { "-2" } else { "" }
}
