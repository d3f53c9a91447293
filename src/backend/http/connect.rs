//! Opens a connection to a server: straight or through a proxy, plain or with TLS.

use std::io::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Empty;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::address::Address;
use super::addresses::Addresses;
use super::socket::{Instants, Socket};

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

pub struct Connector {
    /// The scheme, host and port alone.
    pub server: Uri,
    proxy: Option<Intercept>,
    /// The addresses of the proxy if there is one, or else of the server.
    addresses: Addresses,
    /// Reading the system's roots is slow, and fails in containers that have none.
    tls: OnceCell<TlsConnector>,
    extra_roots: Vec<CertificateDer<'static>>,
    timeout: Duration,
}

impl Connector {
    pub fn new(
        address: &Address,
        extra_roots: Vec<CertificateDer<'static>>,
        timeout: Duration,
    ) -> anyhow::Result<Connector> {
        let server: Uri = address.route("").origin().ascii_serialization().parse()?;
        let proxy = Matcher::from_env().intercept(&server);
        Ok(Connector {
            proxy: proxy.filter(|_| !address.is_local()),
            server,
            addresses: Addresses::default(),
            tls: OnceCell::new(),
            extra_roots,
            timeout,
        })
    }

    /// A proxy that reads plain requests, and so must be told in each where it is to go.
    pub fn forwarding_proxy(&self) -> Option<&Intercept> {
        self.proxy.as_ref().filter(|_| !is_secure(&self.server))
    }

    pub async fn connect(&self, instants: Arc<Instants>) -> Result<Box<dyn ByteStream>> {
        tokio::time::timeout(self.timeout, self.open(instants))
            .await
            .map_err(|_| Error::other("no connection came in time (--connect-timeout)"))?
    }

    async fn open(&self, instants: Arc<Instants>) -> Result<Box<dyn ByteStream>> {
        let nearest = self.proxy.as_ref().map_or(&self.server, Intercept::uri);
        let connected = self.addresses.connect(host_of(nearest), port_of(nearest));
        let socket = Socket::new(connected.await?, instants)?;
        let mut stream: Box<dyn ByteStream> = Box::new(socket);
        if is_secure(nearest) {
            stream = self.secure(stream, nearest).await?;
        }
        if let Some(proxy) = &self.proxy
            && is_secure(&self.server)
        {
            stream = tunnel(stream, &self.server, proxy.basic_auth()).await?;
            stream = self.secure(stream, &self.server).await?;
        }
        Ok(stream)
    }

    async fn secure(&self, stream: Box<dyn ByteStream>, peer: &Uri) -> Result<Box<dyn ByteStream>> {
        let set_up = || async { tls_connector(self.extra_roots.clone()).map_err(Error::other) };
        let tls = self.tls.get_or_try_init(set_up).await?;
        let name = ServerName::try_from(host_of(peer).to_owned()).map_err(Error::other)?;
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

fn tls_connector(
    extra_roots: Vec<CertificateDer<'static>>,
) -> std::result::Result<TlsConnector, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(
        extra_roots,
        Arc::clone(&provider),
    )?;
    // rustls calls every verifier but its own dangerous. This one checks the system's roots.
    let mut config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

async fn tunnel(
    stream: Box<dyn ByteStream>,
    server: &Uri,
    credentials: Option<&HeaderValue>,
) -> Result<Box<dyn ByteStream>> {
    let target = format!("{}:{}", server.host().unwrap_or_default(), port_of(server));
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(credentials) = credentials {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request
        .body(Empty::<bytes::Bytes>::new())
        .map_err(Error::other)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(Error::other)?;
    let asking = async {
        let reply = sender.send_request(request).await;
        let status = reply.map_err(Error::other)?.status();
        if status.is_success() {
            return Ok(());
        }
        let why = format!("the proxy refused a tunnel with HTTP {status}");
        Err(Error::other(why))
    };
    let driving = async { connection.without_shutdown().await.map_err(Error::other) };
    let ((), parts) = tokio::try_join!(asking, driving)?;
    Ok(parts.io.into_inner())
}

fn is_secure(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

fn host_of(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port_of(uri: &Uri) -> u16 {
    uri.port_u16()
        .unwrap_or(if is_secure(uri) { 443 } else { 80 })
}
