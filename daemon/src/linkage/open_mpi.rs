//! Which release an Open MPI library is, and which parameter files it will read.

use std::fs;
use std::path::{Path, PathBuf};

use state_machine::{OpenMpi, OpenMpiSeries};

use super::loader::{Loader, Mpi};
use super::object::{self, Object};
use super::{Located, Unknown, text_of};

/// Each names the files that are read in place of the user's and the site's.
const FILE_LISTS: [&str; 2] = ["OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files"];

/// A variable whose name has one of these parts brings in files by rules that are not followed here.
const REDIRECTIONS: [&str; 6] = [
    "_file_prefix",
    "_override_param_file",
    "_opal_mca_",
    "_component_path",
    "_PARAMS_GIVEN",
    "OPAL_DESTDIR",
];

pub(super) fn describe(mpi: &Mpi, loader: &Loader, located: &Located) -> Result<OpenMpi, Unknown> {
    let mut names = located
        .program
        .environment
        .iter()
        .filter_map(|(name, _)| name.to_str());
    if let Some(name) = names.find(|name| REDIRECTIONS.iter().any(|part| name.contains(part))) {
        return Err(Unknown::Variable(name.into()));
    }
    let file = fs::canonicalize(&mpi.object.path)
        .map_err(|_| Unknown::Unreadable(mpi.object.path.clone()))?;
    let series = series(&file).ok_or_else(|| Unknown::OtherSeries(file.clone()))?;
    let libraries = file.parent().unwrap_or(&file);
    let site = site_directory(libraries, located);
    // Every installation has this file, so its absence shows a wrong guess.
    let site_file = text_of(&site.join("openmpi-mca-params.conf"))?
        .ok_or_else(|| Unknown::NoSiteFile(site.clone()))?;
    let mut overrides = text_of(&site.join("openmpi-mca-params-override.conf"))?;
    let files = match FILE_LISTS
        .iter()
        .find_map(|name| located.program.environment.get(name))
    {
        Some(list) if list == "none" => {
            overrides = None;
            Vec::new()
        }
        Some(list) => {
            let named = |path: &str| {
                text_of(&located.directory.join(path))?
                    .ok_or_else(|| Unknown::NoParameterFile(path.into()))
            };
            list.to_string_lossy()
                .split(',')
                .map(named)
                .collect::<Result<_, _>>()?
        }
        None => {
            let home = located.path_in("HOME").ok_or(Unknown::NoHome)?;
            let own = text_of(&home.join(".openmpi/mca-params.conf"))?;
            own.into_iter().chain([site_file]).collect()
        }
    };
    Ok(OpenMpi {
        series,
        files,
        overrides: overrides.unwrap_or_default(),
        software_fabric: has_software_fabric(mpi, libraries, loader),
    })
}

/// The number after the library's `.so.40` rises by ten with each series.
fn series(file: &Path) -> Option<OpenMpiSeries> {
    let version = file.file_name()?.to_str()?.strip_prefix("libmpi.so.40.")?;
    match version.split_once('.')? {
        ("30", release) if release != "0" => Some(OpenMpiSeries::V4_1),
        ("40", _) => Some(OpenMpiSeries::V5_0),
        _ => None,
    }
}

fn site_directory(libraries: &Path, located: &Located) -> PathBuf {
    let is_system = |directory: &Path| directory == "/usr/lib" || directory == "/usr/lib64";
    let is_multiarch = libraries.to_string_lossy().ends_with("-linux-gnu")
        && libraries.parent().is_some_and(is_system);
    located.path_in("OPAL_SYSCONFDIR").unwrap_or_else(|| {
        if is_system(libraries) || is_multiarch {
            return "/etc/openmpi".into();
        }
        let prefix = located.path_in("OPAL_PREFIX");
        prefix
            .as_deref()
            .or(libraries.parent())
            .unwrap_or(libraries)
            .join("etc")
    })
}

/// Open MPI passes over libfabric's providers for sockets and shared memory, but not over PSM3,
/// which also runs on plain Ethernet, nor over those that are installed as plug-ins.
fn has_software_fabric(mpi: &Mpi, libraries: &Path, loader: &Loader) -> bool {
    let components = ["openmpi/mca_mtl_ofi.so", "openmpi/mca_btl_ofi.so"];
    let component = components
        .iter()
        .find_map(|name| Object::open_library(&libraries.join(name)));
    let dependent = component.as_ref().unwrap_or(&mpi.object);
    loader
        .find("libfabric.so.1", dependent, &mpi.inherited)
        .is_some_and(|libfabric| {
            let plug_ins = fs::read_dir(libfabric.path.with_file_name("libfabric"));
            plug_ins.is_ok_and(|mut entries| entries.next().is_some())
                || libfabric
                    .section(".rodata")
                    .is_none_or(|constants| object::has(&constants, "PSM3_"))
        })
}
