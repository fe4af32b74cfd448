//! A script's `#!` line. The kernel's error for a bad one names the script, which exists.

use std::env::split_paths;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use state_machine::{StartError, StartStep};

use super::protocol::{Image, start_error};

/// The kernel reads no more of a script's first line.
const LONGEST_FIRST_LINE: u64 = 256;

/// What follows `#!`, with the carriage return of a Windows line end.
fn interpreter_line(script: &Path) -> Option<String> {
    let file = script.is_file().then(|| File::open(script).ok())??;
    let mut line = String::new();
    let mut reader = BufReader::new(file.take(LONGEST_FIRST_LINE));
    reader.read_line(&mut line).ok()?;
    let line = line.strip_prefix("#!")?.strip_suffix('\n')?;
    Some(line.trim_matches([' ', '\t']).to_owned())
}

fn path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// Fails only where the script could not run.
pub(super) fn check(image: &Image) -> Result<(), StartError> {
    let directory = path(&image.directory);
    let is_missing =
        |file: &Path| access(&directory.join(file), AccessFlags::F_OK) == Err(Errno::ENOENT);
    let script = directory.join(path(&image.file));
    let line = interpreter_line(&script).filter(|_| access(&script, AccessFlags::X_OK).is_ok());
    let Some(line) = line else {
        return Ok(());
    };
    let (interpreter, argument) = line.split_once([' ', '\t']).unwrap_or((&line, ""));
    let argument = argument.trim_start_matches([' ', '\t']);
    let failure = |subject, errno| Err(start_error(StartStep::RunInterpreter, subject, errno));
    if is_missing(interpreter.as_ref()) {
        return failure(interpreter, Errno::ENOENT);
    }
    let names_command = !argument.is_empty()
        && !argument.starts_with('-')
        && !argument.contains(['=', '/', ' ', '\t']);
    let is_off_path = || {
        let places = image.environment.get("PATH").map(split_paths);
        places.is_some_and(|mut places| places.all(|place| is_missing(&place.join(argument))))
    };
    match interpreter.rsplit('/').next() {
        Some("env") if names_command && is_off_path() => failure(argument, Errno::ENOENT),
        // Perl, for one, takes an option that ends so.
        Some("sh" | "bash" | "dash") if argument.ends_with('\r') => failure(&line, Errno::EINVAL),
        _ => Ok(()),
    }
}
