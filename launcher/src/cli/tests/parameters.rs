use std::time::Duration;

use placement::Mapping;

use super::*;

const SITE: &str = "/mpi/etc/openmpi-mca-params.conf";
const USER: &str = "/home/.openmpi/mca-params.conf";

#[test]
fn each_source_beats_the_ones_before_it() {
    let grace = |world: &World, line| world.plan(line).job.spec.options.grace;
    let seconds = Duration::from_secs;
    let world = world()
        .with("PATH", "/bin:/mpi/bin")
        .file("tune", "--mca rankrun_grace 4");
    let world = world.file(SITE, "rankrun_grace = 1");
    assert_eq!(grace(&world, "a"), seconds(1));
    let world = world.file(USER, "rankrun_grace = 2");
    assert_eq!(grace(&world, "a"), seconds(2));
    let world = world.with("OMPI_MCA_rankrun_grace", "3");
    assert_eq!(grace(&world, "a"), seconds(3));
    assert_eq!(grace(&world, "--tune tune a"), seconds(4));
    assert_eq!(
        grace(&world, "--mca rankrun_grace 5 --tune tune a"),
        seconds(5)
    );
    assert_eq!(
        grace(&world, "--grace 6 --mca rankrun_grace 5 a"),
        seconds(6)
    );
}

#[test]
fn a_parameter_does_what_its_option_does_by_every_road() {
    for (option, name, value) in [
        ("--grace 3", "rankrun_grace", "3"),
        ("--failure-grace 3", "rankrun_failure_grace", "3"),
        (
            "--grace 3 --failure-grace 3",
            "odls_base_sigkill_timeout",
            "3",
        ),
        ("--linger 3", "rankrun_linger", "3"),
        ("--stuck-after 3", "rankrun_stuck_after", "3"),
        ("--timeout 3", "rankrun_timeout", "3"),
        ("--launch-timeout 3", "rankrun_launch_timeout", "3"),
        ("--node-timeout 3", "rankrun_node_timeout", "3"),
        ("--tree-width 3", "rankrun_tree_width", "3"),
        ("--tree-width 3", "routed_radix", "3"),
        ("--stdout pipe", "rankrun_stdout", "pipe"),
        ("--pmi pmix", "rankrun_pmi", "PMIx"),
        ("--launcher manual", "rankrun_launcher", "manual"),
        ("--export-only", "rankrun_export_only", "yes"),
        ("--torch", "rankrun_torch", "true"),
        ("--full-probe", "rankrun_full_probe", "1"),
        ("--gpus-per-proc 2", "rankrun_gpus_per_proc", "2"),
        ("--report-usage", "rankrun_report_usage", "1"),
        ("--trace-file t", "rankrun_trace_file", "t"),
        ("--tmpdir t", "orte_tmpdir_base", "t"),
        ("--tmpdir t", "prte_tmpdir_base", "t"),
        ("--launch-agent 'nice d'", "orte_launch_agent", "nice d"),
        ("--launcher-exec 'kube x'", "plm_rsh_agent", "kube x"),
        (
            "-iface eth0,10.0.0.0/8",
            "oob_tcp_if_include",
            "eth0, 10.0.0.0/8",
        ),
        ("--oversubscribe", "rmaps_base_oversubscribe", "enabled"),
        (
            "--oversubscribe",
            "rmaps_default_mapping_policy",
            ":oversubscribe",
        ),
        ("--map-by numa", "rmaps_base_mapping_policy", "numa"),
        ("--rank-by node", "rankby", "node"),
        ("--bind-to none", "hwloc_base_binding_policy", "none"),
        (
            "--use-hwthread-cpus",
            "hwloc_base_use_hwthreads_as_cpus",
            "t",
        ),
        ("--report-bindings", "hwloc_base_report_bindings", "y"),
        ("--no-aggregate-help", "orte_base_help_aggregate", "0"),
        ("-x HOME -x B=1", "mca_base_env_list", "HOME;B=1"),
    ] {
        let expected = plan(&format!("{option} a")).whole();
        assert_ne!(expected, plan("a").whole(), "{option}");
        for plan in [
            plan(&format!("--mca {name} '{value}' a")),
            plan(&format!("--prtemca {name} '{value}' a")),
            world().with(&format!("OMPI_MCA_{name}"), value).plan("a"),
            world().with(&format!("PRTE_MCA_{name}"), value).plan("a"),
            world()
                .file("/home/.prte/mca-params.conf", format!("{name} = {value}"))
                .plan("a"),
        ] {
            assert_eq!(plan.whole(), expected, "{name}");
            assert_eq!(plan.job.warnings, [""; 0], "{name}");
        }
    }
    assert_eq!(
        world().with("RANKRUN_GRACE", "3").plan("a").whole(),
        plan("--grace 3 a").whole()
    );
}

