//! Where an HTTP/1.1 body ends, and which of its bytes are payload.

use std::io::{Error, ErrorKind, Result};

use httparse::Status;

const MAX_LINE_BYTES: usize = 1 << 16;

/// A reply's status line and headers.
pub struct Head {
    pub status: u16,
    pub keeps_alive: bool,
    pub headers: Vec<(String, String)>,
}

impl Head {
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self
            .headers
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))?;
        Some(value.trim())
    }
}

/// The part of the body that comes next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    Bytes { left: u64, chunked: bool },
    ChunkSize,
    ChunkEnd,
    Trailer,
    UntilClose,
    Ended,
}

impl Body {
    pub fn of(head: &Head) -> Body {
        let length = head
            .header("content-length")
            .and_then(|length| length.parse().ok());
        match head.header("transfer-encoding") {
            _ if matches!(head.status, 204 | 304) => Body::Ended,
            Some(codings) if codings.to_ascii_lowercase().ends_with("chunked") => Body::ChunkSize,
            _ => length.map_or(Body::UntilClose, |left| Body::Bytes {
                left,
                chunked: false,
            }),
        }
    }

    /// Hands all the payload that is in `input` to `take`, and returns how many bytes that used up.
    pub fn decode(&mut self, input: &[u8], take: &mut impl FnMut(&[u8])) -> Result<usize> {
        let mut rest = input;
        while let Some((used, next)) = self.step(rest, take)? {
            (rest, *self) = (&rest[used..], next);
        }
        if rest.len() > MAX_LINE_BYTES && *self != Body::Ended {
            Err(broken())
        } else {
            Ok(input.len() - rest.len())
        }
    }

    /// The bytes used and what follows them; `None` when there is nothing to do with `input` as it
    /// is.
    fn step(self, input: &[u8], take: &mut impl FnMut(&[u8])) -> Result<Option<(usize, Body)>> {
        let mut take = |most: u64| {
            let taken = &input[..most.min(input.len() as u64) as usize];
            take(taken);
            taken.len()
        };
        Ok(match self {
            Body::Bytes { left: 0, chunked } => {
                Some((0, if chunked { Body::ChunkEnd } else { Body::Ended }))
            }
            Body::Ended => None,
            _ if input.is_empty() => None,
            Body::Bytes { left, chunked } => Some(take(left)).map(|used| {
                (
                    used,
                    Body::Bytes {
                        left: left - used as u64,
                        chunked,
                    },
                )
            }),
            Body::UntilClose => Some((take(u64::MAX), self)),
            Body::ChunkSize => match httparse::parse_chunk_size(input).map_err(|_| broken())? {
                Status::Complete((used, 0)) => Some((used, Body::Trailer)),
                Status::Complete((used, left)) => Some((
                    used,
                    Body::Bytes {
                        left,
                        chunked: true,
                    },
                )),
                Status::Partial => None,
            },
            Body::ChunkEnd => match input {
                [b'\r', b'\n', ..] => Some((2, Body::ChunkSize)),
                [b'\r'] => None,
                _ => return Err(broken()),
            },
            Body::Trailer => memchr::memchr(b'\n', input)
                .map(|end| (end + 1, if end <= 1 { Body::Ended } else { Body::Trailer })),
        })
    }
}

fn broken() -> Error {
    Error::new(
        ErrorKind::InvalidData,
        "the reply's chunked encoding is broken",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(mut body: Body, bytes: &[u8], size: usize) -> Result<(String, Body)> {
        let (mut input, mut payload) = (Vec::new(), Vec::new());
        for read in bytes.chunks(size) {
            input.extend_from_slice(read);
            let used = body.decode(&input, &mut |part| payload.extend_from_slice(part))?;
            input.drain(..used);
        }
        Ok((String::from_utf8(payload).unwrap(), body))
    }

    #[test]
    fn each_framing_gives_its_payload_however_the_reads_fall() {
        let chunked = b"3\r\nabc\r\nA;note=1\r\n0\r\n\r\n56789\r\n0\r\nsum: 1\r\n\r\n";
        for size in 1..=chunked.len() {
            assert_eq!(
                decoded(Body::ChunkSize, chunked, size).unwrap(),
                ("abc0\r\n\r\n56789".into(), Body::Ended)
            );
            assert_eq!(
                decoded(
                    Body::Bytes {
                        left: 3,
                        chunked: false
                    },
                    b"abcd",
                    size
                )
                .unwrap(),
                ("abc".into(), Body::Ended)
            );
            assert_eq!(
                decoded(Body::UntilClose, b"abcd", size).unwrap(),
                ("abcd".into(), Body::UntilClose)
            );
        }
        assert!(
            (0..chunked.len())
                .all(|cut| decoded(Body::ChunkSize, &chunked[..cut], 4).unwrap().1 != Body::Ended)
        );
    }

    #[test]
    fn broken_or_endless_chunk_lines_are_refused() {
        for bytes in [
            "x\r\n".into(),
            "2\r\nabc\r\n".into(),
            "fffffffffffffffff\r\n".into(),
            format!("1;{}", "x".repeat(1 << 17)),
        ] {
            assert!(
                decoded(Body::ChunkSize, bytes.as_bytes(), 1000).is_err(),
                "{bytes:.20}"
            );
        }
    }
}
