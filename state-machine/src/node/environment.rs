//! The command and environment of each rank.
//!
//! Later layers win: the node's login, the launcher's environment, what the scheduler set for the
//! node, the user's exports, and what the runtime itself has to say.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::Path;

use placement::{CpuSet, Placed, Share, Topology, gpu_variables};

use crate::tree::Launch;
use crate::variables::{
    is_node_own, is_parameter, is_runtime_own, is_slurm_task_own, is_tool_own, reaches_daemon,
};
use crate::{
    AppSpec, Dialect, Environment, Forward, NodeId, NodeInfo, OnFailure, PMI_FD, Prepared, Program,
    Rank, RankStart, Run, SpawnBatch, Stdin, Variables,
};

const PSM_KEY: &str = "OMPI_MCA_orte_precondition_transports";
const ULFM: &str = "OMPI_MCA_mpi_ft_enable";
const MPICH_INTERFACE: &str = "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE";

/// A later one replaces an earlier one of its name.
type Inherited<'a> = Vec<(&'a OsStr, &'a OsStr)>;

pub struct EnvironmentBuilder<'a> {
    pub run: &'a Run,
    pub node: NodeId,
    pub here: &'a NodeInfo,
    pub launch: &'a Launch,
    pub share: &'a Share,
    pub prepared: &'a Prepared,
    pub master_port: Option<u16>,
    /// How clients find the server.
    pub server: Variables,
}

pub(super) fn variable(name: &str, value: impl ToString) -> (OsString, OsString) {
    (name.into(), value.to_string().into())
}

fn borrowed((name, value): &(OsString, OsString)) -> (&OsStr, Cow<'_, OsStr>) {
    (name, value.into())
}

fn words(numbers: impl Iterator<Item = u32>) -> String {
    numbers
        .map(|number| number.to_string())
        .collect::<Vec<_>>()
        .join(" ")
}

fn inherited<'a>(
    Launch { spec, changed, .. }: &'a Launch,
    node: NodeId,
    here: &'a NodeInfo,
    forward: Forward,
) -> impl Iterator<Item = (&'a OsStr, &'a OsStr)> {
    let is_slurm = |name: &OsStr| name.as_encoded_bytes().starts_with(b"SLURM_");
    let is_remote = node != NodeId::HEAD;
    // Such a daemon has the head's variables, with what the scheduler set or unset for this node.
    let has_inherited = here.is_started_by_scheduler();
    let daemon_has = move |name: &OsStr| {
        has_inherited && reaches_daemon(name) && !changed.iter().any(|it| it == name)
    };
    // The daemon's own Slurm variables describe the daemons' step, not the allocation.
    let login = here.environment.iter();
    let login = login.filter(move |(name, _)| is_remote && (!is_slurm(name) || is_node_own(name)));
    let launcher = spec
        .environment
        .iter()
        .filter(move |(name, _)| match forward {
            _ if !is_remote => true,
            _ if is_node_own(name) || daemon_has(name) => false,
            Forward::All => true,
            Forward::Exports => is_parameter(name) || is_slurm(name),
        });
    let is_true_here =
        |name: &OsStr| !is_runtime_own(name) && !is_slurm_task_own(name) && !is_tool_own(name);
    login
        .chain(launcher)
        .filter(move |(name, _)| is_true_here(name))
}

