//! The files of parameters: the site's, the user's, and those that options and parameters name.

use std::env::split_paths;
use std::path::{Path, PathBuf};

use state_machine::parameter_file::{self, Audience, Entry};

use super::sources::check_name;
use super::{Parameter, Parameters};
use crate::cli::arguments::ParameterArguments;
use crate::cli::{Context, Error, values};

/// The files that are read unasked, of Open MPI or of its runtime.
struct Standing {
    audience: Audience,
    in_site: &'static str,
    in_home: &'static str,
    /// Beats even the command line.
    overrides: &'static str,
    /// Names files to read in place of the site's and the user's.
    replaced_by: Parameter,
}

const STANDING: [Standing; 2] = [
    Standing {
        audience: Audience::Runtime,
        in_site: "prte-mca-params.conf",
        in_home: ".prte/mca-params.conf",
        overrides: "prte-mca-params-override.conf",
        replaced_by: Parameter::RuntimeFiles,
    },
    Standing {
        audience: Audience::Any,
        in_site: "openmpi-mca-params.conf",
        in_home: ".openmpi/mca-params.conf",
        overrides: "openmpi-mca-params-override.conf",
        replaced_by: Parameter::Files,
    },
];

impl Parameters {
    pub(super) fn read_standing_files(
        &mut self,
        direct: &Self,
        context: &Context,
    ) -> Result<(), Error> {
        let usual = STANDING
            .iter()
            .filter(|it| direct.text(it.replaced_by).is_none());
        self.read_site_files(usual.clone().map(|it| (it.audience, it.in_site)), context);
        if let Some(home) = context.variable_os("HOME") {
            for standing in usual {
                let path = Path::new(home).join(standing.in_home);
                if let Ok(text) = context.text(&path) {
                    self.read_file(&path, &text, standing.audience)?;
                }
            }
        }
        for standing in &STANDING {
            self.read_replacements(standing, direct, context);
        }
        Ok(())
    }

    /// Modules name these, with files that a user may not have. The first of them holds.
    fn read_replacements(&mut self, standing: &Standing, direct: &Self, context: &Context) {
        let Some(list) = direct
            .text(standing.replaced_by)
            .filter(|list| *list != "none")
        else {
            return;
        };
        let paths = list.rsplit([',', ':']).map(Path::new);
        let files = Vec::from_iter(paths.filter_map(|path| Some((path, context.text(path).ok()?))));
        if files.is_empty() {
            let origin = &direct.runtime[&standing.replaced_by].origin;
            (self.complaints).push(format!("{origin} names no file that can be read: {list}"));
        }
        for (path, text) in files {
            self.read_leniently(path, &text, standing.audience);
        }
    }

    pub(super) fn read_overrides(&mut self, context: &Context) {
        self.read_site_files(
            STANDING.iter().map(|it| (it.audience, it.overrides)),
            context,
        );
    }

    fn read_site_files(
        &mut self,
        names: impl Iterator<Item = (Audience, &'static str)> + Clone,
        context: &Context,
    ) {
        let read = |directory: PathBuf| {
            let files = names.clone().filter_map(|(audience, name)| {
                let path = directory.join(name);
                Some((context.text(&path).ok()?, path, audience))
            });
            Some(files.collect::<Vec<_>>()).filter(|files| !files.is_empty())
        };
        // Each MPI library reads its own site's file, and this may be another's.
        let exports = std::mem::take(&mut self.exports);
        for (text, path, audience) in site_directories(context).find_map(read).unwrap_or_default() {
            self.read_leniently(&path, &text, audience);
        }
        self.exports = exports;
    }

    /// A user cannot mend a site's file, so a bad line in one only draws a warning.
    fn read_leniently(&mut self, path: &Path, text: &str, audience: Audience) {
        for (number, line) in (1..).zip(text.lines()) {
            if let Err(error) = self.read_line(path, number, line, audience) {
                self.complaints.push(error.to_string());
            }
        }
    }

    pub(super) fn read_tune_files(
        &mut self,
        given: &[&ParameterArguments],
        direct: &Self,
        context: &Context,
    ) -> Result<(), Error> {
        let text = |parameter| direct.text(parameter).or(self.text(parameter));
        let search_path = [Parameter::FirstTunePath, Parameter::TunePath].map(text);
        let directories = Vec::from_iter(search_path.into_iter().flatten().flat_map(split_paths));
        let lists = [Parameter::AggregateFiles, Parameter::TuneFiles].map(text);
        let named = lists
            .into_iter()
            .flatten()
            .flat_map(values::items)
            .map(PathBuf::from);
        let typed = given.iter().flat_map(|given| &given.tune).cloned();
        for name in Vec::from_iter(named.chain(typed)) {
            let installed =
                site_directories(context).map(|it| it.join("../share/openmpi/amca-param-sets"));
            let mut places = (directories
                .iter()
                .cloned()
                .chain([PathBuf::new()])
                .chain(installed))
            .map(|directory| directory.join(&name));
            let (text, path) = match places.find_map(|path| Some((context.text(&path).ok()?, path)))
            {
                Some(found) => found,
                None => (context.named_file("tune file", &name)?, name),
            };
            self.read_file(&path, &text, Audience::Any)?;
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path, text: &str, audience: Audience) -> Result<(), Error> {
        (1..)
            .zip(text.lines())
            .try_for_each(|(number, line)| self.read_line(path, number, line, audience))
    }

    fn read_line(
        &mut self,
        path: &Path,
        number: usize,
        line: &str,
        usual: Audience,
    ) -> Result<(), Error> {
        let located = |error: Error| error.at(path, number);
        for entry in parameter_file::parse_line(line).map_err(|error| located(error.into()))? {
            match entry {
                Entry::Export(export) => self.export_requests.push(export.into()),
                Entry::Parameter {
                    audience,
                    name,
                    value,
                } => {
                    check_name(&name).map_err(located)?;
                    let origin = format!("{}, line {number}: {name}", path.display());
                    self.set(audience.unwrap_or(usual), &name, value.as_ref(), origin)?;
                }
            }
        }
        Ok(())
    }
}

/// Where the Open MPI in use may keep its files, likeliest first.
fn site_directories(context: &Context) -> impl Iterator<Item = PathBuf> {
    let variable = |name| context.variable_os(name).map(PathBuf::from);
    let beside = |directory: PathBuf| match directory.parent()? {
        prefix if prefix == Path::new("/usr") => Some(PathBuf::from("/etc/openmpi")),
        prefix => Some(prefix.join("etc")),
    };
    let named = [
        variable("OPAL_SYSCONFDIR"),
        variable("OPAL_PREFIX").map(|prefix| prefix.join("etc")),
        variable("OMPI_LIBDIR_LOC").and_then(beside),
    ];
    let installed = context
        .search_path()
        .filter(|directory| (context.is_file)(&directory.join("ompi_info")))
        .take(1)
        .filter_map(beside);
    named.into_iter().flatten().chain(installed)
}
