//! The HTTP client of one backend, and untimed calls through it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use reqwest::{Certificate, Client, RequestBuilder, Url};
use serde_json::Value;

use super::BackendSpec;
use super::address::Address;
use super::direct::{IDLE_CONNECTION_LIFE, Pool};
use super::failure;
use crate::{runtime, secret};

const QUICK_CALL: Duration = Duration::from_secs(30);
/// Tokenizing a long prompt, or writing out a profile.
const SLOW_CALL: Duration = Duration::from_secs(600);
const MAX_BODY: usize = 256 << 20;

pub struct Http {
    pub client: Client,
    /// For timed requests that need neither TLS nor a proxy.
    pub direct: Option<Pool>,
    pub address: Address,
    admin_key: Option<HeaderValue>,
}

pub struct Answer {
    pub status: u16,
    pub location: Option<String>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json(&self) -> Option<Value> {
        serde_json::from_slice(&self.body).ok().filter(|_| self.status == 200)
    }

    pub fn complaint(&self) -> String {
        failure::from_status(self.status, self.location.as_deref(), &self.body).message
    }
}

impl Http {
    pub fn new(spec: &BackendSpec, connect_timeout: Duration) -> Result<Http> {
        spec.remember_secrets();
        let address = Address::parse(&spec.url)?;
        let mut headers = HeaderMap::from_iter(
            [
                (CONTENT_TYPE, "application/json"),
                (ACCEPT, "*/*"),
                (USER_AGENT, concat!("paribench/", env!("CARGO_PKG_VERSION"))),
            ]
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
        if let Some(variable) = &spec.api_key_env {
            headers.insert(AUTHORIZATION, header_from_env("Bearer ", variable).context("api-key-env")?);
        }
        let header_name =
            |name: &String| HeaderName::try_from(name).with_context(|| format!("`{name}` cannot be a header's name"));
        for (name, variable) in &spec.headers_env {
            headers.insert(
                header_name(name)?,
                header_from_env("", variable).with_context(|| format!("the header {name}"))?,
            );
        }
        for (name, value) in &spec.headers {
            headers.insert(
                header_name(name)?,
                value.parse().with_context(|| format!("the value of {name} cannot be a header's"))?,
            );
        }
        let mut builder = Client::builder()
            .default_headers(headers.clone())
            // HTTP/2 would share one connection and cap its streams; a followed redirect would carry keys elsewhere.
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(connect_timeout)
            .pool_idle_timeout(IDLE_CONNECTION_LIFE);
        if address.is_local() {
            builder = builder.no_proxy();
        }
        if let Some(path) = &spec.ca_file {
            let pem = std::fs::read(path).with_context(|| format!("cannot read the CA file {}", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            ensure!(!roots.is_empty(), "{} holds no certificate; give a PEM file", path.display());
            builder = builder.tls_certs_merge(roots);
        } else if address.route("").scheme() == "http" && address.is_local() {
            // Reading the system's roots is slow, and fails in containers that have none.
            builder = builder.tls_certs_only([]);
        }
        let admin_key = spec
            .admin_key_env
            .as_ref()
            .map(|variable| header_from_env("Bearer ", variable))
            .transpose()
            .context("admin-key-env")?;
        let client = builder.build().context("cannot set up the HTTP client")?;
        // Credentials in the URL travel as a Basic header, which a server may echo.
        let request = client.get(address.route("")).build()?;
        request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok())
            .into_iter()
            .for_each(secret::remember);
        headers.extend(request.headers().clone());
        let has_proxy = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"]
            .iter()
            .any(|name| std::env::var_os(name).is_some_and(|proxy| !proxy.is_empty()));
        let is_direct = request.url().scheme() == "http" && (address.is_local() || !has_proxy);
        Ok(Http {
            client,
            direct: is_direct.then(|| Pool::new(address.clone(), &headers, connect_timeout)),
            address,
            admin_key,
        })
    }

    pub fn has_admin_key(&self) -> bool {
        self.admin_key.is_some()
    }

    pub fn get(&self, url: Url) -> Result<Answer> {
        runtime::wait(call(self.client.get(url).timeout(QUICK_CALL)))?
    }

    /// What an optional route says, if it is there.
    pub fn get_json(&self, route: &str) -> Option<Value> {
        self.get(self.address.route(route)).ok()?.json()
    }

    pub fn post(&self, route: &str, body: &Value) -> Result<Answer> {
        runtime::wait(call(self.client.post(self.address.route(route)).json(body).timeout(SLOW_CALL)))?
    }

    /// Not cut short by an interrupt, so that a profiler is never left running.
    pub fn post_as_admin(&self, route: &str, body: &Value) -> Result<Answer> {
        let headers = self.admin_key.iter().map(|key| (AUTHORIZATION, key.clone())).collect();
        runtime::finish(call(
            self.client.post(self.address.route(route)).headers(headers).json(body).timeout(SLOW_CALL),
        ))
    }
}

async fn call(request: RequestBuilder) -> Result<Answer> {
    let mut response = request.send().await.map_err(|error| anyhow!(failure::describe(error)))?;
    let mut answer = Answer { status: response.status().as_u16(), location: location(&response), body: Vec::new() };
    while let Some(bytes) = response.chunk().await.map_err(|error| anyhow!(failure::describe(error)))? {
        answer.body.extend_from_slice(&bytes);
        ensure!(answer.body.len() <= MAX_BODY, "its reply is over 256 MiB");
    }
    Ok(answer)
}

fn location(response: &reqwest::Response) -> Option<String> {
    response.headers().get(reqwest::header::LOCATION)?.to_str().ok().map(super::without_secrets)
}

fn header_from_env(scheme: &str, variable: &str) -> Result<HeaderValue> {
    // A key pasted in place of a variable's name must not be echoed.
    let plain_name = variable.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let shown = if plain_name { variable } else { "that was named" };
    let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
    let value = value.ok_or_else(|| {
        anyhow!("the environment variable {shown} is not set; export it, and give its name, not its value")
    })?;
    let mut header = HeaderValue::try_from(format!("{scheme}{}", value.trim())).map_err(|_| {
        anyhow!("the environment variable {shown} holds characters that a header cannot; check its value")
    })?;
    header.set_sensitive(true);
    Ok(header)
}
