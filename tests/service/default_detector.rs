//! What `multilingual-chat` flags, and what remains of the default before it.

use spanwatch::proto::{SpanKind, Start};

use crate::support::{BASE, Server, flagged};

const BASE_DIGEST: &str = "sha256:57d78bfa1f29166e2016d108187dad899c610134b7c0f89c3a0281af1712331a";

fn about(context: &[&str], question: &str) -> Start {
    let mut start = Start::new(question);
    (start.context, start.evidence) = (context.iter().map(|&it| it.into()).collect(), true);
    start
}

#[tokio::test]
async fn it_explains_its_flags_and_passes_what_is_only_reworded() {
    let server = Server::full_size(&[]).await;
    let passages = [
        "Tickets cost 12 euros.",
        "The museum is in Rotterdam. It opened in 1889. It has 40 rooms.",
    ];
    let answer = "The museum opened in 1950. It also houses a famous collection of meteorites.";
    let report =
        server.check(&about(&passages, "Tell me about the museum."), answer).await.unwrap();
    let (year, addition) = (&report.spans[0], report.spans.last().unwrap());
    let evidence = year.evidence.as_ref().unwrap();
    assert_eq!(
        (&*report.model, &*year.text, year.kind()),
        ("multilingual-chat", "1950", SpanKind::Contradicted)
    );
    assert_eq!((evidence.context, &*evidence.text), (Some(1), "It opened in 1889."));
    assert!(year.score > report.block_threshold, "{report:?}");
    assert_eq!(addition.kind(), SpanKind::Unsupported, "{report:?}");

    let order = about(
        &[r#"{"status": "in_transit", "eta": "2025-03-14", "signature": false}"#],
        "where is it?",
    );
    let answer = "Good news! Your parcel is on its way and should arrive on March 14. \
                  I could not find the carrier's name. Is there anything else I can help with?";
    assert_eq!(flagged(&server.check(&order, answer).await.unwrap()), [""; 0]);
}

#[tokio::test]
async fn a_call_that_names_the_earlier_default_still_gets_it() {
    let (server, mut start) = (Server::full_size(&[]).await, Start::new("It opened in 1889."));
    assert_eq!(server.models().await.len(), 1);
    start.model = BASE.into();
    let check = || server.check(&start, "It opened in 1950.");
    let (first, second) = tokio::join!(check(), check());
    assert_eq!([first, second].map(|report| report.unwrap().model_digest), [BASE_DIGEST; 2]);
    assert_eq!(server.metric("model_loads_total").await, 2.0);
}
