//! The keys and variables that a rank gets from PRRTE, ORTE and Hydra, compared with ours.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::{Library, Mpi, Pmix, Script, Testbed, sh};

/// Names, where a trailing `*` marks a prefix, and the reason.
type Exceptions = &'static [(&'static [&'static str], &'static str)];

#[rustfmt::skip]
const KEYS_LEFT_OUT: Exceptions = &[
    (&["pmix.bfrops.mod", "pmix.pdata", "pmix.ppid"], "libpmix's own server keeps these for itself"),
    (&["pmix.alias"], "a node has one name in a job, and listing its addresses would slow each start"),
    (&["pmix.hwlocxml1", "pmix.toposig"], "the topology is given in hwloc 2's forms"),
    (&["pmix.pdir"], "a library that wants a directory for its rank makes one in pmix.nsdir"),
    (&["far pmix.cpuset", "far pmix.locstr"], "a rank's cpus are settled on its own node"),
];

#[rustfmt::skip]
const KEYS_THAT_DIFFER: Exceptions = &[
    (&["pmix.jobid", "pmix.srv.nspace", "pmix.srvr.uri", "pmix.tmpdir", "pmix.nsdir", "pmix.hwloc*"], "each run has its own"),
    (&["pmix.rankby"], "ORTE has other words for it than PRRTE"),
    (&["job pmix.num.nodes"], "PRRTE counts each node twice"),
    (&["pmix.offset", "pmix.srv.rank"], "ORTE does not give them the standard's type"),
];

