//! A request with every default filled in: the one place that knows which option implies which.

use crate::{
    BindTo, DefaultSlots, HostSelection, MapError, Mapping, Object, Policy, RankBy, Rankfile,
};

pub struct Rules<'a> {
    pub policy: &'a Policy,
    pub distribution: Distribution<'a>,
    /// The objects that a host's ranks are spread over.
    pub object: Option<Object>,
    /// What a bound rank uses up, and how many of them.
    pub unit: Object,
    pub width: u32,
    pub binding: Option<Binding>,
    /// `None` numbers the ranks in the order they were distributed.
    pub ranking: Option<RankBy>,
    pub default_slots: DefaultSlots,
    pub oversubscribe: bool,
    /// Hydra's spellings: slots limit nothing on a host that the job has to itself.
    pub ignores_slots: bool,
    /// The selection's slot counts are this program's own.
    pub own_slots: bool,
    /// Each mention of a host is a turn, and not only its first.
    pub repeats_hosts: bool,
}

/// How ranks are shared out among hosts.
#[derive(Clone, Copy, PartialEq)]
pub enum Distribution<'a> {
    /// One host is filled before the next.
    Fill,
    /// One rank to each host in turn.
    OneEach,
    /// One rank to each object of each host in turn.
    Span,
    /// This many on each object, or on each host.
    Pattern(u32),
    /// Round the hosts: this many a turn, or as many as each line says.
    RoundRobin(Option<DefaultSlots>),
    /// One rank to each line, once through.
    Lines,
    Rankfile(&'a Rankfile),
}

#[derive(Clone, Copy)]
pub struct Binding {
    pub extent: Extent,
    /// The user asked for it, so too few cpus are an error and not a reason to leave ranks unbound.
    pub required: bool,
    /// Cpus may be used twice, even those of other jobs.
    pub overload: bool,
    /// Cpus may be used twice on a node where no other job has any.
    pub wraps: bool,
}

/// What a rank is bound to, given the units it uses up.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Units,
    /// The object that holds them.
    Object(Object),
    /// Its units in a job of one or two ranks, else their NUMA node.
    ByJobSize,
    /// The whole cpu list.
    List,
}

impl<'a> Rules<'a> {
    pub fn new(policy: &'a Policy, hosts: &HostSelection) -> Result<Self, MapError> {
        let distribution = distribution(policy, hosts)?;
        let hydra = hosts.is_hydra() || matches!(distribution, Distribution::RoundRobin(_));
        let bound = policy.bind_to.and_then(|bind| bind.object);
        let threads = policy.hwthreads == Some(true)
            || [policy.named_object(), bound].contains(&Some(Object::HwThread));
        let cpu = if threads {
            Object::HwThread
        } else {
            Object::Core
        };
        let (unit, width) = units(policy, cpu)?;
        let mut rules = Self {
            policy,
            distribution,
            object: None,
            unit,
            width,
            binding: None,
            ranking: None,
            default_slots: policy.default_slots.unwrap_or(DefaultSlots::Each(cpu)),
            oversubscribe: policy.oversubscribe == Some(true),
            ignores_slots: hydra && policy.oversubscribe.is_none(),
            own_slots: hosts.adds_up(),
            repeats_hosts: hosts.is_hydra() || distribution == Distribution::RoundRobin(None),
        };
        rules.object = rules.object();
        if rules.distribution == Distribution::Fill && policy.span && rules.object.is_some() {
            rules.distribution = Distribution::Span;
        }
        rules.binding = rules.binding(hydra);
        rules.ranking = rules.ranking();
        Ok(rules)
    }

    fn object(&self) -> Option<Object> {
        let policy = self.policy;
        if policy.mapping.is_some() {
            // Several cores do not fit in one, so `core:PE=4` can only mean the next four.
            let too_narrow = |object: &Object| self.width > 1 && *object >= self.unit;
            let is_pattern = matches!(self.distribution, Distribution::Pattern(_));
            let named = policy
                .named_object()
                .filter(|object| is_pattern || !too_narrow(object));
            if !matches!(self.distribution, Distribution::RoundRobin(_)) {
                return named;
            }
        }
        if self.width > 1 || policy.cpu_list.is_some() || policy.gpus_per_rank > 0 {
            return None;
        }
        policy.bind_to.map_or(Some(self.unit), |bind| bind.object)
    }

