//! Which headers pass through the proxy.

use axum::http::header::{ACCEPT_ENCODING, CONNECTION, EXPECT, HOST};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue};

use crate::api::gateway::ROUTE_KEY;

/// They describe one connection, not the message (RFC 9110, section 7.6.1).
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A header, or one of HTTP/2's pseudo-headers. Empty if it is missing.
pub fn get<'a>(head: &'a Parts, name: &str) -> &'a str {
    match name {
        ":method" => head.method.as_str(),
        ":path" => head.uri.path_and_query().map_or("", |path| path.as_str()),
        ":authority" => head.uri.authority().map_or(text(&head.headers, "host"), |it| it.as_str()),
        _ => text(&head.headers, name),
    }
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A response that is to be read must not be compressed.
pub fn for_upstream(headers: HeaderMap, is_read: bool) -> HeaderMap {
    let mut headers = end_to_end(headers);
    for name in [HOST.as_str(), EXPECT.as_str(), ROUTE_KEY] {
        headers.remove(name);
    }
    if is_read {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    headers
}

pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let named = text(&headers, CONNECTION.as_str()).to_owned();
    for name in named.split(',').map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    headers
}
