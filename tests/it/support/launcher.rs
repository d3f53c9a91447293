//! A server for a suite to start. The launched program is this test binary, running
//! `launched_server`.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

/// Without `FORWARD` this checks that the command below names it. With it, it passes connections on
/// to a test's server.
#[test]
fn launched_server() {
    let Ok(forward) = std::env::var("FORWARD") else {
        return assert!(command(0).contains(std::thread::current().name().unwrap()));
    };
    let (port, target) = forward.split_once(" http://").unwrap();
    let mut starts = std::fs::File::options()
        .create(true)
        .append(true)
        .open("starts")
        .unwrap();
    writeln!(
        starts,
        "{} {}",
        std::process::id(),
        std::env::var("VARIANT").unwrap_or_default()
    )
    .unwrap();
    for client in TcpListener::bind(format!("127.0.0.1:{port}"))
        .unwrap()
        .incoming()
        .flatten()
    {
        let server = TcpStream::connect(target).unwrap();
        for (mut from, mut to) in [
            (client.try_clone().unwrap(), server.try_clone().unwrap()),
            (server, client),
        ] {
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        }
    }
}

/// The server is a grandchild, as a real engine's workers are.
pub fn command(port: u16) -> String {
    format!(
        "echo starting; FORWARD=\"{port} $TARGET\" {} --exact support::launcher::launched_server \
         & wait",
        std::env::current_exe().unwrap().display()
    )
}
