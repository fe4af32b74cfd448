//! Splits a shell script into its simple commands. Conditions and loops are flattened.

use std::mem::take;

const DEEPEST: usize = 16;

pub(super) type RawWord = Vec<Part>;

#[derive(Clone, Debug)]
pub(super) enum Part {
    Text(String),
    Variable {
        name: String,
        is_quoted: bool,
    },
    /// What this one command prints.
    Output(Vec<RawWord>),
    Arithmetic,
    /// A pattern, or an expansion with an operator.
    Unclear,
}

pub(super) struct Command {
    pub words: Vec<RawWord>,
    /// It runs once, in the script's own shell.
    pub is_certain: bool,
}

#[derive(Default)]
pub(super) struct Script {
    pub commands: Vec<Command>,
    pub functions: Vec<String>,
}

/// `None` if it is malformed, or has a here-document.
pub(super) fn parse(text: &str) -> Option<Script> {
    let mut parser = Parser {
        rest: text,
        script: Script::default(),
        depth: 0,
    };
    parser.list(None)?;
    Some(parser.script)
}

pub(super) fn literal(word: &[Part]) -> Option<&str> {
    match word {
        [Part::Text(text)] => Some(text),
        _ => None,
    }
}

pub(super) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn push(word: &mut RawWord, more: &str) {
    match word.last_mut() {
        Some(Part::Text(text)) => text.push_str(more),
        _ => word.push(Part::Text(more.into())),
    }
}

