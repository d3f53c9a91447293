//! The headers that a backend's description asks for.

use anyhow::{Context, Result, bail};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::spec::BackendSpec;

pub fn headers(spec: &BackendSpec) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(variable) = &spec.api_key_env {
        let key = from_env("Bearer ", variable).context("api-key-env")?;
        headers.insert(AUTHORIZATION, key);
    }
    for (name, variable) in &spec.headers_env {
        let value = from_env("", variable).with_context(|| format!("the header {name}"))?;
        headers.insert(header_name(name)?, value);
    }
    for (name, value) in &spec.headers {
        let value = value
            .parse()
            .with_context(|| format!("the value of {name} cannot be a header's"))?;
        headers.insert(header_name(name)?, value);
    }
    Ok(headers)
}

pub fn admin_key(spec: &BackendSpec) -> Result<Option<HeaderValue>> {
    let variable = spec.admin_key_env.as_ref();
    let key = variable.map(|variable| from_env("Bearer ", variable));
    key.transpose().context("admin-key-env")
}

fn header_name(name: &str) -> Result<HeaderName> {
    HeaderName::try_from(name).with_context(|| format!("`{name}` cannot be a header's name"))
}

fn from_env(scheme: &str, variable: &str) -> Result<HeaderValue> {
    // A key pasted in place of a variable's name must not be echoed.
    let plain_name = variable
        .chars()
        .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let shown = if plain_name {
        variable
    } else {
        "that was named"
    };

    let value = std::env::var(variable).unwrap_or_default();
    if value.trim().is_empty() {
        bail!(
            "the environment variable {shown} is not set; export it, and give its name, not its \
             value"
        );
    }
    let Ok(mut header) = HeaderValue::try_from(format!("{scheme}{}", value.trim())) else {
        bail!(
            "the environment variable {shown} holds characters that a header cannot; check its \
             value"
        );
    };
    header.set_sensitive(true);
    Ok(header)
}
