//! The files by which PMIx tools find the head's server.
//!
//! They lie in the run's private directory, and go with it. Only a system server's lies outside,
//! and the keeper is told of that one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, process};

use nix::unistd::{getegid, geteuid, gethostname};
use pmix_server::Rendezvous;
use state_machine::{CleanupKind, CleanupPath, HeadConfig, JobId, LocalEvent};

use super::{Local, Parts};
use crate::Settings;
use client::rendezvous::{HeadInfo, live_head};

/// No tool looks for this name, so none sees the file before it is complete.
const ORIGINAL: &str = "server.uri";

impl Local {
    pub(crate) fn show_to_tools(&self, config: &HeadConfig, settings: &Settings) {
        let Some((parts, directory)) = self.0.as_ref().zip(self.directory()) else {
            return;
        };
        let host = gethostname().unwrap_or_default();
        let server = Rendezvous {
            host: &host.to_string_lossy(),
            namespace: &config.run.namespace(JobId::DAEMONS),
            pid: process::id(),
            port: self.pmix_port(),
        };
        let original = directory.join(ORIGINAL);
        if let Err(error) = publish(&server, &original) {
            tracing::warn!("PMIx tools will not find this run: {error}");
        }
        if settings.system_server
            && let Err(why) = parts.become_system_server(&server, &original)
        {
            parts.news.send(LocalEvent::Broken(why));
        }
    }
}

fn publish(server: &Rendezvous, original: &Path) -> io::Result<()> {
    let text = server.text(geteuid().as_raw(), getegid().as_raw());
    File::create_new(original)?.write_all(text.as_bytes())?;
    (server.names()).try_for_each(|name| fs::hard_link(original, original.with_file_name(name)))
}

/// Where libpmix looks for the system server.
fn system_directory() -> PathBuf {
    let variables = ["PMIX_SYSTEM_TMPDIR", "TMPDIR", "TEMP", "TMP"];
    let named = variables.into_iter().find_map(env::var_os);
    named.map_or_else(|| "/tmp".into(), PathBuf::from)
}

/// This user's DVM that is the system server.
pub fn system_server() -> Option<HeadInfo> {
    let name = pmix_server::system_file(&gethostname().ok()?.to_string_lossy());
    live_head(
        fs::read_link(system_directory().join(name))
            .ok()?
            .parent()?,
    )
}

impl Parts {
    /// Every MPI program that is started by itself reads this file. As a link into the private
    /// directory it leads other users nowhere, nor anybody once the run is over.
    fn become_system_server(&self, server: &Rendezvous, original: &Path) -> Result<(), String> {
        for name in server.system_names() {
            let path = system_directory().join(name);
            let failed = |error: io::Error| {
                let why = match error.kind() {
                    io::ErrorKind::AlreadyExists => "this host has one already".into(),
                    _ => error.to_string(),
                };
                format!("cannot be the system server: {}: {why}", path.display())
            };
            let is_own = fs::symlink_metadata(&path).is_ok_and(|it| it.uid() == geteuid().as_raw());
            if is_own && is_stale(&path) {
                fs::remove_file(&path).map_err(failed)?;
            }
            symlink(original, &path).map_err(failed)?;
            let path = std::path::absolute(&path).map_err(failed)?.into();
            let kind = CleanupKind::File;
            self.register(JobId::DAEMONS, vec![CleanupPath { path, kind }]);
        }
        Ok(())
    }
}

fn is_stale(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| {
        target.ends_with(ORIGINAL) && target.parent().and_then(live_head).is_none()
    })
}
