//! What schedulers tell their jobs.

use std::io;

use rankrun_placement::*;

use crate::hosts::listed;

/// `variables` is `NAME=value;NAME=value`, and `file` the text of `/nodes`.
fn detect(variables: &str, file: &str) -> Result<Option<String>, String> {
    let var = |name: &str| {
        variables
            .split(';')
            .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    let read = |path: &str| {
        (path == "/nodes")
            .then(|| file.to_owned())
            .ok_or(io::ErrorKind::NotFound.into())
    };
    let output = |words: &[&str]| match words.join(" ").as_str() {
        "flux kvs get resource.R" | "flux job info f7 R" => Ok(serde_json::from_str(file)?),
        _ => Err(io::Error::other("no such job")),
    };
    let allocation =
        Allocation::detect(var, read, output, |_| true).map_err(|error| error.to_string())?;
    Ok(allocation
        .map(|allocation| format!("{}: {}", allocation.scheduler, listed(&allocation.hosts))))
}

#[test]
fn each_scheduler_gives_hosts_and_slots() {
    for (variables, file, expected) in [
        (
            "SLURM_JOBID=1;SLURM_NODELIST=n[09-10],g3;SLURM_TASKS_PER_NODE=4(x2),1;SLURM_CPUS_PER_TASK=2",
            "",
            "Slurm: n09:4 n10:4 g3:1",
        ),
        (
            "PBS_JOBID=1;PBS_NODEFILE=/nodes",
            "a\nb\na\n",
            "PBS: a:2 b:1",
        ),
        (
            "LSB_JOBID=1;LSB_MCPU_HOSTS=a 1 b 4 a 2 ",
            "",
            "LSF: a:3 b:4",
        ),
        ("LSB_JOBID=1;LSB_DJOB_HOSTFILE=/nodes", "a\na\n", "LSF: a:2"),
        (
            "JOB_ID=1;PE_HOSTFILE=/nodes",
            "a 2 all.q@a UNDEFINED\nb 1 q@b 0,0:0,1\na 1 x.q@a <NULL>\n",
            "Grid Engine: a:3 b:1",
        ),
    ] {
        assert_eq!(detect(variables, file), Ok(Some(expected.to_owned())));
    }
}

#[test]
fn a_step_on_fewer_nodes_still_sees_the_whole_job() {
    let step = "SLURM_JOB_ID=1;SLURM_JOB_NODELIST=n[1-2];SLURM_TASKS_PER_NODE=1;SLURM_JOB_CPUS_PER_NODE=8,4;SLURM_CPUS_PER_TASK=2";
    assert_eq!(detect(step, ""), Ok(Some("Slurm: n1:4 n2:2".to_owned())));
}

#[test]
fn a_job_id_alone_or_an_excluded_scheduler_is_no_allocation() {
    assert_eq!(detect("SLURM_JOB_ID=1;JOB_ID=2", ""), Ok(None));
    let everything = |_: &str| Some("1".to_owned());
    assert_eq!(
        Allocation::detect(
            everything,
            |_| Ok(String::new()),
            |_| Err(io::ErrorKind::NotFound.into()),
            |_| false
        ),
        Ok(None)
    );
}

#[test]
fn a_broken_allocation_is_an_error_that_names_its_source() {
    for (variables, cause) in [
        (
            "SLURM_JOBID=1;SLURM_NODELIST=n[1-3];SLURM_TASKS_PER_NODE=4(x2)",
            "has counts for 2",
        ),
        (
            "SLURM_JOBID=1;SLURM_NODELIST=n1;SLURM_TASKS_PER_NODE=4(x9999999999)",
            "SLURM_TASKS_PER_NODE",
        ),
        ("PBS_JOBID=1;PBS_NODEFILE=/gone", "/gone"),
        ("PBS_JOBID=1;PBS_NODEFILE=/nodes", "no host"),
        (
            "LSB_JOBID=1;LSB_MCPU_HOSTS=a 1 b",
            "b has no number of slots",
        ),
    ] {
        let error = detect(variables, "").unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn flux_s_resource_set_gives_a_slot_for_each_core() {
    let set = |ranks: &str, cores: &str| {
        format!(
            r#"{{"version": 1, "execution": {{"starttime": 0.0, "nodelist": ["n[08-09]", "m"], "R_lite": [
                {{"rank": "{ranks}", "children": {{"core": "{cores}", "gpu": "0"}}}},
                {{"rank": "5", "children": {{"core": "7"}}}}]}}}}"#
        )
    };
    // Flux itself may run in a job of PBS.
    let variables = "FLUX_URI=local:///f;PBS_JOBID=1;PBS_NODEFILE=/nodes";
    let expected = "Flux: n08:301 n09:1 m:301".to_owned();
    assert_eq!(
        detect(variables, &set("[4,19]", "0-299,400")),
        Ok(Some(expected))
    );
    for (text, cause) in [
        (set("4", "0"), "a host for each rank"),
        (set("4,19", "0-4000000000"), "past the limit"),
        (set("4,19", "x"), "\"x\" is not an id"),
        ("{}".into(), "missing field"),
    ] {
        let error = detect(variables, &text).unwrap_err();
        assert!(
            error.contains("flux kvs get resource.R") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn each_component_of_a_heterogeneous_job_has_its_own_counts() {
    let first = "SLURM_JOB_ID=1;SLURM_HET_SIZE=2;SLURM_JOB_NODELIST=a;\
        SLURM_JOB_NODELIST_HET_GROUP_0=a;SLURM_TASKS_PER_NODE_HET_GROUP_0=1";
    let second = "SLURM_JOB_NODELIST_HET_GROUP_1=b[1-2];SLURM_JOB_CPUS_PER_NODE_HET_GROUP_1=8(x2);\
        SLURM_CPUS_PER_TASK_HET_GROUP_1=2";
    let expected = "Slurm: a:1 b1:4 b2:4".to_owned();
    assert_eq!(detect(&format!("{first};{second}"), ""), Ok(Some(expected)));
    let error = detect(first, "").unwrap_err();
    assert!(
        error.ends_with("SLURM_JOB_NODELIST_HET_GROUP_1 is not set"),
        "{error}"
    );
}
