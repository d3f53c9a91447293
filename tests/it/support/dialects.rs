//! What the tests of each engine's dialect share.

use serde_json::{Value, json};

use crate::support::server::{Reply, Request, Server};
use crate::support::tokenizer::write_tokenizer;
use crate::support::workspace::{Workspace, repository};

pub const ALL_KINDS: &str = "--task echo.toml --task zeta --data zeta=bundled --task random \
                             --input-len 8 --output-len 2 --samples 2 --tokenizer tokenizer";

pub fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.write_echo_task(2);
    write_tokenizer(&workspace);
    workspace
}

/// A strict server refuses any field that it does not know, and null.
pub fn refusal(body: &Value, known: &str) -> Option<Reply> {
    let odd = body.as_object()?.iter().find(|(name, value)| {
        value.is_null() || !known.split_whitespace().any(|field| field == *name)
    })?;
    Some(Reply::text(
        400,
        json!({"error": format!("extra inputs are not permitted: {}", odd.0)}),
    ))
}

pub fn last_number(request: &Request) -> String {
    request
        .prompt()
        .rsplit(' ')
        .find(|word| word.parse::<u32>().is_ok())
        .unwrap_or("none")
        .into()
}

/// Answers each route with what the real engine said on it.
pub fn replaying(engine: &'static str) -> Server {
    Server::start(move |request| {
        let folder = repository(&format!("tests/captures/{engine}"));
        let index: Value =
            serde_json::from_slice(&std::fs::read(format!("{folder}/index.json")).unwrap())
                .unwrap();
        let mut of_route = index
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, about)| about["path"] == request.path);
        let name = of_route.find(|(name, _)| {
            !request.generates()
                || ["completion_stream", "chat_stream", "native_generate_stream"]
                    .contains(&name.as_str())
        });
        name.map_or(Reply::error(404, "no such route"), |(name, _)| {
            Reply::text(
                200,
                std::fs::read_to_string(format!("{folder}/{name}.response"))
                    .unwrap()
                    .split_once("\r\n\r\n")
                    .unwrap()
                    .1,
            )
        })
    })
}
