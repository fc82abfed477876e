//! The controllers that a configuration names, and which of them this host is.

use std::io;
use std::net::IpAddr;

use muster_conf::Config;
use muster_proto::own_host;
use muster_store::Store;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub controllers: Vec<String>,
    pub never_lead: Vec<String>,
    /// Of the whole configuration, without the keys that are each host's own. Comments and layout do not count.
    pub digest: Vec<u8>,
}

impl Roster {
    pub fn of(config: &Config) -> Self {
        let shared = config.clone().with_host_keys_of(&Config::default());
        let digest = muster_store::digest(muster_conf::to_toml(&shared).as_bytes());
        Self {
            controllers: config.controller.to_vec(),
            never_lead: config.never_lead.clone(),
            digest: digest.0.iter().flat_map(|word| word.to_be_bytes()).collect(),
        }
    }

    pub fn stored(store: &Store) -> io::Result<Option<Self>> {
        let Some(text) = store.configuration().map_err(io::Error::other)? else { return Ok(None) };
        let loaded = muster_conf::parse(&text, "the cluster's configuration")
            .map_err(|error| io::Error::other(format!("{error}; is this musterctld older than the leader?")))?;
        Ok(Some(Self::of(&loaded.config)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.controllers.iter().any(|controller| controller == name)
    }

    pub fn never_leads(&self, name: &str) -> bool {
        self.never_lead.iter().any(|controller| controller == name)
    }

    pub fn leaders(&self) -> impl Iterator<Item = &String> {
        self.controllers.iter().filter(|name| !self.never_leads(name))
    }

    /// It may wait for DNS.
    pub fn own_name(&self, listen: Option<IpAddr>) -> Result<String, String> {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_listened_at = |name: &str| own_host::resolve(name).any(|address| Some(address) == listen);
        let is_host_name = |name: &str| name.eq_ignore_ascii_case(&host);
        let is_short_host_name = |name: &str| own_host::has_short_name_of(name, &host);
        // One that listens at one address is not the controller at its host's others.
        let listens_everywhere = listen.is_none_or(|listen| listen.is_unspecified());
        let is_own_address = |name: &str| listens_everywhere && own_host::own_addresses(name).next().is_some();
        let tests: [&dyn Fn(&str) -> bool; 4] = [&is_listened_at, &is_host_name, &is_short_host_name, &is_own_address];
        for test in tests {
            if let [only] = self.controllers.iter().filter(|name| test(name)).collect::<Vec<_>>()[..] {
                return Ok(only.clone());
            }
        }
        Err(format!(
            "this host, {host}, is not one of the controllers {}; in `controller`, name it by its host name or by one of \
             its addresses",
            self.controllers.join(", ")
        ))
    }

    /// At which other hosts reach the controller `name`, which is this one. It may wait for DNS.
    pub fn own_address(&self, name: &str) -> Option<IpAddr> {
        // Debian gives a host's own name a loopback address, and then the way to another controller shows a better one.
        let others = self.controllers.iter().filter(|other| *other != name).flat_map(|other| own_host::resolve(other));
        let sources = others.filter_map(|other| own_host::source_towards((other, 1).into()));
        let is_reachable = |address: &IpAddr| match address {
            IpAddr::V4(address) => !address.is_loopback(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        };
        own_host::resolve(name).chain(sources).find(is_reachable)
    }
}
