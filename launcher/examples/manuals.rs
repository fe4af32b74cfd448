//! Writes the manual pages and the completions for bash, zsh and fish, from the definitions that
//! parse the command line. As an example, it adds nothing to the binary.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::{Arg, Command, Parser, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use rankrun_launcher::commands::catalogue::{NAMES, definition, subcommands};

/// Write manual pages and completions, laid out as in /usr/local/share
#[derive(Parser)]
struct Arguments {
    /// Where rankrun's go
    share: PathBuf,
    /// Where those of mpirun and the other names go. Without it, they are not written
    share_of_links: Option<PathBuf>,
}

fn main() -> io::Result<()> {
    let arguments = Arguments::parse();
    write_rankruns(&arguments.share)?;
    let Some(share) = arguments.share_of_links else {
        return Ok(());
    };
    for name in NAMES {
        write_pages(&share, definition(name))?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            let script = completions(shell, with_program(definition(name), shell));
            write(&completions_path(&share, shell, name), &script)?;
        }
    }
    Ok(())
}

/// rankrun's first word is a subcommand or a program, which the generators do not foresee.
fn write_rankruns(share: &Path) -> io::Result<()> {
    let whole = || definition("rankrun").subcommands(subcommands());
    let put = |shell, name, script: &str| write(&completions_path(share, shell, name), script);
    write_pages(share, whole())?;
    put(Shell::Bash, "rankrun", &completions(Shell::Bash, whole()))?;

    let files_too = "complete -c rankrun -n __fish_rankrun_needs_command --force-files\n";
    let script = completions(Shell::Fish, whole()) + files_too;
    put(Shell::Fish, "rankrun", &script)?;

    let launch = with_program(definition("rankrun"), Shell::Zsh).name("rankrun-launch");
    put(
        Shell::Zsh,
        "rankrun-launch",
        &completions(Shell::Zsh, launch),
    )?;
    let tools = Command::new("rankrun-tools").subcommands(subcommands());
    put(Shell::Zsh, "rankrun-tools", &completions(Shell::Zsh, tools))?;
    let names = Vec::from_iter(subcommands().map(|command| command.get_name().to_owned()));
    let choice = format!(
        "#compdef rankrun\n\
         if ((CURRENT == 2)); then\n  compadd {}\n  _rankrun-launch \"$@\"\n\
         elif [[ $words[2] == ({}) ]]; then\n  _rankrun-tools \"$@\"\n\
         else\n  _rankrun-launch \"$@\"\nfi\n",
        names.join(" "),
        names.join("|"),
    );
    put(Shell::Zsh, "rankrun", &choice)
}

/// zsh offers nothing after the options unless it is told of the program. The others offer files.
fn with_program(command: Command, shell: Shell) -> Command {
    let runs_programs = (command.get_arguments()).any(|option| option.get_id() == "count");
    if shell != Shell::Zsh || !runs_programs {
        return command;
    }
    let program = Arg::new("program").num_args(1..).trailing_var_arg(true);
    command.arg(program.value_hint(ValueHint::CommandWithArguments))
}

fn completions(shell: Shell, command: Command) -> String {
    let name = command.get_name().to_owned();
    let mut command = command.disable_help_subcommand(true);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn completions_path(share: &Path, shell: Shell, name: &str) -> PathBuf {
    share.join(match shell {
        Shell::Zsh => format!("zsh/site-functions/_{name}"),
        Shell::Fish => format!("fish/vendor_completions.d/{name}.fish"),
        _ => format!("bash-completion/completions/{name}"),
    })
}

/// One for the command, and one for each subcommand below it.
fn write_pages(share: &Path, command: Command) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut pending = vec![command];
    while let Some(command) = pending.pop() {
        pending.extend(command.get_subcommands().cloned());
        let name = command.get_display_name().unwrap_or(command.get_name());
        let path = share.join(format!("man/man1/{name}.1"));
        write(&path, &String::from_utf8_lossy(&page(command)?))?;
    }
    Ok(())
}

fn page(mut command: Command) -> io::Result<Vec<u8>> {
    let usage = command.render_usage().to_string();
    let name = command.get_display_name().unwrap_or(command.get_name());
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        .source(concat!("rankrun ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    // The generated synopsis would list every option.
    Roff::new()
        .control("SH", ["SYNOPSIS"])
        .text([bold(usage.trim_start_matches("Usage: "))])
        .to_writer(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    man.render_options_section(&mut page)?;
    let manual = "The manual is in /usr/share/doc/rankrun, or in docs/ of the source.";
    Roff::new()
        .control("SH", ["SEE ALSO"])
        .text([roman(manual)])
        .to_writer(&mut page)?;
    Ok(page)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    let written = fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::File::create(path)?.write_all(text.as_bytes()));
    written.map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
}
