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

const SYNONYMS: [(&str, &str); 11] = [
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
fn choose<T: Copy>(word: &str, what: &'static str, choices: &[(&str, T)]) -> Result<T, WordError> {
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
fn with_objects<T: Copy>(
    words: &[(&'static str, T)],
    wrap: impl Fn(Object) -> T,
) -> Vec<(&'static str, T)> {
    let objects = OBJECTS.map(|(name, object)| (name, wrap(object)));
    words.iter().copied().chain(objects).collect()
}

fn count(word: &str, what: &'static str) -> Result<u32, WordError> {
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
        if !text.trim_start().starts_with(':') && !first.contains('=') {
            words.next();
            policy.mapping = Some(mapping(first, &mut words, text)?);
        }
        words.try_for_each(|word| qualify(&mut policy, word))?;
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
}

fn qualify(policy: &mut Policy, word: &str) -> Result<(), WordError> {
    const QUALIFIERS: [(&str, Qualifier); 10] = [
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
    ];
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    let value = value.trim();
    let incomplete = |example| Err(WordError::Incomplete(word.to_owned(), example));
    match (choose(key, "a qualifier of a mapping", &QUALIFIERS)?, value) {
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
            let choices = [
                ("overload-allowed", Some(true)),
                ("no-overload", Some(false)),
                ("if-supported", None),
            ];
            if is_list && word.eq_ignore_ascii_case("ordered") {
                bind.object = Some(Object::Core);
            } else if bind.object.is_some()
                && word.starts_with(|letter: char| letter.is_ascii_digit())
            {
                bind.count = count(word, "a binding's width")?;
            } else if let Some(allowed) = choose(word, "a qualifier of a binding", &choices)? {
                settle(&mut overload, allowed, word)?;
            } else {
                bind.if_supported = true;
            }
        }
        bind.overload_allowed = overload == Some(true);
        Ok(bind)
    }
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
