//! What `--map-by`, `--rank-by`, `--bind-to` and their relatives ask for.

use serde::{Deserialize, Serialize};

use crate::{CpuList, Object, Objects, Pinning, Rankfile, Topology};

/// How one program is mapped, ranked and bound. The default asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub mapping: Option<Mapping>,
    /// `:SPAN`
    pub span: bool,
    /// `:ORDERED`
    pub ordered: bool,
    /// `:OVERSUBSCRIBE`, `:NOOVERSUBSCRIBE` and the options of those names.
    pub oversubscribe: Option<bool>,
    /// `:NOLOCAL`
    pub no_local: bool,
    /// `:HWTCPUS` and `--use-hwthread-cpus`, or `:CORECPUS`.
    pub hwthreads: Option<bool>,
    /// `:PE=n` and `--cpus-per-proc`.
    pub cpus_per_rank: Option<u32>,
    /// `pe-list=` and `--cpu-set`.
    pub cpu_list: Option<CpuList>,
    pub rank_by: Option<RankBy>,
    pub bind_to: Option<BindTo>,
    /// As `overload-allowed`, for a binding that `bind_to` may not name. The mapper sets it.
    pub reuses_cpus: bool,
    /// Replaces whatever binding the rest implies.
    pub pinning: Option<Pinning>,
    /// `OMP_NUM_THREADS`. A binding that nobody asked for makes room for them.
    pub threads: Option<u32>,
    pub default_slots: Option<DefaultSlots>,
    /// Without a mapping, ranks go round the hosts as in Hydra. A host with no count takes so many a turn.
    pub turn: Option<DefaultSlots>,
    /// `:INHERIT` and `:NOINHERIT`: whether spawned jobs are mapped, ranked and bound alike.
    pub inherit: Option<bool>,
    /// `--gpus-per-proc`; 0 leaves GPUs alone.
    pub gpus_per_rank: u16,
    /// `:SHARED`: the job's ranks may have the same GPUs.
    pub shares_gpus: bool,
    /// `:file=F`. The caller reads that file: into `rankfile`, or for `seq` into the request's hosts.
    pub file: Option<String>,
    /// Decides the placement, whatever `mapping` says.
    pub rankfile: Option<Rankfile>,
    /// Another job spawned this one and holds its own cores meanwhile, so waiting for them is futile.
    pub spawned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mapping {
    Slot,
    Node,
    Object(Object),
    /// `ppr:count:object`, where no object means the node.
    PerResource {
        count: u32,
        object: Option<Object>,
    },
    /// Hydra's `-ppn`: this many ranks to each host in turn, round and round, whatever its slots.
    PerHost(DefaultSlots),
    /// `seq`: one rank for each line of the hostfile.
    Sequential,
    Rankfile,
}

/// The value of `--map-by`, to be passed to [`Policy::set_map_by`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapBy(pub(crate) Policy);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RankBy {
    Slot,
    Node,
    Fill,
    Span,
    /// Open MPI 4.1's form: ranks are dealt round the objects.
    Object {
        object: Object,
        span: bool,
        fill: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BindTo {
    /// `None` is `--bind-to none`.
    pub object: Option<Object>,
    /// How many objects a rank gets, as in Hydra's `core:4`.
    pub count: u32,
    pub overload_allowed: bool,
    pub if_supported: bool,
    /// `:LIMIT=n`: the most ranks on one object.
    pub limit: Option<u32>,
    /// `:REPORT`, which is for the caller to act on.
    pub report: bool,
}

impl BindTo {
    pub const NONE: Self = Self {
        object: None,
        count: 1,
        overload_allowed: false,
        if_supported: false,
        limit: None,
        report: false,
    };

    pub const fn to(object: Object) -> Self {
        Self {
            object: Some(object),
            ..Self::NONE
        }
    }

    /// What it means in Hydra, if Hydra has these words.
    pub fn in_hydra(self) -> Option<Pinning> {
        let Self { object, count, .. } = self;
        let plain = Self {
            object,
            count,
            ..Self::NONE
        };
        let pinning = object.map_or(Pinning::Unbound, |_| Objects { object, count }.into());
        (self == plain).then_some(pinning)
    }
}

impl MapBy {
    /// What it means in Hydra, if Hydra has these words.
    pub fn in_hydra(&self) -> Option<Objects> {
        let object = self.0.named_object()?;
        let plain = Policy {
            mapping: Some(Mapping::Object(object)),
            ..Policy::default()
        };
        let object = Some(object);
        (self.0 == plain).then_some(Objects { object, count: 1 })
    }
}

/// The slots of a host named without a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DefaultSlots {
    Count(u32),
    Each(Object),
}

