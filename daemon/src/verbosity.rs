//! Prints the `tracing` events of the subsystems that a `*_base_verbose` parameter names.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Shows the events whose target is one of `subsystems`. With none, events cost nothing.
pub fn show_subsystems(subsystems: &[String], host: &str) {
    if subsystems.is_empty() {
        return;
    }
    let printer = Printer {
        subsystems: subsystems.to_vec(),
        prefix: format!("[{host}:{}]", std::process::id()),
    };
    // A process that plans several runs keeps its first choice.
    let _ = tracing::subscriber::set_global_default(printer);
}

struct Printer {
    subsystems: Vec<String>,
    prefix: String,
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && self.subsystems.iter().any(|it| it == metadata.target())
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{} {}:", self.prefix, event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        line.push('\n');
        let _ = io::stderr().write_all(line.as_bytes());
    }

    // Spans are never enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