impl EnvironmentBuilder<'_> {
    pub fn batch(&self) -> SpawnBatch {
        let (spec, layout) = (&self.launch.spec, &self.launch.layout);
        let inherit =
            |forward| Inherited::from_iter(inherited(self.launch, self.node, self.here, forward));
        let inherited = inherit(spec.options.forward);
        let in_slurm = inherited.iter().any(|&(name, _)| name == "SLURM_JOB_ID");
        let of_job = self.of_job(in_slurm);
        let first_node_rank = layout
            .node(self.node.0)
            .map_or(0, |node| node.first_node_rank);
        let first_ranks: Vec<_> = layout.first_ranks().collect();
        // Left alone, a rank would inherit the mask that the job does not fit.
        let unbound = self.share.unmasked.then(|| self.topology().cpus());
        let (mut programs, mut ranks, mut last_app) = (Vec::new(), Vec::new(), None);
        for (index, (placed, bound)) in self
            .share
            .ranks
            .iter()
            .zip(&self.prepared.bindings)
            .enumerate()
        {
            let rank = Rank(placed.rank);
            let app = first_ranks.partition_point(|&first| first <= rank) - 1;
            let environment = self.of_rank(placed, index, first_node_rank, in_slurm);
            if last_app.replace(app) != Some(app) {
                let own = spec.apps[app].forward.map(inherit);
                let inherited = own.as_ref().unwrap_or(&inherited);
                programs.push(self.program(&spec.apps[app], inherited, &of_job, &environment));
            }
            ranks.push(RankStart {
                rank,
                program: programs.len() - 1,
                environment,
                cpus: bound.as_ref().map(|(cpus, _)| cpus).or(unbound).cloned(),
                takes_stdin: [Stdin::All, Stdin::Rank(rank)].contains(&spec.options.stdin),
            });
        }
        // Open MPI's TCP transport copes with a failed write to a dead rank, but not with the
        // signal that comes with it.
        let ignores_sigpipe = spec.options.on_failure == OnFailure::Recover
            && programs.iter().any(|it| it.environment.get(ULFM).is_some());
        SpawnBatch {
            job: layout.job,
            programs,
            ranks,
            stdout: spec.options.stdout,
            merge_stderr: spec.options.merge_stderr,
            pmi1: spec.options.pmi1,
            stop_at: spec.options.stop_at,
            holds_on_crash: spec.options.hold_on_crash.is_some(),
            ignores_sigpipe,
            attachment: spec.options.attachment.clone(),
            limits: spec.options.limits.clone(),
            hardware: self.launch.hardware,
            remarks: spec.options.remarks,
            mark: format!("PMIX_NAMESPACE={}", layout.namespace).into(),
        }
    }

    pub(super) fn node_index(&self) -> usize {
        let nodes = &self.launch.layout.nodes;
        nodes
            .iter()
            .position(|node| node.id == self.node.0)
            .unwrap_or(0)
    }

    fn host(&self) -> &str {
        &self.launch.layout.nodes[self.node_index()].name
    }

    /// Where all ranks reach rank 0. The name that the user gave its host may be known only to ssh.
    pub(super) fn first_host(&self) -> String {
        match (&self.launch.layout.nodes[..], self.launch.first_address) {
            ([first, _, ..], None) => first.name.clone(),
            ([_, _, ..], Some(address)) => address.to_string(),
            _ => "127.0.0.1".into(),
        }
    }

    /// In Open MPI 4's form. JAX puts its coordinator on that host, and makes a port from the number.
    fn launcher_uri(&self) -> (OsString, OsString) {
        let family = (self.run.nonce as u32).wrapping_add(self.launch.layout.job.0) % 4096 + 4096;
        let host = self.first_host();
        let place = match host.parse() {
            Ok(IpAddr::V6(_)) => format!("tcp6://[{host}]"),
            _ => format!("tcp://{host}"),
        };
        variable(
            "OMPI_MCA_orte_hnp_uri",
            format!("{}.0;{place}:1", family << 12),
        )
    }

    fn refuses_binding(&self) -> bool {
        let mut apps = self.launch.spec.apps.iter();
        apps.all(|app| (app.placement.policy.bind_to).is_some_and(|to| to.object.is_none()))
    }

    fn topology(&self) -> &Topology {
        self.share.topology(&self.here.topology)
    }

    fn program(
        &self,
        app: &AppSpec,
        inherited: &Inherited,
        of_job: &Variables,
        of_rank: &Environment,
    ) -> Program {
        let inherited = inherited.iter().map(|&(name, value)| (name, value.into()));
        let mut variables: BTreeMap<&OsStr, Cow<OsStr>> = inherited.collect();
        variables.extend(app.exports.iter().map(borrowed));
        for (name, edit) in &app.edits {
            let old = variables.remove(&**name);
            variables.extend(edit.apply(old.as_deref()).map(|new| (&**name, new.into())));
        }
        variables.extend(of_job.iter().map(borrowed));
        for (name, value) in self.torch_defaults() {
            let known = variables.entry(name.as_ref()).or_default();
            if known.is_empty() {
                *known = OsString::from(value).into();
            }
        }
        // Ranks that may talk over PSM need the same key, and others must differ. Open MPI puts
        // a parent's in its spawn.
        if self.launch.layout.parent.is_none() {
            variables.remove(OsStr::new(PSM_KEY));
        }
        let names_interface = variables.contains_key(OsStr::new(MPICH_INTERFACE));
        for (name, value) in self.defaults(names_interface) {
            let value = OsString::from(value).into();
            variables.entry(name.as_ref()).or_insert(value);
        }
        let (program, arguments) = app
            .argv
            .split_first()
            .map_or((OsStr::new(""), &[][..]), |(first, rest)| (first, rest));
        let command = Path::new(program).file_name().unwrap_or(program);
        let directory = app.directory.path().unwrap_or(&self.prepared.directory);
        variables.insert("OMPI_COMMAND".as_ref(), command.into());
        variables.insert("OMPI_MCA_initial_wdir".as_ref(), directory.into());
        // The kernel refuses any one string past 128 KiB, and the arguments may add up to more.
        let arguments = arguments.join(OsStr::new(" "));
        if (1..100_000).contains(&arguments.len()) {
            variables.insert("OMPI_ARGV".as_ref(), arguments.into());
        }
        for (name, _) in of_rank.iter() {
            variables.remove(name);
        }
        Program {
            argv: self
                .launch
                .spec
                .options
                .exec_agent
                .iter()
                .chain(&app.argv)
                .cloned()
                .collect(),
            directory: app.directory.clone(),
            search_path: app.search_path.clone(),
            environment: variables.into_iter().collect(),
        }
    }

    /// What the user's own values replace.
    fn defaults(&self, names_interface: bool) -> Vec<(&'static str, String)> {
        let (options, nonce) = (&self.launch.spec.options, self.run.nonce);
        let is_hydra = options.dialect == Dialect::Hydra;
        // MPICH finds its interface by the host's name, and refuses to be told both.
        let names_host = options.pmi1 && !names_interface;
        let key = format!("{nonce:016x}-{:016x}", self.launch.layout.job.0);
        let defaults = [
            (true, PSM_KEY, &*key),
            (self.share.oversubscribed, "OMPI_MCA_mpi_oversubscribe", "1"),
            // MPICH 5 otherwise stops when it sees the variables of both PMI and PMIx.
            (options.pmi1, "MPIR_CVAR_PMI_VERSION", "1"),
            (names_host, "PMI_HOSTNAME", self.host()),
            // PETSc knows Hydra by it.
            (
                names_host && is_hydra,
                "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
                self.host(),
            ),
            (is_hydra, "GFORTRAN_UNBUFFERED_PRECONNECTED", "y"),
        ];
        let wanted = defaults.into_iter().filter(|&(wanted, ..)| wanted);
        wanted
            .map(|(_, name, value)| (name, value.into()))
            .collect()
    }

    fn of_job(&self, in_slurm: bool) -> Variables {
        let (layout, options) = (&self.launch.layout, &self.launch.spec.options);
        let (size, local_size) = (layout.size(), self.share.ranks.len());
        let mut variables = self.server.clone();
        variables.push(("OMPI_FILE_LOCATION".into(), self.prepared.directory.clone()));
        variables.extend([
            variable("OMPI_COMM_WORLD_SIZE", size),
            variable("OMPI_COMM_WORLD_LOCAL_SIZE", local_size),
            variable("OMPI_WORLD_SIZE", size),
            variable("OMPI_WORLD_LOCAL_SIZE", local_size),
            variable("OMPI_MCA_num_procs", size),
            variable("OMPI_MCA_cpu_type", std::env::consts::ARCH),
            variable("OMPI_UNIVERSE_SIZE", layout.universe),
            variable("OMPI_NUM_APP_CTX", layout.apps.len()),
            variable(
                "OMPI_APP_CTX_NUM_PROCS",
                words(layout.apps.iter().map(|app| app.size)),
            ),
            variable(
                "OMPI_FIRST_RANKS",
                words(layout.first_ranks().map(|Rank(rank)| rank)),
            ),
            variable("PRTE_LAUNCHED", 1),
            variable("RANKRUN_RESTART_COUNT", options.restarts.count),
            variable("OMPI_MCA_orte_num_nodes", layout.nodes.len()),
            variable("OMPI_MCA_orte_ess_num_procs", size),
        ]);
        // Without the first, Open MPI 4 binds a rank itself if its parameters name a policy.
        if self.prepared.bindings.iter().any(Option::is_some) {
            variables.push(variable("OMPI_MCA_orte_bound_at_launch", 1));
        } else if self.refuses_binding() {
            variables.push(variable("OMPI_MCA_hwloc_base_binding_policy", "none"));
        }
        variables.extend(
            self.intel_mapping()
                .map(|it| variable("I_MPI_PIN_MAPPING", it)),
        );
        if options.pmi1 {
            variables.extend([
                variable("PMI_FD", PMI_FD),
                variable("PMI_SIZE", size),
                variable("MPI_LOCALNRANKS", local_size),
            ]);
        }
        variables.push(self.launcher_uri());
        variables.extend(self.torch_variables());
        if in_slurm {
            variables.extend([
                variable("SLURM_NTASKS", size),
                variable("SLURM_NPROCS", size),
                variable("SLURM_NODEID", self.node_index()),
            ]);
        }
        variables
    }

    /// Each local rank's cpus, if Intel MPI is to be told of them.
    fn intel_pinning(&self) -> impl Iterator<Item = &CpuSet> {
        let bindings = match self.launch.spec.options.dialect {
            Dialect::Intel => &self.prepared.bindings[..],
            Dialect::OpenMpi | Dialect::Hydra => &[],
        };
        let all = self.topology().cpus();
        (bindings.iter()).map(move |bound| bound.as_ref().map_or(all, |(cpus, _)| cpus))
    }

    /// `I_MPI_PIN_MAPPING`: the number of local ranks, and each with its first cpu.
    fn intel_mapping(&self) -> Option<String> {
        let ranks = self.share.ranks.iter().zip(self.intel_pinning());
        let ranks = ranks.map(|(it, cpus)| Some(format!("{} {}", it.rank, cpus.first()?)));
        let ranks: Vec<_> = ranks.collect::<Option<_>>()?;
        // The kernel refuses any one string past 128 KiB.
        let fits = (1..8000).contains(&ranks.len());
        fits.then(|| format!("{}:{}", ranks.len(), ranks.join(",")))
    }

    fn of_rank(
        &self,
        placed: &Placed,
        local_rank: usize,
        first_node_rank: u16,
        in_slurm: bool,
    ) -> Environment {
        let (layout, options) = (&self.launch.layout, &self.launch.spec.options);
        let names = [
            (true, "PMIX_RANK", None),
            (
                true,
                "OMPI_COMM_WORLD_RANK",
                Some("OMPI_COMM_WORLD_LOCAL_RANK"),
            ),
            (options.pmi1, "PMI_RANK", Some("MPI_LOCALRANKID")),
            (options.torch, "RANK", Some("LOCAL_RANK")),
            (options.torch, "ROLE_RANK", None),
            (in_slurm, "SLURM_PROCID", Some("SLURM_LOCALID")),
        ];
        let node_rank = usize::from(first_node_rank) + local_rank;
        let mut variables = vec![
            variable("OMPI_COMM_WORLD_NODE_RANK", node_rank),
            variable("OMPI_MCA_orte_ess_node_rank", node_rank),
            variable("OMPI_MCA_orte_app_num", layout.app_of(Rank(placed.rank))),
            variable("PMIX_ID", format!("{}.{}", layout.namespace, placed.rank)),
        ];
        for (_, global, local) in names.into_iter().filter(|&(wanted, ..)| wanted) {
            variables.push(variable(global, placed.rank));
            variables.extend(local.map(|local| variable(local, local_rank)));
        }
        // A torch program picks its device by `LOCAL_RANK`, among those of all local ranks.
        let owners = if options.torch {
            &self.share.ranks
        } else {
            std::slice::from_ref(placed)
        };
        let gpus = Vec::from_iter(owners.iter().flat_map(|rank| self.topology().gpus_of(rank)));
        if !gpus.is_empty() {
            let limits = gpu_variables(self.topology().gpus(), &gpus).into_iter();
            variables.extend(limits.map(|(name, value)| variable(name, value)));
        }
        if let Some(cpus) = self.intel_pinning().nth(local_rank) {
            let cpus = Vec::from_iter(cpus.iter().map(|cpu| cpu.to_string()));
            variables.push(variable("I_MPI_PIN_INFO", cpus.join(",")));
        }
        variables.into_iter().collect()
    }
}
