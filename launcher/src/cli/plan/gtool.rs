//! Intel's `-gtool`, which runs some ranks under a tool: `valgrind -q:0,2-3;strace:1`.

use crate::cli::values::{self, BadValue, count};

/// The words of an exec agent that chooses each rank's tool. The first that names a rank holds.
pub fn agent(text: &str) -> Result<Vec<String>, BadValue> {
    let mut script = String::new();
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let entries = lines.flat_map(|line| line.split(';')).map(str::trim);
    for entry in entries.filter(|entry| !entry.is_empty()) {
        let (tool, ranks) = (entry.rsplit_once(':')).ok_or(BadValue("expected TOOL:RANKS"))?;
        let tool = values::words(tool)?;
        let tool = shlex::try_join(tool.iter().map(String::as_str))
            .ok()
            .filter(|tool| !tool.is_empty())
            .ok_or(BadValue("expected a tool before the ':'"))?;
        for test in tests(ranks)? {
            script += &format!(r#"{test} && exec {tool} "$@"; "#);
        }
    }
    script += r#"exec "$@""#;
    Ok(vec!["/bin/sh".into(), "-c".into(), script, "gtool".into()])
}

fn tests(ranks: &str) -> Result<Vec<String>, BadValue> {
    if ranks.contains(['=', '@']) {
        return Err(BadValue("a mode or an architecture is not supported"));
    }
    let test = |item: &str| {
        if item == "all" {
            return Some("true".to_owned());
        }
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (count::<u32>(first).ok()?, count::<u32>(last).ok()?);
        (first <= last).then(|| format!("[ $PMIX_RANK -ge {first} ] && [ $PMIX_RANK -le {last} ]"))
    };
    let tests: Option<Vec<_>> = values::items(ranks).map(test).collect();
    (tests.filter(|tests| !tests.is_empty())).ok_or(BadValue("expected ranks such as 0,2-3 or all"))
}
