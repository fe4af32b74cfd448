//! Reads the values of `--map-by`, `--rank-by` and `--bind-to`.
//!
//! Words are taken in any letter case and, as in Open MPI, cut short while only one meaning is left.

use std::str::FromStr;

use crate::{
    BindTo, DefaultSlots, MAX_CPU, MAX_RANKS_PER_NODE, MapBy, Mapping, Object, Policy, RankBy,
};

/// A placement option's value that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WordError {
    #[error("{word:?} is not {what}; the choices are {choices}")]
    Unknown {
        word: String,
        what: &'static str,
        choices: String,
    },
    #[error("{what} needs a number from 1 to {MAX_RANKS_PER_NODE}, not {word:?}")]
    Count { what: &'static str, word: String },
    #[error("{0:?} is not a list of cpus like 0-3,8 with indexes up to {MAX_CPU}")]
    CpuList(String),
    #[error("{0:?} is incomplete; write it like {1}")]
    Incomplete(String, &'static str),
    #[error("{0:?} contradicts an earlier qualifier")]
    Contradiction(String),
    #[error("{0:?} takes no value")]
    Value(String),
    #[error("{0:?} is not supported; {1}")]
    Unsupported(String, &'static str),
}

/// The value of `--map-by` or `--bind-to`.
#[derive(Clone, Debug)]
pub enum Words<O, H> {
    /// Hydra may have them too, with a meaning of its own.
    OpenMpi(O),
    Hydra(H),
}

impl<O, H> FromStr for Words<O, H>
where
    O: FromStr<Err = WordError>,
    H: FromStr<Err = WordError>,
{
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        let lacks_first = |error: &WordError| matches!(error, WordError::Unknown { word, .. } if text.starts_with(word));
        match (text.parse(), text.parse()) {
            (Ok(words), _) => Ok(Self::OpenMpi(words)),
            (_, Ok(words)) => Ok(Self::Hydra(words)),
            (Err(ours), Err(hydras)) if lacks_first(&ours) && !lacks_first(&hydras) => Err(hydras),
            (Err(error), _) => Err(error),
        }
    }
}

const OBJECTS: [(&str, Object); 7] = [
    ("hwthread", Object::HwThread),
    ("core", Object::Core),
    ("l1cache", Object::L1Cache),
    ("l2cache", Object::L2Cache),
    ("l3cache", Object::L3Cache),
    ("numa", Object::Numa),
    ("package", Object::Package),
];

const SYNONYMS: &[(&str, &str)] = &[
    ("l1dcache", "l1cache"),
    ("l1icache", "l1cache"),
    ("l1ucache", "l1cache"),
    ("l2dcache", "l2cache"),
    ("l2ucache", "l2cache"),
    ("l3dcache", "l3cache"),
    ("l3ucache", "l3cache"),
    ("numanode", "numa"),
    ("socket", "package"),
    ("sockets", "package"),
    ("skt", "package"),
    ("packages", "package"),
    ("numas", "numa"),
    ("nm", "numa"),
    ("cores", "core"),
    ("thread", "hwthread"),
    ("hwthreads", "hwthread"),
    ("hwt", "hwthread"),
    ("sequential", "seq"),
];

/// The meaning of `word` among `choices`.
pub(crate) fn choose<T: Copy>(
    word: &str,
    what: &'static str,
    choices: &[(&str, T)],
) -> Result<T, WordError> {
    let typed = word.trim().to_ascii_lowercase();
    let exactly = |name: &str| choices.iter().find(|choice| choice.0 == name);
    let synonym = || exactly(SYNONYMS.iter().find(|synonym| synonym.0 == typed)?.1);
    let abbreviation = || {
        let mut longer = choices.iter().filter(|choice| choice.0.starts_with(&typed));
        longer
            .next()
            .filter(|_| !typed.is_empty() && longer.next().is_none())
    };
    let choice = exactly(&typed).or_else(synonym).or_else(abbreviation);
    choice
        .map(|choice| choice.1)
        .ok_or_else(|| WordError::Unknown {
            word: word.to_owned(),
            what,
            choices: Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", "),
        })
}

/// `words`, and every object as `wrap` makes it.
pub(crate) fn with_objects<T: Copy>(
    words: &[(&'static str, T)],
    wrap: impl Fn(Object) -> T,
) -> Vec<(&'static str, T)> {
    let objects = OBJECTS.map(|(name, object)| (name, wrap(object)));
    words.iter().copied().chain(objects).collect()
}

pub(crate) fn count(word: &str, what: &'static str) -> Result<u32, WordError> {
    let count = word
        .trim()
        .parse()
        .ok()
        .filter(|count| (1..=MAX_RANKS_PER_NODE).contains(count));
    count.ok_or_else(|| WordError::Count {
        what,
        word: word.to_owned(),
    })
}

/// Splits at colons, and at the commas that Open MPI 4.1 puts between qualifiers.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(':').flat_map(|part| {
        let key = part.trim_start().to_ascii_lowercase();
        let keeps_commas = key.starts_with("pe-l") || key.starts_with("file");
        part.split(move |letter| letter == ',' && !keeps_commas)
    });
    parts.map(str::trim).filter(|word| !word.is_empty())
}

