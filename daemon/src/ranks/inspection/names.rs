//! What the names of libraries and functions say of them.

use addr2line::demangle_auto;
use client::Layer;

const MPI: [&str; 5] = [
    "libmpi",
    "libmpich",
    "libmpifort",
    "libmpicxx",
    "libmpichfort",
];
#[rustfmt::skip]
const RUNTIME: [&str; 15] = [
    "libgomp", "libomp", "libiomp5", "libnvomp", "libopen", "libpmix", "libevent", "libfabric",
    "libucp", "libucs", "libuct", "libpsm2", "libibverbs", "libmlx5", "mca",
];
const SYSTEM: [&str; 6] = ["libc", "libpthread", "librt", "libdl", "ld", "[vdso]"];

/// By a file's name, as in `libmpi_cray.so.12`.
pub(super) fn layer_of(object: &str) -> Layer {
    let stem = object.split(['.', '-', '_']).next().unwrap_or_default();
    match stem {
        _ if !object.contains(".so") && !object.starts_with('[') => Layer::Program,
        _ if MPI.contains(&stem) => Layer::Mpi,
        _ if RUNTIME.contains(&stem) => Layer::Runtime,
        _ if SYSTEM.contains(&stem) => Layer::System,
        _ => Layer::Program,
    }
}

/// The call's name in C, if this is its symbol in C or Fortran. A program may have functions named
/// `MPI_...` of its own, but only an MPI library has them under their profiling names.
pub(super) fn mpi_call(symbol: &str) -> Option<String> {
    let rest = (symbol.strip_prefix("PMPI_")).or_else(|| symbol.strip_prefix("pmpi_"))?;
    let rest = rest.trim_end_matches('_').to_lowercase();
    let bare = (["_f08ts", "_f08", "_f"].iter()).find_map(|suffix| rest.strip_suffix(suffix));
    let (initial, rest) = bare.unwrap_or(&rest).split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", initial.to_uppercase()))
}

/// As the source has it, in C++, Rust, or a module of GNU's or Intel's Fortran.
pub(super) fn demangled(symbol: &str) -> String {
    let of_gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    match of_gnu().or_else(|| symbol.strip_suffix('_')?.split_once("_mp_")) {
        Some((module, procedure)) => format!("{module}::{procedure}"),
        None => demangle_auto(symbol.into(), None).into_owned(),
    }
}

/// A program calls these in a loop while it waits, so their return is no progress.
pub(super) fn is_poll(call: &str) -> bool {
    let call = call.to_lowercase();
    ([
        "test",
        "iprobe",
        "improbe",
        "get_status",
        "parrived",
        "win_sync",
    ]
    .iter())
    .any(|word| call.contains(word))
}

/// A loop that watches the clock waits for no other rank.
pub(super) fn is_clock(call: &str) -> bool {
    call == "MPI_Wtime"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_has_one_name_in_every_language() {
        for symbol in [
            "PMPI_Bcast",
            "PMPI_BCAST",
            "pmpi_bcast__",
            "pmpi_bcast_f08ts_",
        ] {
            assert_eq!(mpi_call(symbol).as_deref(), Some("MPI_Bcast"), "{symbol}");
        }
        for symbol in ["MPI_Setup", "PMPI_", "pmpi_é", "main"] {
            assert_eq!(mpi_call(symbol), None, "{symbol}");
        }
    }

    #[test]
    fn a_function_has_the_name_of_its_source() {
        for symbol in ["__halo_MOD_swap", "halo_mp_swap_", "_ZN4halo4swapE"] {
            assert_eq!(demangled(symbol), "halo::swap");
        }
        assert_eq!(demangled("__libc_read"), "__libc_read");
    }

    #[test]
    fn a_library_is_known_by_its_whole_stem() {
        for (name, layer) in [
            ("libmpi_mpifh.so.40.30.0", Layer::Mpi),
            ("libmpir.so.23", Layer::Program),
            ("libopen-pal.so.40", Layer::Runtime),
            ("libopenblas.so.0", Layer::Program),
            ("libgomp-a34b3233.so.1", Layer::Runtime),
            ("libc-2.17.so", Layer::System),
            ("ld_solver", Layer::Program),
        ] {
            assert_eq!(layer_of(name), layer, "{name}");
        }
    }
}
