//! Tests of the crate's public interface.

mod allocations;
mod hosts;
mod pinning;
mod properties;
mod recorded;
mod rules;
mod sharing;
mod support;