impl DefaultSlots {
    pub(crate) fn on(self, topology: &Topology) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Each(object) => topology.objects(object).len().max(1) as u32,
        }
    }
}

impl Policy {
    /// Adds what `--map-by` said. Settings that it does not mention stay.
    pub fn set_map_by(&mut self, MapBy(words): MapBy) {
        *self = words.or(self);
    }

    /// Fills what this policy leaves open from `defaults`.
    pub fn or(self, defaults: &Self) -> Self {
        Self {
            mapping: self.mapping.or(defaults.mapping),
            span: self.span || defaults.span,
            ordered: self.ordered || defaults.ordered,
            oversubscribe: self.oversubscribe.or(defaults.oversubscribe),
            no_local: self.no_local || defaults.no_local,
            hwthreads: self.hwthreads.or(defaults.hwthreads),
            cpus_per_rank: self.cpus_per_rank.or(defaults.cpus_per_rank),
            cpu_list: self.cpu_list.or_else(|| defaults.cpu_list.clone()),
            rank_by: self.rank_by.or(defaults.rank_by),
            bind_to: self.bind_to.or(defaults.bind_to),
            reuses_cpus: self.reuses_cpus,
            pinning: self.pinning.or_else(|| defaults.pinning.clone()),
            threads: self.threads.or(defaults.threads),
            default_slots: self.default_slots.or(defaults.default_slots),
            turn: self.turn.or(defaults.turn),
            inherit: self.inherit.or(defaults.inherit),
            gpus_per_rank: if self.gpus_per_rank > 0 {
                self.gpus_per_rank
            } else {
                defaults.gpus_per_rank
            },
            shares_gpus: self.shares_gpus || defaults.shares_gpus,
            file: self.file.or_else(|| defaults.file.clone()),
            rankfile: self.rankfile.or_else(|| defaults.rankfile.clone()),
            spawned: self.spawned || defaults.spawned,
        }
    }

    /// Whether nothing in it says or suggests which cpus a rank gets.
    pub fn implies_no_binding(&self) -> bool {
        self.bind_to.is_none()
            && self.named_object().is_none()
            && self.cpus_per_rank.is_none()
            && self.cpu_list.is_none()
            && self.rankfile.is_none()
            && self.gpus_per_rank == 0
    }

    /// Whether the hosts must look for their GPUs.
    pub fn needs_gpus(&self) -> bool {
        self.gpus_per_rank > 0 || matches!(self.pinning, Some(Pinning::Gpus { .. }))
    }

    pub(crate) fn named_object(&self) -> Option<Object> {
        match self.mapping? {
            Mapping::Object(object) => Some(object),
            Mapping::PerResource { object, .. } => object,
            _ => None,
        }
    }

    /// What a job spawned by this one inherits.
    pub fn for_child(&self) -> Self {
        let per_host = self.mapping.filter(|it| matches!(it, Mapping::PerHost(_)));
        let child = Self {
            spawned: true,
            mapping: per_host,
            oversubscribe: self.oversubscribe.or(per_host.map(|_| true)),
            hwthreads: self.hwthreads,
            default_slots: self.default_slots,
            turn: self.turn,
            bind_to: self.bind_to.filter(|bind| bind.object.is_none()),
            pinning: self.pinning.clone(),
            threads: self.threads,
            ..Self::default()
        };
        if self.inherit != Some(true) {
            return child;
        }
        // A rankfile and the lines of `seq` describe one job.
        let is_general = |it: &Mapping| !matches!(it, Mapping::Rankfile | Mapping::Sequential);
        child.or(&Self {
            mapping: self.mapping.filter(is_general),
            file: None,
            rankfile: None,
            ..self.clone()
        })
    }
}
