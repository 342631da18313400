//! What weir learns about a stream by reading it.

mod discovery;

pub use discovery::{Discovery, Verdict};
