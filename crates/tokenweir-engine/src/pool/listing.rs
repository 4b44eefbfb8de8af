//! Which workers a pool is to have, by its options, its file and DNS.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use crate::EngineAddress;

#[derive(Default)]
pub(super) struct WorkerListing {
    given: Vec<EngineAddress>,
    /// The names that have had several addresses. Any other is one worker, and is looked up for each connection.
    addresses: HashMap<String, BTreeSet<IpAddr>>,
}

impl WorkerListing {
    pub(super) fn set_given(&mut self, given: Vec<EngineAddress>) {
        self.given = given;
        let names = self.host_names();
        self.addresses.retain(|host, _| names.contains(host));
    }

    pub(super) fn host_names(&self) -> BTreeSet<String> {
        let hosts = self.given.iter().map(EngineAddress::host);
        hosts
            .filter(|host| host.parse::<IpAddr>().is_err())
            .collect()
    }

    /// A name that is down to one address keeps that worker, and its cache.
    pub(super) fn note_addresses(&mut self, host: String, ips: BTreeSet<IpAddr>) {
        let fewest = if self.addresses.contains_key(&host) {
            1
        } else {
            2
        };
        if ips.len() >= fewest {
            self.addresses.insert(host, ips);
        }
    }

    /// Each worker once, in the order in which they were given.
    pub(super) fn workers(&self) -> Vec<EngineAddress> {
        let mut workers = Vec::new();
        for (index, address) in self.given.iter().enumerate() {
            match self.addresses.get(&address.host()) {
                _ if self.given[..index].contains(address) => {}
                Some(ips) => workers.extend(ips.iter().map(|&ip| address.at(ip))),
                None => workers.push(address.clone()),
            }
        }
        workers
    }
}
