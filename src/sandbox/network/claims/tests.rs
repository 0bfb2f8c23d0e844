use std::io::BufReader;

use super::*;

/// What passes when the bytes come `step` at a time, and why the rest does not.
fn pass(bytes: &[u8], step: usize, proxy_headers: Option<&str>) -> (Vec<u8>, Option<Denial>) {
    let dialled = &Endpoint::new("good.test", 80);
    let claims = Claims { dialled, proxy_headers: proxy_headers.map(String::from) };
    let mut passed = Vec::new();
    match claims.forward(&mut BufReader::with_capacity(step, bytes), &mut passed) {
        Ok(()) => (passed, None),
        Err(Stop::Refused(denial)) => (passed, Some(denial)),
        Err(stop) => panic!("{stop:?}"),
    }
}

/// A TLS 1.2 hello for `name`, cut into records of `record` bytes.
fn hello(name: &str, record: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let names = sized(&[&[0][..], &sized(name.as_bytes())].concat());
    let extensions = [&[0, 0][..], &sized(&names), &[0, 13], &sized(&sized(&[4, 3]))].concat();
    let body = [&[3, 3][..], &[7; 32], &[0], &sized(&[0xc0, 0x2b]), &[1, 0], &sized(&extensions)];
    let message = [&[1, 0][..], &sized(&body.concat())].concat();
    message.chunks(record).flat_map(|part| [&[0x16, 3, 1][..], &sized(part)].concat()).collect()
}

const FALSE: &str = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n";

#[test]
fn true_claims_and_other_protocols_pass_unchanged() {
    let post = "POST / HTTP/1.1\r\nhost: GOOD.test.:80\r\n";
    let size = FALSE.len();
    for bytes in [
        format!("{post}Content-Length: {size}\r\n\r\n{FALSE}{post}\r\n").into_bytes(),
        format!("{post}Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{FALSE}\r\n0\r\nA: b\r\n\r\n")
            .into_bytes(),
        [format!("{post}Upgrade: websocket\r\n\r\n").as_bytes(), b"\x81\x02hi"].concat(),
        b"GET /?to=http://evil.test/ HTTP/1.0\r\n\r\n".to_vec(),
        [hello("good.test", 20), b"\x17\x03\x03".to_vec()].concat(),
        b"PING".to_vec(),
        b"GET key\r\n".to_vec(),
        b"\x16\x03".to_vec(),
    ] {
        for step in [1, 7, 4096] {
            assert_eq!(pass(&bytes, step, None), (bytes.clone(), None));
        }
    }
    let long = vec![b'a'; MAX_HEAD_BYTES * 3];
    assert!(pass(&long, 4096, None) == (long, None));
}

#[test]
fn a_false_claim_is_never_completed() {
    let first = "POST / HTTP/1.1\r\nHost: good.test\r\n";
    for bytes in [
        FALSE.as_bytes().to_vec(),
        format!("{first}Host: evil.test\r\n\r\n").into_bytes(),
        format!("{first}Content-Length: 1\r\n\r\nx{FALSE}").into_bytes(),
        format!("{first}Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n{FALSE}").into_bytes(),
        format!("{first}Upgrade: websocket\r\n\r\n{FALSE}").into_bytes(),
        b"GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n".to_vec(),
        b"CONNECT evil.test:443 HTTP/1.1\r\n\r\n".to_vec(),
        hello("evil.test", 1000),
        hello("evil.test", 9),
    ] {
        for step in [1, 7, 4096] {
            let (passed, denial) = pass(&bytes, step, None);
            assert_eq!(denial, Some(Denial::OtherName("evil.test".into())));
            assert!(passed.len() < bytes.len());
        }
    }
}

#[test]
fn a_claim_that_is_in_doubt_is_refused() {
    for bytes in [
        "GET / HTTP/1.1\r\nHost : evil.test\r\n\r\n".into(),
        "GET  / HTTP/1.1\r\nHost: evil.test\r\n\r\n".into(),
        "POST / HTTP/1.1\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n".into(),
        format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(MAX_HEAD_BYTES * 2)),
        "\x16\x03\x01\x00\x05\x01\x00\x00\x01x".into(),
    ] {
        assert_eq!(pass(bytes.as_bytes(), 4096, None).1, Some(Denial::Unreadable));
    }
}

#[test]
fn a_proxy_gets_whole_urls_of_the_dialled_host_and_nothing_else() {
    let request =
        b"GET http://good.test:22/a HTTP/1.1\r\nHost: good.test\r\n\r\nGET /b HTTP/1.1\r\n\r\n\0";
    let (passed, denial) = pass(request, 5, Some("A: b\r\n"));
    let expected = "GET http://good.test/a HTTP/1.1\r\nA: b\r\nHost: good.test\r\n\r\n\
                    GET http://good.test/b HTTP/1.1\r\nA: b\r\n\r\n";
    assert_eq!((passed, denial), (expected.into(), Some(Denial::Unreadable)));
}