/// Sets what no earlier word has set otherwise.
fn settle<T: PartialEq>(setting: &mut Option<T>, value: T, word: &str) -> Result<(), WordError> {
    if setting.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(WordError::Contradiction(word.to_owned()));
    }
    *setting = Some(value);
    Ok(())
}

const GPU_ORDER: &str =
    "GPUs are given out in the order of their indexes, and shared only under device=gpu:shared";

impl FromStr for MapBy {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        let mut policy = Policy::default();
        let mut words = split(text).peekable();
        let Some(&first) = words.peek() else {
            return Err(WordError::Incomplete(
                text.to_owned(),
                "core, node or ppr:2:package",
            ));
        };
        if let Some(at) = text.to_ascii_lowercase().find(":device=")
            && first.eq_ignore_ascii_case("ppr")
        {
            return match text[..at].trim().eq_ignore_ascii_case("ppr:1") {
                true => text[at..].parse(),
                false => Err(WordError::Unsupported(text.to_owned(), GPU_ORDER)),
            };
        }
        if !text.trim_start().starts_with(':') && !first.contains('=') {
            words.next();
            policy.mapping = Some(mapping(first, &mut words, text)?);
        }
        words.try_for_each(|word| qualify(&mut policy, word))?;
        if policy.shares_gpus && policy.gpus_per_rank == 0 {
            return Err(WordError::Incomplete(text.to_owned(), "device=gpu:shared"));
        }
        Ok(Self(policy))
    }
}

fn mapping<'a>(
    word: &str,
    rest: &mut impl Iterator<Item = &'a str>,
    text: &str,
) -> Result<Mapping, WordError> {
    let words = [
        ("slot", Some(Mapping::Slot)),
        ("node", Some(Mapping::Node)),
        ("ppr", None),
        ("seq", Some(Mapping::Sequential)),
        ("rankfile", Some(Mapping::Rankfile)),
    ];
    let choices = with_objects(&words, |object| Some(Mapping::Object(object)));
    if let Some(mapping) = choose(word, "something to map by", &choices)? {
        return Ok(mapping);
    }
    let (Some(number), Some(resource)) = (rest.next(), rest.next()) else {
        return Err(WordError::Incomplete(text.to_owned(), "ppr:2:package"));
    };
    Ok(Mapping::PerResource {
        count: count(number, "ppr")?,
        object: choose(
            resource,
            "a resource for ppr",
            &with_objects(&[("node", None)], Some),
        )?,
    })
}

#[derive(Clone, Copy)]
enum Qualifier {
    Width,
    List,
    File,
    Span,
    Ordered,
    NoLocal,
    Oversubscribe(bool),
    HwThreads(bool),
    Inherit(bool),
    Device,
    Devices,
    Shared,
    Interleave,
}

fn qualify(policy: &mut Policy, word: &str) -> Result<(), WordError> {
    const QUALIFIERS: &[(&str, Qualifier)] = &[
        ("pe", Qualifier::Width),
        ("pe-list", Qualifier::List),
        ("file", Qualifier::File),
        ("span", Qualifier::Span),
        ("ordered", Qualifier::Ordered),
        ("nolocal", Qualifier::NoLocal),
        ("oversubscribe", Qualifier::Oversubscribe(true)),
        ("nooversubscribe", Qualifier::Oversubscribe(false)),
        ("hwtcpus", Qualifier::HwThreads(true)),
        ("corecpus", Qualifier::HwThreads(false)),
        ("inherit", Qualifier::Inherit(true)),
        ("noinherit", Qualifier::Inherit(false)),
        ("device", Qualifier::Device),
        ("ndev", Qualifier::Devices),
        ("interleave", Qualifier::Interleave),
        ("shared", Qualifier::Shared),
    ];
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    let value = value.trim();
    let incomplete = |example| Err(WordError::Incomplete(word.to_owned(), example));
    let unsupported = |instead| Err(WordError::Unsupported(word.to_owned(), instead));
    match (choose(key, "a qualifier of a mapping", QUALIFIERS)?, value) {
        (Qualifier::Width, "") => return incomplete("PE=4"),
        (Qualifier::List, "") => return incomplete("pe-list=0-3,8"),
        (Qualifier::File, "") => return incomplete("file=ranks.txt"),
        (Qualifier::Width, _) => settle(&mut policy.cpus_per_rank, count(value, "PE")?, word)?,
        (Qualifier::List, _) => settle(&mut policy.cpu_list, value.parse()?, word)?,
        (Qualifier::File, _) => settle(&mut policy.file, value.to_owned(), word)?,
        (Qualifier::Span, "") => policy.span = true,
        (Qualifier::Ordered, "") => policy.ordered = true,
        (Qualifier::NoLocal, "") => policy.no_local = true,
        (Qualifier::Oversubscribe(yes), "") => settle(&mut policy.oversubscribe, yes, word)?,
        (Qualifier::HwThreads(yes), "") => settle(&mut policy.hwthreads, yes, word)?,
        (Qualifier::Inherit(yes), "") => settle(&mut policy.inherit, yes, word)?,
        (Qualifier::Device, _) if value.eq_ignore_ascii_case("gpu") => {
            policy.gpus_per_rank = policy.gpus_per_rank.max(1);
        }
        (Qualifier::Device, _) => return unsupported("ranks are mapped only by device=gpu"),
        (Qualifier::Devices, _) => policy.gpus_per_rank = count(value, "NDEV")? as u16,
        (Qualifier::Shared, "") => policy.shares_gpus = true,
        (Qualifier::Interleave, _) => return unsupported(GPU_ORDER),
        _ => return Err(WordError::Value(key.to_owned())),
    }
    Ok(())
}

