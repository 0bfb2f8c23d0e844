//! The checks that every request passes, and the headers that every answer has.

use jiff::Timestamp;
use maud::{Markup, html};
use tiny_http::{Header, Method, Request, Response};

use super::access::Socket;
use super::query::Query;
use super::{Dashboard, actions, pages, parts};
use crate::types::{Error, Result};

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// The static files, by address. They are the same in every workspace, so they need no token.
const ASSETS: [(&str, &str, &str); 4] = [
    ("/", HTML, include_str!("assets/index.html")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("assets/app.js")),
    ("/app.css", "text/css; charset=utf-8", include_str!("assets/app.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

const HEADERS: [(&str, &str); 6] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; worker-src 'none'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'",
    ),
    ("Cache-Control", "no-store"),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
];

/// A response's status, content type and body.
struct Answer(u16, &'static str, String);

impl Answer {
    fn plain(status: u16, text: &str) -> Self {
        Self(status, TEXT, text.to_owned())
    }

    fn of(rendered: Result<Markup>) -> Self {
        let status = match &rendered {
            Ok(_) => 200,
            Err(Error::Input(_)) => 400,
            Err(Error::Refused(_)) => 409,
            Err(Error::Io(_) | Error::Failed(_)) => 500,
        };
        let markup =
            rendered.unwrap_or_else(|error| html! { article { (parts::problem(&error)) } });
        Self(status, HTML, markup.into_string())
    }
}

pub fn respond(dashboard: &Dashboard, request: Request) {
    let Answer(status, kind, body) = answer(dashboard, &request);
    let mut response =
        Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
    let headers = HEADERS.into_iter().chain([("Content-Type", kind)]);
    for header in headers.filter_map(|(name, value)| Header::from_bytes(name, value).ok()) {
        response.add_header(header);
    }
    // The tab may have closed.
    if let Err(cause) = request.respond(response) {
        log::debug!("cannot send an answer: {cause}");
    }
}

fn answer(dashboard: &Dashboard, request: &Request) -> Answer {
    let header = |name| {
        let header = request.headers().iter().find(|header| header.field.equiv(name));
        header.map(|header| header.value.as_str())
    };
    let host = dashboard.host.as_str();
    let access = &dashboard.access;
    let now = Timestamp::now();
    let is_post = match request.method() {
        Method::Get => false,
        Method::Post => true,
        _ => return Answer::plain(405, "Only GET and POST are served.\n"),
    };
    // Against DNS rebinding: another name that resolves to this address would own the page.
    if header("Host") != Some(host) {
        return Answer::plain(403, &format!("The dashboard answers only as http://{host}/.\n"));
    }
    // A browser leaves the header out only where the request changes nothing.
    if header("Origin").map_or(is_post, |origin| origin.strip_prefix("http://") != Some(host)) {
        return Answer::plain(403, "The dashboard answers only its own page.\n");
    }

    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    if let Some((_, kind, body)) = ASSETS.iter().find(|(name, ..)| *name == path && !is_post) {
        return Answer(200, kind, (*body).to_owned());
    }
    // The token is never a cookie, which a browser would also send to an agent's server on another
    // port.
    let token = header("Authorization").and_then(|it| it.strip_prefix("Bearer ")).unwrap_or("");
    let unknown = || Answer::plain(401, "This needs a link from `kaizafs ui`.\n");
    let socket = || Socket::between(*request.remote_addr()?, host.parse().ok()?);
    match (is_post, path.split('/').skip(1).collect::<Vec<_>>().as_slice()) {
        (true, ["enter"]) => match access.trade(token, now, socket) {
            Ok(token) => token.map_or_else(unknown, |token| Answer::plain(200, &token)),
            Err(error) => Answer::of(Err(error.into())),
        },
        (false, ["proofs", challenge]) => Answer::plain(200, &access.proofs(challenge)),
        _ if !access.admits(token) => unknown(),
        (true, ["invite"]) => match access.invite() {
            Ok(code) => Answer::plain(200, &code),
            Err(error) => Answer::of(Err(error.into())),
        },
        (true, ["leave"]) => {
            access.leave(token, now);
            Answer::plain(200, "")
        }
        (true, ["act", action @ ..]) => Answer::of(actions::act(dashboard, action, &Query(query))),
        (false, ["nav"]) => Answer::of(pages::nav(dashboard)),
        (false, ["view", page @ ..]) => Answer::of(pages::view(dashboard, page, &Query(query))),
        _ => Answer::plain(404, "There is nothing here.\n"),
    }
}
