//! Tests on the scripted log, and what other modules' tests on it share.

pub mod clock;
pub mod replica;
mod sidecar;
