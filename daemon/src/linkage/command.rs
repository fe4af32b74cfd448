//! Finds the MPI programs that a command may run, behind any wrappers and shell scripts.
//!
//! Every branch of a script counts, and so does every argument of a program that can start others.
//! Whatever could lead to another library, or to other settings, is kept as a doubt.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::unistd::{AccessFlags, access};
use state_machine::Program;

use super::executable::{Executable, Linked};
use super::program::search;
use super::shell::{self, ASSIGNERS, Certainty, Word};
use super::{Located, Unknown, object, text_of};

/// These bound the work, also for a script that runs itself.
const MOST_LOOKUPS: usize = 400;
const MOST_DIRECTORIES: usize = 4;
const DEEPEST: usize = 12;
const MOST_CONSTANTS: usize = 1 << 20;

/// The beginnings of the variables that choose a library, or that the choice of probes rests on.
#[rustfmt::skip]
const SETTINGS: [&str; 14] = [
    "LD_LIBRARY_PATH", "OMPI_MCA_", "OPAL_", "UCX_", "UCC_", "FI_", "PSM_", "PSM2_", "PSM3_",
    "HWLOC_", "MPI4PY_", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE",
];

/// Many programs have these names in them, and only read the variables.
const COMMON_SETTINGS: [&str; 6] = ["PATH", "HOME", "LD_PRELOAD", "CDPATH", "IFS", "BASH_ENV"];

/// Built-in commands that run nothing.
#[rustfmt::skip]
const INERT: [&str; 18] = [
    ":", "[", "[[", "test", "true", "false", "echo", "printf", "pwd", "exit", "return", "shift",
    "wait", "ulimit", "umask", "kill", "break", "continue",
];

/// What has been found so far, by working directory and name or path.
#[derive(Default)]
pub(super) struct Executables {
    pub files: HashMap<(PathBuf, OsString), PathBuf>,
    pub kinds: HashMap<(PathBuf, PathBuf), Result<Rc<Executable>, Unknown>>,
}

pub(super) struct Search<'a> {
    program: &'a Program,
    executables: &'a mut Executables,
    /// Every working directory that the command may come to have.
    directories: Vec<PathBuf>,
    changed: HashSet<String>,
    lookups: usize,
    depth: usize,
    /// The MPI programs, and the wrappers on the way to them.
    met: Vec<Rc<Executable>>,
    /// Arguments of wrappers, which may be code or files of code.
    operands: Vec<String>,
    /// Words that are not seen to be run.
    mentions: Vec<String>,
    doubt: Option<Unknown>,
}

impl<'a> Search<'a> {
    pub fn new(program: &'a Program, directory: &Path, executables: &'a mut Executables) -> Self {
        let mut search = Self {
            program,
            executables,
            directories: vec![directory.into()],
            changed: HashSet::new(),
            lookups: 0,
            depth: 0,
            met: Vec::new(),
            operands: Vec::new(),
            mentions: Vec::new(),
            doubt: None,
        };
        let words = Vec::from_iter(
            program
                .argv
                .iter()
                .map(|it| Word::new(it.to_string_lossy())),
        );
        search.run(&words);
        // In a loop or a function, a command may run after a `cd` that stands below it.
        if search.directories.len() > 1 {
            search.run(&words);
        }
        search
    }

    /// The MPI programs that it seems to run.
    pub fn found(&self) -> impl Iterator<Item = &Linked> {
        self.met.iter().filter_map(|it| match &**it {
            Executable::Linked(linked) => Some(&**linked),
            _ => None,
        })
    }

    /// Succeeds if it runs those, with one library and in the environment that it is given.
    pub fn confirm(&mut self) -> Result<(), Unknown> {
        self.doubt.take().map_or(Ok(()), Err)?;
        let library = self.found().next().ok_or(Unknown::NoMpi)?.library_file();
        for executable in self.met.clone() {
            if let Executable::Wrapper(wrapper) = &*executable {
                self.read_wrapper(wrapper)?;
            }
        }
        for operand in std::mem::take(&mut self.operands) {
            let files = self.directories.iter().map(|it| it.join(&operand));
            let files = files.filter(|file| file.is_file() && !is_executable(file));
            let texts = Vec::from_iter(files.filter_map(|file| text_of(&file).transpose()));
            for text in texts.into_iter().chain([Ok(operand)]) {
                self.read_code(&text?, &COMMON_SETTINGS)?;
            }
        }
        for mention in HashSet::<String>::from_iter(std::mem::take(&mut self.mentions)) {
            if ["mca-params", "ucx.conf"]
                .iter()
                .any(|it| mention.contains(it))
            {
                return Err(Unknown::Changes(mention));
            }
            for directory in self.directories.clone() {
                if is_executable(&directory.join(&mention)) {
                    let executable = self.read(&directory, mention.as_ref());
                    self.met.extend(executable.ok());
                }
            }
        }
        self.doubt.take().map_or(Ok(()), Err)?;
        let is_alone = self.found().all(|it| it.library_file() == library);
        is_alone.then_some(()).ok_or(Unknown::SeveralMpis)
    }

