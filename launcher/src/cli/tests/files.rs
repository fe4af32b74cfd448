use super::*;

/// The same text as editors save it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', " \t\n\n  ").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
    ]
}

#[test]
fn an_appfile_has_a_program_a_line() {
    let text =
        "# models\n-np 2 -x A=1 ./ocean 'in file' # south\n\n-np 1 --tag-output ./ice : ./land\n";
    for file in as_saved(text) {
        let plan = world().file("apps", file).plan("-x B=2 --app apps");
        assert_eq!(plan.argv(), ["./ocean in file", "./ice", "./land"]);
        assert_eq!(plan.counts(), [Some(2), Some(1), None]);
        assert_eq!(plan.exports(0), ["A=1", "B=2"]);
        assert_eq!(plan.exports(1), ["B=2"]);
        assert!(plan.job.session.output.tag.is_some());
    }
}

#[test]
fn a_hydra_config_file_may_begin_with_shared_options() {
    let world = world().file(
        "config",
        "-genv A 1 -wdir /w -hosts x,y --timeout 5\n-n 1 a :\n-n 2 b\n",
    );
    let plan = world.plan("--timeout 9 -configfile config");
    assert_eq!(
        plan.whole(),
        super::plan("-genv A 1 -wdir /w -hosts x,y --timeout 9 : -n 1 a : -n 2 b").whole()
    );
    assert_eq!(plan.hosts(), ["x:1", "y:1"]);
}

#[test]
fn parameter_and_tune_files_take_comments_spaces_and_quotes() {
    let text = "# mine\nbtl=tcp,self\n pml  =  \"ob1\"  # fast\nmark = a#b 'c #d'\n// off\n\
                -x A=b --mca coll '^hcoll' -x C = d\n--pmixmca gds hash # safe\n";
    let expected = [
        "A=b",
        "C=d",
        "OMPI_MCA_btl=tcp,self",
        "OMPI_MCA_coll=^hcoll",
        "OMPI_MCA_mark=a#b 'c #d'",
        "OMPI_MCA_pml=ob1",
        "PMIX_MCA_gds=hash",
    ];
    for file in as_saved(text) {
        assert_eq!(
            world().file("f", &file).plan("-am f a").exports(0),
            expected
        );
        assert_eq!(
            world()
                .file("/home/.openmpi/mca-params.conf", file)
                .plan("a")
                .exports(0),
            expected
        );
    }
}

#[test]
fn a_hostfile_is_read_however_it_was_saved() {
    for file in as_saved("a slots=2\nb:3\n") {
        assert_eq!(
            world().file("f", file).plan("-machinefile f p").hosts(),
            ["a:2", "b:3"]
        );
    }
}

#[test]
fn an_error_names_file_line_and_cause() {
    for (line, text, cause) in [
        ("--app f", "a\n-np two b", "'two'"),
        ("--app f", "a\n--timeout x b", "expected a time"),
        ("--app f", "a\n--nothing b", "unknown option --nothing"),
        ("--app f", "a\nb 'open", "quote"),
        ("--app f", "a\n-np 2", "no program"),
        ("--app f", "\n--app f", "cannot name another"),
        ("--tune f a", "\nbtl tcp", "NAME = VALUE"),
        ("--tune f a", "\nmy btl = tcp", "'my btl'"),
        ("--tune f a", "\n--mca btl", "NAME and VALUE"),
        ("--tune f a", "\n-np 2", "'-np'"),
        ("--hostfile f a", "x\ny slots=many", "many"),
        ("--rankfile f a", "\nrank zero=x slot=0", "zero"),
    ] {
        let refusal = world().file("f", text).refusal(line);
        assert!(
            refusal.starts_with("f, line 2: ") && refusal.contains(cause),
            "{text}: {refusal}"
        );
    }
}

#[test]
fn a_file_that_names_nothing_is_refused() {
    let world = world().file("f", "# nothing\n");
    assert!(world.refusal("--app f").contains("names no program"));
    assert!(world.refusal("--hostfile f a").contains("names no host"));
    assert_eq!(world.plan("--default-hostfile f a").hosts(), ["head"]);
}

#[test]
fn a_bad_line_in_the_sites_file_only_warns() {
    let world = world()
        .with("OPAL_SYSCONFDIR", "/etc")
        .file("/etc/prte-mca-params.conf", "oops\nrouted_radix=2");
    let plan = world.plan("a");
    assert_eq!(
        plan.job.warnings,
        ["/etc/prte-mca-params.conf, line 1: expected NAME = VALUE"]
    );
    assert_eq!(plan.run.head.run.width, 2);
}
