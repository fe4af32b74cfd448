//! Reads a PMI-1 spawn: for each program, a block of lines from `mcmd=spawn` to `endcmd`.

use super::fields::Fields;
use crate::wire::os_string;
use crate::{Spawn, SpawnApp};

pub const END: &[u8] = b"endcmd";

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split(|&byte| byte == b'\n').collect()
}

/// Whether no other program's block follows this one.
pub fn is_last(block: &[u8]) -> bool {
    let fields = Fields::of_lines(&lines(block));
    fields.number::<u32>("spawnssofar") >= fields.number("totspawns")
}

pub fn parse(blocks: &[u8]) -> Option<Spawn> {
    let mut spawn = Spawn {
        is_mpi: true,
        ..Spawn::default()
    };
    for block in lines(blocks.trim_ascii_end()).split_inclusive(|&line| line == END) {
        let fields = Fields::of_lines(block);
        for (key, value) in pairs(&fields, "preput")? {
            spawn
                .preput
                .push((key, String::from_utf8_lossy(value).into_owned()));
        }
        spawn.apps.push(parse_app(&fields)?);
    }
    Some(spawn)
}

fn pairs<'a>(fields: &Fields<'a>, prefix: &str) -> Option<Vec<(String, &'a [u8])>> {
    let pair = |index| {
        Some((
            fields.string(&format!("{prefix}_key_{index}"))?,
            fields.get(&format!("{prefix}_val_{index}"))?,
        ))
    };
    (0..fields.number(&format!("{prefix}_num")).unwrap_or(0u32))
        .map(pair)
        .collect()
}

fn parse_app(fields: &Fields) -> Option<SpawnApp> {
    let arguments = (1..=fields.number("argcnt").unwrap_or(0u32))
        .map(|index| fields.get(&format!("arg{index}")));
    let argv = std::iter::once(fields.get("execname")).chain(arguments);
    let mut app = SpawnApp {
        argv: argv
            .map(|word| word.map(os_string))
            .collect::<Option<_>>()?,
        count: fields.number("nprocs")?,
        ..SpawnApp::default()
    };
    for (key, value) in pairs(fields, "info")? {
        let (path, string) = (
            Some(os_string(value)),
            Some(String::from_utf8_lossy(value).into_owned()),
        );
        match &*key {
            "wdir" => app.directory = path,
            "path" => app.search_path = path,
            "host" | "hosts" => app.hosts = string,
            "hostfile" => app.hostfile = path,
            "add-host" => app.add_hosts = string,
            "add-hostfile" => app.add_hostfile = path,
            "map_by" => app.map_by = string,
            "rank_by" => app.rank_by = string,
            "bind_to" => app.bind_to = string,
            // The MPI standard has unknown keys ignored.
            _ => {}
        }
    }
    Some(app)
}
