//! Whether a host that lacks the launcher's working directory may run a program elsewhere.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use client::{AppSpec, WorkingDirectory};

pub fn require_if_used(app: &mut AppSpec) {
    if matches!(&app.directory, WorkingDirectory::Inherited(path) if is_used(path.as_ref(), &app.argv))
    {
        app.directory.require();
    }
}

/// Whether a word names a file here by a relative path, so that in another directory the command
/// would mean another file. The path may be part of a word: `--input=a.in`, `sh -c './a <a.in'`.
fn is_used(directory: &Path, argv: &[OsString]) -> bool {
    let is_here = |word: &[u8], exists: fn(&Path) -> bool| {
        let path = Path::new(OsStr::from_bytes(word));
        !word.is_empty() && path.is_relative() && exists(&directory.join(path))
    };
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"=,;&|<>()'\"".contains(byte);
    let mut words = argv.iter().map(|word| word.as_bytes());
    words
        .next()
        .is_some_and(|program| is_here(program, Path::is_file))
        || words.any(|word| {
            // To a shell, a lone dot is a command.
            let mut parts = word
                .split(is_separator)
                .filter(|part| *part != word && *part != b".");
            is_here(word, Path::exists) || parts.any(|part| is_here(part, Path::exists))
        })
}
