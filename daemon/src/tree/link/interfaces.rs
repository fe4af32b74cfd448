//! The addresses of this node that daemons may use.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;

use super::error::LinkError;
use crate::LinkSettings;

/// An announcement must fit the line that srun passes on in one piece.
const MOST_ADDRESSES: usize = 32;

pub fn usable_addresses(settings: &LinkSettings) -> Result<Vec<IpAddr>, LinkError> {
    let addresses = nix::ifaddrs::getifaddrs()
        .map_err(LinkError::ListInterfaces)?
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            let v6 = address.as_sockaddr_in6().map(|v6| v6.ip().into());
            Some((interface.interface_name, v4.or(v6)?))
        });
    select(addresses.collect(), settings)
}

/// Whether the user chose among the interfaces.
pub fn are_restricted(settings: &LinkSettings) -> bool {
    !(settings.include.is_empty() && settings.exclude.is_empty())
}

fn select(
    mut present: Vec<(String, IpAddr)>,
    settings: &LinkSettings,
) -> Result<Vec<IpAddr>, LinkError> {
    // Another node could not tell which of its interfaces such an address is on.
    present.retain(|(_, address)| !matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()));
    let mut chosen: Vec<IpAddr> = present
        .iter()
        .filter(|entry| settings.include.is_empty() || is_listed(&settings.include, entry))
        .filter(|entry| !is_listed(&settings.exclude, entry))
        .map(|(_, address)| *address)
        .collect();
    if chosen.is_empty() && are_restricted(settings) {
        let present = present.iter().map(|(name, ip)| format!("{name} {ip}"));
        return Err(LinkError::NoInterface(settings.clone(), present.collect()));
    }
    if !chosen.iter().all(IpAddr::is_loopback) {
        chosen.retain(|address| !address.is_loopback());
    }
    chosen.truncate(MOST_ADDRESSES);
    Ok(chosen)
}

fn is_listed(list: &[String], (name, address): &(String, IpAddr)) -> bool {
    list.iter().any(|entry| {
        entry == name
            || entry.parse() == Ok(*address)
            || entry.parse().is_ok_and(|net: IpNet| net.contains(address))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(include: &[&str], exclude: &[&str]) -> Result<String, LinkError> {
        let present = [
            ("lo", "127.0.0.1"),
            ("eth0", "10.1.0.5"),
            ("eth0", "fe80::5"),
            ("ib0", "fd00::5"),
            ("docker0", "172.17.0.1"),
        ];
        let present = present.map(|(name, ip)| (name.into(), ip.parse().unwrap()));
        let settings = LinkSettings {
            include: include.iter().map(ToString::to_string).collect(),
            exclude: exclude.iter().map(ToString::to_string).collect(),
            ..LinkSettings::default()
        };
        select(present.into(), &settings).map(|addresses| format!("{addresses:?}"))
    }

    #[test]
    fn loopback_is_used_only_when_nothing_else_is_left() {
        assert_eq!(chosen(&[], &[]).unwrap(), "[10.1.0.5, fd00::5, 172.17.0.1]");
        assert_eq!(chosen(&["lo"], &[]).unwrap(), "[127.0.0.1]");
    }

    #[test]
    fn interfaces_are_chosen_by_name_or_block() {
        assert_eq!(chosen(&["10.1.2.3/16"], &[]).unwrap(), "[10.1.0.5]");
        assert_eq!(
            chosen(&[], &["docker0", "10.0.0.0/8"]).unwrap(),
            "[fd00::5]"
        );
    }

    #[test]
    fn a_choice_that_leaves_nothing_names_what_there_is() {
        let error = chosen(&["eth9"], &[]).unwrap_err().to_string();
        assert!(
            error.contains("eth9") && error.contains("eth0 10.1.0.5"),
            "{error}"
        );
    }
}
