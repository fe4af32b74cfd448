//! Has an MPI library say what it is and how it will reach other hosts, and reads what it says.

use std::collections::BTreeSet;
use std::fmt;

/// Under these, Open MPI, MPICH, MVAPICH, Intel MPI and UCX log their choices as they start.
pub const VERBOSITY: [(&str, &str); 8] = [
    ("OMPI_MCA_pml_base_verbose", "10"),
    ("OMPI_MCA_btl_base_verbose", "10"),
    ("OMPI_MCA_mtl_base_verbose", "10"),
    ("OMPI_MCA_opal_common_ofi_verbose", "1"),
    ("MPIR_CVAR_DEBUG_SUMMARY", "1"),
    ("MVP_DEBUG_SUMMARY", "1"),
    ("I_MPI_DEBUG", "1"),
    ("UCX_LOG_LEVEL", "debug"),
];

/// These stay within a host. Open MPI's `uct` starts even when it has no network.
#[rustfmt::skip]
const LOCAL: [&str; 16] = [
    "self", "sm", "vader", "smcuda", "uct", "sysv", "posix", "cma", "knem", "xpmem", "shm",
    "cuda_copy", "cuda_ipc", "gdr_copy", "rocm_copy", "rocm_ipc",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transport {
    layer: String,
    /// Those that the layer has opened. It takes the fastest that both ends have.
    networks: BTreeSet<String>,
}

impl Transport {
    /// `None` if the log does not say.
    pub fn parse(log: &[String]) -> Option<Self> {
        let between = |start: &str, end: &str| {
            let word =
                |line: &String| Some(line.split_once(start)?.1.split_once(end)?.0.to_owned());
            Vec::from_iter(log.iter().filter_map(word))
        };
        let provider = log.iter().find_map(|line| {
            let mut starts = ["libfabric provider: ", "mtl:ofi:provider: "].into_iter();
            let (_, rest) = starts.find_map(|start| line.split_once(start))?;
            rest.split([' ', ';']).next().map(String::from)
        });
        let of_ucx = log
            .iter()
            .filter(|line| line.contains("created interface["));
        let of_ucx =
            of_ucx.filter_map(|line| Some(line.split_once(" using ")?.1.split_once('/')?.0));
        let of_ucx = Vec::from_iter(of_ucx.map(String::from));
        let selected = between("select: component ", " selected");
        let (layer, networks) = match (&selected[..], provider) {
            ([.., pml], _) if pml == "ob1" => {
                ("ob1", between("init of component ", " returned success"))
            }
            (_, Some(provider)) => ("libfabric", vec![provider]),
            ([mtl, pml], _) if pml == "cm" => ("cm", vec![mtl.clone()]),
            _ if !of_ucx.is_empty() => ("UCX", of_ucx),
            _ => return None,
        };
        let networks = networks.into_iter().filter(|it| !LOCAL.contains(&&**it));
        Some(Self {
            layer: layer.into(),
            networks: networks.collect(),
        })
    }

    pub fn leaves_host(&self) -> bool {
        !self.networks.is_empty()
    }

    pub fn needs_tcp(&self) -> bool {
        (self.networks.iter()).all(|it| ["tcp", "sockets", "net"].contains(&&**it))
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let networks = Vec::from_iter(self.networks.iter().map(String::as_str));
        match networks.join(", ").as_str() {
            "" => write!(out, "{}, within a host only", self.layer),
            networks => write!(out, "{} over {networks}", self.layer),
        }
    }
}

/// The start of what `MPI_Get_library_version` says, as in `MPICH 4.0.2`.
pub fn short_version(text: &str) -> String {
    let first = text.split(['\n', ',']).next().unwrap_or_default();
    let words = first
        .split_whitespace()
        .filter(|it| !["Version:", "Version", ":"].contains(it));
    Vec::from_iter(words).join(" ")
}
