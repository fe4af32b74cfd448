use daemon::Mechanism;
use state_machine::LaunchMode;

use super::*;

fn slurm() -> World {
    world()
        .with("SLURM_JOBID", "9")
        .with("SLURM_NODELIST", "n[01-02]")
        .with("SLURM_TASKS_PER_NODE", "4(x2)")
        .with("HYDRA_BOOTSTRAP", "slurm")
        .with("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher")
        .with("OMPI_MCA_plm_rsh_agent", "myssh")
}

impl Plan {
    fn starting(&self) -> (Mechanism, LaunchMode) {
        (self.run.settings.start.mechanism, self.run.head.launch_mode)
    }
}

#[test]
fn a_run_is_named_for_its_host_and_process() {
    let plan = plan("a");
    assert_eq!(plan.run.head.run.name, "prterun-head-77");
    assert_eq!(plan.job.session.run_name, "prterun-head-77");
    assert_eq!(plan.hosts(), ["head"]);
}

#[test]
fn daemons_start_each_other_by_ssh_unless_told_otherwise() {
    assert_eq!(
        plan("-H x a").starting(),
        (Mechanism::Ssh, LaunchMode::Tree)
    );
    assert_eq!(
        plan("--mca plm_rsh_no_tree_spawn 1 a").starting(),
        (Mechanism::Ssh, LaunchMode::Head)
    );
    assert_eq!(
        plan("--launcher manual a").starting(),
        (Mechanism::Manual, LaunchMode::Manual)
    );
}

#[test]
fn an_allocation_brings_its_hosts_and_its_launcher() {
    let plan = slurm().plan("--mca plm_slurm_args '--qos low' a");
    assert_eq!(plan.hosts(), ["n01:4", "n02:4"]);
    assert_eq!(plan.starting(), (Mechanism::Srun, LaunchMode::Srun));
    assert_eq!(plan.run.settings.start.agent_arguments, ["--qos", "low"]);
    assert!(plan.run.settings.start.agents.is_empty());
    let lsf = world()
        .with("LSB_JOBID", "1")
        .with("LSB_MCPU_HOSTS", "x 2 y 1");
    assert_eq!(
        lsf.plan("a").starting(),
        (Mechanism::Blaunch, LaunchMode::Head)
    );
}

#[test]
fn pbs_s_own_starters_are_used_unless_a_remote_shell_is_named() {
    let pbs = |path| {
        let job = world().with("PBS_JOBID", "1").with("PBS_NODEFILE", "nodes");
        job.file("nodes", "x\ny").with("PATH", path)
    };
    for (path, options, mechanism) in [
        ("/pbs/bin", "", Mechanism::Tmrsh),
        (
            "/pbs/bin",
            "--mca plm_rsh_agent pbs_tmrsh",
            Mechanism::Tmrsh,
        ),
        ("/pbs/bin", "--mca plm_rsh_agent myssh", Mechanism::Ssh),
        ("/pbs/bin", "--mca plm ^tm", Mechanism::Ssh),
        ("/pbs/bin", "--mca ras ^tm", Mechanism::Ssh),
        ("/pbs/bin:/pals/bin", "", Mechanism::Pals),
        ("/pbs/bin:/pals/bin", "--mca plm tm", Mechanism::Tmrsh),
        ("/torque/bin", "--mca plm tm", Mechanism::Ssh),
    ] {
        let plan = pbs(path).plan(&format!("{options} a"));
        assert_eq!(plan.starting().0, mechanism, "{path} {options}");
    }
}

#[test]
fn srun_and_its_arguments_can_be_declined() {
    for options in [
        "--mca plm rsh",
        "--mca plm ^slurm",
        "-launcher ssh",
        "--mca ras ^slurm",
        "-rmk user",
    ] {
        let start = slurm().plan(&format!("{options} a")).run.settings.start;
        assert_eq!(start.mechanism, Mechanism::Ssh, "{options}");
        assert_eq!(start.agents, [["myssh"]]);
        assert_eq!(start.agent_arguments, [""; 0]);
    }
    assert_eq!(slurm().plan("--mca ras ^slurm a").hosts(), ["head"]);
}

#[test]
fn agents_are_alternatives_between_colons() {
    let agents = |text: &str| {
        world()
            .with("OMPI_MCA_plm_rsh_agent", text)
            .plan("a")
            .run
            .settings
            .start
            .agents
    };
    assert_eq!(agents("ssh:rsh"), [["ssh"], ["rsh"]]);
    assert_eq!(
        agents("ssh -J gate:22 : rsh"),
        [vec!["ssh", "-J", "gate:22"], vec!["rsh"]]
    );
}

#[test]
fn default_hosts_serve_until_others_are_named() {
    let world = world()
        .with("OMPI_MCA_orte_default_hostfile", "hosts")
        .file("hosts", "w-0.job slots=2\nw-1.job slots=3");
    assert_eq!(world.plan("a").hosts(), ["w-0.job:2", "w-1.job:3"]);
    assert_eq!(world.plan("-H w-1 a").hosts(), ["w-0.job:2", "w-1.job:3"]);
    assert_eq!(world.plan("-H other:5 a").hosts(), ["other:5"]);
    assert_eq!(world.plan("--max-vm-size 1 a").hosts(), ["w-0.job:2"]);
}

#[test]
fn link_parameters_reach_the_daemons() {
    let plan = plan(
        "--mca oob_tcp_dynamic_ipv4_ports 5000-5010,6000 --prtemca prte_if_exclude docker0 --node-timeout 5 a",
    );
    let links = plan.run.settings.links;
    assert_eq!(links.ports, [5000..=5010, 6000..=6000]);
    assert_eq!(links.exclude, ["docker0"]);
    assert_eq!(
        (
            links.give_up_after.as_secs(),
            plan.run.head.run.node_timeout.as_secs()
        ),
        (5, 5)
    );
}

#[test]
fn intels_width_of_0_is_a_flat_tree() {
    for line in ["-branch-count 0", "-branch-count -1", "-tree-width 0"] {
        let plan = plan(&format!("{line} -hosts n[1-100] a"));
        assert_eq!(plan.run.head.run.width, 100, "{line}");
    }
}