#[test]
fn a_mapping_keeps_the_defaults_oversubscription_and_not_its_width() {
    let world = world().with(
        "PRTE_MCA_rmaps_default_mapping_policy",
        "core:PE=2:oversubscribe",
    );
    let plan = world.plan("--map-by node a");
    let policy = plan.policy(0);
    assert_eq!(
        (policy.mapping, policy.oversubscribe, policy.cpus_per_rank),
        (Some(Mapping::Node), Some(true), None)
    );
}

#[test]
fn the_libraries_parameters_are_exported_but_not_the_sites() {
    let world = world()
        .with("OPAL_PREFIX", "/mpi")
        .file(SITE, "mtl = ^ofi")
        .file(USER, "pml = ucx\nosc = sm");
    let world = world.with("OMPI_MCA_pml", "cm").with("OMPI_MCA_btl", "tcp");
    let plan =
        world.plan("-x OMPI_MCA_btl --mca btl self --pmixmca gds hash a : b : --mca btl sm c");
    let expected = |btl| {
        [
            btl,
            "OMPI_MCA_osc=sm",
            "OMPI_MCA_pml=cm",
            "PMIX_MCA_gds=hash",
        ]
    };
    assert_eq!(plan.exports(0), expected("OMPI_MCA_btl=self"));
    assert_eq!(plan.exports(1), expected("OMPI_MCA_btl=self"));
    assert_eq!(plan.exports(2), expected("OMPI_MCA_btl=sm"));
}

#[test]
fn a_runtime_parameter_without_effect_draws_one_warning() {
    let world = world()
        .with("OMPI_MCA_regx", "naive")
        .with("OMPI_MCA_orte_keep_fqdn_hostnames", "true");
    let plan =
        world.plan("--mca regx fwd --prtemca odd 1 --mca routed binomial a : --mca regx fwd b");
    let origins = ["--prtemca odd", "--mca regx", "--mca routed"];
    assert_eq!(
        plan.job.warnings,
        origins.map(|origin| format!("{origin} has no effect in rankrun"))
    );
    assert_eq!(plan.exports(0), [""; 0]);
}

#[test]
fn a_bad_value_is_refused_with_its_origin() {
    assert!(
        world()
            .with("OMPI_MCA_routed_radix", "0")
            .refusal("a")
            .starts_with("OMPI_MCA_routed_radix: bad value '0'")
    );
    let refusal = world().file(USER, "\nrankrun_stdout = tty").refusal("a");
    assert!(
        refusal.starts_with(&format!("{USER}, line 2: rankrun_stdout: bad value 'tty'")),
        "{refusal}"
    );
}