#[rustfmt::skip]
const VARIABLES_LEFT_OUT: Exceptions = &[
    (&["OMPI_MCA_ess_base_*", "OMPI_MCA_orte_launch", "OMPI_MCA_orte_local_daemon_uri", "OMPI_MCA_orte_parent_uri",
       "OMPI_MCA_orte_node_regex", "OMPI_MCA_orte_jobfam_session_dir", "OMPI_MCA_orte_top_session_dir",
       "OMPI_MCA_orte_tmpdir_base", "OMPI_MCA_plm", "OMPI_MCA_routed", "OMPI_MCA_pmix", "PMIX_DSTORE_*",
       "PRTE_SHARED_FS", "HYDI_CONTROL_FD"], "they describe that launcher's daemons"),
    (&["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "OMPI_LIBDIR_LOC", "OMPI_VERSION", "OMPI_TOOL_NAME", "OMPI_MCA_PREFIXES"],
     "they describe that launcher's installation"),
    (&["OPAL_USER_PARAMS_GIVEN", "PMIX_PARAM_FILE_PASSED"], "our ranks read their parameter files themselves"),
    (&["HFI_NO_BACKTRACE", "IPATH_NO_BACKTRACE", "OMPI_MCA_shmem_RUNTIME_QUERY_hint", "PMIX_MCA_mca_base_component_show_load_errors"],
     "Open MPI's library sets these in every process, a rank too"),
    (&["OMPI_MCA_mpi_oversubscribe", "PMIX_SYSTEM_TMPDIR"], "the value is the library's default"),
    (&["OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy"], "the rank is placed already"),
    (&["PMIX_SERVER_URI4"], "it would choose an encoding that is not served"),
];

#[rustfmt::skip]
const VARIABLES_THAT_DIFFER: Exceptions = &[
    (&["PMIX_NAMESPACE", "PMIX_ID", "PMIX_SERVER_*", "PMI_FD", "OMPI_FILE_LOCATION", "OMPI_MCA_orte_hnp_uri",
       "OMPI_MCA_orte_precondition_transports"], "each run has its own"),
    (&["PMIX_GDS_MODULE", "PMIX_VERSION", "OMPI_MCA_ess"], "they choose our server's dialect"),
];

/// The rank's shell and the login set these, whatever the launcher.
const NOT_THE_LAUNCHERS: &[&str] = &["_", "SHLVL", "HOME", "PATH", "SSH_*", "OLDPWD"];

fn matches(pattern: &str, name: &str) -> bool {
    let key = name.rsplit(' ').next().unwrap();
    [name, key]
        .iter()
        .any(|it| match pattern.strip_suffix('*') {
            Some(prefix) => it.starts_with(prefix),
            None => *it == pattern,
        })
}

#[derive(Default)]
struct Differences {
    missing: BTreeMap<String, String>,
    unequal: BTreeMap<String, String>,
}

impl Differences {
    /// The script is one of `both`, and its ranks print lines of `NAME=VALUE`.
    fn add(&mut self, launcher: &str, script: Script) {
        let outcome = script.nodes(2).run();
        for nodes in [1, 2] {
            let read = |side| -> BTreeMap<String, String> {
                let text = outcome.ok().file(&format!("{side}{nodes}"));
                let pairs = text.lines().filter_map(|line| line.split_once('='));
                pairs.map(|(name, it)| (name.into(), it.into())).collect()
            };
            let (theirs, ours) = (read("theirs"), read("ours"));
            outcome.check(theirs.len() > 10, format!("{launcher} gave nothing"));
            for (name, value) in theirs {
                let seen = format!("{launcher} on {nodes}: {value}");
                match ours.get(&name) {
                    _ if NOT_THE_LAUNCHERS.iter().any(|it| matches(it, &name)) => None,
                    None => self.missing.insert(name, seen),
                    Some(own) if *own == value => None,
                    Some(own) => self.unequal.insert(name, format!("{seen}, not {own}")),
                };
            }
        }
    }

    fn must_be(self, left_out: Exceptions, different: Exceptions) {
        let mut faults = BTreeSet::new();
        for (found, allowed) in [(self.missing, left_out), (self.unequal, different)] {
            let patterns = || allowed.iter().flat_map(|(patterns, _why)| *patterns);
            let is_allowed = |name: &str| patterns().any(|it| matches(it, name));
            let unexplained = found.iter().filter(|(name, _)| !is_allowed(name));
            faults.extend(unexplained.map(|(name, seen)| format!("{name} ({seen})")));
            let stale = patterns().filter(|it| !found.keys().any(|name| matches(it, name)));
            faults.extend(stale.map(|it| format!("{it} is listed, but does not differ")));
        }
        assert!(faults.is_empty(), "{faults:#?}");
    }
}

/// Runs `command` on one node and on two. `$LAST` is the last rank.
fn both(launcher: &str, [one, two]: [&str; 2], command: &str) -> Script {
    sh(format!(
        r#"export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        echo '[ "${{PMIX_RANK-$PMI_RANK}}" != "$1" ] || env' >variables
        ours() {{ mpiexec "${{@:2}}" >$1; }}
        # PRRTE's launch hangs now and then. rankrun gets no second try.
        theirs() {{
            for _ in 1 2 3; do
                with_open_stdin timeout -k 1 15 {launcher} "${{@:2}}" >$1 && return
                pkill -KILL -x prted || :; rm -rf /tmp/prte.* /tmp/ompi.* /tmp/pmix.*
            done
            false
        }}
        for side in theirs ours; do
            LAST=1; $side ${{side}}1 {one} {command}
            LAST=3; $side ${{side}}2 {two} {command}
        done"#
    ))
}

const OPEN_MPI: [&str; 2] = [
    "-H head:2 -n 2 --map-by core --bind-to core",
    "-H head:2,node1:2 -n 4 --map-by core --bind-to core",
];
const HYDRA: [&str; 2] = ["-hosts head:2 -n 2", "-hosts node1:2,node2:2 -n 4"];
const ORTE: &str = "/usr/bin/mpirun.openmpi";

fn launcher_of(mpi: Mpi) -> String {
    format!("{}/bin/mpiexec", mpi.prefix().unwrap().display())
}

#[test]
fn a_rank_has_the_keys_that_prrte_and_orte_give() {
    needs!(Testbed);
    needs!(Mpi::OpenMpi5);
    let mut differences = Differences::default();
    let command = r#"./pmix_keys $(grep -oh 'pmix\.[a-z0-9.]*' $(pkg-config --variable includedir pmix)/pmix_{common,deprecated}.h | sort -u >keys; echo keys)"#;
    for (launcher, pmix) in [(&*launcher_of(Mpi::OpenMpi5), Pmix::V5), (ORTE, Pmix::V4)] {
        let script = both(launcher, OPEN_MPI, command).program(pmix, "pmix_keys");
        differences.add(launcher, script);
    }
    differences.must_be(KEYS_LEFT_OUT, KEYS_THAT_DIFFER);
}

#[test]
fn a_rank_has_the_variables_that_prrte_orte_and_hydra_set() {
    needs!(Testbed);
    needs!(Mpi::OpenMpi5);
    needs!(Mpi::Mpich5);
    let mut differences = Differences::default();
    for (launcher, shapes) in [
        (&*launcher_of(Mpi::OpenMpi5), OPEN_MPI),
        (ORTE, OPEN_MPI),
        ("/usr/bin/mpiexec.mpich", HYDRA),
        (&launcher_of(Mpi::Mpich5), HYDRA),
    ] {
        differences.add(launcher, both(launcher, shapes, "sh variables $LAST"));
    }
    differences.must_be(VARIABLES_LEFT_OUT, VARIABLES_THAT_DIFFER);
}

#[test]
fn the_users_settings_for_pmi_arrive() {
    sh("PMI_DEBUG=1 MPIR_CVAR_PMI_VERSION=2 rankrun -n 1 printenv PMI_DEBUG MPIR_CVAR_PMI_VERSION")
        .run()
        .ok()
        .stdout("1\n2\n");
}

#[test]
fn an_interface_reaches_mpich_in_place_of_the_hosts_name() {
    sh("mpiexec -iface lo -genv A 1 -n 1 env | grep -E '^(PMI_HOSTNAME|MPIR_CVAR_.*(IFACE|HOSTNAME))='")
        .run()
        .ok()
        .stdout("MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE=lo\n");
}

#[test]
fn open_mpi_4_is_told_of_a_binding_only_where_there_is_one() {
    sh("for to in core none; do rankrun -n 1 --bind-to $to env | grep -E 'bound_at|binding_policy'; done")
        .run()
        .ok()
        .stdout("OMPI_MCA_orte_bound_at_launch=1\nOMPI_MCA_hwloc_base_binding_policy=none\n");
}

#[test]
fn each_job_of_a_dvm_has_its_own_key_for_omni_path() {
    let script = "prte --daemonize --no-ready-msg
        for job in 1 2; do
            prun -n 2 --map-by :oversubscribe printenv OMPI_MCA_orte_precondition_transports
        done | uniq -c | awk '{print $1}'
        pterm";
    sh(script).run().ok().stdout("2\n2\n");
}

#[test]
fn the_topology_file_for_mpich_has_every_pci_device() {
    let rank = r#"echo cmd=get key=PMI_hwloc_xmlfile >&$PMI_FD; read -r reply <&$PMI_FD
        for device in /sys/bus/pci/devices/*; do
            [[ ! -e $device ]] || grep -q "pci_busid=\"${device##*/}\"" "${reply#*value=}" || echo "$device"
        done
        grep -c 'type="Machine"' "${reply#*value=}""#;
    let script = sh("rankrun -n 1 bash rank").file("rank", rank);
    script.run().ok().stdout("1\n");
}
