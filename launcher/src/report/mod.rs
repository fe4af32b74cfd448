//! The wording of everything that rankrun says about a run.
//!
//! Apart from `terminal`, these are pure functions from the head's notices to text.

mod crash;
pub mod exit_codes;
mod json;
pub mod map;
pub mod restart;
pub mod status;
pub mod stuck;
pub mod table;

pub mod warning;

pub use client::report::{Report, cause, terminal, words};

#[cfg(test)]
mod tests;
