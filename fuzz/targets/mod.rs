//! Each target gives any bytes to a parser, and what it accepts to the code behind it.
//! A panic is a finding. None of them touches a file, a socket or a process.

mod cluster;
mod typed;
mod wire;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Inputs that are valid, for mutation to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, run: fn(&[u8]), seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, run, seeds }
}

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    target("pmix-handshake", wire::pmix_handshake, wire::pmix_handshakes),
    target("pmix", wire::pmix, wire::pmix_conversations),
    target("pmi1", wire::pmi1, || texts(wire::PMI1_CONVERSATIONS)),
    target("pmi2", wire::pmi2, || texts(wire::PMI2_CONVERSATIONS)),
    target("announcement", wire::announcement, || texts(wire::ANNOUNCEMENTS)),
    target("frame", wire::frame, wire::frames),
    target("host-list", typed::host_list, || texts(typed::HOST_LISTS)),
    target("hostfile", typed::hostfile, || texts(typed::HOSTFILES)),
    target("rankfile", typed::rankfile, || texts(typed::RANKFILES)),
    target("parameter-file", typed::parameter_file, || texts(typed::PARAMETER_FILES)),
    target("command-line", typed::command_line, || texts(typed::COMMAND_LINES)),
    target("trace-file", typed::trace_file, || texts(typed::TRACE_FILES)),
];

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|&text| text.into()).collect()
}
