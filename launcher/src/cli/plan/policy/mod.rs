//! The many spellings of mapping, ranking and binding become one policy for each program.

mod dialects;

use std::path::Path;
use std::str::FromStr;

use placement::{BindTo, DefaultSlots, MapBy, Mapping, Object, Policy, RankBy, Rankfile, Words};

pub use self::dialects::{complete, warnings};

use crate::cli::arguments::PlacementArguments;
use crate::cli::parameters::Parameter;
use crate::cli::{CommandLine, Context, Error, Parameters, values};

/// In Open MPI these options hold for the job wherever they stand. So what a program leaves open
/// comes from the first that says it, and then from the parameters.
pub fn of_programs<T>(
    line: &CommandLine<T>,
    parameters: &Parameters,
    context: &Context,
) -> Result<Vec<Policy>, Error> {
    let policies: Vec<_> = (line.parts())
        .map(|part| of_options(&part.placement, context))
        .collect::<Result<_, _>>()?;
    let defaults = of_parameters(parameters, context)?;
    let of_job = (policies.iter()).fold(Policy::default(), inherit);
    let of_job = inherit(of_job, &defaults);
    let gpus = |arguments: &PlacementArguments| arguments.gpus_per_proc;
    let gpus_of_job = line.parts().find_map(|part| gpus(&part.placement));
    let gpus_of_job = parameters.unless(gpus_of_job, Parameter::GpusPerProc, values::count)?;
    let own = line.programs.iter().zip(policies.into_iter().skip(1));
    Ok(own
        .map(|(program, policy)| {
            let policy = inherit(policy, &of_job);
            Policy {
                gpus_per_rank: gpus(&program.arguments.placement)
                    .or(gpus_of_job)
                    .unwrap_or(policy.gpus_per_rank),
                ..policy
            }
        })
        .collect())
}

/// Fills `own` from the defaults that fit it.
fn inherit(own: Policy, defaults: &Policy) -> Policy {
    let mut defaults = defaults.clone();
    // A mapping replaces another together with the qualifiers that shape it.
    if own.mapping.is_some() && defaults.mapping.is_some() {
        (defaults.span, defaults.ordered) = (false, false);
        (defaults.cpus_per_rank, defaults.file, defaults.rankfile) = (None, None, None);
    }
    // `PE=` goes only with a binding to cores or hardware threads.
    let is_wide = |bind: &BindTo| !matches!(bind.object, Some(Object::Core | Object::HwThread));
    if own.bind_to.as_ref().is_some_and(is_wide) {
        defaults.cpus_per_rank = None;
    }
    if own.cpus_per_rank.is_some() {
        defaults.bind_to.take_if(|bind| is_wide(bind));
    }
    if own.bind_to.is_some() || own.pinning.is_some() {
        (defaults.bind_to, defaults.pinning) = (None, None);
    }
    own.or(&defaults)
}

fn of_options(given: &PlacementArguments, context: &Context) -> Result<Policy, Error> {
    let mut policy = Policy {
        rank_by: given.rank_by,
        ..Policy::default()
    };
    // Beside `-ppn`, an object can only have Hydra's meaning.
    if let Some(Words::OpenMpi(map_by)) = &given.map_by
        && !(given.ppn.is_some() && map_by.in_hydra().is_some())
    {
        policy.set_map_by(map_by.clone());
    }
    let (bind_to, pinning) = match &given.bind_to {
        Some(Words::OpenMpi(bind_to)) => (Some(*bind_to), None),
        Some(Words::Hydra(pinning)) => (None, Some(pinning.clone())),
        None => (None, None),
    };
    policy.pinning = agreed([
        ("--bind-to", pinning),
        ("-cpu-bind", given.cpu_bind.clone()),
    ])?;
    set_mapping(&mut policy, given)?;
    policy.no_local |= given.nolocal;
    policy.oversubscribe = agreed([
        ("--map-by", policy.oversubscribe),
        ("--oversubscribe", given.oversubscribe.then_some(true)),
        ("--nooversubscribe", given.nooversubscribe.then_some(false)),
    ])?;
    policy.hwthreads = agreed([
        ("--map-by", policy.hwthreads),
        (
            "--use-hwthread-cpus",
            given.use_hwthread_cpus.then_some(true),
        ),
    ])?;
    policy.cpus_per_rank = agreed([
        ("--map-by", policy.cpus_per_rank),
        ("--cpus-per-proc", given.cpus_per_proc),
    ])?;
    policy.cpu_list = agreed([
        ("--map-by", policy.cpu_list),
        ("--cpu-set", given.cpu_set.clone()),
    ])?;
    policy.bind_to = agreed([
        ("--bind-to", bind_to),
        (
            "--bind-to-core",
            given.bind_to_core.then_some(BindTo::to(Object::Core)),
        ),
        (
            "--bind-to-socket",
            given.bind_to_socket.then_some(BindTo::to(Object::Package)),
        ),
        ("--bind-to-none", given.bind_to_none.then_some(BindTo::NONE)),
    ])?;
    with_rankfile(policy, given.rankfile.as_deref(), context)
}

