//! Reads host lists, and hostfiles in Open MPI's and Hydra's dialects.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::str::FromStr;

use super::ranges::{check_name, expand, items};
use super::selection::{Entry, HostSelection, Slots, Which};
use crate::{HostError, MAX_HOSTS, SyntaxError};

/// Hands `read` each line that says something, with its number, free of comments and of spaces
/// round `=` and `:`.
pub(crate) fn read_lines(
    file: &str,
    text: &str,
    mut read: impl FnMut(&str, usize) -> Result<(), SyntaxError>,
) -> Result<(), HostError> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (line, number) in lines.zip(1..) {
        // Files joined with `cat` have their byte-order marks in the middle.
        let line = line.trim_start_matches('\u{feff}');
        let line = ["#", "//"].iter().fold(line, |line, mark| {
            line.split_once(mark).map_or(line, |parts| parts.0)
        });
        let line = ["=", ":"].iter().fold(line.to_owned(), |line, sign| {
            Vec::from_iter(line.split(sign).map(str::trim)).join(sign)
        });
        if !line.is_empty() {
            read(&line, number).map_err(|cause| HostError::File {
                file: file.to_owned(),
                line: number,
                cause,
            })?;
        }
    }
    Ok(())
}

pub(crate) fn number<T: FromStr>(text: &str, what: &'static str) -> Result<T, SyntaxError> {
    text.parse()
        .map_err(|_| SyntaxError::Expected(text.into(), what))
}

impl HostSelection {
    /// Reads the value of `-H`: `a,b:4,me@c,n[01-16]:2,^n07,+n0,+e:2`.
    pub fn from_list(list: &str) -> Result<Self, HostError> {
        let mut reader = Reader::default();
        for item in items(list) {
            reader.add(item, &Entry::new(Slots::Mention), 1)?;
        }
        if reader.selection.is_empty() {
            return Err(HostError::List(SyntaxError::NoHost("it")));
        }
        Ok(reader.selection)
    }

    /// Reads a hostfile, which `name` stands for in errors. One of only comments gives an empty selection.
    pub fn from_file(name: &str, text: &str) -> Result<Self, HostError> {
        let mut reader = Reader::default();
        read_lines(name, text, |line, number| reader.add_line(line, number))?;
        reader.selection.shared = !reader.selection.is_empty();
        Ok(reader.selection)
    }
}

#[derive(Default)]
struct Reader {
    selection: HostSelection,
    /// The line that gave each host its `slots=`.
    slots_lines: HashMap<String, usize>,
    /// The login and the port of each host that has one.
    logins: HashMap<String, (Option<String>, Option<u16>)>,
}

impl Reader {
    fn add_line(&mut self, line: &str, line_number: usize) -> Result<(), SyntaxError> {
        let mut entry = Entry::new(Slots::Line);
        let mut line = line.to_owned();
        // Its value has colons and commas of its own.
        if let Some((before, rest)) = line.split_once("binding=")
            && before.ends_with([' ', '\t', ':'])
        {
            let (value, after) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
            entry.pinning = Some(value.parse()?);
            line = format!("{} {after}", before.trim_end_matches(':'));
        }
        let (hosts, rest) = split_line(&line);
        rest.iter().try_for_each(|word| set(&mut entry, word))?;
        if hosts.is_empty() {
            return Err(SyntaxError::NoHost("the line"));
        }
        hosts
            .iter()
            .try_for_each(|item| self.add(item, &entry, line_number))
    }

    /// Adds `[^][user@]pattern[:slots]`, with the settings of its line.
    fn add(&mut self, item: &str, settings: &Entry, line: usize) -> Result<(), SyntaxError> {
        let room = MAX_HOSTS - self.selection.entries.len() - self.selection.excluded.len();
        let (excluded, item) = item
            .strip_prefix('^')
            .map_or((false, item), |item| (true, item));
        let (hosts, mut entry) = parse_item(item, settings, room)?;
        match (entry.slots, entry.max_slots) {
            (Slots::Line, Some(most)) => entry.slots = Slots::Count(most),
            (Slots::Count(slots), Some(most)) if slots > most => {
                return Err(SyntaxError::OverMaxSlots(slots, most));
            }
            _ => {}
        }
        for which in hosts {
            match &which {
                Which::Named(name) if excluded => {
                    self.selection.excluded.push(name.clone());
                    continue;
                }
                _ if excluded => {
                    return Err(SyntaxError::Exclusion(item.into()));
                }
                Which::Named(name) => self.check_repeat(name, &entry, settings.slots, line)?,
                _ => {}
            }
            self.selection.entries.push((which, entry.clone()));
        }
        Ok(())
    }

