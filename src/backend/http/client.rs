//! The HTTP client of one backend, and untimed calls through it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
use url::Url;

use super::address::{Address, without_secrets};
use super::clock::Clock;
use super::connect::Connector;
use super::failure;
use super::transport::{Outgoing, Stamp, Transport, Unanswered};
use crate::json;
use crate::{runtime, secret};

const QUICK_CALL: Duration = Duration::from_secs(30);
/// Tokenizing a long prompt, or writing out a profile, can take this long.
const SLOW_CALL: Duration = Duration::from_secs(600);
const MAX_BODY: usize = 256 << 20;

pub struct Http {
    pub transport: Transport,
    /// Untimed calls must not take or add connections while a pass is timed.
    untimed: Transport,
    pub address: Address,
    admin_key: Option<HeaderValue>,
}

pub struct CallReply {
    pub status: u16,
    pub location: Option<String>,
    pub body: Vec<u8>,
}

impl CallReply {
    pub fn json(&self) -> Option<Value> {
        if self.status != 200 {
            return None;
        }
        serde_json::from_slice(&self.body).ok()
    }

    pub fn complaint(&self) -> String {
        failure::from_status(self.status, self.location.as_deref(), &self.body).message
    }
}

impl Http {
    pub fn new(
        url: &str,
        own_headers: HeaderMap,
        admin_key: Option<HeaderValue>,
        ca_file: Option<&Path>,
        connect_timeout: Duration,
    ) -> Result<Http> {
        let address = Address::parse(url)?;
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        let agent = concat!("paribench/", env!("CARGO_PKG_VERSION"));
        headers.insert(USER_AGENT, HeaderValue::from_static(agent));
        headers.extend(own_headers);
        if let Some(credentials) = address.basic_credentials() {
            // A server may echo the header, where the password is no longer in plain text.
            secret::remember(&credentials);
            headers.insert(AUTHORIZATION, credentials.parse()?);
        }
        let roots = ca_file.map(read_roots).transpose()?.unwrap_or_default();
        let connector = Connector::new(&address, roots, connect_timeout)?;
        let transport = Transport::new(connector, headers)?;
        Ok(Http {
            untimed: transport.with_own_pool(),
            transport,
            address,
            admin_key,
        })
    }

    pub fn has_admin_key(&self) -> bool {
        self.admin_key.is_some()
    }

    /// Opens connections ahead of a pass, so that its first requests need no handshake.
    pub fn open_connections(&self, url: &Url, count: usize) -> Result<()> {
        // An idle connection may hold one of the server's workers.
        self.untimed.close_idle();
        let open = |_| call(&self.transport, Outgoing::get(url), Duration::from_secs(2));
        runtime::wait(futures_util::future::join_all((0..count).map(open)))?;
        Ok(())
    }

    pub fn get(&self, url: Url) -> Result<CallReply> {
        runtime::wait(call(&self.untimed, Outgoing::get(&url), QUICK_CALL))?
    }

    /// What an optional route says, if it is there.
    pub fn get_json(&self, route: &str) -> Option<Value> {
        self.get(self.address.route(route)).ok()?.json()
    }

    pub fn post(&self, route: &str, body: &Value) -> Result<CallReply> {
        let url = self.address.route(route);
        let body = json::unmark_long_numbers(&body.to_string()).into_owned();
        let outgoing = Outgoing::post(&url, body.into());
        runtime::wait(call(&self.untimed, outgoing, SLOW_CALL))?
    }

    /// Not cut short by an interrupt, so that a profiler is never left running.
    pub fn post_as_admin(&self, route: &str, body: &Value) -> Result<CallReply> {
        let url = self.address.route(route);
        let outgoing = Outgoing {
            authorization: self.admin_key.as_ref(),
            // A new connection cannot be stale, so a command is never sent twice.
            fresh: true,
            ..Outgoing::post(&url, body.to_string().into())
        };
        runtime::finish(call(&self.untimed, outgoing, SLOW_CALL))
    }
}

async fn call(transport: &Transport, outgoing: Outgoing<'_>, limit: Duration) -> Result<CallReply> {
    tokio::time::timeout(limit, read_reply(transport, outgoing))
        .await
        .map_err(|_| anyhow!("no whole reply came in {} s", limit.as_secs()))?
}

async fn read_reply(transport: &Transport, mut outgoing: Outgoing<'_>) -> Result<CallReply> {
    let stamp = Stamp::new(Clock::start());
    let mut response = match transport.send(outgoing.clone(), &stamp).await {
        Err(unanswered) if unanswered.may_be_stale => {
            outgoing.fresh = true;
            transport.send(outgoing, &stamp).await?
        }
        answered => answered?,
    };
    let mut body = Vec::new();
    while let Some(bytes) = response.next_part().await.map_err(Unanswered::from)? {
        body.extend_from_slice(&bytes);
        ensure!(body.len() <= MAX_BODY, "its reply is over 256 MiB");
    }
    Ok(CallReply {
        status: response.status(),
        location: response.header("location").map(without_secrets),
        body,
    })
}

fn read_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let name = path.display();
    let pem = std::fs::read(path).with_context(|| format!("cannot read the CA file {name}"))?;
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    let roots = roots.unwrap_or_default();
    ensure!(
        !roots.is_empty(),
        "{name} holds no certificate; give a PEM file"
    );
    for root in &roots {
        rustls::RootCertStore::empty()
            .add(root.clone())
            .with_context(|| format!("{name} holds a damaged certificate"))?;
    }
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_to_a_silent_server_ends_at_its_limit() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = listener.local_addr().unwrap().to_string();
        let http = Http::new(&url, HeaderMap::new(), None, None, QUICK_CALL).unwrap();
        let url = http.address.api("models");
        let reply = call(&http.untimed, Outgoing::get(&url), Duration::from_secs(1)).await;
        assert_eq!(
            reply.err().unwrap().to_string(),
            "no whole reply came in 1 s"
        );
    }
}
