//! A scripted HTTP server on loopback. Its tokens are words.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    /// How many generation requests came before this one.
    pub number: usize,
    /// How many requests this connection carried before.
    pub reuses: usize,
}

impl Request {
    pub fn generates(&self) -> bool {
        self.path.contains("completion") || self.path.contains("generate")
    }

    pub fn prompt(&self) -> String {
        let messages = self.body["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|message| &message["content"]);
        let texts = messages.chain(["prompt", "text", "text_input"].map(|field| &self.body[field]));
        Vec::from_iter(texts.filter_map(Value::as_str)).join("\n")
    }

    pub fn prompt_tokens(&self) -> usize {
        self.body["prompt"]
            .as_array()
            .map_or_else(|| self.prompt().split_whitespace().count(), Vec::len)
    }

    pub fn max_tokens(&self) -> usize {
        self.body["max_tokens"].as_u64().unwrap() as usize
    }

    pub fn chunk(&self, text: &str, finish: Option<&str>) -> Value {
        let field = if self.path.contains("chat") {
            json!({"delta": {"content": text}})
        } else {
            json!({"text": text})
        };
        let mut chunk = json!({"choices": [field]});
        chunk["choices"][0]["finish_reason"] = json!(finish);
        chunk
    }

    /// The events of a reply that keeps to the request's output limit; the last holds the usage.
    pub fn events(&self, text: &str) -> Vec<Value> {
        let words = Vec::from_iter(text.split_inclusive(' '));
        let kept = &words[..words.len().min(self.max_tokens())];
        let finish = self.chunk(
            "",
            Some(if kept.len() < words.len() {
                "length"
            } else {
                "stop"
            }),
        );
        let usage = json!({
            "choices": [],
            "usage": {"prompt_tokens": self.prompt_tokens(), "completion_tokens": kept.len()},
        });
        kept.iter()
            .map(|word| self.chunk(word, None))
            .chain([finish, usage])
            .collect()
    }

    pub fn answer(&self, text: &str) -> Reply {
        Reply::stream(self.events(text))
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: String,
    pub body: String,
    pub ending: Ending,
}

#[derive(PartialEq)]
pub enum Ending {
    Whole,
    Cut,
    /// Until the client goes away.
    Silent,
    /// The connection closes without a byte.
    NoReply,
}

impl Reply {
    pub fn text(status: u16, body: impl ToString) -> Reply {
        Reply {
            status,
            headers: String::new(),
            body: body.to_string(),
            ending: Ending::Whole,
        }
    }

    pub fn json(body: Value) -> Reply {
        Reply::text(200, body)
    }

    pub fn error(status: u16, message: &str) -> Reply {
        Reply::text(status, json!({"error": {"message": message}}))
    }

    pub fn stream(events: impl IntoIterator<Item = Value>) -> Reply {
        Reply::text(
            200,
            events
                .into_iter()
                .map(|event| format!("data: {event}\n\n"))
                .collect::<String>(),
        )
    }

    pub fn ending(ending: Ending) -> Reply {
        Reply {
            ending,
            ..Reply::text(200, "")
        }
    }
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

pub const WINDOW: usize = 200_000;

/// What an engine with this `owned_by` says on the routes that generate nothing.
pub fn describe(owner: &str, request: &Request) -> Reply {
    match request.path.as_str() {
        "/v1/models" => {
            Reply::json(json!({"data": [{"id": "m", "owned_by": owner, "max_model_len": WINDOW}]}))
        }
        "/version" => Reply::json(json!({"version": "1.0"})),
        "/tokenize" if owner == "vllm" => Reply::json(
            json!({"tokens": Vec::from_iter(request.prompt().split_whitespace().map(str::len))}),
        ),
        _ => Reply::error(404, "no such route"),
    }
}

impl Server {
    pub fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        Server::listen("http", |socket| socket, handler)
    }

    /// With a certificate from `tests/fixtures/tls/ca.pem`.
    pub fn start_tls(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let pem = include_bytes!("../../fixtures/tls/server.pem");
        let (certificate, key) = (
            CertificateDer::from_pem_slice(pem).unwrap(),
            PrivateKeyDer::from_pem_slice(pem).unwrap(),
        );
        let builder = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let config = Arc::new(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![certificate], key)
                .unwrap(),
        );
        Server::listen(
            "https",
            move |socket| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket),
            handler,
        )
    }

    fn listen<Socket: Read + Write + Send + 'static>(
        scheme: &str,
        wrap: impl Fn(TcpStream) -> Socket + Send + 'static,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            url: format!("{scheme}://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let (seen, handler) = (server.seen.clone(), Arc::new(handler));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let _ = socket.set_nodelay(true);
                let (socket, seen, handler) = (wrap(socket), seen.clone(), handler.clone());
                std::thread::spawn(move || converse(socket, &seen, &*handler));
            }
        });
        server
    }

    /// One that probes as vLLM.
    pub fn vllm(generate: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        Server::start(move |request| {
            if request.generates() {
                generate(request)
            } else {
                describe("vllm", request)
            }
        })
    }

    /// One that gets every generated task right.
    pub fn solving() -> Server {
        Server::vllm(|request| request.answer(&crate::support::solver::solve(request)))
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    pub fn generations(&self) -> Vec<Request> {
        self.seen().into_iter().filter(Request::generates).collect()
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("gave up waiting until {what}");
}

fn converse(
    socket: impl Read + Write,
    seen: &Mutex<Vec<Request>>,
    handler: &dyn Fn(&Request) -> Reply,
) -> Option<()> {
    let mut input = BufReader::new(socket);
    for reuses in 0.. {
        let head = Vec::from_iter(
            input
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty()),
        );
        let (method, path) = head.first()?.rsplit_once(' ')?.0.split_once(' ')?;
        let headers: HashMap<String, String> = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.into()))
            .collect();
        let mut body = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |length| length.parse().unwrap())
        ];
        input.read_exact(&mut body).ok()?;
        let mut request = Request {
            method: method.into(),
            path: path.into(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            number: 0,
            reuses,
        };
        {
            let mut seen = seen.lock().unwrap();
            request.number = seen.iter().filter(|request| request.generates()).count();
            seen.push(request.clone());
        }
        let reply = handler(&request);
        let length = reply.body.len() + usize::from(reply.ending != Ending::Whole);
        let body = if method == "HEAD" { "" } else { &reply.body };
        if reply.ending != Ending::NoReply {
            input
                .get_mut()
                .write_all(
                    format!(
                        "HTTP/1.1 {} X\r\ncontent-length: {length}\r\n{}\r\n{body}",
                        reply.status, reply.headers
                    )
                    .as_bytes(),
                )
                .ok()?;
        }
        match reply.ending {
            Ending::Whole => {}
            Ending::Silent => return input.read(&mut [0]).ok().map(drop),
            Ending::Cut | Ending::NoReply => break,
        }
    }
    None
}
