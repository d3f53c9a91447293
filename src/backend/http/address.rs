//! A server's base URL, however much of a route was pasted with it.

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::secret;

#[derive(Clone)]
pub struct Address {
    /// Without `/v1`; with any credentials and query.
    root: Url,
    /// Gateways may serve the OpenAI routes with no `/v1`.
    pub versioned: bool,
}

impl Address {
    pub fn parse(text: &str) -> Result<Address> {
        let advice = "write it as http://HOST:PORT";
        let mut root = parse_url(text)
            .ok_or_else(|| anyhow!("`{}` is not a URL; {advice}", without_secrets(text)))?;
        ensure!(
            matches!(root.scheme(), "http" | "https"),
            "`{}` is not an HTTP URL; {advice}",
            without_secrets(text)
        );
        let mut path = root.path().trim_end_matches('/');
        for route in [
            "/chat/completions",
            "/completions",
            "/responses",
            "/messages",
            "/v1/models",
            "/v1",
        ] {
            path = path.strip_suffix(route).unwrap_or(path);
        }
        root.set_path(&format!("{path}/"));
        Ok(Address {
            root,
            versioned: true,
        })
    }

    pub fn route(&self, route: &str) -> Url {
        let mut url = self.root.clone();
        url.set_path(&format!("{}{route}", self.root.path()));
        url
    }

    pub fn api(&self, route: &str) -> Url {
        if self.versioned {
            self.route(&format!("v1/{route}"))
        } else {
            self.route(route)
        }
    }

    pub fn host(&self) -> &str {
        let host = self.root.host_str().unwrap_or_default();
        host.trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.root.port_or_known_default().unwrap_or(80)
    }

    /// The URL's user and password, as the value of an `Authorization` header.
    pub fn basic_credentials(&self) -> Option<String> {
        let (user, password) = (self.root.username(), self.root.password());
        if user.is_empty() && password.is_none() {
            return None;
        }
        let pair = format!("{user}:{}", password.unwrap_or_default());
        let pair = Vec::from_iter(percent_decode_str(&pair));
        Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    pub fn is_local(&self) -> bool {
        let host = self.host();
        let is_local_ip = |ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified();
        host.parse().is_ok_and(is_local_ip) || host == "localhost" || host.ends_with(".localhost")
    }
}

fn parse_url(text: &str) -> Option<Url> {
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("http://{text}"))
    };
    url.ok().filter(Url::has_host)
}

/// Whether two URLs lead to one place, however each was written.
pub fn is_same_server(a: &str, b: &str) -> bool {
    let (Ok(ours), Ok(theirs)) = (Address::parse(a), Address::parse(b)) else {
        return a == b;
    };
    let is_here =
        |address: &Address| ["localhost", "127.0.0.1", "::1", "0.0.0.0"].contains(&address.host());
    let same_host = ours.host() == theirs.host() || (is_here(&ours) && is_here(&theirs));
    same_host && ours.port() == theirs.port() && ours.root.path() == theirs.root.path()
}

pub fn without_secrets(url: &str) -> String {
    // A password may hold a question mark.
    let url = &*secret::without_credentials(url);
    let base = url.split('?').next().unwrap_or(url);
    let scheme_length = base.find("://").map_or(0, |end| end + 3);
    let mut shown = match base.rsplit_once('@') {
        Some((_, rest)) => format!("{}{}@{rest}", &base[..scheme_length], secret::HIDDEN),
        None => base.to_owned(),
    };
    if url.contains('?') {
        shown = format!("{shown}?{}", secret::HIDDEN);
    }
    shown
}

pub fn remember_secrets(text: &str) {
    let Some(url) = parse_url(text) else { return };
    secret::remember(url.password().unwrap_or(url.username()));
    if let Some(query) = url.query() {
        secret::remember(query);
    }
    for (name, value) in url.query_pairs() {
        if secret::is_secret_name(&name) {
            secret::remember(&value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_kept_and_a_pasted_route_is_not() {
        for (given, expected) in [
            ("localhost:8000", "http://localhost:8000/v1/models"),
            ("http://h/v1/", "http://h/v1/models"),
            (
                "https://h/team/a/v1/chat/completions",
                "https://h/team/a/v1/models",
            ),
            (
                "http://h/gateway?version=2",
                "http://h/gateway/v1/models?version=2",
            ),
        ] {
            assert_eq!(
                Address::parse(given).unwrap().api("models").as_str(),
                expected
            );
        }
    }

    #[test]
    fn credentials_and_queries_are_not_shown() {
        assert_eq!(
            without_secrets("https://me:pw@h/v1?key=k"),
            "https://[hidden]@h/v1?[hidden]"
        );
        assert_eq!(without_secrets("http://me:p?w@h"), "http://[hidden]@h");
        assert_eq!(without_secrets("me:pw@h:80"), "[hidden]@h:80");
    }
}
