//! The placements recorded from PRRTE.

use serde_json::Value;

use crate::support::{run_on, topology};

#[test]
fn every_recorded_placement_is_reproduced() {
    let cases = Vec::from_iter(include_str!("../cases.jsonl").lines());
    assert!(cases.len() > 100);
    for case in cases {
        let case: Value = serde_json::from_str(case).unwrap();
        let args = case["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap());
        let line = Vec::from_iter(args).join(" ");
        let expected = case["expect"].as_array().map(|ranks| {
            let show = |rank: &Value| {
                format!(
                    "{}:{}",
                    rank["host"].as_str().unwrap(),
                    rank["cpus"].as_str().unwrap_or("-")
                )
            };
            Vec::from_iter(ranks.iter().map(show)).join(" ")
        });
        let outcome = run_on(&topology(case["topology"].as_str().unwrap(), &[]), &line);
        assert_eq!(
            outcome.as_ref().ok(),
            expected.as_ref(),
            "{line} on {}: {outcome:?}",
            case["topology"]
        );
    }
}
