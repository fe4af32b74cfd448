//! The parameters that an Open MPI program will see, from its environment and its files.

use std::collections::BTreeMap;

use crate::parameter_file::{self, Audience, Entry};
use crate::{Environment, OpenMpi};

#[derive(Debug, thiserror::Error)]
#[error("a parameter file has the unclear line {0:?}")]
pub struct UnclearLine(String);

pub struct Parameters(BTreeMap<String, Setting>);

struct Setting {
    value: String,
    /// A variable can take its place, and `value` is just what Open MPI reads.
    is_replaceable: bool,
}

/// Which of a framework's components may be used.
pub enum Selection<'a> {
    /// As typed, without the `^`.
    AllBut(&'a str),
    Only(&'a str),
    /// Set in a way that cannot be added to.
    Fixed,
}

impl Selection<'_> {
    pub fn may_use(&self, component: &str) -> bool {
        match self {
            Self::AllBut(list) => !list.split(',').any(|name| name == component),
            Self::Only(list) => list.contains(component),
            Self::Fixed => true,
        }
    }
}

impl Parameters {
    pub fn read(library: &OpenMpi, environment: &Environment) -> Result<Self, UnclearLine> {
        let mut parameters = Self(BTreeMap::new());
        for text in library.files.iter().rev() {
            parameters.read_file(text, true)?;
        }
        for (name, value) in environment.iter() {
            if let Some(name) = name
                .to_str()
                .and_then(|name| name.strip_prefix(Audience::Any.prefix()))
            {
                let setting = Setting {
                    value: value.to_string_lossy().into(),
                    is_replaceable: value.to_str().is_some(),
                };
                parameters.0.insert(name.into(), setting);
            }
        }
        parameters.read_file(&library.overrides, false)?;
        Ok(parameters)
    }

    fn read_file(&mut self, text: &str, is_replaceable: bool) -> Result<(), UnclearLine> {
        for line in text.lines().map(str::trim) {
            let unclear = || UnclearLine(line.into());
            for entry in parameter_file::parse_line(line).map_err(|_| unclear())? {
                let Entry::Parameter {
                    name,
                    value,
                    audience,
                } = entry
                else {
                    continue;
                };
                if !name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
                {
                    return Err(unclear());
                }
                // Open MPI takes quotes and trailing comments for part of the value.
                let is_verbatim = audience.is_none()
                    && line
                        .split_once('=')
                        .is_some_and(|(_, typed)| typed.trim() == value);
                let is_replaceable = is_replaceable && is_verbatim;
                self.0.insert(
                    name,
                    Setting {
                        value,
                        is_replaceable,
                    },
                );
            }
        }
        Ok(())
    }

    pub fn selection(&self, framework: &str) -> Selection<'_> {
        let has_long_name = |project: &&str| self.0.contains_key(&format!("{project}_{framework}"));
        match self.0.get(framework) {
            _ if ["opal", "ompi"].iter().any(has_long_name) => Selection::Fixed,
            None => Selection::AllBut(""),
            Some(setting) if !setting.is_replaceable => Selection::Fixed,
            Some(Setting { value, .. }) => match value.strip_prefix('^') {
                Some(list) => Selection::AllBut(list),
                None if value.is_empty() => Selection::AllBut(""),
                None => Selection::Only(value),
            },
        }
    }

    /// Says so if a parameter tunes one of these components, or a list asks for it.
    pub fn naming(&self, components: &[&str]) -> Option<String> {
        let names_one = |text: &str| {
            let mut words = text.split(|character: char| !character.is_ascii_alphanumeric());
            words.any(|word| components.contains(&word))
        };
        self.0.iter().find_map(|(name, Setting { value, .. })| {
            // Lists bear their framework's name, which is one word.
            let asks = !name.contains('_') && !value.starts_with('^') && names_one(value);
            (asks || names_one(name)).then(|| format!("{name} is set to {value:?}"))
        })
    }
}
