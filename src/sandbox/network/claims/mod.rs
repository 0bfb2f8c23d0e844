//! Checks the host that a TLS hello or an HTTP request claims against the one that was dialled.
//!
//! One address often serves many sites, and the claim picks among them. Bytes pass as they come, so
//! that no other protocol is held up. Only those that complete a claim wait for its check.

use std::io::{self, BufRead, Read, Write};

use httparse::{EMPTY_HEADER, Request, Status};
use rustls::server::Acceptor;

use super::gate::Denial;
use super::resolver::is_localhost;
use crate::types::reach::Endpoint;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
const MAX_LINE_BYTES: u64 = 8 << 10;

/// Why one direction of a connection ended early.
#[derive(Debug)]
pub enum Stop {
    Read(io::Error),
    Write(io::Error),
    Refused(Denial),
}

/// What the bytes at the start of a message are.
enum Opening {
    /// Too few to tell.
    Partial,
    /// A TLS hello that passes, or another protocol: nothing further can be read.
    Opaque,
    Request(Head),
}

struct Head {
    length: usize,
    body: Body,
    /// The head as a proxy wants it, if it goes to one.
    for_proxy: Option<Vec<u8>>,
}

enum Body {
    Length(u64),
    Chunks,
}

pub struct Claims<'a> {
    pub dialled: &'a Endpoint,
    /// If the requests go to an HTTP proxy, the header lines to add for it.
    pub proxy_headers: Option<String>,
}

impl Claims<'_> {
    /// Copies all that a program sends, until it ends or makes a false claim.
    pub fn forward(&self, from: &mut impl BufRead, to: &mut impl Write) -> Result<(), Stop> {
        while let Some(body) = self.forward_head(from, to)? {
            match body {
                Body::Length(length) => copy(&mut from.take(length), to)?,
                Body::Chunks => copy_chunks(from, to)?,
            }
        }
        copy(from, to)
    }

    /// Copies the head of one request. Returns `None` if what comes is no request.
    fn forward_head(
        &self,
        from: &mut impl BufRead,
        to: &mut impl Write,
    ) -> Result<Option<Body>, Stop> {
        let mut seen = Vec::new();
        let mut sent = 0;
        loop {
            let consumed = seen.len();
            seen.extend_from_slice(fill(from)?);
            let unsent = |end| seen.get(sent..end).unwrap_or_default();
            let opening =
                if seen.len() > consumed { self.read(&seen) } else { Ok(Opening::Opaque) };
            match opening.map_err(Stop::Refused)? {
                Opening::Partial => {
                    from.consume(seen.len() - consumed);
                    if self.proxy_headers.is_none() {
                        to.write_all(unsent(seen.len())).map_err(Stop::Write)?;
                        sent = seen.len();
                    }
                }
                // A proxy would go wherever the bytes told it to.
                Opening::Opaque if self.proxy_headers.is_some() && !seen.is_empty() => {
                    return Err(Stop::Refused(Denial::Unreadable));
                }
                Opening::Opaque => return Ok(None),
                Opening::Request(head) => {
                    from.consume(head.length.saturating_sub(consumed));
                    let bytes = head.for_proxy.as_deref().unwrap_or(unsent(head.length));
                    to.write_all(bytes).map_err(Stop::Write)?;
                    return Ok(Some(head.body));
                }
            }
        }
    }

    fn read(&self, bytes: &[u8]) -> Result<Opening, Denial> {
        match bytes {
            // A handshake record, whose first message is a client's hello.
            [0x16, 3, _, _, _, 1, ..] => self.read_hello(bytes),
            [0x16] | [0x16, 3, ..] if bytes.len() < 6 => Ok(Opening::Partial),
            _ => self.read_request(bytes),
        }
    }

    fn read_hello(&self, bytes: &[u8]) -> Result<Opening, Denial> {
        let mut acceptor = Acceptor::default();
        let mut rest = bytes;
        while !rest.is_empty() {
            acceptor.read_tls(&mut rest).map_err(|_| Denial::Unreadable)?;
            if let Some(hello) = acceptor.accept().map_err(|_| Denial::Unreadable)? {
                hello.client_hello().server_name().map_or(Ok(()), |name| self.check(name))?;
                return Ok(Opening::Opaque);
            }
        }
        if bytes.len() > MAX_HEAD_BYTES { Err(Denial::Unreadable) } else { Ok(Opening::Partial) }
    }

    fn read_request(&self, bytes: &[u8]) -> Result<Opening, Denial> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut request = Request::new(&mut headers);
        let length = match request.parse(bytes) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if bytes.len() <= MAX_HEAD_BYTES => return Ok(Opening::Partial),
            // A server may be more forgiving than the parser.
            _ if looks_like_http(bytes) => return Err(Denial::Unreadable),
            _ => return Ok(Opening::Opaque),
        };
        for claimed in values(&request, "host") {
            self.check(split_authority(&claimed).0)?;
        }
        if let Some(claimed) = request_authority(&request) {
            self.check(split_authority(claimed).0)?;
        }
        let for_proxy = self.proxy_headers.as_ref().map(|more| self.for_proxy(&request, more));
        Ok(Opening::Request(Head { length, body: body_of(&request)?, for_proxy }))
    }

    fn check(&self, claimed: &str) -> Result<(), Denial> {
        let claimed = Endpoint::new(claimed, self.dialled.port);
        let are_local = is_localhost(claimed.name()) && is_localhost(self.dialled.name());
        if claimed == *self.dialled || are_local {
            return Ok(());
        }
        Err(Denial::OtherName(claimed.name().chars().take(253).collect()))
    }

    /// Writes a request's head with the whole URL in its first line.
    fn for_proxy(&self, request: &Request, more: &str) -> Vec<u8> {
        let target = request.path.unwrap_or_default();
        let path = match target.strip_prefix("http://") {
            Some(rest) => rest.find('/').and_then(|at| rest.get(at..)),
            None => target.starts_with('/').then_some(target),
        };
        let mut head = format!(
            "{} http://{}{} HTTP/1.{}\r\n{more}",
            request.method.unwrap_or_default(),
            authority(self.dialled).trim_end_matches(":80"),
            path.unwrap_or("/"),
            request.version.unwrap_or_default(),
        )
        .into_bytes();
        for header in request.headers.iter() {
            if more.is_empty() || !header.name.eq_ignore_ascii_case("proxy-authorization") {
                head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        head.extend(b"\r\n");
        head
    }
}

/// Whether the first line has HTTP/1's mark in it.
pub fn looks_like_http(bytes: &[u8]) -> bool {
    let line = bytes.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
    line.first().is_some_and(u8::is_ascii_alphabetic)
        && memchr::memmem::find(line, b"HTTP/1").is_some()
}

/// The host that a request's first line names, as it does for a proxy.
pub fn request_authority<'a>(request: &Request<'_, 'a>) -> Option<&'a str> {
    let target = request.path.filter(|target| !target.starts_with(['/', '*']))?;
    target.split_once("://").map_or(target, |(_, rest)| rest).split(['/', '?', '#']).next()
}

/// Splits `name:port`, in which the port may be missing.
pub fn split_authority(text: &str) -> (&str, Option<u16>) {
    let split = text.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((text, None), |(name, port)| (name, Some(port)))
}

/// Writes `name:port`.
pub fn authority(host: &Endpoint) -> String {
    match host.name() {
        name if name.contains(':') => format!("[{name}]:{}", host.port),
        name => format!("{name}:{}", host.port),
    }
}

fn values(request: &Request, name: &str) -> Vec<String> {
    let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| String::from_utf8_lossy(header.value).to_ascii_lowercase()).collect()
}

