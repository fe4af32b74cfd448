//! A case is a short shell script that ends in a launcher's command line. These are its parts that
//! all dialects share.

use fastrand::Rng;

/// Hardware for the virtual cpus of `tests/programs/virtual_cpus.c`.
#[derive(Clone, Copy)]
pub struct Topology {
    pub cores: u32,
    pub threads: u32,
    /// For hwloc. `None` is this machine, which is then reached by the real ssh.
    description: Option<&'static str>,
}

const TOPOLOGIES: [Topology; 4] = [
    Topology {
        cores: 4,
        threads: 1,
        description: Some("package:1 [numa] l3:1 l2:4 l1d:1 core:1 pu:1"),
    },
    Topology {
        cores: 8,
        threads: 1,
        description: Some("package:2 [numa] l3:1 l2:4 l1d:1 core:1 pu:1"),
    },
    Topology {
        cores: 8,
        threads: 2,
        description: Some(
            "package:2 [numa] l3:1 l2:4 l1d:1 core:1 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)",
        ),
    },
    Topology {
        cores: 12,
        threads: 1,
        description: Some("package:2 l3:2 [numa] l2:3 l1d:1 core:1 pu:1"),
    },
];

/// No more than any machine has that runs the tests.
pub const THIS_MACHINE: Topology = Topology {
    cores: 2,
    threads: 1,
    description: None,
};

pub struct Case {
    rng: Rng,
    pub topology: Topology,
    set_up: Vec<String>,
    words: Vec<String>,
}

impl Case {
    pub fn new(seed: u64, names: &[&str]) -> Self {
        let mut case = Self {
            rng: Rng::with_seed(seed),
            topology: THIS_MACHINE,
            set_up: Vec::new(),
            words: Vec::new(),
        };
        if !case.chance(8) {
            case.topology = case.pick(&TOPOLOGIES);
        }
        let name = case.pick(names);
        case.add(name);
        case
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    /// From 1 to `most`.
    pub fn up_to(&mut self, most: u32) -> u32 {
        self.rng.u32(1..=most.max(1))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn has_any(&self, texts: &[&str]) -> bool {
        let mut parts = self.set_up.iter().chain(&self.words);
        parts.any(|part| texts.iter().any(|text| part.contains(text)))
    }

    pub fn add(&mut self, words: impl Into<String>) {
        self.words.push(words.into());
    }

    /// One of an option's spellings, and its value.
    pub fn option(&mut self, spellings: &[&str], value: impl ToString) {
        let spelling = self.pick(spellings);
        self.add(format!("{spelling} {}", value.to_string()));
    }

    pub fn export(&mut self, name: &str, value: impl ToString) {
        (self.set_up).push(format!("export {name}='{}'", value.to_string()));
    }

    /// Writes a file, now and then with a comment, and returns its name.
    pub fn file(&mut self, name: &'static str, lines: &[String]) -> &'static str {
        let comment = if self.chance(15) {
            "# generated\\n"
        } else {
            ""
        };
        let text = lines.join("\\n");
        let text = format!("{comment}{text}\\n");
        let printf = if text.starts_with('-') {
            "printf --"
        } else {
            "printf"
        };
        self.set_up.push(format!("{printf} '{text}' >{name}"));
        name
    }

    /// One to three hosts, in any order.
    pub fn hosts(&mut self) -> Vec<&'static str> {
        let mut hosts = vec!["node1", "node2", "node3"];
        if self.chance(25) {
            hosts[0] = "head";
        }
        if self.chance(30) {
            self.rng.shuffle(&mut hosts);
        }
        hosts.truncate(self.pick(&[1, 2, 2, 2, 3]));
        // Beside other hosts, Hydra would tell them to connect to `localhost`.
        if hosts == ["head"] && self.chance(70) {
            hosts[0] = "localhost";
        }
        hosts
    }

    /// What Slurm tells a batch script. Returns the number of tasks.
    pub fn slurm_allocation(&mut self) -> u32 {
        let (each, last) = (self.up_to(self.topology.cores), self.up_to(2));
        let (tasks, total) = match self.chance(70) {
            true => (format!("{each}(x2)"), 2 * each),
            false => (format!("{each},{last}"), each + last),
        };
        for (names, value) in [
            (["SLURM_JOB_ID", "SLURM_JOBID"], "7"),
            (["SLURM_JOB_NODELIST", "SLURM_NODELIST"], "node[1-2]"),
            (["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], "2"),
            (["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"], &tasks),
            (["SLURM_NTASKS", "SLURM_NPROCS"], &total.to_string()),
        ] {
            names.iter().for_each(|name| self.export(name, value));
        }
        total
    }

    /// The programs of a job of `ranks`, or of as many as the launcher likes. `options` gives a
    /// program's own.
    pub fn programs(
        &mut self,
        ranks: Option<u32>,
        file_option: &str,
        options: impl Fn(&mut Self) -> String,
    ) {
        let counts = match ranks {
            Some(ranks @ 2..) if self.chance(18) => {
                let first = self.up_to(ranks - 1);
                vec![Some(first), Some(ranks - first)]
            }
            _ => vec![ranks],
        };
        let status = if self.chance(3) { " 3" } else { "" };
        let mut programs = Vec::new();
        for (count, label) in counts.into_iter().zip(["a", "b"]) {
            let spelling = self.pick(&["-n", "-np"]);
            let count = count.map_or(String::new(), |count| format!("{spelling} {count} "));
            let options = options(self);
            programs.push(format!(
                "{count}{options}/run/comparison/work/place {label}{status}"
            ));
        }
        if programs.len() > 1 && self.chance(25) {
            let file = self.file("programs", &programs);
            self.option(&[file_option], file);
        } else {
            self.add(programs.join(" : "));
        }
    }

    pub fn script(mut self) -> String {
        if let Some(description) = self.topology.description {
            let cpus = self.topology.cores * self.topology.threads;
            (self.set_up).insert(0, format!("topology {cpus} '{description}'"));
        }
        self.set_up.push(self.words.join(" "));
        self.set_up.join("\n")
    }
}
