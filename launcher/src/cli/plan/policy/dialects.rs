//! What the dialect and the launcher's variables add to a program's policy.

use std::ffi::OsString;
use std::str::FromStr;

use placement::{BindTo, DefaultSlots, Mapping, Object, Objects, Pinning, Policy, Words};

use crate::cli::arguments::ProgramArguments;
use crate::cli::dialect::{Binding, Defaults};
use crate::cli::{CommandLine, Context, Error, values};

/// The variables as a program's ranks will have them, since Intel's launcher heeds `-genv`.
struct Variables<'a> {
    exports: &'a [(OsString, OsString)],
    context: &'a Context,
}

impl<'a> Variables<'a> {
    fn get(&self, name: &str) -> Option<&'a str> {
        let value = match self.exports.iter().rfind(|(known, _)| known == name) {
            Some((_, value)) => value.to_str(),
            None => self.context.variable(name),
        };
        value.map(str::trim).filter(|value| !value.is_empty())
    }

    fn parse<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let parsed = |value| parse(value).map_err(|why| Error::value(name, value, why));
        self.get(name).map(parsed).transpose()
    }
}

pub fn complete<T>(
    mut policy: Policy,
    line: &CommandLine<T>,
    own: &ProgramArguments,
    exports: &[(OsString, OsString)],
    defaults: &Defaults,
    context: &Context,
) -> Result<Policy, Error> {
    let variables = Variables { exports, context };
    // A list gives the threads of each level of nesting. A bad value is for OpenMP to complain of.
    let threads = variables.get("OMP_NUM_THREADS");
    policy.threads = threads.and_then(|list| list.split(',').next()?.trim().parse().ok());
    if defaults.hosts.oversubscribe {
        policy.oversubscribe.get_or_insert(true);
    }

    let map_by =
        ([own].into_iter().chain(line.parts())).find_map(|it| it.placement.map_by.as_ref());
    let mut order = map_by.and_then(|words| match words {
        Words::OpenMpi(map_by) => map_by.in_hydra(),
        Words::Hydra(objects) => Some(*objects),
    });
    let is_hydras = defaults.hosts.turn.is_some()
        || policy.pinning.is_some()
        || matches!(map_by, Some(Words::Hydra(_)))
        || matches!(policy.mapping, Some(Mapping::PerHost(_)));
    if is_hydras {
        read_as_hydra(&mut policy, order)?;
    }
    if matches!(policy.mapping, None | Some(Mapping::PerHost(_))) {
        policy.turn = defaults.hosts.turn;
    }
    if policy.turn.is_some() && defaults.hosts.whole_hosts {
        let per_host = variables.parse("I_MPI_PERHOST", per_host)?;
        let has_file = line.parts().any(|part| !part.hosts.machinefile.is_empty());
        policy.mapping = (policy.mapping.or(per_host.map(Mapping::PerHost))).filter(|_| !has_file);
    }

    if policy.pinning.is_none() && policy.implies_no_binding() {
        bind_by_default(&mut policy, defaults, &variables)?;
    }
    if defaults.binding == Binding::Unbound && order.is_none() {
        order = variables.parse("HYDRA_MAPPING", Objects::from_str)?;
    }
    if let (Some(Pinning::Objects { map, .. }), Some(order)) = (&mut policy.pinning, order) {
        *map = order;
    }
    Ok(policy)
}

/// Gives `-bind-to` and `-map-by` Hydra's meaning, unless they go with words that only Open MPI has.
fn read_as_hydra(policy: &mut Policy, order: Option<Objects>) -> Result<(), Error> {
    let pinning = policy.bind_to.map(BindTo::in_hydra);
    let names_cpus =
        policy.cpus_per_rank.is_some() || policy.cpu_list.is_some() || policy.rankfile.is_some();
    if names_cpus && policy.pinning.is_some() {
        return Err(Error::contradiction(
            "--bind-to",
            "PE=, a cpu list or a rankfile",
        ));
    }
    let mapping = policy
        .mapping
        .filter(|it| order.is_none() || !matches!(it, Mapping::Object(_)));
    let is_open_mpis = names_cpus
        || pinning == Some(None)
        || policy.gpus_per_rank > 0
        || !matches!(mapping, None | Some(Mapping::PerHost(_)));
    if !is_open_mpis {
        policy.mapping = mapping;
        policy.bind_to = None;
        policy.pinning = policy.pinning.take().or(pinning.flatten());
    }
    Ok(())
}

fn bind_by_default(
    policy: &mut Policy,
    defaults: &Defaults,
    variables: &Variables,
) -> Result<(), Error> {
    // A task that Slurm gave several cpus has threads, which Open MPI's binding would put on one core.
    let cpus = variables.get("SLURM_CPUS_PER_TASK");
    if policy.turn.is_none() && cpus.and_then(|cpus| cpus.parse().ok()) > Some(1u32) {
        policy.bind_to = Some(BindTo::NONE);
    }
    policy.pinning = match defaults.binding {
        Binding::Mapped => None,
        Binding::Unbound => {
            let asked = variables.parse("HYDRA_BINDING", Pinning::from_str)?;
            asked.or(Some(Pinning::Unbound))
        }
        Binding::Domains => {
            let pinning = Pinning::of_intel(|name| variables.get(name));
            Some(pinning.map_err(|error| {
                let value = variables.get(error.name).unwrap_or_default();
                Error::value(error.name, value, error.cause)
            })?)
        }
    };
    Ok(())
}

fn per_host(text: &str) -> Result<DefaultSlots, &'static str> {
    match text {
        "all" => Ok(DefaultSlots::Each(Object::HwThread)),
        "allcores" => Ok(DefaultSlots::Each(Object::Core)),
        _ => (values::positive(text).map(DefaultSlots::Count))
            .map_err(|_| "expected a number above 0, all or allcores"),
    }
}

/// Intel's options and variables that change nothing here.
pub fn warnings<T>(line: &CommandLine<T>, defaults: &Defaults, context: &Context) -> Vec<String> {
    const PINNING: [&str; 4] = [
        "I_MPI_PIN_GRAIN",
        "I_MPI_PIN_OFFSET",
        "I_MPI_PIN_SHIFT",
        "I_MPI_PIN_UNIT",
    ];
    let is_set =
        |name: &&str| defaults.binding == Binding::Domains && context.variable(name).is_some();
    let unused = PINNING.into_iter().filter(is_set);
    let mut warnings =
        Vec::from_iter(unused.map(|name| format!("{name} has no effect: use I_MPI_PIN_DOMAIN")));
    let has_file = line.parts().any(|part| !part.hosts.machinefile.is_empty());
    let has_count = (line.parts()).any(|part| part.placement.ppn.is_some() || part.placement.rr);
    if defaults.hosts.whole_hosts && has_file && has_count {
        warnings.push("-ppn and -rr have no effect beside -machinefile: use -f".into());
    }
    warnings
}
