use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::unpack::unpack_feed;
use super::*;

fn shell(directory: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    let output = command.args(["-ec", script]).current_dir(directory);
    let output = output.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A directory in which `script` has run, and that holds an empty `job`.
fn prepared(script: &str) -> TempDir {
    let root = TempDir::new().unwrap();
    shell(root.path(), &format!("mkdir job; {script}"));
    root
}

fn feed(root: &TempDir, names: &[&str]) -> Result<Vec<u8>, String> {
    let files = names.iter().map(|name| StagedFile {
        path: root.path().join(name),
        unpack: true,
    });
    let mut bytes = Vec::new();
    let mut packed = pack(files.collect()).map_err(|error| error.to_string())?;
    let read = packed.read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|error| error.to_string())
}

fn stage(root: &TempDir, names: &[&str]) -> Result<(), String> {
    unpack_feed(&mut &feed(root, names)?[..], &root.path().join("job"))
        .map_err(|error| error.to_string())
}

const TREE: &str = "mkdir -p env/bin env/empty; seq 100000 >env/bin/tool; chmod 750 env/bin/tool
    ln -s bin/tool env/link; touch env/$(printf %0200d 0)";

fn assert_holds_tree(root: &TempDir) {
    let list = "find env -printf '%p %y %m %l\n' | sort; cksum env/bin/tool; ls -A | grep -vx job";
    let staged = shell(&root.path().join("job"), list);
    let original = shell(root.path(), &format!("rm -f env.*; {list}"));
    assert_eq!(staged, original);
}

#[test]
fn a_directory_arrives_with_its_modes_and_links() {
    let root = prepared(TREE);
    stage(&root, &["env"]).unwrap();
    assert_holds_tree(&root);
}

#[test]
fn every_kind_of_archive_is_unpacked() {
    for name in ["env.tar", "env.tgz", "env.tar.bz2", "env.tar.xz", "env.zip"] {
        let archiver = if name == "env.zip" {
            "zip -qry"
        } else {
            "tar caf"
        };
        let root = prepared(&format!("{TREE}; {archiver} {name} env"));
        stage(&root, &[name]).unwrap();
        assert_holds_tree(&root);
    }
}

#[test]
fn a_named_link_is_followed() {
    let root = prepared("echo text >file; ln -s file link");
    stage(&root, &["link"]).unwrap();
    let staged = fs::read_to_string(root.path().join("job/link"));
    assert_eq!(staged.unwrap(), "text\n");
}

#[test]
fn no_archive_writes_outside_the_directory() {
    let link = "ln -s $PWD/outside door; tar cf link.tar door";
    for (script, names) in [
        ("cd job; tar cPf ../a.tar ../outside/file", &["a.tar"][..]),
        ("tar cPf a.tar $PWD/outside/file", &["a.tar"]),
        ("cd job; zip -q ../a.zip ../outside/file", &["a.zip"]),
        ("tar cf a.tar door/file", &["link.tar", "a.tar"]),
        ("zip -q a.zip door/file", &["link.tar", "a.zip"]),
    ] {
        let set_up = format!("mkdir outside; touch outside/file; {link}; ({script})");
        let root = prepared(&format!("{set_up}; rm outside/file"));
        let why = stage(&root, names).unwrap_err();
        assert!(why.contains(names[names.len() - 1]), "{script}: {why}");
        assert_eq!(shell(root.path(), "ls outside"), "", "{script}");
    }
}

#[test]
fn a_failure_names_the_file_and_the_cause() {
    let root = prepared(
        "mkdir a b; touch a/same b/same; mkfifo a/pipe; seq 9999 >data; tar czf cut.tgz data
        truncate -s -4 cut.tgz",
    );
    for (names, expected) in [
        (&["missing"][..], "missing: No such file or directory"),
        (&["a/same", "b/same"], "a/same would get the same name"),
        (&["a"], "a/pipe: it is not a file"),
        (&["cut.tgz"], "cut.tgz: unexpected end of file"),
    ] {
        let why = stage(&root, names).unwrap_err();
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn a_feed_that_is_cut_short_anywhere_is_an_error() {
    let root = prepared("seq 300 >one; seq 300 >two");
    let feed = feed(&root, &["one", "two"]).unwrap();
    // The end mark and tar's own two closing blocks come last.
    for length in (0..=feed.len() - 3 * 512).step_by(256) {
        let outcome = unpack_feed(&mut &feed[..length], &root.path().join("job"));
        assert!(outcome.is_err(), "{length}");
    }
}
