//! Where a spawned program runs, and under what name, when files travel with it.

use std::path::Path;

use pmix_server::SpawnApp;

use super::SpawnError;
use crate::{AppSpec, WorkingDirectory};

/// `is_chosen`: the caller has named a directory other than its own.
pub fn relocate(spec: &mut AppSpec, app: &SpawnApp, is_chosen: bool) -> Result<(), SpawnError> {
    let needs_scratch = app.preload_binary || app.in_scratch;
    match (needs_scratch, is_chosen) {
        (true, true) => return Err(SpawnError::TwoDirectories),
        (false, _) if is_chosen || !app.preloads() => return Ok(()),
        _ => {}
    }
    let former = std::mem::replace(&mut spec.directory, WorkingDirectory::Scratch);
    let former = Path::new(former.path().unwrap_or_default());
    let program = Path::new(&app.argv[0]);
    let here = |path: &Path| Path::new(".").join(path);
    let is_preloaded = |file| here(program).starts_with(here(Path::new(file)));
    if app.preload_binary {
        spec.argv[0] = here(program.file_name().unwrap_or_default().as_ref()).into();
    } else if program.components().count() == 1 {
        spec.search_path.push(former.into());
    } else if !app.preload_files.iter().any(is_preloaded) {
        spec.argv[0] = former.join(program).into();
    }
    Ok(())
}
