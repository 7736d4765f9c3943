//! Plain HTTP requests to a port on loopback. Each returns the status code and the body.

use std::{
    io::{ErrorKind, Read, Result, Write},
    net::TcpStream,
};

pub fn http_get(port: u16, path: &str) -> Result<(u16, String)> {
    request(port, "GET", path, "")
}

pub(crate) fn http_post(port: u16, path: &str, body: &str) -> Result<(u16, String)> {
    request(port, "POST", path, body)
}

fn request(port: u16, method: &str, path: &str, body: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let head = format!(
        "{method} {path} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all((head + body).as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply
        .split_once("\r\n\r\n")
        .ok_or(ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}
