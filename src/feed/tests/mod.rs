//! Subscriptions on the scripted log.

mod client;
mod faults;
mod simulation;
