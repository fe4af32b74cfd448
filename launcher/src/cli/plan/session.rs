//! What the client does with the ranks' output, and what it reports.

use std::path::PathBuf;

use client::Signal;

use super::lists::{Displays, keyword};
use crate::cli::arguments::{JobArguments, OutputArguments};
use crate::cli::parameters::Parameter;
use crate::cli::{Error, Parameters, values};
use crate::output::{FileOptions, Layout, OutputOptions, Tag};
use crate::session::{SessionOptions, Verbosity};
use crate::{trace, usage};

pub fn reports(
    job: &JobArguments,
    displays: &Displays,
    parameters: &Parameters,
) -> Result<SessionOptions, Error> {
    let given = &job.reports;
    let verbosity = if given.verbose || !given.quiet && parameters.is_on(Parameter::Verbose)? {
        Verbosity::Verbose
    } else if given.quiet || parameters.is_on(Parameter::Quiet)? {
        Verbosity::Quiet
    } else {
        Verbosity::Normal
    };
    Ok(SessionOptions {
        verbosity,
        display_map: displays.map,
        display_allocation: displays.allocation,
        report_bindings: displays.bindings,
        proctable: given.output_proctable.clone(),
        forward_signals: forward_signals(job, parameters)?,
        trace: trace::Options {
            state_lines: parameters.shows_states()?,
            file: (given.trace_file.clone())
                .or_else(|| parameters.text(Parameter::TraceFile).map(PathBuf::from)),
        },
        usage: usage::Options {
            summary: given.report_usage.is_some() || parameters.is_on(Parameter::ReportUsage)?,
            file: given.report_usage.clone().flatten(),
        },
        ..SessionOptions::default()
    })
}

fn forward_signals(job: &JobArguments, parameters: &Parameters) -> Result<Vec<Signal>, Error> {
    let given = Some(job.limits.forward_signals.clone()).filter(|signals| !signals.is_empty());
    let list = |text: &str| {
        let names = values::items(text).filter(|name| *name != "none");
        names.map(values::signal).collect()
    };
    Ok((parameters.unless(given, Parameter::ForwardSignals, list)?).unwrap_or_default())
}

impl Parameters {
    /// `state_base_verbose`.
    pub fn shows_states(&self) -> Result<bool, Error> {
        Ok(self.parse(Parameter::StateVerbose, values::verbose)? == Some(true))
    }
}

/// The output options, and whether stderr is merged into stdout.
pub fn output(
    given: &OutputArguments,
    parameters: &Parameters,
) -> Result<(OutputOptions, bool), Error> {
    let is_tagged = given.tag_output || parameters.is_on(Parameter::TagOutput)?;
    let by_rank = || "[%r] ".parse().expect("it is a pattern");
    let pattern = (given.prepend_pattern.clone()).or(given.prepend_rank.then(by_rank));
    let pattern = parameters.unless(pattern, Parameter::PrependPattern, str::parse)?;
    let mut asked = Asked {
        output: OutputOptions {
            tag: pattern.map(Tag::Hydra).or(is_tagged.then_some(Tag::Job)),
            timestamp: given.timestamp_output || parameters.is_on(Parameter::TimestampOutput)?,
            xml: given.xml || parameters.is_on(Parameter::XmlOutput)?,
            ..OutputOptions::default()
        },
        merge_stderr: given.merge_stderr_to_stdout || parameters.is_on(Parameter::MergeStderr)?,
        layouts: Vec::new(),
        copy: true,
    };
    if let Some(text) = &given.output_filename {
        asked.add_files("--output-filename", text, Layout::ByJob)?;
    }
    if let Some(text) = &given.output_directory {
        asked.add_files("--output-directory", text, Layout::ByNamespace)?;
    }
    for item in given.output.iter().flat_map(|list| values::items(list)) {
        asked.add_item(item)?;
    }
    if given.outfile_pattern.is_some() || given.errfile_pattern.is_some() {
        let (stdout, stderr) = (given.outfile_pattern.clone(), given.errfile_pattern.clone());
        (asked.layouts).push(("-outfile-pattern", Layout::Patterns { stdout, stderr }));
        asked.copy = false;
    }
    asked.finish()
}

struct Asked {
    output: OutputOptions,
    merge_stderr: bool,
    /// Each with the option that asked for it.
    layouts: Vec<(&'static str, Layout)>,
    copy: bool,
}

impl Asked {
    fn add_item(&mut self, item: &str) -> Result<(), Error> {
        let (name, value) = keyword(self.without_qualifiers(item));
        match (name.as_str(), value) {
            ("dir" | "directory", Some(path)) => {
                self.add_files("--output dir=", path, Layout::ByNamespace)?
            }
            ("file" | "filename", Some(path)) => {
                self.add_files("--output file=", path, Layout::Flat)?
            }
            ("tag", None) => self.output.tag = Some(Tag::SpacedJob),
            ("tag-detailed", None) => self.output.tag = Some(Tag::Detailed),
            ("tag-fullname", None) => self.output.tag = Some(Tag::FullName),
            ("rank", None) => self.output.tag = Some(Tag::Rank),
            ("timestamp", None) => self.output.timestamp = true,
            ("xml", None) => self.output.xml = true,
            ("merge-stderr-to-stdout" | "merge", None) => self.merge_stderr = true,
            (other, None) if other.is_empty() || self.take_qualifier(other) => {}
            _ => {
                let why = "expected tag, tag-detailed, tag-fullname, rank, timestamp, xml, \
                           merge-stderr-to-stdout, dir=DIR or file=FILE";
                return Err(Error::value("--output", item, why));
            }
        }
        Ok(())
    }

    fn add_files(
        &mut self,
        option: &'static str,
        text: &str,
        layout: fn(PathBuf) -> Layout,
    ) -> Result<(), Error> {
        let path = self.without_qualifiers(text);
        if path.to_ascii_lowercase().ends_with(":pattern") {
            return Err(Error::value(
                option,
                text,
                "use -outfile-pattern for a pattern",
            ));
        }
        if path.is_empty() {
            return Err(Error::value(option, text, "it names no file"));
        }
        self.layouts.push((option, layout(path.into())));
        Ok(())
    }

    /// Takes known qualifiers from the end. Other colons belong to a path, such as a time in it.
    fn without_qualifiers<'a>(&mut self, mut text: &'a str) -> &'a str {
        while let Some((rest, qualifier)) = text.rsplit_once(':')
            && self.take_qualifier(qualifier)
        {
            text = rest;
        }
        text
    }

    fn take_qualifier(&mut self, word: &str) -> bool {
        match word.to_ascii_lowercase().as_str() {
            "nocopy" => self.copy = false,
            "copy" => self.copy = true,
            "raw" => self.output.raw = true,
            _ => return false,
        }
        true
    }

    fn finish(mut self) -> Result<(OutputOptions, bool), Error> {
        if let [(one, _), (other, _), ..] = self.layouts.as_slice() {
            return Err(Error::contradiction(other, one));
        }
        let copy = self.copy;
        self.output.files = self
            .layouts
            .pop()
            .map(|(_, layout)| FileOptions { layout, copy });
        Ok((self.output, self.merge_stderr))
    }
}
