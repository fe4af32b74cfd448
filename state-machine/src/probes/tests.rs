use super::*;
use crate::{OpenMpi, OpenMpiSeries, Ucx};

const NONE: Hardware = Hardware {
    fabric: false,
    gpu: false,
    verbs: false,
    omni_path: false,
    amd_graphics: false,
    intel_graphics: false,
};

fn open_mpi(series: OpenMpiSeries, files: &[&str], overrides: &str) -> Linkage {
    let library = OpenMpi {
        series,
        files: files.iter().map(|&text| text.into()).collect(),
        overrides: overrides.into(),
        software_fabric: false,
    };
    Linkage {
        library: MpiLibrary::OpenMpi(library),
        ucx: Some(ucx()),
        has_rocm: false,
        has_level_zero: false,
    }
}

fn five(files: &[&str]) -> Linkage {
    open_mpi(OpenMpiSeries::V5_0, files, "")
}

fn ucx() -> Ucx {
    Ucx {
        loads_before_threads: true,
        knows_grace: true,
        ..Ucx::default()
    }
}

/// The variables that would be set, without Open MPI's prefix.
fn settings(linkage: &Linkage, variables: &[(&str, &str)], hardware: Hardware) -> String {
    let environment = variables.iter().copied();
    let decision = decide(linkage, &environment.collect(), hardware).unwrap_or_default();
    let settings = decision
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    settings
        .collect::<Vec<_>>()
        .join(" ")
        .replace("OMPI_MCA_", "")
}

fn btl(linkage: &Linkage, variables: &[(&str, &str)]) -> Option<String> {
    let settings = settings(linkage, variables, NONE);
    settings
        .split(' ')
        .find_map(|setting| Some(setting.strip_prefix("btl=")?.into()))
}

#[test]
fn a_bare_host_skips_every_fabric() {
    let expected = "btl=^ofi,usnic,uct mtl=^ofi,psm2 osc=^ucx pml=^ucx UCX_MEM_EVENTS=no";
    assert_eq!(settings(&five(&[]), &[], NONE), expected);
}

#[test]
fn open_mpi_4_keeps_ucx_for_its_windows() {
    let found = settings(&open_mpi(OpenMpiSeries::V4_1, &[], ""), &[], NONE);
    assert!(
        !found.contains("osc") && !found.contains("UCX_MEM_EVENTS"),
        "{found}"
    );
}

#[test]
fn hardware_keeps_only_the_probes_that_could_use_it() {
    let on = |linkage: &Linkage, kinds: &str| {
        let hardware = Hardware {
            fabric: kinds.contains("fabric"),
            verbs: kinds.contains("verbs"),
            omni_path: kinds.contains("omni-path"),
            gpu: kinds.contains("nvidia"),
            amd_graphics: kinds.contains("amd"),
            intel_graphics: kinds.contains("intel"),
        };
        settings(linkage, &[], hardware)
    };
    let (plain, grace) = (five(&[]), "UCX_MEM_BISTRO_GRACE_DURATION=0");
    assert_eq!(on(&plain, "amd intel"), on(&plain, ""));
    assert_eq!(on(&plain, "fabric verbs omni-path"), grace);
    assert_eq!(on(&plain, "fabric verbs nvidia"), "mtl=^psm2");
    let slingshot = format!("btl=^usnic,uct mtl=^psm2 osc=^ucx pml=^ucx {grace}");
    assert_eq!(on(&plain, "fabric"), slingshot);
    let with_rocm = Linkage {
        has_rocm: true,
        ..five(&[])
    };
    for (linkage, kinds) in [(&plain, "nvidia"), (&with_rocm, "amd")] {
        assert_eq!(on(linkage, kinds), "btl=^ofi,usnic,uct mtl=^ofi,psm2");
    }
    assert_eq!(on(&with_rocm, "intel"), on(&plain, ""));
}

#[test]
fn the_strongest_list_of_exclusions_survives() {
    let files = five(&["btl = ^self\r\n\tbtl=^tcp,ofi \r\n", "btl = ^sm"]);
    assert_eq!(btl(&files, &[]).unwrap(), "^tcp,ofi,usnic,uct");
    assert_eq!(
        btl(&files, &[("OMPI_MCA_btl", "^sm")]).unwrap(),
        "^sm,ofi,usnic,uct"
    );
    assert_eq!(
        btl(&files, &[("OMPI_MCA_btl", "")]).unwrap(),
        "^ofi,usnic,uct"
    );
}

#[test]
fn a_list_that_cannot_be_added_to_is_left_alone() {
    for text in [
        "btl = self,tcp",
        "btl = ^tcp # slow",
        "btl = \"^tcp\"",
        "opal_btl = ^tcp",
        "/*\nbtl = ^tcp\n*/",
        "\u{feff}btl = ^tcp",
    ] {
        assert_eq!(btl(&five(&[text]), &[]), None, "{text}");
    }
    assert_eq!(
        btl(&open_mpi(OpenMpiSeries::V5_0, &[], "btl = ^tcp"), &[]),
        None
    );
}

#[test]
fn a_stack_that_somebody_chose_is_left_alone() {
    assert_eq!(
        btl(&five(&["opal_common_ucx_tls = any"]), &[]).unwrap(),
        "^ofi,usnic"
    );
    assert_eq!(btl(&five(&["pml = cm"]), &[]).unwrap(), "^uct");
    assert_eq!(btl(&five(&[]), &[("FI_PROVIDER", "tcp")]).unwrap(), "^uct");
    for text in ["coll_ucc_enable = 1", "osc = ucx"] {
        assert!(
            !settings(&five(&[text]), &[], NONE).contains("UCX_MEM_EVENTS"),
            "{text}"
        );
    }
}

#[test]
fn ucx_in_use_keeps_its_hooks_and_waits_only_if_there_may_be_threads() {
    let mpich = |ucx, variables| {
        let linkage = Linkage {
            library: MpiLibrary::Mpich {
                discovers_topology: false,
            },
            ucx: Some(ucx),
            ..five(&[])
        };
        settings(&linkage, variables, NONE)
    };
    assert_eq!(mpich(ucx(), &[]), "UCX_MEM_BISTRO_GRACE_DURATION=0");
    assert_eq!(mpich(ucx(), &[("UCX_MEM_EVENTS", "y")]), "");
    assert_eq!(
        mpich(
            Ucx {
                loads_before_threads: false,
                ..ucx()
            },
            &[]
        ),
        ""
    );
    assert_eq!(
        mpich(
            Ucx {
                knows_grace: false,
                ..ucx()
            },
            &[]
        ),
        ""
    );
    assert_eq!(
        mpich(
            Ucx {
                files: vec!["UCX_MEM_EVENTS=y".into()],
                ..ucx()
            },
            &[]
        ),
        ""
    );

    let shared = Linkage {
        ucx: Some(Ucx {
            has_other_users: true,
            ..ucx()
        }),
        ..five(&[])
    };
    assert!(settings(&shared, &[], NONE).ends_with("pml=^ucx UCX_MEM_BISTRO_GRACE_DURATION=0"));
}

#[test]
fn a_topology_is_given_only_where_it_is_what_the_ranks_would_find() {
    let wants = |discovers_topology, gpu| {
        let linkage = Linkage {
            library: MpiLibrary::Mpich { discovers_topology },
            ucx: None,
            ..five(&[])
        };
        let decision = decide(
            &linkage,
            &Environment::default(),
            Hardware {
                gpu,
                fabric: true,
                ..NONE
            },
        );
        decision.unwrap().wants_topology
    };
    assert!(wants(true, false));
    assert!(!wants(true, true) && !wants(false, false));
}
