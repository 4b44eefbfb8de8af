//! Which hosts an image may be fetched from. These are the rules alone, with no I/O.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use url::{Host, Url};

use super::addresses::{destination, is_public};
use super::problem::MediaProblem;

/// One value of `--allowed-media-domains`.
#[derive(Clone, Debug)]
pub(super) enum HostRule {
    Nothing,
    /// Any host, at a public address.
    Public,
    /// This host, at any address.
    Name(String),
    /// The hosts whose names end so, at public addresses: others may be able to add such names.
    Suffix(String),
    /// Any host, at an address in this network.
    Network(IpNet),
}

pub(super) struct AllowedHosts(pub(super) Vec<HostRule>);

impl FromStr for HostRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let address = text.parse::<IpAddr>().map(IpNet::from);
        if let Ok(network) = address.or_else(|_| text.parse()) {
            return Ok(Self::Network(network));
        }
        let name = |text: &str| match Host::parse(text) {
            Ok(Host::Domain(name)) if !name.contains('*') => Ok(without_root(&name).to_owned()),
            _ => Err(
                "expected `public`, `none`, a name, `*.domain`, an address or a network, with no scheme or port",
            ),
        };
        Ok(match (text, text.strip_prefix("*.")) {
            ("none", _) => Self::Nothing,
            ("public", _) => Self::Public,
            (_, Some(domain)) => Self::Suffix(format!(".{}", name(domain)?)),
            (_, None) => Self::Name(name(text)?),
        })
    }
}

impl AllowedHosts {
    /// Refuses what can be refused before a name is looked up.
    pub(super) fn check(&self, url: &Url) -> Result<(), MediaProblem> {
        let is_allowed = match (url.scheme(), url.host()) {
            ("http" | "https", Some(Host::Domain(name))) => self.may_look_up(without_root(name)),
            ("http" | "https", Some(Host::Ipv4(address))) => self.allows("", address.into()),
            ("http" | "https", Some(Host::Ipv6(address))) => self.allows("", address.into()),
            _ => return Err(MediaProblem::BadUrl),
        };
        is_allowed.then_some(()).ok_or(MediaProblem::HostNotAllowed)
    }

    /// Whether the host of this name may be reached at this address.
    pub(super) fn allows(&self, name: &str, address: IpAddr) -> bool {
        let name = without_root(name);
        self.0.iter().any(|rule| match rule {
            HostRule::Nothing => false,
            HostRule::Public => is_public(address),
            HostRule::Name(listed) => !name.is_empty() && name == listed,
            HostRule::Suffix(suffix) => name.ends_with(suffix) && is_public(address),
            HostRule::Network(network) => network.contains(&destination(address)),
        })
    }

    /// A look-up alone carries the client's text to the name's owner, so a name that no address could save gets none.
    fn may_look_up(&self, name: &str) -> bool {
        self.0.iter().any(|rule| match rule {
            HostRule::Nothing => false,
            HostRule::Public | HostRule::Network(_) => true,
            HostRule::Name(listed) => name == listed,
            HostRule::Suffix(suffix) => name.ends_with(suffix),
        })
    }
}

fn without_root(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether these rules let a URL be fetched, if its name has this address.
    fn lets(rules: &str, url: &str, address: &str) -> bool {
        let hosts = AllowedHosts(rules.split(',').map(|rule| rule.parse().unwrap()).collect());
        let url = Url::parse(url).unwrap();
        let allows_name = |name| hosts.allows(name, address.parse().unwrap());
        hosts.check(&url).is_ok() && url.domain().is_none_or(allows_name)
    }

    #[test]
    fn a_host_is_judged_by_its_name_and_its_address() {
        let (public, private) = ("8.8.8.8", "10.1.2.3");
        for (rules, url, address, expected) in [
            ("public", "https://a.example/", public, true),
            ("public", "https://a.example/", private, false),
            ("public", "http://8.8.8.8:81/", "", true),
            ("none", "https://a.example/", public, false),
            ("none", "http://8.8.8.8/", "", false),
            ("A.example", "http://a.EXAMPLE./", private, true),
            ("a.example", "http://b.a.example/", public, false),
            ("a.example", "http://a.example@b.example/", public, false),
            ("*.a.example", "http://b.a.example/", public, true),
            ("*.a.example", "http://b.a.example/", private, false),
            ("*.a.example", "http://ba.example/", public, false),
            ("10.0.0.0/8", "http://a.example/", private, true),
            ("10.0.0.0/8", "http://a.example/", public, false),
            ("public,10.1.2.3", "http://[::ffff:10.1.2.3]/", "", true),
            ("public,10.1.2.3", "http://10.1.2.4/", "", false),
        ] {
            assert_eq!(
                lets(rules, url, address),
                expected,
                "{rules} {url} {address}"
            );
        }
    }

    #[test]
    fn no_spelling_of_a_local_place_passes_for_public() {
        let urls = "http://127.1/ http://2130706433/ http://0x7f.1/ http://0177.0.0.1/ http://0/ http://[::1]/ \
            http://①②⑦.0.0.1/ http://127.0.0.1./ http://a.example@127.0.0.1/ file:///a.png ftp://a.example/a.png";
        for url in urls.split_whitespace() {
            assert!(!lets("public", url, "8.8.8.8"), "{url}");
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_refused() {
        for rule in [
            "",
            "*",
            "a.*.example",
            "https://a.example",
            "a.example:80",
            "10.0.0.0/33",
        ] {
            assert!(rule.parse::<HostRule>().is_err(), "{rule}");
        }
    }
}
