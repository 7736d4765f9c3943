//! Misbehaviour for testing the sandbox. Each case returns what the sandbox let it do.

use std::hint::black_box;

use serde_json::{Value, json};
use wasip2::{cli, clocks, filesystem, sockets};

use crate::oarlock::plugin::context;

pub fn make(name: &str, amount: &Value) -> Value {
    let amount = amount.as_u64().unwrap_or(u64::MAX);
    match name {
        "panic" => panic!("the script says to"),
        "spin" => (0..amount)
            .fold(0, |sum: u64, step| black_box(sum ^ step))
            .count_ones()
            .into(),
        "recurse" => recurse(amount).into(),
        "grow" => black_box((0..amount).map(|_| vec![1u8; 1 << 20]).collect::<Vec<_>>())
            .len()
            .into(),
        "log" => (0..amount)
            .inspect(|line| context::log(context::Level::Info, &format!("flood {line}")))
            .count()
            .into(),
        "print" => cli::stdout::get_stdout()
            .blocking_write_and_flush(b"printed \x1b[2J\x1b]0;title\x07\n")
            .is_ok()
            .into(),
        "sleep" => {
            let before = clocks::monotonic_clock::now();
            clocks::monotonic_clock::subscribe_duration(3_600_000_000_000).block();
            json!([
                clocks::monotonic_clock::now() - before,
                clocks::wall_clock::now().seconds == context::now() / 1000
            ])
        }
        "files" => filesystem::preopens::get_directories().len().into(),
        "environment" => json!([
            cli::environment::get_environment(),
            cli::environment::get_arguments()
        ]),
        "network" => {
            connect(amount as u16).map_or_else(|error| error.name().into(), |()| "connected".into())
        }
        other => panic!("no such mischief: {other}"),
    }
}

fn recurse(depth: u64) -> u32 {
    if depth == 0 {
        0
    } else {
        black_box(black_box(recurse as fn(u64) -> u32)(depth - 1)) + 1
    }
}

/// Tries to connect to a port on loopback, where the test listens.
fn connect(port: u16) -> Result<(), sockets::network::ErrorCode> {
    use sockets::network::{IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
    let socket = sockets::tcp_create_socket::create_tcp_socket(IpAddressFamily::Ipv4)?;
    socket.start_connect(
        &sockets::instance_network::instance_network(),
        IpSocketAddress::Ipv4(Ipv4SocketAddress {
            port,
            address: (127, 0, 0, 1),
        }),
    )
}
