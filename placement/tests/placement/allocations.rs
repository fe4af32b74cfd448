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