#[test]
fn an_outer_runs_variables_are_neither_wishes_nor_passed_on() {
    let outer = [
        ("OMPI_MCA_ess", "^singleton"),
        ("OMPI_MCA_pmix", "^s1,s2"),
        ("OMPI_MCA_orte_hnp_uri", "1.0;tcp://127.0.0.1:1"),
        ("OMPI_MCA_orte_tmpdir_base", "/outer"),
        ("OMPI_MCA_mpi_oversubscribe", "0"),
        ("OMPI_MCA_PREFIXES", "btl,pml"),
        ("PRTE_MCA_schizo_proxy", "ompi"),
    ];
    let inner = world()
        .with("OMPI_COMM_WORLD_RANK", "0")
        .with("OMPI_MCA_btl", "self");
    let plan = outer
        .iter()
        .fold(inner.clone(), |world, (name, value)| {
            world.with(name, value)
        })
        .plan("a");
    assert_eq!(plan.whole(), inner.plan("a").whole());
    assert_eq!(
        plan.job.spec.environment,
        inner.plan("a").job.spec.environment
    );
    assert_eq!(plan.job.warnings, [""; 0]);
}

#[test]
fn named_parameter_files_replace_the_usual_ones_and_the_first_holds() {
    let world = world()
        .file(USER, "pml = ucx")
        .file("f", "orte_default_hostfile = hosts\nrankrun_grace = 1")
        .file("g", "rankrun_grace = 2")
        .file("hosts", "a slots=2");
    let named = world
        .clone()
        .with("OMPI_MCA_mca_base_param_files", "missing,f,g");
    for plan in [
        named.plan("a"),
        world.plan("--mca mca_base_param_files missing,f,g a"),
    ] {
        assert_eq!(plan.hosts(), ["a:2"]);
        assert_eq!(plan.job.spec.options.grace, Duration::from_secs(1));
        assert_eq!(
            plan.exports(0),
            ["OMPI_MCA_mca_base_param_files=missing,f,g"]
        );
        assert_eq!(plan.job.warnings, [""; 0]);
    }
    let warnings = world.plan("--mca mca_param_files missing a").job.warnings;
    assert_eq!(
        warnings,
        ["--mca mca_param_files names no file that can be read: missing"]
    );
}

#[test]
fn tune_files_are_searched_for_and_the_sites_overrides_beat_options() {
    let grace = |world: &World, line| world.plan(line).job.spec.options.grace.as_secs();
    let world = world()
        .with("OPAL_PREFIX", "/mpi")
        .file("/sets/t", "rankrun_grace = 1");
    assert_eq!(
        grace(&world, "--mca mca_base_param_file_path /none:/sets -am t a"),
        1
    );
    let world = world.file(
        "/mpi/etc/openmpi-mca-params-override.conf",
        "rankrun_grace = 2",
    );
    assert_eq!(grace(&world, "--mca rankrun_grace 3 a"), 2);
}

#[test]
fn what_schedulers_and_modules_set_changes_nothing_and_draws_no_warning() {
    let everywhere = [
        ("HYDRA_BOOTSTRAP", "slurm"),
        ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
        ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
        (
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
            "--external-launcher",
        ),
        ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
        ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
        ("OMPI_MCA_pmix", "s2"),
        ("I_MPI_ROOT", "/opt/intel/mpi"),
        ("I_MPI_PMI_LIBRARY", "/usr/lib64/libpmi2.so"),
        ("I_MPI_HYDRA_TOPOLIB", "ipl"),
        ("I_MPI_HYDRA_BRANCH_COUNT", "-1"),
        ("MPIR_CVAR_CH3_PORT_RANGE", "0:0"),
        ("HYDRA_FULL_ERROR", "1"),
    ];
    let site = (everywhere.iter()).fold(world(), |world, (name, value)| world.with(name, value));
    for line in ["a", "-ppn 1 a", "-perhost 1 a"] {
        assert_eq!(site.plan(line).whole(), plan(line).whole(), "{line}");
        assert_eq!(site.plan(line).job.warnings, [""; 0], "{line}");
    }
    // The user's own are not hidden by them.
    let own = site
        .with("I_MPI_HYDRA_BOOTSTRAP", "rsh")
        .with("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "-l me");
    let start = own.plan("a").run.settings.start;
    assert_eq!(start.agents, [["rsh"]]);
    assert_eq!(start.agent_arguments, ["-l", "me"]);
}
