//! The wording of everything that rankrun says about a run.

pub mod map;
