//! MCA parameters. Each is one that rankrun acts on, one of another runtime that draws a warning,
//! or one of the ranks' libraries that is exported to them.

mod files;
mod foreign;
mod names;
mod sources;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;

pub(super) use foreign::LAUNCHER_VARIABLES;
pub(super) use names::{Parameter, SUBSYSTEMS};
pub(super) use sources::is_meant_for_this_run;

use state_machine::parameter_file::Audience;

use self::foreign::Effect;
use super::{Error, values};

#[derive(Clone, Debug, Default)]
pub struct Parameters {
    runtime: BTreeMap<Parameter, Setting>,
    /// The libraries' parameters, as variables.
    pub(super) exports: BTreeMap<OsString, OsString>,
    /// The `-x` options of files.
    pub(super) export_requests: Vec<OsString>,
    /// Where each parameter that has no effect was last set, by its name.
    ignored: BTreeMap<String, String>,
    complaints: Vec<String>,
}

#[derive(Clone, Debug)]
struct Setting {
    value: String,
    /// The option, variable or line that set it.
    origin: String,
}

fn is_runtime(audience: Audience, name: &str) -> bool {
    audience == Audience::Runtime || (audience == Audience::Any && names::is_runtime(name))
}

impl Parameters {
    fn set(
        &mut self,
        audience: Audience,
        name: &str,
        value: &OsStr,
        origin: String,
    ) -> Result<(), Error> {
        let text = value.to_string_lossy();
        let effect = Parameter::named(name)
            .filter(|parameter| has_effect(*parameter, value))
            .map(Effect::Sets)
            .or_else(|| foreign::effect_of_parameter(name))
            .filter(|_| audience != Audience::Pmix);
        let is_for_ranks = match effect {
            Some(Effect::Sets(parameter)) => {
                audience == Audience::Any && parameter.is_also_for_ranks()
            }
            Some(_) => false,
            None => !is_runtime(audience, name) && !names::selects_other_launcher(name, &text),
        };
        if is_for_ranks {
            let variable = format!("{}{name}", audience.prefix());
            self.exports.insert(variable.into(), value.to_owned());
        }
        match effect {
            Some(effect) => self.apply(effect, name, text.trim(), origin),
            None if is_runtime(audience, name) && !names::is_dialect(name) => {
                self.apply(Effect::Ignored(foreign::ALWAYS), name, &text, origin)
            }
            None => Ok(()),
        }
    }

    fn apply(
        &mut self,
        effect: Effect,
        name: &str,
        text: &str,
        origin: String,
    ) -> Result<(), Error> {
        let is_on = !text.is_empty() && foreign::is_not_off(text);
        let (parameter, value) = match effect {
            Effect::Sets(parameter) => (parameter, Some(text.to_owned())),
            Effect::SetsIfOn(parameter, value) => (parameter, is_on.then(|| value.to_owned())),
            Effect::Converts(parameter, convert) => {
                (parameter, convert(text).filter(|_| !text.is_empty()))
            }
            Effect::Ignored(matters) => {
                self.ignored
                    .extend(matters(text).then(|| (name.to_owned(), origin)));
                return Ok(());
            }
            Effect::Refused(why) if is_on => return Err(Error::Unsupported { what: origin, why }),
            Effect::Refused(_) => return Ok(()),
        };
        (self.runtime).extend(value.map(|value| (parameter, Setting { value, origin })));
        Ok(())
    }

    /// One for each parameter that has no effect, and for each bad line of a site's file.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let ignored =
            (self.ignored.values()).map(|origin| format!("{origin} has no effect in rankrun"));
        self.complaints.iter().cloned().chain(ignored)
    }

    /// Whether a parameter of this name is set, and is for the ranks' libraries.
    pub fn is_for_ranks(&self, name: &str) -> bool {
        [Audience::Any, Audience::Pmix].iter().any(|audience| {
            let variable = format!("{}{name}", audience.prefix());
            self.exports.contains_key(OsStr::new(&variable))
        })
    }

    /// An empty value takes a weaker source's back.
    pub(super) fn text(&self, parameter: Parameter) -> Option<&str> {
        let value = self.runtime.get(&parameter)?.value.as_str();
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn parse<T, E: Display>(
        &self,
        parameter: Parameter,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let parse = |text| {
            parse(text).map_err(|why| Error::value(&self.runtime[&parameter].origin, text, why))
        };
        self.text(parameter).map(parse).transpose()
    }

    /// The option's value if it was given, and otherwise the parameter's.
    pub(super) fn unless<T, E: Display>(
        &self,
        option: Option<T>,
        parameter: Parameter,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        option.map_or_else(|| self.parse(parameter, parse), |value| Ok(Some(value)))
    }

    pub(super) fn is_on(&self, parameter: Parameter) -> Result<bool, Error> {
        Ok(self.parse(parameter, values::switch)? == Some(true))
    }

    pub(super) fn is_off(&self, parameter: Parameter) -> Result<bool, Error> {
        Ok(self.parse(parameter, values::switch)? == Some(false))
    }
}

/// Two parameters have values that ask for what rankrun never does.
fn has_effect(parameter: Parameter, value: &OsStr) -> bool {
    match parameter {
        Parameter::KeepDottedNames => values::switch(&value.to_string_lossy()) != Ok(false),
        Parameter::Routing => value == "direct" || value == "radix",
        _ => true,
    }
}