    fn read_wrapper(&mut self, wrapper: &object::Object) -> Result<(), Unknown> {
        let opaque = || Unknown::Opaque(wrapper.path.clone());
        let symbols = wrapper.section(".dynstr").ok_or_else(opaque)?;
        let constants = wrapper.section(".rodata").unwrap_or_default();
        let changes_root = ["chroot\0", "setns\0", "unshare\0"].map(|it| object::has(&symbols, it));
        if changes_root.contains(&true) || constants.len() > MOST_CONSTANTS {
            return Err(opaque());
        }
        (self.read_code(&String::from_utf8_lossy(&constants), &[])).map_err(|_| opaque())
    }

    /// Of code in any other language, only the settings and paths that it names are known.
    fn read_code(&mut self, code: &str, more_settings: &[&str]) -> Result<(), Unknown> {
        for token in code.split(|it: char| !it.is_alphanumeric() && !"_./+-".contains(it)) {
            check_setting(token, more_settings)?;
            if token.len() > 2 && token.contains('/') {
                self.mentions.push(token.into());
            }
        }
        Ok(())
    }

    fn note(&mut self, outcome: Result<(), Unknown>) {
        self.doubt = self.doubt.take().or(outcome.err());
    }

    fn count_lookup(&mut self) -> bool {
        self.lookups += 1;
        let is_allowed = self.lookups <= MOST_LOOKUPS && self.depth <= DEEPEST;
        self.note(is_allowed.then_some(()).ok_or(Unknown::TooLong));
        is_allowed
    }

    fn read(&mut self, directory: &Path, file: &Path) -> Result<Rc<Executable>, Unknown> {
        let key = (directory.into(), file.into());
        let located = || Located {
            program: self.program,
            directory: directory.into(),
            file: file.into(),
        };
        let entry = self.executables.kinds.entry(key);
        (entry.or_insert_with(|| Executable::read(&located()).map(Rc::new))).clone()
    }

