//! TLS, client certificates, tokens and Unix sockets on the data listeners.

use std::fs;
use std::path::Path;
use std::process::Command;

use reqwest::Certificate;
use tempfile::TempDir;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::support::{
    Secrets, Server, TOKEN, assert_fails, assert_status, scoring, spanwatch, stdout,
};

/// `spanwatch check`, with a file for each flag.
fn check(server: &Server, secrets: &Secrets, flags: &[(&str, &str)]) -> Command {
    let mut command = spanwatch();
    command.args(["check", "--prompt", "a", "--answer", "Fine.", "--server", &server.grpc]);
    command.args(secrets.flags(flags));
    command
}

#[track_caller]
fn assert_served(mut command: Command) {
    assert!(stdout(command.output().unwrap()).contains(r#""done":true"#));
}

/// A server with a file for each setting.
async fn serve(secrets: &Secrets, files: &[(&str, &str)]) -> Server {
    let paths: Vec<_> = files.iter().map(|(key, name)| (*key, secrets.path(name))).collect();
    Server::tiny(&Vec::from_iter(paths.iter().map(|(key, path)| (*key, &path[..])))).await
}

#[tokio::test]
async fn a_token_guards_calls_but_not_probes_or_metrics() {
    let secrets = Secrets::new();
    let server = serve(&secrets, &[("token_file", "token")]).await;
    assert_status(server.check(&scoring(""), "").await, Code::Unauthenticated, "bearer token");
    assert_fails(&mut check(&server, &secrets, &[("--token-file", "wrong-token")]), &["token"]);
    assert_served(check(&server, &secrets, &[("--token-file", "token")]));

    let mut health = HealthClient::new(server.channel().await);
    health.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(server.get("/readyz").await.0, 200);
    assert_eq!(server.metric(r#"auth_failures_total{listener="data"}"#).await, 2.0);
    assert!(!server.log().contains(TOKEN));
}

#[tokio::test]
async fn calls_need_a_certificate_from_the_named_authority_and_probes_need_none() {
    let secrets = Secrets::new();
    let files = [("tls_cert", "our-cert"), ("tls_key", "our-key"), ("client_ca", "our-ca")];
    let server = serve(&secrets, &files).await;
    let ours = [("--ca", "our-ca"), ("--cert", "our-cert"), ("--key", "our-key")];
    let theirs = [("--ca", "our-ca"), ("--cert", "their-cert"), ("--key", "their-key")];
    assert_served(check(&server, &secrets, &ours));
    assert_fails(&mut check(&server, &secrets, &ours[..1]), &["a client certificate is required"]);
    for flags in [&[][..], &theirs] {
        assert_fails(&mut check(&server, &secrets, flags), &["TLS"]);
    }

    let authority = Certificate::from_pem(&fs::read(secrets.path("our-ca")).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let get = async |scheme| client.get(format!("{scheme}://{}/readyz", server.http)).send().await;
    assert_eq!(get("https").await.unwrap().status(), 200);
    assert!(get("http").await.is_err());
}

#[tokio::test]
async fn new_credentials_need_no_restart_and_broken_ones_change_nothing() {
    let secrets = Secrets::new();
    let files = [("tls_cert", "our-cert"), ("tls_key", "our-key"), ("token_file", "token")];
    let server = serve(&secrets, &files).await;
    fs::write(secrets.path("old-token"), TOKEN).unwrap();
    let old = [("--ca", "our-ca"), ("--token-file", "old-token")];

    secrets.replace("our-cert", "their-cert");
    server.until(async || server.log().contains("the old credentials stay in use")).await;
    assert_served(check(&server, &secrets, &old));

    secrets.replace("token", "wrong-token");
    secrets.replace("our-key", "their-key");
    server.until(async || server.log().contains("new credentials are in use")).await;
    assert_served(check(&server, &secrets, &[("--ca", "their-ca"), ("--token-file", "token")]));
    assert_fails(&mut check(&server, &secrets, &old), &["certificate"]);
    assert_fails(&mut check(&server, &secrets, &[("--ca", "their-ca"), old[1]]), &["token"]);
}

#[tokio::test]
async fn a_unix_socket_replaces_only_that_of_a_dead_server() {
    let (folder, secrets) = (TempDir::new().unwrap(), Secrets::new());
    let path = folder.path().join("grpc.sock");
    let address = |path: &Path| format!("unix:{}", path.display());
    let settings = [("listen", &address(&path)[..])];

    let killed = Server::tiny(&settings).await;
    for taken in [&path, Path::new(&secrets.path("token"))] {
        assert_fails(spanwatch().args(["serve", "--listen", &address(taken)]), &["in use"]);
    }
    assert_served(check(&killed, &secrets, &[]));
    drop(killed);

    let mut next = Server::tiny(&settings).await;
    assert_served(check(&next, &secrets, &[]));
    next.signal("TERM");
    assert_eq!((next.exit_code().await, path.exists()), (Some(0), false));
}
