//! What the user may ask of the ranks' output.

use std::path::PathBuf;

use super::Pattern;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutputOptions {
    pub tag: Option<Tag>,
    pub timestamp: bool,
    /// One XML document on stdout, which holds both streams.
    pub xml: bool,
    pub files: Option<FileOptions>,
    /// Pass bytes on as they come, without keeping lines whole.
    pub raw: bool,
}

/// What precedes each line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tag {
    /// `[1,0]<stdout>:`
    Job,
    /// `[1,0]<stdout>: `, as in Open MPI 5.
    SpacedJob,
    /// `[0]<stdout>: `
    Rank,
    /// `[1,0][host:pid]<stdout>: `
    Detailed,
    /// `[prterun-host-pid@1,0]<stdout>: `
    FullName,
    /// From `-l` or `-prepend-pattern`.
    Hydra(Pattern),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileOptions {
    pub layout: Layout,
    /// What goes to a file also goes to the launcher's own streams.
    pub copy: bool,
}

/// How the files are named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `--output-filename D`: `D/1/rank.0/stdout`.
    ByJob(PathBuf),
    /// `--output dir=D`: `D/NAMESPACE/rank.0/stdout`.
    ByNamespace(PathBuf),
    /// `--output file=F`: `F.NAMESPACE.0.out`.
    Flat(PathBuf),
    /// Hydra's. A stream without a pattern goes to the launcher's own.
    Patterns {
        stdout: Option<Pattern>,
        stderr: Option<Pattern>,
    },
}

impl OutputOptions {
    /// Hydra's file patterns, if those are the layout.
    pub(super) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let patterns = match self.files.as_ref().map(|files| &files.layout) {
            Some(Layout::Patterns { stdout, stderr }) => [stdout.as_ref(), stderr.as_ref()],
            _ => [None, None],
        };
        patterns.into_iter().flatten()
    }

    /// Whether labels or file names need each rank's host and pid.
    pub fn needs_processes(&self) -> bool {
        let labels_do = match &self.tag {
            Some(Tag::Hydra(pattern)) => pattern.uses_host(),
            tag => *tag == Some(Tag::Detailed),
        };
        labels_do || self.patterns().any(Pattern::uses_host)
    }
}