    fn binding(&self, hydra: bool) -> Option<Binding> {
        let policy = self.policy;
        let has_list = policy.cpu_list.is_some();
        let has_width = policy.cpus_per_rank.is_some() || (has_list && policy.ordered);
        let has_gpus = policy.gpus_per_rank > 0;
        let bind = policy.bind_to.unwrap_or(BindTo::NONE);
        let asked = bind.object.is_some() || has_width || has_list;
        let none = policy.bind_to.is_some() && bind.object.is_none();
        let off_by_default = (self.oversubscribe || hydra) && !asked && !has_gpus;
        if matches!(self.distribution, Distribution::Rankfile(_))
            || (none && !has_list)
            || off_by_default
        {
            return None;
        }
        let extent = match bind.object {
            _ if self.width > 1 => Extent::Units,
            Some(object) => Extent::Object(object),
            None if has_width => Extent::Units,
            None => match self.object {
                Some(object) if !none => Extent::Object(object),
                _ if has_list => Extent::List,
                _ => Extent::ByJobSize,
            },
        };
        // Hydra starts again at the first core when it runs out, and a list shared by all is only a fence.
        let wraps =
            hydra || bind.count > 1 || (extent == Extent::List && (none || self.oversubscribe));
        Some(Binding {
            extent,
            required: asked && !bind.if_supported,
            overload: bind.overload_allowed || policy.reuses_cpus,
            wraps,
        })
    }

    fn ranking(&self) -> Option<RankBy> {
        let default = match self.distribution {
            Distribution::Lines | Distribution::Rankfile(_) => return None,
            Distribution::RoundRobin(_) => None,
            Distribution::OneEach => Some(RankBy::Node),
            Distribution::Span => Some(RankBy::Span),
            Distribution::Pattern(_) if self.policy.span && self.object.is_some() => {
                Some(RankBy::Span)
            }
            Distribution::Fill | Distribution::Pattern(_) => Some(RankBy::Fill),
        };
        self.policy.rank_by.or(default)
    }

    pub fn must_bind(&self) -> bool {
        self.binding.is_some_and(|binding| binding.required)
    }

    /// Whether ranks move on to the next host once the cpus are used up, although slots are left.
    pub fn overflows(&self) -> bool {
        self.binding.is_some()
            && (self.object.is_some() || self.width > 1)
            && matches!(self.distribution, Distribution::Fill | Distribution::Span)
    }

    /// Whether other cores of the same node would serve as well.
    pub fn is_movable(&self) -> bool {
        let wide = self.object.is_some_and(|object| object < Object::Core);
        self.binding.is_some_and(|binding| !binding.required)
            && !wide
            && self.policy.gpus_per_rank == 0
    }
}

fn distribution<'a>(
    policy: &'a Policy,
    hosts: &HostSelection,
) -> Result<Distribution<'a>, MapError> {
    if let Some(rankfile) = &policy.rankfile {
        return Ok(Distribution::Rankfile(rankfile));
    }
    Ok(match policy.mapping {
        None if hosts.is_hydra() || policy.turn.is_some() => Distribution::RoundRobin(None),
        None | Some(Mapping::Slot | Mapping::Object(_)) => Distribution::Fill,
        Some(Mapping::Node) => Distribution::OneEach,
        Some(Mapping::PerResource { count, .. }) => Distribution::Pattern(count.max(1)),
        Some(Mapping::PerHost(each)) => Distribution::RoundRobin(Some(each)),
        Some(Mapping::Sequential) => Distribution::Lines,
        Some(Mapping::Rankfile) => return Err(MapError::NoRankfile),
    })
}

/// What a bound rank uses up: `PE=` cpus, or the objects of Hydra's `core:4`.
fn units(policy: &Policy, cpu: Object) -> Result<(Object, u32), MapError> {
    let width = policy.cpus_per_rank.unwrap_or(1).max(1);
    let Some(BindTo { object, count, .. }) = policy.bind_to else {
        return Ok((cpu, width));
    };
    match object {
        Some(object) if width == 1 && count > 1 => Ok((object, count)),
        _ if width == 1 => Ok((cpu, 1)),
        // Open MPI 4.1 lets `--bind-to none` overrule `PE=`.
        None => Ok((cpu, 1)),
        Some(Object::Core | Object::HwThread) if count <= 1 || count == width => Ok((cpu, width)),
        Some(object) => {
            let name = object.to_string();
            let binding = if count > 1 {
                format!("{name}:{count}")
            } else {
                name
            };
            Err(MapError::WidthContradictsBinding { width, binding })
        }
    }
}