    /// Refuses a second mention of a host that contradicts the first.
    fn check_repeat(
        &mut self,
        name: &str,
        entry: &Entry,
        setting: Slots,
        line: usize,
    ) -> Result<(), SyntaxError> {
        if matches!(setting, Slots::Count(_))
            && let Some(first) = self.slots_lines.insert(name.to_ascii_lowercase(), line)
        {
            return Err(SyntaxError::RepeatedSlots(name.into(), first));
        }
        if entry.user.is_some() || entry.port.is_some() {
            let login = (entry.user.clone(), entry.port);
            if *self
                .logins
                .entry(name.to_ascii_lowercase())
                .or_insert_with(|| login.clone())
                != login
            {
                return Err(SyntaxError::RepeatedLogin(name.into()));
            }
        }
        Ok(())
    }
}

/// A line's hosts, which commas join, and the settings after them.
fn split_line(line: &str) -> (Vec<&str>, Vec<&str>) {
    let mut hosts = Vec::new();
    let mut settings = Vec::new();
    let mut rest = line;
    for word in items(line) {
        let (before, after) = rest.split_once(word).unwrap_or_default();
        rest = after;
        let follows_host = before.contains(',') && word.parse::<u32>().is_err();
        if settings.is_empty() && !word.contains('=') && (hosts.is_empty() || follows_host) {
            hosts.push(word);
        } else if hosts.is_empty()
            && let Some((host, setting)) = split_joined(word)
        {
            hosts.push(host);
            settings.extend(setting.split(':'));
        } else {
            settings.push(word);
        }
    }
    (hosts, settings)
}

/// Hydra also joins settings to the host with colons: `n1:4:user=me`.
fn split_joined(word: &str) -> Option<(&str, &str)> {
    let colon = word[..word.find('=')?].rfind(':')?;
    Some((&word[..colon], &word[colon + 1..]))
}

fn set(entry: &mut Entry, word: &str) -> Result<(), SyntaxError> {
    let (key, value) = match word.split_once('=') {
        Some(setting) => setting,
        None if word.parse::<u32>().is_ok() => ("slots", word),
        None => {
            return Err(SyntaxError::NoSetting(word.into()));
        }
    };
    let repeated = match key.to_ascii_lowercase().replace('-', "_").as_str() {
        "slots" | "slot" | "cpu" | "count" => {
            let slots = Slots::Count(number(value, "a number of slots")?);
            std::mem::replace(&mut entry.slots, slots) != Slots::Line
        }
        "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => entry
            .max_slots
            .replace(number(value, "a number of slots")?)
            .is_some(),
        "port" => entry.port.replace(number(value, "a port")?).is_some(),
        "user" | "username" | "user_name" => {
            check_name(value, "user")?;
            entry.user.replace(value.to_owned()).is_some()
        }
        _ => {
            return Err(SyntaxError::Expected(
                key.into(),
                "a setting; the choices are slots, max_slots, port, user, binding",
            ));
        }
    };
    if repeated {
        Err(SyntaxError::RepeatedKey(key.into()))
    } else {
        Ok(())
    }
}

/// Reads `[user@]pattern[:slots]`, `+nN[:slots]` or `+e[:hosts]`.
pub(crate) fn parse_item(
    item: &str,
    settings: &Entry,
    room: usize,
) -> Result<(Vec<Which>, Entry), SyntaxError> {
    if room == 0 {
        return Err(SyntaxError::TooManyHosts(item.into()));
    }
    let mut entry = settings.clone();
    let mut item = item;
    if let Some((user, host)) = item.split_once('@') {
        check_name(user, "user")?;
        entry.user = Some(user.to_owned());
        item = host;
    }
    let (pattern, count) = match item.rsplit_once(':') {
        Some((pattern, count)) if address(item).is_none() => (pattern, Some(count)),
        _ => (item, None),
    };
    if pattern.eq_ignore_ascii_case("+e") {
        let count = count
            .map(|count| number(count, "a number of hosts"))
            .transpose()?;
        return Ok((vec![Which::Empty(count)], entry));
    }
    match count {
        Some(_) if matches!(entry.slots, Slots::Count(_)) => {
            return Err(SyntaxError::RepeatedKey("slots".into()));
        }
        Some("*" | "auto") => entry.slots = Slots::All,
        Some(count) => entry.slots = Slots::Count(number(count, "a number of slots")?),
        None => {}
    }
    let hosts = if let Some(index) = pattern.strip_prefix("+n").or(pattern.strip_prefix("+N")) {
        vec![Which::Nth(number(index, "the index of a host, as in +n0")?)]
    } else if let Some(address) = address(pattern) {
        vec![Which::Named(address.to_string())]
    } else {
        expand(pattern, room)?
            .into_iter()
            .map(Which::Named)
            .collect()
    };
    Ok((hosts, entry))
}

/// An IPv6 address, bare or in brackets.
fn address(text: &str) -> Option<Ipv6Addr> {
    let inside = text
        .strip_prefix('[')
        .and_then(|text| text.strip_suffix(']'));
    inside.unwrap_or(text).parse().ok()
}
