//! Scripted HTTP servers on loopback, for the tests in this folder.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use super::registry::Registry;

/// Serves HTTP on loopback, and returns its address. `reply` is given the head of each request, and returns all of
/// the reply after `HTTP/1.0 `.
pub fn serve<R: AsRef<[u8]>>(reply: impl Fn(&str) -> R + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head
                .iter()
                .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            reader.read_exact(&mut vec![0; length.unwrap_or(0)]).ok();
            let reply = reply(&head.join("\n"));
            (&client)
                .write_all(&[b"HTTP/1.0 ", reply.as_ref()].concat())
                .ok();
        }
    });
    address
}

/// Stands before a registry, and redirects there each request that `reply` leaves alone.
pub fn gate(
    registry: &Registry,
    reply: impl Fn(&str) -> Option<String> + Send + 'static,
) -> String {
    let behind = registry.host.clone();
    serve(move |head| {
        let path = head.split(' ').nth(1).unwrap_or_default();
        reply(head).unwrap_or(format!(
            "307 There\r\nlocation: http://{behind}{path}\r\n\r\n"
        ))
    })
}
