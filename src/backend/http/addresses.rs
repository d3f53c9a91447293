//! The addresses of one name. Connections take them in turn, as a name with several is meant to be used.

use std::io::Result;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::Mutex;

/// The name is looked up again after this long, and after a connection has failed.
const KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Turns {
    addresses: Vec<SocketAddr>,
    found_at: Option<Instant>,
    turn: usize,
    /// Addresses of the other family are usually the same machines again, or out of reach.
    is_ipv4: Option<bool>,
}

#[derive(Default)]
pub struct Addresses(Mutex<Turns>);

impl Turns {
    /// The order in which the next connection tries them.
    fn next_order(&mut self) -> Vec<SocketAddr> {
        let is_ipv4 = self
            .is_ipv4
            .or(self.addresses.first().map(SocketAddr::is_ipv4));
        let (mut order, others): (Vec<_>, Vec<_>) = self
            .addresses
            .iter()
            .copied()
            .partition(|own| Some(own.is_ipv4()) == is_ipv4);
        let first = self.turn % order.len().max(1);
        order.rotate_left(first);
        self.turn += 1;
        [order, others].concat()
    }
}

impl Addresses {
    pub async fn connect(&self, host: &str, port: u16) -> Result<TcpStream> {
        let order = {
            let mut turns = self.0.lock().await;
            if turns.found_at.is_none_or(|at| at.elapsed() > KEPT_FOR) {
                match tokio::net::lookup_host((host, port)).await {
                    Ok(found) => turns.addresses = found.collect(),
                    Err(error) if turns.addresses.is_empty() => return Err(error),
                    Err(_) => {}
                }
                turns.found_at = Some(Instant::now());
            }
            turns.next_order()
        };
        let connected = TcpStream::connect(&order[..]).await;
        let mut turns = self.0.lock().await;
        match &connected {
            Ok(stream) => turns.is_ipv4 = stream.peer_addr().ok().map(|peer| peer.is_ipv4()),
            Err(_) => turns.found_at = None,
        }
        connected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_take_the_addresses_of_the_working_family_in_turn() {
        let addresses =
            ["[::1]:80", "127.0.0.1:80", "127.0.0.2:80"].map(|own| own.parse().unwrap());
        let mut turns = Turns {
            addresses: addresses.into(),
            ..Turns::default()
        };
        assert_eq!(turns.next_order(), addresses);
        turns.is_ipv4 = Some(true);
        let [six, first, second] = addresses;
        assert_eq!(turns.next_order(), [second, first, six]);
        assert_eq!(turns.next_order(), [first, second, six]);
    }
}