impl FromStr for RankBy {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        let mut words = split(text);
        let plain = [
            ("slot", Self::Slot),
            ("node", Self::Node),
            ("fill", Self::Fill),
            ("span", Self::Span),
        ];
        let choices = with_objects(&plain, |object| Self::Object {
            object,
            span: false,
            fill: false,
        });
        let mut rank_by = choose(words.next().unwrap_or(""), "something to rank by", &choices)?;
        let mut spans = None;
        for word in words {
            let meaning = choose(
                word,
                "a qualifier of a ranking",
                &[("span", true), ("fill", false)],
            )?;
            settle(&mut spans, meaning, word)?;
            // Slots and nodes have no objects to span or fill, and 4.1 ranks them the same either way.
            if let Self::Object { span, fill, .. } = &mut rank_by {
                (*span, *fill) = (meaning, !meaning);
            }
        }
        Ok(rank_by)
    }
}

impl FromStr for BindTo {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        let mut words = split(text);
        let first = words.next().unwrap_or("");
        // Open MPI 4.1's `cpu-list` leaves each rank on the whole list, as `none` does.
        let is_list = ["cpu-list", "cpulist"]
            .iter()
            .any(|name| first.eq_ignore_ascii_case(name));
        let mut bind = Self::NONE;
        if !is_list {
            bind.object = choose(
                first,
                "something to bind to",
                &with_objects(&[("none", None)], Some),
            )?;
        }
        let mut overload = None;
        for word in words {
            if is_list && word.eq_ignore_ascii_case("ordered") {
                bind.object = Some(Object::Core);
            } else if bind.object.is_some()
                && word.starts_with(|letter: char| letter.is_ascii_digit())
            {
                bind.count = count(word, "a binding's width")?;
            } else {
                qualify_binding(&mut bind, &mut overload, word)?;
            }
        }
        bind.overload_allowed = overload == Some(true);
        Ok(bind)
    }
}

#[derive(Clone, Copy)]
enum BindQualifier {
    Overload(bool),
    IfSupported,
    Limit,
    Report,
}

fn qualify_binding(
    bind: &mut BindTo,
    overload: &mut Option<bool>,
    word: &str,
) -> Result<(), WordError> {
    let choices = [
        ("overload-allowed", BindQualifier::Overload(true)),
        ("no-overload", BindQualifier::Overload(false)),
        ("if-supported", BindQualifier::IfSupported),
        ("limit", BindQualifier::Limit),
        ("report", BindQualifier::Report),
    ];
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    match (choose(key, "a qualifier of a binding", &choices)?, value) {
        (BindQualifier::Limit, _) => settle(&mut bind.limit, count(value, "LIMIT")?, word)?,
        (BindQualifier::Overload(allowed), "") => settle(overload, allowed, word)?,
        (BindQualifier::IfSupported, "") => bind.if_supported = true,
        (BindQualifier::Report, "") => bind.report = true,
        _ => return Err(WordError::Value(key.to_owned())),
    }
    Ok(())
}

impl FromStr for DefaultSlots {
    type Err = WordError;

    fn from_str(text: &str) -> Result<Self, WordError> {
        if text
            .trim_start()
            .starts_with(|letter: char| letter.is_ascii_digit())
        {
            return count(text, "a host's slots").map(Self::Count);
        }
        choose(text, "a number or something to count slots by", &OBJECTS).map(Self::Each)
    }
}
