//! The variables that keep an MPI library from probing for hardware that no host has.
//!
//! A probe is skipped only if it is bound to find nothing, and nobody has said anything about what
//! it probes for. Whatever is in doubt stays as it is. On a crowded node, other
//! variables keep its ranks from spinning.

mod open_mpi;
mod parameters;
#[cfg(test)]
mod tests;
mod ucx;
mod yielding;

use std::ffi::OsStr;
use std::fmt::Display;

use crate::{Environment, Hardware, Linkage, MpiLibrary, Program, Variables};

const HARDWARE_IS_PRESENT: &str = "a host may have the hardware";

#[derive(Default)]
struct Decision {
    variables: Vec<(String, String)>,
    /// What is left alone, and why.
    kept: Vec<(&'static str, String)>,
    wants_topology: bool,
}

#[derive(Default)]
pub struct Skipping {
    /// They replace any of the program's own.
    pub variables: Variables,
    pub remarks: Vec<String>,
    /// A file of the node's whole topology would spare each rank its own discovery.
    pub wants_topology: bool,
}

impl Skipping {
    pub fn give_topology(&mut self, program: &Program, file: &OsStr) {
        let variables = [("HWLOC_XMLFILE", file), ("HWLOC_THISSYSTEM", "1".as_ref())];
        (self.variables).extend(variables.map(|(name, value)| (name.into(), value.into())));
        let remark = "the node is discovered once for all its ranks, and given as HWLOC_XMLFILE";
        self.remarks.push(format!("{} {remark}", opening(program)));
    }

    pub fn ask_to_yield(
        &mut self,
        program: &Program,
        linkage: Option<&Linkage>,
        why: impl Display,
    ) {
        let variables = yielding::yielding(linkage, &program.environment);
        if !variables.is_empty() {
            let (name, settings) = (name_of(program), assignments(&variables));
            (self.remarks).push(format!("{why}, so {name} is asked to yield, by {settings}"));
            self.variables.extend(variables);
        }
    }
}

fn name_of(program: &Program) -> impl Display {
    (program.argv.first())
        .map_or(OsStr::new(""), |name| name)
        .display()
}

fn opening(program: &Program) -> String {
    format!("probes of {}:", name_of(program))
}

fn assignments(variables: &Variables) -> String {
    let each =
        (variables.iter()).map(|(name, value)| format!("{}={}", name.display(), value.display()));
    Vec::from_iter(each).join(" ")
}

pub fn skip(
    program: &Program,
    linkage: Result<&Linkage, impl Display>,
    hardware: Hardware,
) -> Skipping {
    let opening = opening(program);
    let decided = linkage.map_err(|why| why.to_string()).and_then(|linkage| {
        decide(linkage, &program.environment, hardware).map_err(|why| why.to_string())
    });
    let Decision {
        variables,
        kept,
        wants_topology,
    } = match decided {
        Ok(decision) => decision,
        Err(why) => {
            return Skipping {
                remarks: vec![format!("{opening} none skipped, since {why}")],
                ..Skipping::default()
            };
        }
    };
    let variables = variables.into_iter();
    let variables = Vec::from_iter(variables.map(|(name, value)| (name.into(), value.into())));
    let mut remarks = vec![match variables.is_empty() {
        true => format!("{opening} none skipped"),
        false => format!(
            "{opening} skipped where no host has the hardware, by {}",
            assignments(&variables)
        ),
    }];
    remarks.extend(
        kept.iter()
            .map(|(what, why)| format!("{opening} {what} left alone, since {why}")),
    );
    Skipping {
        variables,
        remarks,
        wants_topology,
    }
}

fn decide(
    linkage: &Linkage,
    environment: &Environment,
    hardware: Hardware,
) -> Result<Decision, parameters::UnclearLine> {
    let mut decision = Decision::default();
    let hardware = Hardware {
        amd_graphics: hardware.amd_graphics && linkage.has_rocm,
        intel_graphics: hardware.intel_graphics && linkage.has_level_zero,
        ..hardware
    };
    let mpi_uses_ucx = match &linkage.library {
        MpiLibrary::OpenMpi(library) => {
            open_mpi::exclude(library, environment, hardware, &mut decision)?
        }
        MpiLibrary::Mpich { discovers_topology } => {
            if *discovers_topology {
                share_topology(environment, hardware, &mut decision);
            }
            true
        }
        MpiLibrary::Intel => true,
    };
    if let Some(ucx) = &linkage.ucx {
        ucx::shorten_start(ucx, mpi_uses_ucx, environment, hardware, &mut decision);
    }
    Ok(decision)
}

fn share_topology(environment: &Environment, hardware: Hardware, decision: &mut Decision) {
    // Only hwloc's plugins see all of a GPU, and rankrun loads none.
    let gpu = has_gpu(hardware).then(|| "a host may have a GPU".into());
    match gpu.or_else(|| set_among(environment, &["HWLOC_"])) {
        Some(why) => decision.kept.push(("hwloc's discovery", why)),
        None => decision.wants_topology = true,
    }
}

fn has_gpu(hardware: Hardware) -> bool {
    hardware.gpu || hardware.amd_graphics || hardware.intel_graphics
}

/// Says so if a variable that begins with one of the prefixes is set.
fn set_among(environment: &Environment, prefixes: &[&str]) -> Option<String> {
    let mut names = environment.iter().filter_map(|(name, _)| name.to_str());
    let name = names.find(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))?;
    Some(format!("{name} is set"))
}
