//! The variables through which ranks find this server and agree to use it.

use std::ffi::OsString;

use crate::{JobId, Server, server_uri};

/// The libpmix release whose server this one behaves like. Clients choose message forms by it.
pub const SERVER_VERSION: &str = "5.0.8";

impl Server {
    /// The variables that all of a job's ranks on this node have in common.
    pub fn job_environment(&self, job: JobId, pmi1: bool) -> Vec<(OsString, OsString)> {
        let Some(job) = self.jobs.get(&job) else {
            return Vec::new();
        };
        let (site, endpoints) = (&self.site, &self.site.endpoints);
        let uri = server_uri(&site.namespace, site.node, endpoints.tcp_port);
        let mut variables: Vec<(&str, OsString)> = vec![
            ("PMIX_NAMESPACE", (&job.layout.namespace).into()),
            // A client takes the newest of these that it knows, and with it the encoding.
            ("PMIX_SERVER_URI41", (&uri).into()),
            // With `OMPI_MCA_orte_hnp_uri` but no name server, Open MPI 4 connects to no other job.
            ("OMPI_MCA_pmix_server_uri", (&uri).into()),
            ("PMIX_SERVER_URI3", (&uri).into()),
            ("PMIX_SERVER_URI21", (&uri).into()),
            // libpmix 2.0 is refused by name. Finding no server, it would run each rank alone.
            ("PMIX_SERVER_URI2", uri.into()),
            ("PMIX_VERSION", SERVER_VERSION.into()),
            ("PMIX_GDS_MODULE", "hash".into()),
            ("PMIX_SECURITY_MODE", "native".into()),
            (
                "PMIX_BFROP_BUFFER_TYPE",
                "PMIX_BFROP_BUFFER_NON_DESC".into(),
            ),
            (
                "PMIX_HOSTNAME",
                job.here().map_or(&site.host, |node| &node.name).into(),
            ),
            ("PMIX_SERVER_TMPDIR", endpoints.directory.clone()),
            // Open MPI 4's other personalities take a rank without an ORTE daemon for a singleton.
            ("OMPI_MCA_schizo", "ompi".into()),
            ("OMPI_MCA_ess", "pmi".into()),
        ];
        if let Some(path) = &endpoints.unix_socket {
            let mut uri = OsString::from(format!("{}:{}:", site.namespace, site.node));
            uri.push(path);
            variables.push(("PMIX_SERVER_URI2USOCK", uri.clone()));
            // So is libpmix 1.
            variables.push(("PMIX_SERVER_URI", uri));
        }
        if pmi1 && !job.layout.preput.is_empty() {
            variables.push(("PMI_SPAWNED", "1".into()));
        }
        variables
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect()
    }
}
