//! The HTTP client of one backend, and untimed calls through it.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use reqwest::{Certificate, Client, RequestBuilder, Url};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::address::{Address, without_secrets};
use super::connect::Connector;
use super::failure;
use super::transport::{IDLE_CONNECTION_LIFE, Transport};
use crate::{runtime, secret};

const QUICK_CALL: Duration = Duration::from_secs(30);
/// Tokenizing a long prompt, or writing out a profile, can take this long.
const SLOW_CALL: Duration = Duration::from_secs(600);
const MAX_BODY: usize = 256 << 20;

pub struct Http {
    pub client: Client,
    /// Timed requests go through this, and all others through `client`.
    pub transport: Transport,
    pub address: Address,
    admin_key: Option<HeaderValue>,
}

/// Why a call got no reply.
#[derive(Debug)]
pub struct CallError {
    cause: String,
    pub untrusted_certificate: bool,
}

impl From<reqwest::Error> for CallError {
    fn from(error: reqwest::Error) -> CallError {
        CallError {
            untrusted_certificate: failure::is_untrusted(&error),
            cause: failure::describe(error),
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for CallError {}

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
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("paribench/", env!("CARGO_PKG_VERSION"))),
        );
        headers.extend(own_headers);

        let mut builder = Client::builder()
            .default_headers(headers.clone())
            // HTTP/2 would share one connection and cap its streams; a followed redirect would
            // carry keys elsewhere.
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(connect_timeout)
            .pool_idle_timeout(IDLE_CONNECTION_LIFE);
        if address.is_local() {
            builder = builder.no_proxy();
        }
        let roots = ca_file.map(read_roots).transpose()?.unwrap_or_default();
        if !roots.is_empty() {
            for root in &roots {
                builder = builder.tls_certs_merge([Certificate::from_der(root)?]);
            }
        } else if address.route("").scheme() == "http" && address.is_local() {
            // Reading the system's roots is slow, and fails in containers that have none.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().context("cannot set up the HTTP client")?;
        // Credentials in the URL travel as a Basic header, which a server may echo.
        let request = client.get(address.route("")).build()?;
        if let Some(header) = request.headers().get(AUTHORIZATION) {
            secret::remember(header.to_str().unwrap_or_default());
        }
        headers.extend(request.headers().clone());
        let connector = Connector::new(&address, roots, connect_timeout)?;
        Ok(Http {
            client,
            transport: Transport::new(connector, headers)?,
            address,
            admin_key,
        })
    }

    pub fn has_admin_key(&self) -> bool {
        self.admin_key.is_some()
    }

    pub fn get(&self, url: Url) -> Result<CallReply> {
        runtime::wait(call(self.client.get(url).timeout(QUICK_CALL)))?
    }

    /// What an optional route says, if it is there.
    pub fn get_json(&self, route: &str) -> Option<Value> {
        self.get(self.address.route(route)).ok()?.json()
    }

    pub fn post(&self, route: &str, body: &Value) -> Result<CallReply> {
        runtime::wait(call(
            self.client
                .post(self.address.route(route))
                .json(body)
                .timeout(SLOW_CALL),
        ))?
    }

    /// Not cut short by an interrupt, so that a profiler is never left running.
    pub fn post_as_admin(&self, route: &str, body: &Value) -> Result<CallReply> {
        let headers = self
            .admin_key
            .iter()
            .map(|key| (AUTHORIZATION, key.clone()))
            .collect();
        runtime::finish(call(
            self.client
                .post(self.address.route(route))
                .headers(headers)
                .json(body)
                .timeout(SLOW_CALL),
        ))
    }
}

fn read_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(path)
        .with_context(|| format!("cannot read the CA file {}", path.display()))?;
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    let roots = roots.unwrap_or_default();
    ensure!(
        !roots.is_empty(),
        "{} holds no certificate; give a PEM file",
        path.display()
    );
    Ok(roots)
}

async fn call(request: RequestBuilder) -> Result<CallReply> {
    let mut response = request.send().await.map_err(CallError::from)?;
    let mut reply = CallReply {
        status: response.status().as_u16(),
        location: location(&response),
        body: Vec::new(),
    };
    while let Some(bytes) = response.chunk().await.map_err(CallError::from)? {
        reply.body.extend_from_slice(&bytes);
        ensure!(reply.body.len() <= MAX_BODY, "its reply is over 256 MiB");
    }
    Ok(reply)
}

fn location(response: &reqwest::Response) -> Option<String> {
    response
        .headers()
        .get(reqwest::header::LOCATION)?
        .to_str()
        .ok()
        .map(without_secrets)
}
