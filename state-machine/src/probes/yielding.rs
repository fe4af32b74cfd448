//! The variables that make a waiting rank give its cpu to another, where it would otherwise spin.

use super::parameters::Parameters;
use super::set_among;
use crate::{Environment, Linkage, MpiLibrary, OpenMpiSeries, Variables};

/// One library's way to yield.
struct Switch {
    settings: &'static [(&'static str, &'static str)],
    /// A variable that begins with one of these is the user's own choice.
    choices: &'static [&'static str],
}

/// From 5.0. The count is of the polls that find nothing before the first yield.
const MPICH: Switch = Switch {
    settings: &[
        ("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1"),
        ("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "16"),
    ],
    choices: &[
        "MPIR_CVAR_CH4_PROGRESS_THROTTLE",
        "MPIR_PARAM_CH4_PROGRESS_THROTTLE",
        "MPICH_CH4_PROGRESS_THROTTLE",
    ],
};

/// It yields by itself, but still spins much. This makes each yield a short sleep.
const MVAPICH: Switch = Switch {
    settings: &[("MVP_ENABLE_HEAVY_YIELD", "1")],
    choices: &[
        "MVP_ENABLE_HEAVY_YIELD",
        "MPIR_CVAR_ENABLE_HEAVY_YIELD",
        "MPICH_ENABLE_HEAVY_YIELD",
    ],
};

const INTEL: Switch = Switch {
    settings: &[("I_MPI_THREAD_YIELD", "2"), ("I_MPI_SPIN_COUNT", "1")],
    choices: &[
        "I_MPI_THREAD_YIELD",
        "I_MPI_THREAD_SLEEP",
        "I_MPI_SPIN_COUNT",
        "I_MPI_WAIT_MODE",
    ],
};

const OPEN_MPI_CHOICES: &[&str] = &["OMPI_MCA_mpi_oversubscribe", "OMPI_MCA_mpi_yield_when_idle"];

/// It only changes the default of `mpi_yield_when_idle`, so a parameter file still wins.
const OPEN_MPI_4: Switch = Switch {
    settings: &[("OMPI_MCA_mpi_oversubscribe", "1")],
    choices: OPEN_MPI_CHOICES,
};

const OPEN_MPI_5: Switch = Switch {
    settings: &[("OMPI_MCA_mpi_yield_when_idle", "1")],
    choices: OPEN_MPI_CHOICES,
};

/// A library that is not known gets those of all that can outrank no file.
pub fn yielding(linkage: Option<&Linkage>, environment: &Environment) -> Variables {
    let switches: &[Switch] = match linkage.map(|linkage| &linkage.library) {
        None => &[OPEN_MPI_4, MPICH, MVAPICH, INTEL],
        Some(MpiLibrary::Mpich { .. }) => &[MPICH, MVAPICH],
        Some(MpiLibrary::Intel) => &[INTEL],
        Some(MpiLibrary::OpenMpi(library)) if library.series == OpenMpiSeries::V4_1 => {
            &[OPEN_MPI_4]
        }
        Some(MpiLibrary::OpenMpi(library)) => match Parameters::read(library, environment) {
            Ok(parameters) if parameters.naming(&["yield"]).is_none() => &[OPEN_MPI_5],
            _ => &[],
        },
    };
    let open = (switches.iter()).filter(|it| set_among(environment, it.choices).is_none());
    let settings = open.flat_map(|switch| switch.settings);
    Vec::from_iter(settings.map(|(name, value)| (name.into(), value.into())))
}
