//! The commands that a shell script may run, with their words expanded where that is certain.

mod syntax;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use state_machine::Environment;

use self::syntax::{Part, RawWord, is_in_name, literal};

/// A longer value is not kept, since each assignment could double it.
const LONGEST_WORD: usize = 4096;

/// The built-in commands whose arguments name variables that they change.
#[rustfmt::skip]
pub(super) const ASSIGNERS: [&str; 10] = [
    "export", "readonly", "local", "declare", "typeset", "unset", "read", "for", "getopts", "let",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    #[default]
    Exact,
    /// It lacks only numbers, such as the rank's.
    Numbered,
    Unclear,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Word {
    /// With a `$` for each part that is not known.
    pub text: String,
    pub certainty: Certainty,
}

impl Word {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            certainty: Certainty::Exact,
        }
    }

    fn unknown(name: &str, certainty: Certainty) -> Self {
        Self {
            text: format!("${name}"),
            certainty,
        }
    }

    fn append(&mut self, other: &Self) {
        self.text.push_str(&other.text);
        self.certainty = self.certainty.max(other.certainty);
        if self.text.len() > LONGEST_WORD {
            *self = Self::unknown("", Certainty::Unclear);
        }
    }

    pub fn exact(&self) -> Option<&str> {
        (self.certainty == Certainty::Exact).then_some(&self.text)
    }

    /// The variable that it sets, if it has the form `NAME=value`.
    pub fn assigns(&self) -> Option<&str> {
        assigned_by(&self.text)
    }
}

fn assigned_by(text: &str) -> Option<&str> {
    let name = text.split_once('=')?.0.trim_end_matches('+');
    (!name.is_empty() && name.chars().all(is_in_name)).then_some(name)
}

fn is_rank(variable: &str) -> bool {
    let ends = ["_RANK", "RANKID", "_LOCALID", "_PROCID"];
    ends.iter().any(|end| variable.ends_with(end))
}

/// `arguments` begin with `$0`. `changed` gathers the variables whose value is no longer that of
/// the environment. A command that may be any of its words is given as an argument of `exec`.
pub(super) fn commands(
    text: &str,
    arguments: &[Word],
    environment: &Environment,
    changed: &mut HashSet<String>,
) -> Option<Vec<Vec<Word>>> {
    let script = syntax::parse(text)?;
    let mut assignments = HashMap::<_, usize>::new();
    let mut arguments_move = !script.functions.is_empty();
    for words in script.commands.iter().map(|command| &command.words) {
        let name = literal(&words[0]).unwrap_or_default();
        arguments_move |= name == "shift";
        let unsets = ASSIGNERS.contains(&name) && name != "export" || name == "printf";
        for word in words {
            let bare = literal(word).filter(|_| unsets);
            if let Some(variable) = assigned_in(word).or(bare) {
                *assignments.entry(variable).or_default() += 1;
            }
        }
    }
    changed.extend(assignments.keys().map(|&name| name.into()));
    let mut scope = Scope {
        arguments,
        arguments_move,
        environment,
        changed,
        values: HashMap::new(),
    };
    let mut commands = Vec::new();
    for command in &script.commands {
        let exports = literal(&command.words[0]) == Some("export");
        let operands = &command.words[exports.into()..];
        let mut words = Vec::from_iter(command.words.iter().flat_map(|it| scope.expand(it)));
        if command.is_certain && operands.iter().all(|it| assigned_in(it).is_some()) {
            for word in &words[exports.into()..] {
                if let Some((name, value)) = word.text.split_once('=')
                    && assignments.get(name) == Some(&1)
                {
                    let (text, certainty) = (value.into(), word.certainty);
                    scope.values.insert(name.into(), Word { text, certainty });
                }
            }
        }
        let first = command
            .words
            .iter()
            .position(|it| assigned_in(it).is_none());
        if let Some(first) = first {
            match &command.words[first][..] {
                [Part::Text(name)] if script.functions.contains(name) => {
                    words[first] = Word::new("exec");
                }
                [Part::Variable { name, .. }] if name == "@" || name == "*" => {
                    words.insert(first, Word::new("exec"));
                }
                _ => {}
            }
        }
        commands.push(words);
    }
    Some(commands)
}

fn assigned_in(word: &RawWord) -> Option<&str> {
    assigned_by(literal(word.get(..1)?)?)
}

struct Scope<'a> {
    arguments: &'a [Word],
    /// `$1` is not the script's first argument everywhere.
    arguments_move: bool,
    environment: &'a Environment,
    changed: &'a HashSet<String>,
    /// Of the variables that are assigned once.
    values: HashMap<String, Word>,
}

