//! `--preload-binary` and `--preload-files`: what is sent, and where the programs then run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use daemon::StagedFile;
use state_machine::{AppSpec, WorkingDirectory};

use crate::cli::arguments::JobArguments;
use crate::cli::{Context, Error};

const ARCHIVES: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".zip"];

pub fn stage(
    job: &JobArguments,
    apps: &mut [AppSpec],
    context: &Context,
) -> Result<Vec<StagedFile>, Error> {
    // Whether each file is unpacked.
    let mut files: BTreeMap<PathBuf, bool> = (job.preload_files.iter())
        .map(|path| (context.absolute(path), is_archive(path)))
        .collect();
    if files.is_empty() && !job.preload_binary && !job.set_cwd_to_session_dir {
        return Ok(Vec::new());
    }
    for app in apps {
        if let WorkingDirectory::Required(_) = app.directory {
            let other = "running in the job's directory, where preloaded files are";
            return Err(Error::contradiction("--wdir", other));
        }
        app.directory = WorkingDirectory::Scratch;
        let program = PathBuf::from(&app.argv[0]);
        if job.preload_binary {
            let found = find(&program, app, context)?;
            app.argv[0] = Path::new(".")
                .join(found.file_name().unwrap_or_default())
                .into();
            files.insert(found, false);
        } else if !may_be_staged(&program, &files) && (context.is_file)(&context.absolute(&program))
        {
            app.argv[0] = context.absolute(&program).into();
        }
    }
    Ok((files
        .into_iter()
        .map(|(path, unpack)| StagedFile { path, unpack }))
    .collect())
}

fn is_archive(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    ARCHIVES.iter().any(|suffix| name.ends_with(suffix))
}

/// An archive may hold anything, and a file or directory arrives under its last name.
fn may_be_staged(program: &Path, files: &BTreeMap<PathBuf, bool>) -> bool {
    let first = program.iter().find(|name| *name != ".");
    (files.iter()).any(|(path, unpack)| *unpack || path.file_name() == first)
}

fn find(program: &Path, app: &AppSpec, context: &Context) -> Result<PathBuf, Error> {
    let is_bare = !program.as_os_str().as_bytes().contains(&b'/');
    (app.search_path.iter().map(PathBuf::from))
        .chain(context.search_path())
        .filter(|_| is_bare)
        .chain([PathBuf::new()])
        .map(|directory| context.absolute(directory.join(program)))
        .find(|path| (context.is_file)(path))
        .ok_or_else(|| {
            let why = "this host has no such program, so it never started";
            Error::value("--preload-binary", program.display(), why)
        })
}
