//! Follows the names that stand for many workers, as that of a headless Service in Kubernetes does.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{Roster, START_TIMEOUT};

const HEALTH_INTERVALS_PER_LOOKUP: u32 = 5;

pub(super) fn system_resolver(host: &str) -> io::Result<Vec<IpAddr>> {
    let sockets = (host, 0).to_socket_addrs()?;
    Ok(sockets.map(|socket| socket.ip()).collect())
}

/// Keeps the roster in step with the names of its workers.
pub(super) async fn watch(roster: Arc<Roster>) {
    let interval = roster.options.health_interval;
    loop {
        sleep(interval.saturating_mul(HEALTH_INTERVALS_PER_LOOKUP)).await;
        if roster.host_names().is_empty() {
            continue;
        }
        look_up(&roster).await;
        // The old workers leave once the new ones are checked, so that there is never none.
        if let Err(error) = roster.add_newcomers() {
            tracing::error!(%error, "keeping the workers as they are");
            continue;
        }
        let _slow_workers_join_later = timeout(START_TIMEOUT, roster.first_checks()).await;
        roster.remove_unlisted();
    }
}

/// Tells the roster the addresses of each name.
///
/// A lookup that fails changes nothing, since the workers may be well while the name server is not.
pub(super) async fn look_up(roster: &Roster) {
    let resolver = roster.options.resolver;
    let lookups = roster.host_names().into_iter().map(async |host| {
        let name = host.clone();
        if let Ok(Ok(ips)) = spawn_blocking(move || resolver(&name)).await {
            roster.note_addresses(host, one_family(ips));
        }
    });
    join_all(lookups).await;
}

/// A server with both an IPv4 and an IPv6 address is one worker. IPv6 is the likelier to have no route.
fn one_family(ips: Vec<IpAddr>) -> BTreeSet<IpAddr> {
    let (v4, v6): (BTreeSet<_>, BTreeSet<_>) = ips.into_iter().partition(IpAddr::is_ipv4);
    if v4.is_empty() { v6 } else { v4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_counts_only_if_there_is_no_ipv4() {
        let [v4, first, second] = ["127.0.0.1", "::1", "::2"].map(|ip| ip.parse().unwrap());
        assert_eq!(one_family(vec![first, second, v4]), [v4].into());
        assert_eq!(one_family(vec![first, second]), [first, second].into());
    }
}
