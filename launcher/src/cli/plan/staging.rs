//! `--preload-binary` and `--preload-files`: what is sent, and where the programs then run.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use client::{AppSpec, WorkingDirectory};
use daemon::StagedFile;

use crate::cli::arguments::JobArguments;
use crate::cli::{Context, Error};

pub fn stage(
    job: &JobArguments,
    apps: &mut [AppSpec],
    context: &Context,
) -> Result<Vec<StagedFile>, Error> {
    let needs_scratch = job.preload_binary || job.set_cwd_to_session_dir;
    if job.preload_files.is_empty() && !needs_scratch {
        return Ok(Vec::new());
    }
    let mut programs = BTreeSet::new();
    for app in apps {
        match app.directory {
            WorkingDirectory::Required(_) if needs_scratch => {
                return Err(Error::contradiction(
                    "--wdir",
                    "running in the job's directory",
                ));
            }
            WorkingDirectory::Required(_) => continue,
            _ => app.directory = WorkingDirectory::Scratch,
        }
        let program = PathBuf::from(&app.argv[0]);
        if job.preload_binary {
            let found = find(&program, app, context)?;
            app.argv[0] = Path::new(".").join(staged_name(&found)).into();
            programs.insert(found);
        } else if !is_staged(&program, &job.preload_files)
            && (context.is_file)(&context.absolute(&program))
        {
            app.argv[0] = context.absolute(&program).into();
        }
    }
    let files = job.preload_files.iter().map(|path| (path.clone(), true));
    let all = files.chain(programs.into_iter().map(|path| (path, false)));
    Ok(all
        .map(|(path, unpack)| StagedFile { path, unpack })
        .collect())
}

/// Where a file arrives in the job's directory.
fn staged_name(path: &Path) -> &Path {
    let path = path.strip_prefix(".").unwrap_or(path);
    match path.file_name() {
        Some(name)
            if !path
                .components()
                .all(|part| matches!(part, Component::Normal(_))) =>
        {
            Path::new(name)
        }
        _ => path,
    }
}

/// Whether the program is among the files, or in the folder that one of them is an archive of,
/// as `env/bin/python` is in `env.tar.gz`.
fn is_staged(program: &Path, files: &[PathBuf]) -> bool {
    let program = program.strip_prefix(".").unwrap_or(program);
    let folder = program.parent().and_then(|parent| parent.iter().next());
    files.iter().any(|file| {
        program.starts_with(staged_name(file)) || (folder.is_some() && folder == file.file_prefix())
    })
}

fn find(program: &Path, app: &AppSpec, context: &Context) -> Result<PathBuf, Error> {
    let is_bare = !program.as_os_str().as_bytes().contains(&b'/');
    (app.search_path.iter().map(PathBuf::from))
        .chain(context.search_path())
        .filter(|_| is_bare)
        .map(|directory| directory.join(program))
        .chain([program.to_owned()])
        .find(|path| (context.is_file)(&context.absolute(path)))
        .ok_or_else(|| {
            let why = "this host has no such program, so it never started";
            Error::value("--preload-binary", program.display(), why)
        })
}
