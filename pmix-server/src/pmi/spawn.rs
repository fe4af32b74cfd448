//! Reads a spawn, for whose fields the two versions have different names.

use super::fields::Fields;
use super::request::Request;
use crate::wire::os_string;
use crate::{Spawn, SpawnApp};

/// Of the fields. A list's items have their index after the name.
pub struct Names {
    program: &'static str,
    ranks: &'static str,
    argument_count: &'static str,
    argument: &'static str,
    preput: [&'static str; 2],
    info: [&'static str; 2],
}

pub const V1: Names = Names {
    program: "execname",
    ranks: "nprocs",
    argument_count: "argcnt",
    argument: "arg",
    preput: ["preput_key_", "preput_val_"],
    info: ["info_key_", "info_val_"],
};

pub const V2: Names = Names {
    program: "subcmd",
    ranks: "maxprocs",
    argument_count: "argc",
    argument: "argv",
    preput: ["ppkey", "ppval"],
    info: ["infokey", "infoval"],
};

pub fn parse(names: &Names, preputs: &[Fields], programs: &[Fields]) -> Option<Request> {
    let mut spawn = Spawn {
        is_mpi: true,
        ..Spawn::default()
    };
    for fields in preputs {
        for (key, value) in pairs(fields, names.preput)? {
            let value = String::from_utf8_lossy(value).into_owned();
            spawn.preput.push((key, value));
        }
    }
    for fields in programs {
        spawn.apps.push(parse_app(names, fields)?);
    }
    (!spawn.apps.is_empty()).then(|| Request::Spawn(Box::new(spawn)))
}

fn pairs<'a>(fields: &Fields<'a>, [key, value]: [&str; 2]) -> Option<Vec<(String, &'a [u8])>> {
    let keys = (0..).map_while(|index| Some((index, fields.string(&format!("{key}{index}"))?)));
    keys.map(|(index, key)| Some((key, fields.get(&format!("{value}{index}"))?)))
        .collect()
}

fn parse_app(names: &Names, fields: &Fields) -> Option<SpawnApp> {
    let argument = |index: usize| fields.get(&format!("{}{index}", names.argument));
    // Slurm's library counts from 0, and MPICH from 1.
    let first = usize::from(argument(0).is_none());
    let count = fields.number(names.argument_count).unwrap_or(0);
    let arguments = (first..).take(count).map(argument);
    let argv = std::iter::once(fields.get(names.program)).chain(arguments);
    let mut app = SpawnApp {
        argv: argv
            .map(|word| word.map(os_string))
            .collect::<Option<_>>()?,
        count: fields.number(names.ranks)?,
        ..SpawnApp::default()
    };
    for (key, value) in pairs(fields, names.info)? {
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
