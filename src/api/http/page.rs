//! Serves a web page's files from the binary.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";

/// Its path, its media type and its text.
pub type File = (&'static str, &'static str, &'static str);

pub fn routes(files: &[File]) -> Router {
    files.iter().fold(Router::new(), |routes, &(path, media_type, text)| {
        let headers = [
            (CONTENT_TYPE, format!("{media_type}; charset=utf-8")),
            (CONTENT_SECURITY_POLICY, POLICY.into()),
            (CACHE_CONTROL, "no-cache".into()),
        ];
        routes.route(path, get((headers, text)))
    })
}