struct Parser<'a> {
    rest: &'a str,
    script: Script,
    /// Of compound commands and substitutions.
    depth: usize,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, start: &str) -> bool {
        let rest = self.rest.strip_prefix(start);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn eat_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|it| !test(it)).unwrap_or(self.rest.len());
        let (eaten, rest) = self.rest.split_at(end);
        self.rest = rest;
        eaten
    }

    fn eat_one(&mut self) -> Option<&'a str> {
        let (eaten, rest) = self.rest.split_at(self.rest.chars().next()?.len_utf8());
        self.rest = rest;
        Some(eaten)
    }

    fn eat_through(&mut self, end: &str) -> Option<&'a str> {
        let (eaten, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(eaten)
    }

    /// Skips text that is not read, and so must hide no command.
    fn skip_through(&mut self, end: &str) -> Option<&'a str> {
        (self.eat_through(end)).filter(|text| !text.contains("$(") && !text.contains('`'))
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.eat_while(|it| it != '\n');
        }
    }

    /// Reads commands as far as `closer`, or the end.
    fn list(&mut self, closer: Option<char>) -> Option<()> {
        let (mut words, mut is_chained) = (Vec::new(), false);
        loop {
            self.skip_blanks();
            let next = self.rest.chars().next();
            if next == closer {
                self.eat_one();
                self.end(&mut words, !is_chained);
                return Some(());
            }
            match next? {
                '\n' | ';' | '&' | '|' => {
                    let mut operators = ["&&", "||", ";;", "\n", ";", "&", "|"].into_iter();
                    let operator = operators.find(|operator| self.eat(operator))?;
                    let continues = operator == "\n" && words.is_empty() && is_chained;
                    self.end(&mut words, !is_chained && !matches!(operator, "&" | "|"));
                    is_chained = continues || matches!(operator, "&&" | "||" | "|");
                    if operator == ";;" {
                        self.skip_pattern()?;
                    }
                }
                '(' if self.eat("()") => {
                    let name = words.pop().and_then(|it| Some(literal(&it)?.to_owned()));
                    self.script.functions.extend(name);
                }
                '(' => {
                    self.eat_one();
                    self.end(&mut words, false);
                    self.nested(')')?;
                }
                '<' | '>' => self.redirection(closer)?,
                ')' => return None,
                _ => {
                    let word = self.word(closer)?;
                    let is_descriptor = self.rest.starts_with(['<', '>'])
                        && literal(&word).is_some_and(|it| it.parse::<u8>().is_ok());
                    let first = literal(&word).filter(|_| words.is_empty());
                    if !is_descriptor && !self.keyword(first.unwrap_or_default())? {
                        words.push(word);
                    }
                }
            }
        }
    }

    fn end(&mut self, words: &mut Vec<RawWord>, is_certain: bool) {
        if !words.is_empty() {
            self.script.commands.push(Command {
                words: take(words),
                is_certain: is_certain && self.depth == 0,
            });
        }
    }

    /// Whether the word is only syntax.
    fn keyword(&mut self, word: &str) -> Option<bool> {
        match word {
            "if" | "while" | "until" | "for" | "{" => self.depth += 1,
            "fi" | "done" | "esac" | "}" => self.depth = self.depth.checked_sub(1)?,
            "then" | "elif" | "else" | "do" | "!" => {}
            "case" => {
                self.depth += 1;
                self.skip_through(" in")?;
                self.skip_pattern()?;
            }
            "function" => {
                self.skip_blanks();
                let name = self.eat_while(is_in_name);
                self.script.functions.push(name.into());
            }
            _ => return Some(false),
        }
        // It stays as a command that assigns a variable.
        Some(word != "for")
    }

    fn skip_pattern(&mut self) -> Option<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.skip_blanks();
        }
        if !self.rest.starts_with("esac") {
            self.skip_through(")")?;
        }
        Some(())
    }

    /// Its file is kept as the argument of a command that does nothing.
    fn redirection(&mut self, closer: Option<char>) -> Option<()> {
        let operator = self.eat_while(|it| "<>&|".contains(it));
        (operator != "<<").then_some(())?;
        self.skip_blanks();
        let mut words = vec![vec![Part::Text(":".into())], self.word(closer)?];
        self.end(&mut words, false);
        Some(())
    }

    fn nested(&mut self, closer: char) -> Option<Part> {
        let (before, depth) = (self.script.commands.len(), self.depth);
        (depth < DEEPEST).then_some(())?;
        self.depth += 1;
        self.list(Some(closer))?;
        (self.depth == depth + 1).then_some(())?;
        self.depth = depth;
        Some(match &self.script.commands[before..] {
            [command] => Part::Output(command.words.clone()),
            _ => Part::Unclear,
        })
    }

    fn word(&mut self, closer: Option<char>) -> Option<RawWord> {
        let (mut word, mut is_quoted) = (RawWord::new(), false);
        let ends = |it: char| " \t\n;&|()<>".contains(it) || Some(it) == closer;
        while is_quoted || !(self.rest.is_empty() || self.rest.starts_with(ends)) {
            match self.eat_one()? {
                "\"" => {
                    is_quoted = !is_quoted;
                    if word.is_empty() && self.rest.starts_with('"') {
                        push(&mut word, "");
                    }
                }
                "\\" if self.eat("\n") => {}
                "\\" if !is_quoted || self.rest.starts_with(['$', '`', '"', '\\']) => {
                    push(&mut word, self.eat_one()?);
                }
                "$" => word.push(self.expansion(is_quoted)?),
                "`" => word.push(self.nested('`')?),
                text if is_quoted => push(&mut word, text),
                "'" => push(&mut word, self.eat_through("'")?),
                "~" if word.is_empty() && self.rest.starts_with('/') => word.push(Part::Variable {
                    name: "HOME".into(),
                    is_quoted: true,
                }),
                "*" | "?" | "~" => word.push(Part::Unclear),
                "[" | "{" if !self.rest.trim_start_matches('[').starts_with(ends) => {
                    word.push(Part::Unclear);
                }
                text => push(&mut word, text),
            }
        }
        Some(word)
    }

    /// What follows a `$`.
    fn expansion(&mut self, is_quoted: bool) -> Option<Part> {
        let is_special = |it: char| it.is_ascii_digit() || "@*#?$!".contains(it);
        let name = if self.eat("((") {
            self.skip_through("))")?;
            self.eat_while(|it| it == ')');
            return Some(Part::Arithmetic);
        } else if self.eat("(") {
            return self.nested(')');
        } else if self.eat("{") {
            let inner = self.skip_through("}")?;
            // A rank's number is commonly given this default.
            let numbered = inner.strip_suffix(":-0").filter(|it| super::is_rank(it));
            numbered.unwrap_or(inner)
        } else if self.rest.starts_with(is_special) {
            self.eat_one()?
        } else {
            self.eat_while(is_in_name)
        };
        let is_plain = name.len() == 1 || !name.is_empty() && name.chars().all(is_in_name);
        let name = name.into();
        Some(match is_plain {
            true => Part::Variable { name, is_quoted },
            false => Part::Unclear,
        })
    }
}
