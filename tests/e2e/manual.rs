//! Runs the examples of `README.md` and `docs/*.md`. `PAGE=dvm` runs only those of `docs/dvm.md`.
//!
//! An example is a fenced `console` block. Lines that begin with `$ ` are commands, and the others
//! are what those print, on either stream. Blocks of other kinds, such as `sh`, are not run.
//!
//! Each example runs by itself, on a host named `head`.
//! - If it names `node1`, `node2` and so on, it gets them, and Slurm if it runs `salloc` or `sbatch`.
//! - Only its last command may fail.
//! - `./NAME` is `tests/programs/NAME.c`, built on Debian's Open MPI.
//! - `$ cat FILE` makes the file that it shows, unless there is one.
//!
//! The output must be as shown, except that:
//! - a command's lines may come in any order, and be spaced otherwise;
//! - a number that has a unit, a point, or four digits, or is a pid, stands for any number;
//! - `...` stands for any text, and on a line of its own for any other lines.
//!
//! Comments just above the block, which readers do not see, may say more:
//!
//! ```text
//! <!-- set up: SHELL COMMANDS that run first, with the functions of harness/helpers.sh -->
//! <!-- varies: a REGULAR EXPRESSION for more of the shown text that stands for any text -->
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::{Regex, escape};

use crate::harness::{Mpi, Need, PROJECT, Script, Testbed, sh};

const QUANTITY: &str = r"[-+]?\d+(\.\d+)?( [mµ]?s\b| min( \d+ s)?| [KMG]iB|%)";
const NUMBER: &str = r"\d{4,}|\d+\.\d+|pid \d+|-head-\d+";

#[derive(Default)]
struct Example {
    line: usize,
    set_up: Vec<String>,
    varies: Vec<String>,
    steps: Vec<Step>,
}

struct Step {
    command: String,
    shown: Vec<String>,
}

fn examples(page: &str) -> Vec<Example> {
    let (mut found, mut example) = (Vec::new(), Example::default());
    let mut lines = (1..).zip(page.lines());
    while let Some((number, line)) = lines.next() {
        let comment = |start| Some(line.strip_prefix(start)?.strip_suffix(" -->")?.to_owned());
        example.set_up.extend(comment("<!-- set up: "));
        example.varies.extend(comment("<!-- varies: "));
        let Some(indent) = line.strip_suffix("```console") else {
            continue;
        };
        example.line = number;
        let block = (lines.by_ref()).map(|(_, line)| line.strip_prefix(indent).unwrap_or(line));
        for line in block.take_while(|line| *line != "```") {
            match (line.strip_prefix("$ "), example.steps.last_mut()) {
                (Some(command), _) => example.steps.push(Step {
                    command: command.into(),
                    shown: Vec::new(),
                }),
                (_, Some(step)) if step.command.ends_with('\\') => {
                    step.command += &format!("\n{line}");
                }
                (_, Some(step)) => step.shown.push(line.into()),
                (_, None) => panic!("the block at line {number} begins with no command"),
            }
        }
        found.push(std::mem::take(&mut example));
    }
    found
}

impl Example {
    /// A zero byte stands before and after each command's output. `None` without a needed test bed.
    fn script(&self) -> Option<Script> {
        let mut text = String::from("mark() { printf '\\0'; }\n");
        text += &format!("exec 2>&1\n{}\n", self.set_up.join("\n"));
        for (number, Step { command, shown }) in (1..).zip(&self.steps) {
            if let Some(file) = command.strip_prefix("cat ").filter(|it| !it.contains(' ')) {
                let shown = shown.join("\n");
                text += &format!("[[ -e {file} ]] || cat >{file} <<'SHOWN'\n{shown}\nSHOWN\n");
            }
            text += &match number == self.steps.len() {
                true => format!("mark\n{{ {command}\n}} || true\n"),
                false => format!("mark\n{command}\n"),
            };
        }
        let mut script = sh(text.clone() + "mark");
        for name in mentions(r"\./(\w+)", &text) {
            if Path::new(&format!("{PROJECT}/tests/programs/{name}.c")).exists() {
                script = script.program(Mpi::OpenMpi4, name);
            }
        }
        let shown = self.steps.iter().map(|step| step.shown.join("\n"));
        let all = text.clone() + &shown.collect::<Vec<_>>().join("\n");
        if !mentions(r"\b(salloc|sbatch) ", &text).is_empty() {
            script = script.slurm();
        }
        match mentions(r"\bnode(\d)\b", &all).last() {
            Some(last) => (Testbed.is_met()).then(|| script.nodes(last.parse().unwrap())),
            None => Some(script),
        }
    }

