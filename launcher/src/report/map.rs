//! Where the ranks are: maps, allocations, bindings and the process table.

use placement::{Host, Map, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
    Xml,
}

/// The map of a job that is not launched. `nodes` are those given to `placement::map`.
pub fn planned(_map: &Map, _nodes: &[Node], _format: Format) -> String {
    String::new()
}

/// The lines of `--report-bindings` for a job that is not launched.
pub fn planned_bindings(_map: &Map, _nodes: &[Node]) -> String {
    String::new()
}

pub fn allocation(_hosts: &[Host], _format: Format) -> String {
    String::new()
}
