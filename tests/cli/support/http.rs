//! Just enough HTTP for loopback: one exchange per connection, never chunked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::PATIENCE;

/// A request or a response.
pub struct Message {
    first_line: String,
    headers: Vec<(String, String)>,
    pub body: String,
}

impl Message {
    pub fn receive(stream: &TcpStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines();
        let first_line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut message = Self { first_line, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??.split_once(':') {
            message.headers.push((name.to_lowercase(), value.trim().to_owned()));
        }
        let length = message.header("content-length").map_or(0, |length| length.parse().unwrap());
        // Exactly, so that a client killed in mid-write stores nothing.
        let mut body = vec![0; length];
        reader.read_exact(&mut body)?;
        message.body = String::from_utf8_lossy(&body).into_owned();
        Ok(message)
    }

    /// A word of the first line: method and target, or protocol and status.
    pub fn word(&self, index: usize) -> &str {
        self.first_line.split(' ').nth(index).unwrap_or("")
    }

    pub fn header(&self, lowercase_name: &str) -> Option<&str> {
        let header = self.headers.iter().find(|(name, _)| name == lowercase_name);
        header.map(|(_, value)| value.as_str())
    }
}

/// `head` is the first line and any headers.
pub fn send(mut stream: &TcpStream, head: &[&str], body: &str) -> io::Result<()> {
    let (head, length) = (head.join("\r\n"), body.len());
    let message = format!("{head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
    stream.write_all(message.as_bytes())
}
