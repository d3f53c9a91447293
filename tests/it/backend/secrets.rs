use crate::support::server::{Reply, Server, describe};
use crate::support::workspace::{Ran, Workspace, files_under};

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
            &crate::support::server::Request {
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
    let (workspace, port) = (workspace(), crate::support::server::free_port());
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

#[test]
fn a_scorers_key_reaches_the_scorer_and_no_file() {
    let (workspace, server) = (workspace(), Server::solving());
    workspace.write(
        "judge.sh",
        "while read _; do [ \"$2\" = hush-judge ] && echo 1 || echo 0; done",
    );
    let scorers = "scorers = [{ kind = 'command', command = 'sh judge.sh --api-key hush-judge' }]";
    workspace.write(
        "echo.toml",
        workspace
            .read("echo.toml")
            .replace("scorers = ['exact']", scorers),
    );
    let ran = workspace
        .run_on(&server, "--task echo.toml --out run")
        .exits(0);
    assert_eq!(ran.result()["score"]["mean"], 1.0);
    let again = workspace
        .run("score run --allow-code --format json")
        .exits(0);
    assert_eq!(again.result()["score"]["mean"], 1.0);
    workspace.run("baseline run --out run/exported").exits(0);
    assert_nowhere(&workspace, &ran);
}

#[test]
fn a_secret_is_hidden_however_its_name_is_cased_or_nested() {
    let workspace = workspace();
    let [url, other] = [(); 2].map(|()| Server::solving().url);
    let own = "settings = { hf_token = 'hush-1', vault = { clientSecret = 'hush-2' } }";
    workspace.write(
        "suite.toml",
        format!(
            "[[backend]]\nname = 'a'\nurl = '{url}'\n{own}\n[[backend]]\nname = 'b'\nurl = \
             '{other}'"
        ),
    );
    let body = r#"{"accessToken": "hush-3", "auth": {"user": ["hush-4"]}, "X-API-KEY": "hush-5"}"#;
    let ran = workspace.run(&format!(
        "run suite.toml --task echo.toml --extra-body '{body}' --gate --format markdown --out run"
    ));
    assert_nowhere(&workspace, &ran.exits(4));
}

#[test]
fn a_launched_servers_log_loses_a_key_from_any_variable() {
    let workspace = workspace().with("MINE", "hush-mine");
    let command = format!(
        "echo --api-key $MINE; echo using $MINE, api_key=$(echo hush)-made; exit 1 # --port {}",
        crate::support::server::free_port()
    );
    let ran = workspace
        .run(&format!(
            "run --task echo.toml --launch '{command}' --out run"
        ))
        .exits(2);
    assert_nowhere(&workspace, &ran.says(&["using [hidden]"]));
}

#[test]
fn a_servers_words_cannot_command_github() {
    let server = Server::vllm(|_| Reply::error(400, "bad\n::error::injected\n  ::add-mask::x"));
    let ran = workspace()
        .run(&format!("run --backend a={} --task echo.toml", server.url))
        .exits(3)
        .says(&["::error::injected"]);
    assert!(
        ran.err
            .lines()
            .chain(ran.out.lines())
            .all(|line| !line.trim_start().starts_with("::"))
    );
}
