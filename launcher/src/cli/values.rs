//! Parsers of the values that options and parameters share.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use client::{OnHang, Rank, Signal, Stdin, Stdout, Universe};
use nix::sys::signal::Signal as Named;

use crate::session::Destination;

/// Why a value is bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(pub &'static str);

/// Thirty years. Clocks overflow on much more.
const LONGEST: f64 = 1e9;

/// `90`, `0.5`, `200ms`, `15m`, `2h` or `1:30:00`.
pub fn duration(text: &str) -> Result<Duration, BadValue> {
    const UNITS: [(&str, f64); 4] = [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    let (number, unit) = UNITS
        .iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit)))
        .unwrap_or((text, 1.0));
    number
        .splitn(3, ':')
        .try_fold(0.0, |sum, field| {
            let field = field.parse::<f64>().ok().filter(|field| *field >= 0.0)?;
            Some(sum * 60.0 + field)
        })
        .map(|count| count * unit)
        .filter(|seconds| *seconds <= LONGEST)
        .map(Duration::from_secs_f64)
        .ok_or(BadValue("expected a time such as 90, 0.5, 15m or 1:30:00"))
}

pub fn positive_duration(text: &str) -> Result<Duration, BadValue> {
    Some(duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or(BadValue("expected a time above 0"))
}

/// Scripts often compute a count with `wc`, which may pad it.
pub fn count<T: FromStr>(text: &str) -> Result<T, BadValue> {
    let why = "expected a whole number that is not negative or huge";
    text.trim().parse().map_err(|_| BadValue(why))
}

pub fn positive(text: &str) -> Result<u32, BadValue> {
    count(text)
        .ok()
        .filter(|count| *count > 0)
        .ok_or(BadValue("expected a whole number above 0"))
}

pub fn switch(text: &str) -> Result<bool, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "on" | "enable" | "enabled" => Ok(true),
        "f" | "false" | "n" | "no" | "off" | "disable" | "disabled" => Ok(false),
        other => match other.parse::<i64>() {
            Ok(number) => Ok(number != 0),
            Err(_) => Err(BadValue("expected 1, 0, true or false")),
        },
    }
}

/// Whether a `*_base_verbose` level shows anything.
pub fn verbose(text: &str) -> Result<bool, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "none" | "error" => Ok(false),
        "component" | "warn" | "info" | "trace" | "debug" | "max" => Ok(true),
        "-1" => Ok(false),
        other => switch(other).map_err(|_| BadValue("expected a level from 0 to 100")),
    }
}

pub fn fault_tolerance(text: &str) -> Result<bool, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "ulfm" | "mpi" => Ok(true),
        other => switch(other).map_err(|_| BadValue("expected ulfm or no")),
    }
}

pub fn stdin(text: &str) -> Result<Stdin, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "all" => Ok(Stdin::All),
        "none" => Ok(Stdin::None),
        other => count(other)
            .map(|rank| Stdin::Rank(Rank(rank)))
            .map_err(|_| BadValue("expected a rank, all or none")),
    }
}

pub fn stdout(text: &str) -> Result<Stdout, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "terminal" => Ok(Stdout::Terminal),
        "pipe" => Ok(Stdout::Pipe),
        _ => Err(BadValue("expected terminal or pipe")),
    }
}

pub fn on_hang(text: &str) -> Result<OnHang, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "report" => Ok(OnHang::Report),
        "end" => Ok(OnHang::End),
        "restart" => Ok(OnHang::Restart),
        _ => Err(BadValue("expected report, end or restart")),
    }
}

/// Whether ranks are offered PMI-1 as well as PMIx.
pub fn pmi(text: &str) -> Result<bool, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(true),
        "pmix" => Ok(false),
        _ => Err(BadValue("expected auto or pmix")),
    }
}

/// Hydra's `-usize`.
pub fn universe(text: &str) -> Result<Universe, BadValue> {
    match text.to_ascii_lowercase().as_str() {
        "system" => Ok(Universe::Slots),
        "infinite" => Ok(Universe::Infinite),
        other => positive(other)
            .map(Universe::Size)
            .map_err(|_| BadValue("expected a number, SYSTEM or INFINITE")),
    }
}

pub fn signal(text: &str) -> Result<Signal, BadValue> {
    let name = text.trim().to_ascii_uppercase();
    let named = match name.parse::<i32>() {
        Ok(number) => Named::try_from(number),
        Err(_) => format!("SIG{}", name.trim_start_matches("SIG")).parse(),
    };
    match named {
        Ok(Named::SIGKILL | Named::SIGSTOP | Named::SIGSEGV | Named::SIGILL | Named::SIGFPE) => {
            Err(BadValue("this signal cannot be caught and passed on"))
        }
        Ok(named) => Ok(Signal(named as i32)),
        Err(_) => Err(BadValue("expected a signal's name or number")),
    }
}

/// `USR1@5m`.
pub fn signal_at(text: &str) -> Result<(Signal, Duration), BadValue> {
    let parts = text.split_once('@');
    let (name, time) = parts.ok_or(BadValue("expected a signal and a time, such as USR1@5m"))?;
    Ok((signal(name)?, positive_duration(time)?))
}

pub fn umask(text: &str) -> Result<u32, BadValue> {
    let mask = u32::from_str_radix(text, 8).ok();
    (mask.filter(|mask| *mask <= 0o777)).ok_or(BadValue("expected an octal mask such as 022"))
}

pub fn destination(text: &str) -> Result<Destination, BadValue> {
    match text {
        "" => Err(BadValue("expected -, + or a file")),
        "-" => Ok(Destination::Stdout),
        "+" => Ok(Destination::Stderr),
        path => Ok(Destination::File(path.into())),
    }
}

/// `5000-5100,6000`.
pub fn ports(text: &str) -> Result<Vec<RangeInclusive<u16>>, BadValue> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(count(first).ok()?..=count(last).ok()?).filter(|range| !range.is_empty())
    };
    items(text)
        .map(|item| range(item).ok_or(BadValue("expected ports such as 5000-5100,6000")))
        .collect()
}

/// Words as a shell would split them.
pub fn words(text: &str) -> Result<Vec<String>, BadValue> {
    state_machine::parameter_file::split_words(text).ok_or(BadValue(
        "a quote is not closed, or the line ends in a backslash",
    ))
}

/// The items of a list with commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// What a list of Open MPI's components allows of `known`: `a,b` those two, and `^a,b` all others.
/// `None` if it asks only for components that we lack.
pub fn components<T: Copy + PartialEq>(list: &str, known: &[(&str, T)]) -> Option<Vec<T>> {
    let find = |name: &str| {
        known
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
    };
    let named: Vec<T> = items(list.trim_start_matches('^'))
        .filter_map(|name| Some(find(name)?.1))
        .collect();
    if list.starts_with('^') {
        let all = known.iter().map(|(_, component)| *component);
        Some(all.filter(|component| !named.contains(component)).collect())
    } else {
        Some(named).filter(|named| !named.is_empty())
    }
}
