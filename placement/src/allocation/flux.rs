//! Reads a Flux resource set, R, as Flux's RFC 20 defines it.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::hosts::expand_list;
use crate::hosts::syntax::number;
use crate::{Host, MAX_HOSTS, SyntaxError};

#[derive(Deserialize)]
pub struct ResourceSet {
    execution: Execution,
}

#[derive(Deserialize)]
struct Execution {
    #[serde(rename = "R_lite")]
    groups: Vec<Group>,
    /// In the order of the brokers' ranks.
    nodelist: Vec<String>,
}

/// Brokers that have the same resources.
#[derive(Deserialize)]
struct Group {
    rank: String,
    children: Children,
}

#[derive(Deserialize)]
struct Children {
    core: String,
}

impl ResourceSet {
    /// Each broker's host, with a slot for each core, and its rank.
    pub(super) fn hosts(&self) -> Result<Vec<(Host, u32)>, SyntaxError> {
        let mut cores = BTreeMap::new();
        for Group { rank, children } in &self.execution.groups {
            let count = ids(&children.core)?.len() as u32;
            cores.extend(ids(rank)?.into_iter().map(|rank| (rank, count)));
        }
        let list = self.execution.nodelist.join(",");
        let names = expand_list(&list)?;
        if names.len() != cores.len() {
            return Err(SyntaxError::Expected(list, "a host for each rank"));
        }
        let hosts = names.into_iter().zip(cores).map(|(name, (rank, cores))| {
            let host = Host {
                name,
                slots: Some(cores),
                ..Host::default()
            };
            (host, rank)
        });
        Ok(hosts.collect())
    }
}

/// Reads `0-3,8`, perhaps in brackets.
fn ids(text: &str) -> Result<Vec<u32>, SyntaxError> {
    let mut ids = Vec::new();
    for range in text.trim_matches(['[', ']']).split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = number(first, "an id")?..=number::<u32>(last, "an id")?;
        ids.extend(range.take(MAX_HOSTS + 1));
        if ids.len() > MAX_HOSTS {
            return Err(SyntaxError::TooManyHosts(text.into()));
        }
    }
    Ok(ids)
}
