//! Models from the Hub.

use spanwatch::proto::{LoadModelRequest, RollbackModelRequest};

use crate::support::{Hub, Server, Tiny, fixture};

#[tokio::test]
async fn a_load_follows_a_branch_and_a_rollback_returns_to_the_commit_before() {
    let hub = Hub::start().await;
    let first = hub.push(&fixture("eurobert"));
    let mut command = hub.spanwatch();
    command.env("SPANWATCH_MODEL", "acme/judge").env("SPANWATCH_ALLOWED_SOURCES", "ACME/*");
    let server = Server::start(command, "ready").await;
    let old = server.models().await.remove(0);
    assert_eq!(old.source, format!("acme/judge@{first}"));

    // Training again changes the weights, and no other file.
    let retrained = Tiny::copy_of(&fixture("eurobert"));
    retrained.edit_bytes("model-00002-of-00002.safetensors", |bytes| {
        bytes.last_chunk_mut::<2>().unwrap().fill(0);
    });
    let second = hub.push(&retrained.source());
    let new = server.load(LoadModelRequest::new("judge", "acme/judge")).await.unwrap();
    assert!(new.source.ends_with(&second) && new.digest != old.digest, "{new:?}");

    let rolled_back = server.admin().await.rollback_model(RollbackModelRequest::new("")).await;
    assert_eq!(rolled_back.unwrap().into_inner().model.unwrap().digest, old.digest);

    let mut offline = hub.spanwatch();
    offline.env("SPANWATCH_MODEL", "acme/judge").env("HF_HUB_OFFLINE", "1");
    hub.push(&fixture("modernbert"));
    assert_eq!(Server::start(offline, "ready").await.models().await[0].digest, new.digest);
}

#[tokio::test]
async fn an_adapter_on_the_hub_cannot_name_a_base_outside_allowed_sources() {
    let (hub, model) = (Hub::start().await, Tiny::new());
    hub.push(&fixture("modernbert-lora"));
    let mut command = hub.spanwatch();
    command.env("SPANWATCH_ALLOWED_SOURCES", format!("acme/*,{}", model.source()));
    command.env("SPANWATCH_MODEL", model.source());
    let server = Server::start(command, "ready").await;
    let refusal = server.load(LoadModelRequest::new("", "acme/adapter")).await.unwrap_err();
    assert!(refusal.message().contains("its base model: tests/fixtures"), "{refusal}");
}
