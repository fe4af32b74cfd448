//! The lists of `--display` and `--runtime-options`.

use crate::cli::arguments::{JobArguments, ReportArguments};
use crate::cli::parameters::Parameter;
use crate::cli::values::BadValue;
use crate::cli::{Error, Parameters, foreign, values};
use crate::report::map::Format;

/// An item's keyword in lower case, and what follows its `=`.
pub fn keyword(item: &str) -> (String, Option<&str>) {
    match item.split_once('=') {
        Some((keyword, value)) => (keyword.trim().to_ascii_lowercase(), Some(value.trim())),
        None => (item.trim().to_ascii_lowercase(), None),
    }
}

#[derive(Default)]
pub struct Displays {
    pub map: Option<Format>,
    pub allocation: Option<Format>,
    pub bindings: bool,
    pub topology: bool,
    pub cpus: bool,
}

impl Displays {
    pub fn of(given: &ReportArguments, parameters: &Parameters) -> Result<Self, Error> {
        let map = given.display_map || parameters.is_on(Parameter::DisplayMap)?;
        let allocation =
            given.display_allocation || parameters.is_on(Parameter::DisplayAllocation)?;
        let mut displays = Self {
            map: (map.then_some(Format::Table)).or(given.print_rank_map.then_some(Format::ByHost)),
            allocation: allocation.then_some(Format::Table),
            bindings: given.report_bindings || parameters.is_on(Parameter::ReportBindings)?,
            topology: given.display_topo || parameters.is_on(Parameter::DisplayTopology)?,
            cpus: false,
        };
        for item in given.display.iter().flat_map(|list| values::items(list)) {
            (displays.add(item)).map_err(|why| Error::value("--display", item, why))?;
        }
        Ok(displays)
    }

    fn add(&mut self, item: &str) -> Result<(), BadValue> {
        let (what, qualifier) = item.split_once(':').unwrap_or((item, ""));
        let format = match qualifier.to_ascii_lowercase().as_str() {
            // A map always has the kernel's numbers for cpus.
            "" | "physical" => Format::Table,
            "json" => Format::Json,
            "parseable" | "parsable" | "xml" => Format::Xml,
            _ => return Err(BadValue("expected :json or :parseable")),
        };
        match (keyword(what).0.as_str(), format) {
            ("map" | "map-devel", _) => self.map = Some(format),
            ("allocation" | "alloc", _) => self.allocation = Some(format),
            ("bind" | "bindings", Format::Table) => self.bindings = true,
            ("topo", Format::Table) => self.topology = true,
            ("cpus", Format::Table) => self.cpus = true,
            // The map is the one document that has every rank's cpus.
            ("bind" | "bindings", _) => self.map = Some(format),
            ("topo" | "cpus", _) => {
                return Err(BadValue("only map, bind and allocation have that form"));
            }
            _ => return Err(BadValue("expected map, allocation, bind, topo or cpus")),
        }
        Ok(())
    }
}

/// The arguments, with what parameters add to their lists. Options come last, and so hold.
pub fn with_parameters(
    given: &JobArguments,
    parameters: &Parameters,
) -> Result<JobArguments, Error> {
    let mut job = given.clone();
    for (list, parameter) in [
        (&mut job.reports.display, Parameter::Display),
        (&mut job.output.output, Parameter::Output),
        (&mut job.limits.runtime_options, Parameter::RuntimeOptions),
    ] {
        list.splice(..0, parameters.text(parameter).map(str::to_owned));
    }
    job.reports.do_not_launch |= parameters.is_on(Parameter::DoNotLaunch)?;
    Ok(job)
}

pub fn warning(job: &JobArguments) -> Option<String> {
    let mut items = (job.limits.runtime_options.iter()).flat_map(|list| values::items(list));
    let item = items.find(|item| keyword(item).0 == "spawn-timeout")?;
    Some(format!(
        "{item} has no effect in rankrun: use --launch-timeout"
    ))
}

/// The arguments, with each item of `--runtime-options` set as the option of that meaning.
pub fn with_runtime_options(mut job: JobArguments) -> Result<JobArguments, Error> {
    let lists = job.limits.runtime_options.clone();
    for item in lists.iter().flat_map(|list| values::items(list)) {
        let (name, value) = keyword(item);
        let is_off = value.is_some_and(|value| values::switch(value) == Ok(false));
        let refusal = |why| {
            let what = format!("--runtime-options {name}");
            Err(Error::Unsupported { what, why })
        };
        match name.as_str() {
            "autorestart" | "max-restarts" | "stop-in-app" if is_off => {}
            "autorestart" | "max-restarts" => return refusal(foreign::NO_RESTARTS),
            "stop-in-app" => return refusal("use stop-in-init or stop-on-exec"),
            // It draws a warning.
            "spawn-timeout" => {}
            _ => set_runtime_option(&mut job, &name, value)
                .map_err(|why| Error::value("--runtime-options", item, why))?,
        }
    }
    Ok(job)
}

fn set_runtime_option(
    job: &mut JobArguments,
    name: &str,
    value: Option<&str>,
) -> Result<(), BadValue> {
    let switch = || value.map_or(Ok(true), values::switch);
    let required = || value.ok_or(BadValue("it needs =VALUE"));
    match name {
        "error-nonzero-status" => job.limits.error_nonzero_status = Some(switch()?),
        "recoverable" | "continuous" | "notifyerrors" => job.limits.enable_recovery |= switch()?,
        "timeout" => job.limits.timeout = Some(values::duration(required()?)?),
        "report-state-on-timeout" => job.limits.report_state_on_timeout = switch()?,
        "get-stack-traces" => job.limits.get_stack_traces = switch()?,
        "report-child-jobs-separately" => job.limits.report_child_jobs_separately = switch()?,
        "donotlaunch" | "donotspawn" => job.reports.do_not_launch = switch()?,
        "show-progress" => job.reports.show_progress = switch()?,
        "stop-on-exec" => job.reports.stop_on_exec = switch()?,
        "stop-in-init" => job.reports.stop_in_init = switch()?,
        "output-proctable" => {
            job.reports.output_proctable = Some(values::destination(value.unwrap_or("-"))?);
        }
        "aggregate-help" | "aggregate-help-messages" => job.output.no_aggregate_help = !switch()?,
        "exec-agent" => job.exec_agent = Some(required()?.to_owned()),
        "default-exec-agent" => job.exec_agent = Some(String::new()),
        "fwd-environment" => job.fwd_environment = Some(switch()?),
        _ => return Err(BadValue("there is no such runtime option")),
    }
    Ok(())
}