fn set_mapping(policy: &mut Policy, given: &PlacementArguments) -> Result<(), Error> {
    let per = |object| move |count| Mapping::PerResource { count, object };
    let per_host = |count| Mapping::PerHost(DefaultSlots::Count(count));
    let ppr = |words: &String| {
        let map_by = MapBy::from_str(&format!("ppr:{words}"));
        map_by.map_err(|why| Error::value("--ppr", words, why))
    };
    let by = agreed([
        ("--map-by", policy.mapping),
        ("--bynode", given.bynode.then_some(Mapping::Node)),
        ("--byslot", given.byslot.then_some(Mapping::Slot)),
        (
            "--bycore",
            given.bycore.then_some(Mapping::Object(Object::Core)),
        ),
        (
            "--bysocket",
            given.bysocket.then_some(Mapping::Object(Object::Package)),
        ),
    ])?;
    let ppr = given.ppr.as_ref().map(ppr).transpose()?.and_then(|map_by| {
        policy.set_map_by(map_by);
        policy.mapping
    });
    // Beside a count for each node, `slot` and `node` can only mean the order of the ranks.
    let is_order = matches!(by, Some(Mapping::Slot | Mapping::Node));
    let counted = agreed([
        ("--map-by", by.filter(|_| !is_order)),
        ("-N", given.npernode.map(per(None))),
        ("--pernode", given.pernode.then_some(1).map(per(None))),
        (
            "--npersocket",
            given.npersocket.map(per(Some(Object::Package))),
        ),
        ("--ppr", ppr),
        ("-ppn", given.ppn.map(per_host)),
        ("-rr", given.rr.then_some(1).map(per_host)),
    ])?;
    if counted.is_some() && by == Some(Mapping::Node) {
        policy.rank_by.get_or_insert(RankBy::Node);
    }
    policy.mapping = counted.or(by);
    Ok(())
}

/// The one value that all the options which were given ask for.
fn agreed<T: PartialEq, const N: usize>(
    options: [(&str, Option<T>); N],
) -> Result<Option<T>, Error> {
    let mut given = options
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    let Some((first, value)) = given.next() else {
        return Ok(None);
    };
    match given.find(|(_, other)| *other != value) {
        Some((other, _)) => Err(Error::contradiction(other, first)),
        None => Ok(Some(value)),
    }
}

fn of_parameters(parameters: &Parameters, context: &Context) -> Result<Policy, Error> {
    let forbidden = parameters
        .is_on(Parameter::NoOversubscribe)?
        .then_some(false);
    let allowed = parameters.is_on(Parameter::Oversubscribe)?.then_some(true);
    let mut policy = Policy {
        oversubscribe: allowed.or(forbidden),
        no_local: parameters.is_on(Parameter::NoLocal)?,
        hwthreads: parameters.is_on(Parameter::HwThreads)?.then_some(true),
        cpu_list: parameters.parse(Parameter::CpuList, str::parse)?,
        rank_by: parameters.parse(Parameter::RankBy, str::parse)?,
        bind_to: parameters.parse(Parameter::BindTo, str::parse)?,
        default_slots: parameters.parse(Parameter::DefaultSlots, str::parse)?,
        ..Policy::default()
    };
    if let Some(map_by) = parameters.parse(Parameter::MapBy, str::parse)? {
        policy.set_map_by(map_by);
    }
    with_rankfile(
        policy,
        parameters.text(Parameter::Rankfile).map(Path::new),
        context,
    )
}

fn with_rankfile(
    mut policy: Policy,
    path: Option<&Path>,
    context: &Context,
) -> Result<Policy, Error> {
    let qualifier =
        (policy.file.as_deref()).filter(|_| policy.mapping != Some(Mapping::Sequential));
    if let Some(path) = path.or(qualifier.map(Path::new)) {
        let text = context.named_file("rankfile", path)?;
        policy.rankfile = Some(Rankfile::parse(&path.to_string_lossy(), &text)?);
        policy.mapping = Some(Mapping::Rankfile);
    }
    Ok(policy)
}