    /// Each file that the name may stand for, with its working directory.
    fn resolve(&mut self, name: &str) -> Vec<(PathBuf, PathBuf)> {
        if !self.count_lookup() {
            return Vec::new();
        }
        let in_directory = |directory: &PathBuf| {
            let file = match self
                .executables
                .files
                .entry((directory.clone(), name.into()))
            {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    let file = search(self.program, name.as_ref(), directory).ok();
                    unknown.insert(file.filter(|it| is_executable(&directory.join(it)))?)
                }
            };
            Some((directory.clone(), file.clone()))
        };
        self.directories.iter().filter_map(in_directory).collect()
    }

    /// The first word is a program.
    fn run(&mut self, words: &[Word]) {
        let Some((first, arguments)) = words.split_first() else {
            return;
        };
        let files = first.exact().map(|name| self.resolve(name));
        let files = files.unwrap_or_default();
        if files.is_empty() {
            self.note(Err(Unknown::Unclear(first.text.clone())));
        }
        if files.is_empty() || self.follow(files, arguments) {
            self.run_any(arguments);
        }
    }

    /// Returns whether the program may run any of its arguments.
    fn follow(&mut self, files: Vec<(PathBuf, PathBuf)>, arguments: &[Word]) -> bool {
        let mut wraps = false;
        self.depth += 1;
        for (directory, file) in files {
            let executable = match self.read(&directory, &file) {
                Ok(executable) => executable,
                Err(why) => {
                    self.note(Err(why));
                    wraps = true;
                    continue;
                }
            };
            match &*executable {
                Executable::Plain => self.mention(arguments),
                Executable::Wrapper(_) => wraps = true,
                Executable::Linked(linked) if linked.package.is_some() => self.mention(arguments),
                Executable::Linked(_) => {}
                Executable::Shell => {
                    let outcome = self.shell(&file, arguments);
                    wraps |= outcome.is_err();
                    self.note(outcome);
                }
                Executable::Script(interpreter) => {
                    let script = Word::new(directory.join(&file).to_string_lossy());
                    let words = interpreter.iter().map(Word::new).chain([script]);
                    self.run(&Vec::from_iter(words.chain(arguments.iter().cloned())));
                }
            }
            self.met.push(executable);
        }
        self.depth -= 1;
        wraps
    }

    fn mention(&mut self, words: &[Word]) {
        (self.mentions).extend(words.iter().map(|word| word.text.clone()));
    }

    /// The arguments of a wrapper, of which any may be the program that it runs.
    fn run_any(&mut self, words: &[Word]) {
        let (before, mut numbered) = (self.found().count(), None);
        for (index, word) in words.iter().enumerate() {
            let rest = &words[index + 1..];
            if word.assigns().is_some() {
                self.assign(word);
                continue;
            }
            self.operands.push(word.text.clone());
            let is_option = word.text.starts_with('-');
            match word.certainty {
                Certainty::Exact => {
                    // As in `env --chdir=DIRECTORY`.
                    let value = word.text.split_once('=').filter(|_| is_option);
                    self.enter(value.map_or(&word.text, |(_, value)| value));
                }
                _ if is_option => {}
                Certainty::Numbered => numbered = Some(word),
                Certainty::Unclear => self.note(Err(Unknown::Unclear(word.text.clone()))),
            }
            let Some(name) = word.exact().filter(|_| !is_option) else {
                continue;
            };
            let files = self.resolve(name);
            self.follow(files, rest);
            if self.found().count() > before {
                return self.mention(rest);
            }
        }
        // With no program after it, it was no count or file name.
        self.note(numbered.map_or(Ok(()), |word| Err(Unknown::Unclear(word.text.clone()))));
    }

    fn assign(&mut self, word: &Word) {
        let name = word.assigns().unwrap_or(&word.text);
        self.note(match name.contains('$') {
            true => Err(Unknown::Unclear(word.text.clone())),
            false => check_setting(name, &COMMON_SETTINGS),
        });
        if word.assigns().is_some() {
            self.changed.insert(name.into());
        }
    }

    /// Returns whether it is a directory.
    fn enter(&mut self, path: &str) -> bool {
        let targets = self.directories.iter().map(|it| it.join(path));
        let targets = Vec::from_iter(targets.filter(|it| it.is_dir()));
        for target in &targets {
            if !self.directories.contains(target) {
                self.directories.push(target.clone());
            }
        }
        if self.directories.len() > MOST_DIRECTORIES {
            self.directories.truncate(MOST_DIRECTORIES);
            self.note(Err(Unknown::TooLong));
        }
        !targets.is_empty()
    }

    fn shell(&mut self, shell: &Path, mut words: &[Word]) -> Result<(), Unknown> {
        let opaque = || Unknown::Opaque(shell.into());
        let environment = &self.program.environment;
        if shell.ends_with("bash") && environment.get("BASH_ENV").is_some_and(|it| !it.is_empty()) {
            self.note(Err(Unknown::Variable("BASH_ENV".into())));
        }
        let mut has_text = false;
        while let Some(letters) = words.first().and_then(|it| it.text.strip_prefix('-')) {
            // Others read start-up files, or the standard input.
            if !letters.chars().all(|letter| "-ceuvxo".contains(letter)) {
                return Err(opaque());
            }
            has_text |= letters.contains('c');
            let length = 1 + usize::from(letters.contains('o'));
            words = words.get(length..).ok_or_else(opaque)?;
        }
        let first = words.first().ok_or_else(opaque)?;
        let first = (first.exact()).ok_or_else(|| Unknown::Unclear(first.text.clone()))?;
        if has_text {
            return self.script(first, &words[1..]);
        }
        let files = self.directories.iter().map(|it| it.join(first));
        let texts = files.filter_map(|file| text_of(&file).transpose());
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        if texts.is_empty() {
            return Err(Unknown::Unreadable(first.into()));
        }
        texts.iter().try_for_each(|text| self.script(text, words))
    }

    fn script(&mut self, text: &str, arguments: &[Word]) -> Result<(), Unknown> {
        let environment = &self.program.environment;
        let commands = shell::commands(text, arguments, environment, &mut self.changed);
        for words in commands.ok_or(Unknown::Syntax)? {
            let count = words.iter().take_while(|it| it.assigns().is_some()).count();
            let (assignments, words) = words.split_at(count);
            assignments.iter().for_each(|word| self.assign(word));
            let Some((first, rest)) = words.split_first() else {
                continue;
            };
            match first.exact().unwrap_or_default() {
                "exec" | "command" | "time" => self.run_builtin(rest),
                "cd" if matches!(rest, [path] if path.exact().is_some_and(|it| self.enter(it))) => {
                }
                "set" if are_options(rest) => {}
                "for" => rest.iter().take(1).for_each(|word| self.assign(word)),
                name if ASSIGNERS.contains(&name) => rest.iter().for_each(|it| self.assign(it)),
                name if INERT.contains(&name) => self.mention(rest),
                name @ ("cd" | "set" | "." | "source" | "eval" | "trap" | "alias") => {
                    self.note(Err(Unknown::Unclear(name.into())));
                }
                _ => self.run(words),
            }
        }
        Ok(())
    }

    /// As a wrapper, but one whose program must be found.
    fn run_builtin(&mut self, words: &[Word]) {
        let before = self.met.len();
        self.run_any(words);
        if let Some(first) = words.first().filter(|_| self.met.len() == before) {
            self.note(Err(Unknown::Unclear(first.text.clone())));
        }
    }
}

/// Any other word after `set` replaces the script's arguments.
fn are_options(words: &[Word]) -> bool {
    let is_option = |text: &str| text.starts_with(['-', '+']) && text != "--";
    let mut texts = words.iter().map(|word| word.text.as_str());
    while let Some(text) = texts.next() {
        if !is_option(text) {
            return false;
        }
        if text.ends_with('o') {
            texts.next();
        }
    }
    true
}

fn is_executable(file: &Path) -> bool {
    file.is_file() && access(file, AccessFlags::X_OK).is_ok()
}

fn check_setting(name: &str, more: &[&str]) -> Result<(), Unknown> {
    match SETTINGS.iter().any(|start| name.starts_with(start)) || more.contains(&name) {
        true => Err(Unknown::Changes(name.into())),
        false => Ok(()),
    }
}