/// How a request's body ends. If that is in doubt, a second request could hide in it.
fn body_of(request: &Request) -> Result<Body, Denial> {
    match (&*values(request, "transfer-encoding"), &*values(request, "content-length")) {
        ([], []) => Ok(Body::Length(0)),
        ([], [length, others @ ..]) if others.iter().all(|other| other == length) => {
            length.parse().map(Body::Length).map_err(|_| Denial::Unreadable)
        }
        ([.., last], []) if last.ends_with("chunked") => Ok(Body::Chunks),
        _ => Err(Denial::Unreadable),
    }
}

fn copy_chunks(from: &mut impl BufRead, to: &mut impl Write) -> Result<(), Stop> {
    loop {
        let line = copy_line(from, to)?;
        match httparse::parse_chunk_size(&line) {
            _ if line.is_empty() => return Ok(()),
            Ok(Status::Complete((_, 0))) => break,
            Ok(Status::Complete((_, size))) => copy(&mut from.take(size.saturating_add(2)), to)?,
            _ => return Err(Stop::Refused(Denial::Unreadable)),
        }
    }
    // The trailers end with an empty line.
    while !copy_line(from, to)?.trim_ascii().is_empty() {}
    Ok(())
}

fn copy_line(from: &mut impl BufRead, to: &mut impl Write) -> Result<Vec<u8>, Stop> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(Stop::Read)?;
    to.write_all(&line).map_err(Stop::Write)?;
    Ok(line)
}

/// Copies to the end. Unlike `io::copy`, it says which side failed.
pub fn copy(from: &mut impl BufRead, to: &mut impl Write) -> Result<(), Stop> {
    loop {
        let bytes = fill(from)?;
        let length = bytes.len();
        if length == 0 {
            return Ok(());
        }
        to.write_all(bytes).map_err(Stop::Write)?;
        from.consume(length);
    }
}

fn fill(from: &mut impl BufRead) -> Result<&[u8], Stop> {
    from.fill_buf().map_err(Stop::Read)
}

#[cfg(test)]
mod tests;