    /// What the page gets wrong.
    fn errors(&self) -> Vec<String> {
        let Some(script) = self.script() else {
            return Vec::new();
        };
        let outcome = script.run();
        let outputs = Vec::from_iter(outcome.stdout.split('\0'));
        outcome.check(outputs.len() == self.steps.len() + 2, "it ended early");
        let error = |(step, printed): (&Step, &&str)| {
            let difference = self.difference(&step.shown, printed)?;
            Some(format!("{difference}\n$ {}\n{printed}", step.command))
        };
        let steps = self.steps.iter().zip(&outputs[1..]);
        steps.filter_map(error).collect()
    }

    fn difference(&self, shown: &[String], printed: &str) -> Option<String> {
        let mut left = Vec::from_iter(printed.lines().filter(|line| !line.trim().is_empty()));
        let mut shown = Vec::from_iter(shown.iter().map(|line| line.trim()));
        let is_excerpt = shown.contains(&"...");
        shown.retain(|line| !["", "..."].contains(line));
        let mut patterns = Vec::from_iter(shown.iter().map(|line| (line, self.pattern(line))));
        // A loose pattern must not take the line that a strict one needs.
        patterns.sort_by_key(|(_, pattern)| std::cmp::Reverse(pattern.as_str().len()));
        for (line, pattern) in patterns {
            match left.iter().position(|it| pattern.is_match(it.trim())) {
                Some(index) => left.remove(index),
                None => return Some(format!("shown, but not printed: {line}")),
            };
        }
        let extra = left.first().filter(|_| !is_excerpt)?;
        Some(format!("printed, but not shown: {extra}"))
    }

    fn pattern(&self, shown: &str) -> Regex {
        let anything = [&self.varies[..], &[r"\.\.\.".into()]].concat().join("|");
        let special =
            format!(r"(?<any>{anything})|(?<quantity>{QUANTITY})|(?<number>{NUMBER})|\s+");
        let digits = Regex::new(r"[\d.]+").unwrap();
        let (mut pattern, mut done) = (String::new(), 0);
        for found in Regex::new(&special).unwrap().captures_iter(shown) {
            let whole = found.get(0).unwrap();
            pattern += &escape(&shown[done..whole.start()]);
            pattern += &match ["any", "quantity", "number"].map(|it| found.name(it).is_some()) {
                [true, ..] => ".*".into(),
                [_, true, _] => QUANTITY.into(),
                [.., true] => digits.replace_all(whole.as_str(), r"[\d.]+"),
                _ => r"\s+".into(),
            };
            done = whole.end();
        }
        Regex::new(&format!("^{pattern}{}$", escape(&shown[done..]))).unwrap()
    }
}

/// The different texts of the pattern's group, sorted.
fn mentions<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    let groups = pattern.captures_iter(text).filter_map(|found| found.get(1));
    let mut texts = Vec::from_iter(groups.map(|group| group.as_str()));
    texts.sort();
    texts.dedup();
    texts
}

fn pages() -> Vec<PathBuf> {
    let folders = [PROJECT, &format!("{PROJECT}/docs")].map(|it| fs::read_dir(it).unwrap());
    let files = folders.into_iter().flatten();
    let mut pages = Vec::from_iter(files.map(|entry| entry.unwrap().path()));
    pages.retain(|path| path.extension() == Some("md".as_ref()));
    if let Some(wanted) = std::env::var_os("PAGE") {
        pages.retain(|path| path.file_stem() == Some(&wanted));
    }
    pages
}

#[test]
fn the_examples_print_what_they_show() {
    let (mut count, mut errors) = (0, Vec::new());
    for page in pages() {
        for example in examples(&fs::read_to_string(&page).unwrap()) {
            let place = format!("{}:{}", page.display(), example.line);
            println!("running {place}");
            let found = example.errors().into_iter();
            errors.extend(found.map(|error| format!("{place}: {error}")));
            count += 1;
        }
    }
    assert!(count > 0, "no example was found");
    assert!(errors.is_empty(), "\n{}", errors.join("\n"));
}

#[test]
fn an_example_may_differ_only_in_what_varies() {
    let page = "<!-- varies: red -->
```console
$ echo 'pid 7 took 3 ms:  blue'; echo status 1
status 1
pid 123 took 1.5 s: red
$ echo status 1
status 2
$ echo one; echo two
one
$ true
three
```";
    let errors = examples(page)[0].errors();
    let headlines = Vec::from_iter(errors.iter().filter_map(|error| error.lines().next()));
    let expected = [
        "shown, but not printed: status 2",
        "printed, but not shown: two",
        "shown, but not printed: three",
    ];
    assert_eq!(headlines, expected);
}
