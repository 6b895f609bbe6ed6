//! Who may change the models, and where models may come from.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;
use spanwatch::proto::{ListModelsRequest, LoadModelRequest};
use tonic::Code;

use crate::support::{
    Secrets, Server, TOKEN, Tiny, assert_fails, fixture, scoring, spanwatch, stdout,
};

/// `spanwatch admin list`, with a file for each flag.
fn list(server: &Server, secrets: &Secrets, flags: &[(&str, &str)]) -> Command {
    let mut command = spanwatch();
    command.args(["admin", "list", "--server", &server.admin.replace("0.0.0.0", "127.0.0.1")]);
    command.args(secrets.flags(flags));
    command
}

#[test]
fn an_unsafe_or_broken_listener_stops_the_start() {
    let secrets = Secrets::new();
    for (settings, cause) in [
        (&[][..], "needs admin_token_file or admin_client_ca"),
        (&[("TLS_CERT", "our-cert"), ("TLS_KEY", "our-key")], "not loopback"),
        (&[("TOKEN_FILE", "blank")], "must hold one token"),
        (&[("TOKEN_FILE", "missing")], "bad admin_token_file"),
        (&[("CLIENT_CA", "our-ca")], "needs both admin_tls_cert and admin_tls_key"),
        (&[("TLS_CERT", "our-cert"), ("TLS_KEY", "their-key")], "admin_tls_key"),
        (&[("TLS_CERT", "our-cert"), ("TLS_KEY", "our-key"), ("CLIENT_CA", "blank")], "client_ca"),
    ] {
        let mut command = spanwatch();
        command.arg("serve");
        command.args(["--admin-listen", "0.0.0.0:0", "--model", "./missing"]);
        for (key, name) in settings {
            command.env(format!("SPANWATCH_ADMIN_{key}"), secrets.path(name));
        }
        assert_fails(&mut command, &[cause]);
    }
}

#[tokio::test]
async fn a_token_guards_the_admin_listener_alone() {
    let secrets = Secrets::new();
    let token = secrets.path("token");
    let settings =
        [("admin_listen", "0.0.0.0:0"), ("admin_token_file", &token), ("log_level", "trace")];
    let mut server = Server::tiny(&settings).await;
    server.admin = server.admin.replace("0.0.0.0", "127.0.0.1");
    let refusal = server.admin().await.list_models(ListModelsRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
    assert_fails(
        &mut list(&server, &secrets, &[("--token-file", "wrong-token")]),
        &["bearer token"],
    );
    let table = stdout(list(&server, &secrets, &[("--token-file", "token")]).output().unwrap());
    assert!(table.contains("tiny") && !server.log().contains(TOKEN));
    assert!(server.check(&scoring(""), "Fine.").await.unwrap().done);
}

#[tokio::test]
async fn a_client_certificate_must_come_from_the_named_authority() {
    let secrets = Secrets::new();
    let [cert, key, ca] = ["our-cert", "our-key", "our-ca"].map(|name| secrets.path(name));
    let server = Server::tiny(&[
        ("admin_listen", "0.0.0.0:0"),
        ("admin_tls_cert", &cert),
        ("admin_tls_key", &key),
        ("admin_client_ca", &ca),
    ])
    .await;
    let ours = [("--ca", "our-ca"), ("--cert", "our-cert"), ("--key", "our-key")];
    assert!(stdout(list(&server, &secrets, &ours).output().unwrap()).contains("tiny"));
    let theirs = [("--ca", "our-ca"), ("--cert", "their-cert"), ("--key", "their-key")];
    for flags in [&[][..], &ours[..1], &theirs] {
        assert_fails(&mut list(&server, &secrets, flags), &["127.0.0.1"]);
    }
}

#[tokio::test]
async fn a_server_does_without_the_default_admin_port_but_not_without_a_chosen_one() {
    // If this fails, the port is taken already.
    let _taken = TcpListener::bind("127.0.0.1:50052");
    let server = Server::tiny(&[("admin_listen", "")]).await;
    assert!(server.admin.is_empty() && server.log().contains("no admin listener"));
    assert!(Server::tiny(&[("admin_listen", "off")]).await.admin.is_empty());

    let mut command = spanwatch();
    command.arg("serve");
    assert_fails(command.args(["--admin-listen", &server.grpc]), &["admin_listen", "in use"]);
}

#[tokio::test]
async fn allowed_sources_covers_links_bases_and_templates() {
    let (inside, outside) = (Tiny::copy_of(&fixture("modernbert")), Tiny::new());
    let root = inside.source();
    symlink(outside.path(), inside.path().join("link")).unwrap();
    fs::create_dir(format!("{root}-other")).unwrap();
    let adapter = Tiny::copy_of(&fixture("modernbert-lora"));
    let mut command = spanwatch();
    command.env("SPANWATCH_ALLOWED_SOURCES", format!("{root}, {},acme/*", adapter.source()));
    command.env("SPANWATCH_MODEL", &root).env("HF_HUB_OFFLINE", "1");
    let server = Server::start(command, "ready").await;

    let from = |source: &str| LoadModelRequest::new("", source);
    let mut with_templates = from(&root);
    with_templates.templates = outside.source();
    let mut with_base = from("multilingual-base");
    with_base.base_model = outside.source();
    for request in [
        from(&outside.source()),
        from(&format!("{root}/link")),
        from(&format!("{root}/..")),
        from(&format!("{root}-other")),
        from("acme-other/judge"),
        from(&adapter.source()),
        with_templates,
        with_base,
    ] {
        let refusal = server.load(request.clone()).await.unwrap_err();
        assert_eq!(refusal.code(), Code::PermissionDenied, "{request:?}: {refusal}");
    }
    let allowed = server.load(from("Acme/judge")).await.unwrap_err();
    assert!(allowed.message().contains("HF_HUB_OFFLINE"), "{allowed}");

    adapter.edit_json("adapter_config.json", |config| {
        config["base_model_name_or_path"] = json!("acme/base");
        config["revision"] = json!("../../../other/base/resolve/main");
    });
    let refusal = server.load(from(&adapter.source())).await.unwrap_err();
    assert!(refusal.message().contains("is not a revision"), "{refusal}");
    let mut with_allowed_base = from(&adapter.source());
    with_allowed_base.base_model = root;
    server.load(with_allowed_base).await.unwrap();
}
