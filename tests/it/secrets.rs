use crate::server::{Reply, Server, describe};
use crate::workspace::{Ran, Workspace, files_under};

fn assert_nowhere(workspace: &Workspace, ran: &Ran) {
    let stored = files_under(&workspace.path("run"))
        .into_iter()
        .map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
    for text in stored.chain([ran.out.clone(), ran.err.clone()]) {
        assert_eq!(text.lines().find(|line| line.contains("hush")), None);
    }
}

fn workspace() -> Workspace {
    let workspace = Workspace::new()
        .with("KEY", "hush-key")
        .with("TEAM", "hush-team");
    workspace.write_echo_task(1);
    workspace
}

#[test]
fn keys_headers_and_url_credentials_stay_out_even_when_a_server_echoes_them() {
    let server = Server::start(|request| match request.path.split('?').next().unwrap() {
        "/v1/completions" => Reply::error(
            401,
            &format!("{} {:?} {}", request.path, request.headers, request.body),
        ),
        path => describe(
            "vllm",
            &crate::server::Request {
                path: path.into(),
                ..request.clone()
            },
        ),
    });
    let (workspace, url) = (workspace(), &server.url);
    workspace.write(
        "suite.toml",
        format!(
            "[[backend]]\nname = 'a'\nurl = '{url}'\napi-key-env = 'KEY'\nheaders-env = {{ x-team \
             = 'TEAM' }}"
        ),
    );
    let with_credentials = url.replace("://", "://me:hush-word@");
    for line in [
        "run suite.toml --task echo.toml --extra-body '{\"api_key\": \"hush-body\"}'".into(),
        format!("run --backend a={with_credentials}/v1?code=hush-query --task echo.toml"),
        format!(
            "bench serve --base-url {url} --header X-One=hush-1 X-Two=hush-2 --dataset-name hf \
             --hf-name zeta --dataset-path bundled --num-prompts 1"
        ),
    ] {
        assert_nowhere(
            &workspace,
            &workspace.run(&format!("{line} --out run")).exits(3),
        );
        std::fs::remove_dir_all(workspace.path("run")).unwrap();
    }
    let bad_key = workspace
        .run(&format!(
            "run --backend a={with_credentials}?code=hush-query,colour=red"
        ))
        .exits(2);
    assert!(!bad_key.err.contains("hush"), "{}", bad_key.err);
}

#[test]
fn launch_settings_stay_out_of_the_folder_and_the_log() {
    let (workspace, port) = (workspace(), crate::server::free_port());
    let launch =
        "command = 'echo --api-key hush-flag $HF_TOKEN; exit 1'\nenv = { HF_TOKEN = 'hush-token' }";
    let good = Server::solving().url;
    workspace.write(
        "suite.toml",
        format!(
            "[[backend]]\nname = 'a'\nurl = '{good}'\n[[backend]]\nname = 'b'\nurl = \
             'localhost:{port}'\n[backend.launch]\n{launch}"
        ),
    );
    assert_nowhere(
        &workspace,
        &workspace
            .run("run suite.toml --task echo.toml --out run")
            .exits(3)
            .says(&["--api-key [hidden] [hidden]"]),
    );
}

#[test]
fn a_redirect_is_not_followed_and_a_proxy_is_not_used_for_loopback() {
    let elsewhere = Server::solving();
    let target = format!("location: {}/v1/completions\r\n", elsewhere.url);
    let redirecting = Server::vllm(move |_| Reply {
        headers: target.clone(),
        ..Reply::text(307, "")
    });
    let workspace = workspace()
        .with("HTTP_PROXY", &elsewhere.url)
        .with("http_proxy", &elsewhere.url)
        .with("NO_PROXY", "")
        .with("no_proxy", "");
    workspace
        .run(&format!(
            "run --backend a={},api-key-env=KEY --task echo.toml",
            redirecting.url
        ))
        .exits(3)
        .says(&["redirects are not followed"]);
    assert!(elsewhere.seen().is_empty());
}
