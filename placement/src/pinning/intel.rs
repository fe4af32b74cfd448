//! Intel MPI's pinning: a host is cut into domains, one for each rank.

use serde::{Deserialize, Serialize};

use super::{Host, Pinning};
use crate::policy_syntax::{choose, count};
use crate::{CpuList, CpuSet, MapError, Object, Topology, WordError};

/// The default shares all of a host among its ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Domains {
    size: Size,
    order: Order,
    /// A core counts as one cpu, and only its first hardware thread is used.
    by_core: bool,
    listed: Option<CpuList>,
    excluded: CpuSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Size {
    #[default]
    Auto,
    /// `OMP_NUM_THREADS` cpus.
    Threads,
    Cpus(u32),
    Object(Object),
    Node,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Order {
    /// As many ranks in each package, close together.
    #[default]
    Bunch,
    /// Close together, from the first cpu on.
    Compact,
    /// As far apart as can be.
    Spread,
    /// The same, and the ranks go round the packages.
    Scatter,
}

/// A variable whose value makes no sense.
#[derive(Debug)]
pub struct VariableError {
    pub name: &'static str,
    pub cause: WordError,
}

const PIN: &str = "I_MPI_PIN";
const DOMAIN: &str = "I_MPI_PIN_DOMAIN";
const ORDER: &str = "I_MPI_PIN_ORDER";
const CELL: &str = "I_MPI_PIN_CELL";
const LIST: &str = "I_MPI_PIN_PROCESSOR_LIST";
const EXCLUDED: &str = "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST";

impl Pinning {
    /// What Intel's variables ask for, or else its default.
    pub fn of_intel<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, VariableError> {
        let get = |name: &str| get(name).map(str::trim).filter(|value| !value.is_empty());
        let blame = |name| move |cause| VariableError { name, cause };
        if !get(PIN).map_or(Ok(true), is_on).map_err(blame(PIN))? {
            return Ok(Self::Unbound);
        }
        let mut domains = Domains::default();
        // Slurm's count stands in for a domain that nothing else gives.
        if let Some(Ok(cpus)) = get("SLURM_CPUS_PER_TASK").map(|cpus| count(cpus, "")) {
            domains.size = Size::Cpus(cpus);
        }
        if let Some(text) = get(EXCLUDED) {
            domains.excluded = text.parse().map_err(blame(EXCLUDED))?;
        }
        if let Some(text) = get(CELL) {
            let cells = [("unit", false), ("core", true)];
            domains.by_core = choose(text, "a cell", &cells).map_err(blame(CELL))?;
        }
        match get(LIST).or_else(|| get("I_MPI_PIN_PROCS")) {
            Some(text) if text.starts_with("all") => domains.set_all(text).map_err(blame(LIST))?,
            Some(text) => domains.listed = Some(text.parse().map_err(blame(LIST))?),
            None => {}
        }
        match get(DOMAIN) {
            Some(text) if text.starts_with('[') => return masks(text).map_err(blame(DOMAIN)),
            Some(text) => domains.set_size(text).map_err(blame(DOMAIN))?,
            None => {}
        }
        if let Some(text) = get(ORDER) {
            domains.order = order(text).map_err(blame(ORDER))?;
        }
        Ok(Self::Domains(domains))
    }

    /// Reads Intel's `-cpu-bind`: `list:0-3:4,6`, or the cpus of each rank.
    pub fn of_cpu_bind(text: &str) -> Result<Self, WordError> {
        if let Some(lists) = text.strip_prefix("list:") {
            let list = |list: &str| Ok(list.parse::<CpuList>()?.iter().collect());
            return lists
                .split(':')
                .map(list)
                .collect::<Result<_, _>>()
                .map(wrapping);
        }
        let mut domains = Domains::default();
        domains.set_size(text)?;
        Ok(Self::Domains(domains))
    }
}

/// Reads `-binding "domain=omp;order=compact"`, whose keys stand for the variables.
pub fn binding_option(text: &str) -> Result<Pinning, WordError> {
    let keys = [
        ("pin", PIN),
        ("domain", DOMAIN),
        ("order", ORDER),
        ("cell", CELL),
        ("map", LIST),
    ];
    let mut variables = Vec::new();
    for setting in text.split(';').filter(|setting| !setting.is_empty()) {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        variables.push(match choose(key, "a setting of a binding", &keys)? {
            LIST if order(value).is_ok() => (ORDER, value),
            name => (name, value),
        });
    }
    let get = |name: &str| Some(variables.iter().rfind(|(known, _)| *known == name)?.1);
    Pinning::of_intel(get).map_err(|error| error.cause)
}

fn wrapping(lists: Vec<CpuSet>) -> Pinning {
    Pinning::Lists { lists, wraps: true }
}

fn is_on(text: &str) -> Result<bool, WordError> {
    let on = ["1", "on", "yes", "enable", "true"].map(|word| (word, true));
    let off = ["0", "off", "no", "disable", "false"].map(|word| (word, false));
    choose(text, "on or off", &[on, off].concat())
}

fn order(text: &str) -> Result<Order, WordError> {
    let orders = [
        ("bunch", Order::Bunch),
        ("range", Order::Bunch),
        ("platform", Order::Bunch),
        ("compact", Order::Compact),
        ("spread", Order::Spread),
        ("scatter", Order::Scatter),
    ];
    choose(text, "an order of domains", &orders)
}

/// Reads `[0x0f,f0]`.
fn masks(text: &str) -> Result<Pinning, WordError> {
    let mask = |mask: &str| {
        let digits = mask.trim().trim_start_matches("0x").chars().rev();
        let digits: Vec<_> = digits.map(|it| it.to_digit(16)).collect::<Option<_>>()?;
        let is_set = |&cpu: &u32| digits[cpu as usize / 4] >> (cpu % 4) & 1 == 1;
        let cpus: CpuSet = (0..4 * digits.len() as u32).filter(is_set).collect();
        (!cpus.is_empty()).then_some(cpus)
    };
    let lists = text.trim_matches(['[', ']']).split(',').map(mask);
    let incomplete = || WordError::Incomplete(text.to_owned(), "[0x0f,0xf0]");
    lists
        .collect::<Option<_>>()
        .map(wrapping)
        .ok_or_else(incomplete)
}

impl Domains {
    /// Reads `socket`, `omp:compact` or `4`.
    fn set_size(&mut self, text: &str) -> Result<(), WordError> {
        let sizes = [
            ("auto", Size::Auto),
            ("omp", Size::Threads),
            ("node", Size::Node),
            ("socket", Size::Object(Object::Package)),
            ("numa", Size::Object(Object::Numa)),
            ("core", Size::Object(Object::Core)),
            ("cache", Size::Auto),
            ("cache1", Size::Object(Object::L1Cache)),
            ("cache2", Size::Object(Object::L2Cache)),
            ("cache3", Size::Object(Object::L3Cache)),
        ];
        let (size, layout) = text.split_once(':').unwrap_or((text, "bunch"));
        self.size = match size.starts_with(|letter: char| letter.is_ascii_digit()) {
            true => Size::Cpus(count(size, "a domain's size")?),
            false => choose(size, "a domain", &sizes)?,
        };
        self.order = order(layout)?;
        Ok(())
    }

    /// Reads `allcores` or `all:map=scatter`.
    fn set_all(&mut self, text: &str) -> Result<(), WordError> {
        let kinds = [
            ("all", Object::HwThread),
            ("allcores", Object::Core),
            ("allsocks", Object::Package),
            ("allsockets", Object::Package),
        ];
        let (kind, layout) = text.split_once(':').unwrap_or((text, "compact"));
        let object = choose(kind, "a set of processors", &kinds)?;
        self.size = Size::Object(object);
        self.by_core = object == Object::Core;
        self.order = order(layout.trim_start_matches("map="))?;
        Ok(())
    }

    pub(crate) fn excluded(&self) -> &CpuSet {
        &self.excluded
    }

    /// Ranks go round these.
    pub(super) fn bindings(&self, host: Host) -> Result<Vec<CpuSet>, MapError> {
        let listed = self.listed.as_ref().map(|list| list.iter().collect());
        let listed = listed.unwrap_or_else(|| host.topology.cpus().clone());
        let mut usable = host.usable(&listed.difference(&self.excluded))?;
        if let (Some(list), Size::Auto) = (&self.listed, self.size)
            && host.ranks > 1
        {
            let cpus = list.iter().filter(|&cpu| usable.contains(cpu));
            return Ok(cpus.map(|cpu| CpuSet::from_iter([cpu])).collect());
        }
        let cores = host.topology.objects(Object::Core).iter();
        let firsts: CpuSet =
            (cores.filter_map(|core| core.intersection(&usable).first())).collect();
        if self.by_core && host.ranks <= firsts.len() {
            usable = firsts;
        }
        let topology = &host.topology.restricted(&usable);
        let host = Host { topology, ..host };
        let size = match (self.size, host.threads) {
            (Size::Threads, Some(threads)) => Size::Cpus(threads),
            (size, _) => size,
        };
        let (units, width) = match size {
            Size::Node => return Ok(vec![usable]),
            Size::Auto | Size::Threads if host.ranks > usable.len() => (Object::Core, 1),
            Size::Auto | Size::Threads => return Ok(self.shares(topology, host.ranks)),
            Size::Cpus(cpus) => (Object::HwThread, (cpus as usize).clamp(1, usable.len())),
            Size::Object(object) => (object, 1),
        };
        let units = host.objects(units)?;
        // The units inside `place`, `width` at a time and round their end.
        let domains = |place: &CpuSet, ranks: usize| {
            let inside = Vec::from_iter(units.iter().filter(|unit| unit.intersects(place)));
            let domain = |rank| (0..width).map(move |unit| rank * width + unit);
            let cpus = |rank| {
                domain(rank)
                    .map(|unit| inside[unit % inside.len()])
                    .collect()
            };
            Vec::from_iter((0..ranks).map(cpus))
        };
        let places = match self.order {
            _ if host.ranks * width > units.len() => vec![(usable, host.ranks)],
            Order::Bunch | Order::Compact => self.groups(topology, host.ranks),
            Order::Spread | Order::Scatter => {
                let shares = self.shares(topology, host.ranks).into_iter();
                shares.map(|share| (share, 1)).collect()
            }
        };
        let places = places.iter();
        Ok(places
            .flat_map(|(place, ranks)| domains(place, *ranks))
            .collect())
    }

    /// Cuts the whole host into a share for each rank. There are no more ranks than cpus.
    fn shares(&self, topology: &Topology, ranks: usize) -> Vec<CpuSet> {
        if ranks < topology.objects(Object::Package).len() {
            return cut(topology, topology.cpus(), ranks);
        }
        let mut shares = Vec::new();
        if matches!(self.order, Order::Bunch | Order::Compact) {
            for (group, ranks) in self.groups(topology, ranks) {
                shares.extend(cut(topology, &group, ranks));
            }
            return shares;
        }
        distribute(topology, topology.cpus(), ranks, &LEVELS, &mut shares);
        if self.order == Order::Scatter && ranks < topology.cpus().len() {
            let package = |share: &CpuSet| topology.owner(Object::Package, share);
            let packages = shares.chunk_by(|a, b| package(a) == package(b));
            let mut turns = Vec::from_iter(packages.flat_map(|it| it.iter().enumerate()));
            turns.sort_by_key(|&(turn, _)| turn);
            shares = turns.into_iter().map(|(_, share)| share.clone()).collect();
        }
        shares
    }

    /// The parts of a host that ranks are kept together in, and how many each gets: packages, or
    /// NUMA nodes if each has room for its ranks' even shares.
    fn groups(&self, topology: &Topology, ranks: usize) -> Vec<(CpuSet, usize)> {
        let all = topology.cpus();
        let numas = topology.objects(Object::Numa);
        let largest = numas.iter().map(CpuSet::len).max().unwrap_or(0);
        let fits = ranks.div_ceil(numas.len()) * (all.len() / ranks) <= largest;
        let levels = match self.order {
            Order::Compact => &[],
            _ if fits => &LEVELS[..2],
            _ => &LEVELS[..1],
        };
        let mut groups = vec![(all.clone(), ranks)];
        for &level in levels {
            let split = |(group, ranks): (CpuSet, usize)| {
                let parts = parts(topology, level, &group);
                let counts = evenly(ranks, parts.len());
                parts
                    .into_iter()
                    .zip(counts)
                    .filter(|&(_, ranks)| ranks > 0)
            };
            groups = groups.into_iter().flat_map(split).collect();
        }
        // Packages may be unequal, as where a scheduler gave most of one and little of another.
        if groups.iter().any(|(group, ranks)| group.len() < *ranks) {
            return vec![(all.clone(), ranks)];
        }
        groups
    }
}

const LEVELS: [Object; 4] = [
    Object::Package,
    Object::Numa,
    Object::Core,
    Object::HwThread,
];

fn parts(topology: &Topology, level: Object, whole: &CpuSet) -> Vec<CpuSet> {
    let parts = topology
        .objects(level)
        .iter()
        .map(|it| it.intersection(whole));
    parts.filter(|part| !part.is_empty()).collect()
}

/// `total` in so many parts, the larger first.
fn evenly(total: usize, parts: usize) -> impl Iterator<Item = usize> {
    (0..parts).map(move |part| total / parts + usize::from(part < total % parts))
}

/// Cuts `group` between its widest objects of which each rank can have one.
fn cut(topology: &Topology, group: &CpuSet, ranks: usize) -> Vec<CpuSet> {
    let mut levels = LEVELS.iter().map(|&level| parts(topology, level, group));
    let units = levels
        .find(|units| units.len() >= ranks)
        .unwrap_or_default();
    let mut rest = units.iter();
    let shares = evenly(units.len(), ranks);
    shares
        .map(|count| rest.by_ref().take(count).collect())
        .collect()
}

/// Gives each part of `whole` its due of the ranks, level by level. A part that gets none joins the last share.
fn distribute(
    topology: &Topology,
    whole: &CpuSet,
    ranks: usize,
    levels: &[Object],
    shares: &mut Vec<CpuSet>,
) {
    let Some((&level, lower)) = levels.split_first().filter(|_| ranks > 1) else {
        return shares.push(whole.clone());
    };
    let due = |cpus: usize| (cpus * ranks).div_ceil(whole.len());
    let mut passed = 0;
    for part in parts(topology, level, whole) {
        let own = due(passed + part.len()) - due(passed);
        passed += part.len();
        match shares.last_mut() {
            Some(last) if own == 0 => last.add(&part),
            _ => distribute(topology, &part, own, lower, shares),
        }
    }
}