impl Scope<'_> {
    fn expand(&self, raw: &RawWord) -> Vec<Word> {
        if let [Part::Variable { name, is_quoted }] = &raw[..]
            && (name == "@" || name == "*" && !is_quoted)
        {
            return self.arguments.iter().skip(1).cloned().collect();
        }
        let mut word = Word::default();
        let mut splits = false;
        for part in raw {
            let value = self.value(part);
            splits |= matches!(part, Part::Variable { is_quoted, .. } if !is_quoted)
                && (value.text.is_empty() || value.text.contains([' ', '\t', '\n', '*', '?']));
            word.append(&value);
        }
        if !splits || assigned_in(raw).is_some() {
            return vec![word];
        }
        let field = |text: &str| Word {
            text: text.into(),
            certainty: match raw.len() == 1 && !text.contains(['*', '?']) {
                true => word.certainty,
                false => Certainty::Unclear,
            },
        };
        word.text.split_whitespace().map(field).collect()
    }

    fn value(&self, part: &Part) -> Word {
        let (name, known) = match part {
            Part::Text(text) => return Word::new(text),
            Part::Arithmetic => return Word::unknown("", Certainty::Numbered),
            Part::Variable { name, .. } => (name.as_str(), self.variable(name)),
            Part::Output(words) => ("(...)", self.output(words)),
            Part::Unclear => ("", None),
        };
        known.unwrap_or_else(|| Word::unknown(name, Certainty::Unclear))
    }

    fn variable(&self, name: &str) -> Option<Word> {
        if let Ok(index) = name.parse::<usize>() {
            let argument = self.arguments.get(index).cloned().unwrap_or_default();
            return (index == 0 || !self.arguments_move).then_some(argument);
        }
        if self.changed.contains(name) {
            return self.values.get(name).cloned();
        }
        if is_rank(name) || ["#", "?", "$", "!"].contains(&name) {
            return Some(Word::unknown(name, Certainty::Numbered));
        }
        match name {
            "PWD" => Some(Word::new(".")),
            "OLDPWD" | "_" => None,
            _ => Some(Word::new(self.environment.get(name)?.to_str()?)),
        }
    }

    /// Only `dirname` is known, by which a script finds what lies beside it.
    fn output(&self, words: &[RawWord]) -> Option<Word> {
        let words = Vec::from_iter(words.iter().flat_map(|word| self.expand(word)));
        let [command, path] = &words[..] else {
            return None;
        };
        (command.exact()? == "dirname").then_some(())?;
        let parent = Path::new(path.exact()?).parent()?.to_str()?;
        Some(Word::new(if parent.is_empty() { "." } else { parent }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<String> {
        let arguments = ["bin/run", "one", "two words"].map(Word::new);
        let environment = [("GIVEN", "a b")].into_iter().collect();
        let commands = commands(text, &arguments, &environment, &mut HashSet::new())?;
        let lines = commands
            .iter()
            .map(|words| Vec::from_iter(words.iter().map(|word| word.text.as_str())).join(","));
        Some(Vec::from_iter(lines).join("; "))
    }

    #[test]
    fn words_are_expanded_only_where_that_is_certain() {
        for (text, expected) in [
            ("a 'b c' \"$1\"x \\\n d # e", "a,b c,onex,d"),
            ("exec \"$@\" 2>&1", ":,1; exec,one,two words"),
            ("$GIVEN \"$GIVEN\" $OTHER", "a,b,a b,$OTHER"),
            ("\"$(dirname \"$0\")/p\"", "dirname,bin/run; bin/p"),
            ("P=a; $P", "P=a; a"),
            ("P=a; b && P=c; $P", "P=a; b; P=c; $P"),
            ("if a; then GIVEN=b; fi; $GIVEN", "a; GIVEN=b; $GIVEN"),
            ("P=a; read P; $P", "P=a; read,P; $P"),
            ("shift; $1", "shift; $1"),
            ("f() { a; }; f b", "a; exec,b"),
            ("case $1 in\n x|y) a;;\n *) b ;; esac; c", "a; b; c"),
            ("[ -f a ] && p* `q`", "[,-f,a,]; q; p$,$(...)"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_could_hide_a_command_is_refused() {
        let deep = "$(".repeat(100_000);
        for text in ["sh <<E\np\nE", "a ${b:-$(c)}", "a 'b", "fi", &deep] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn no_text_causes_a_panic(text in r#"([ab=é1@ \n;&|()<>{}$"'`\\#]|case | in|for |export ){0,24}"#) {
            read(&text);
        }
    }
}
