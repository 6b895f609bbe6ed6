//! The model list in the settings file, at the start and while the server runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use spanwatch::proto::{LoadModelRequest, UnloadModelRequest};
use tempfile::TempDir;

use crate::support::{Server, Tiny, assert_fails, fixture, scoring, spanwatch};

fn entry(name: &str, source: &str) -> String {
    format!("[[models]]\nname = '{name}'\nsource = '{source}'\n")
}

/// A folder laid out as Kubernetes mounts a ConfigMap.
struct ConfigMap {
    folder: TempDir,
    versions: usize,
}

impl ConfigMap {
    fn new(text: &str) -> Self {
        let mut map = Self { folder: TempDir::new().unwrap(), versions: 0 };
        map.update(text);
        symlink("..data/spanwatch.toml", map.file()).unwrap();
        map
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("spanwatch.toml")
    }

    fn update(&mut self, text: &str) {
        let inside = |name: &str| self.folder.path().join(name);
        let (old, new) = (format!("..{}", self.versions), format!("..{}", self.versions + 1));
        fs::create_dir(inside(&new)).unwrap();
        fs::write(inside(&new).join("spanwatch.toml"), text).unwrap();
        symlink(&new, inside("..data_tmp")).unwrap();
        fs::rename(inside("..data_tmp"), inside("..data")).unwrap();
        if self.versions > 0 {
            fs::remove_dir_all(inside(&old)).unwrap();
        }
        self.versions += 1;
    }
}

async fn serve(file: &Path) -> Server {
    Server::start_with(spanwatch(), &["--config", file.to_str().unwrap()], "ready").await
}

/// Waits for the models to be these, each as its name and its folder's.
async fn await_models(server: &Server, expected: &[&str]) {
    let models = async || -> Vec<_> {
        let serving = server.models().await.into_iter().filter(|model| !model.is_retired);
        serving.map(|m| format!("{}={}", m.name, m.source.rsplit('/').next().unwrap())).collect()
    };
    server.until(async || models().await == expected).await;
}

async fn judge(server: &Server, model: &str, language: &str) -> String {
    let mut start = scoring("");
    (start.model, start.language) = (model.into(), language.into());
    server.check(&start, "Fine.").await.unwrap().model
}

#[tokio::test]
async fn the_name_picks_a_model_then_the_language_then_the_default() {
    let models = entry("main", &fixture("xlm-roberta")) + &entry("German.v2", &fixture("eurobert"));
    let config = ConfigMap::new(&format!("{models}[languages]\nDE = 'German.v2'"));
    let server = serve(&config.file()).await;
    for (model, language, expected) in
        [("", "", "main"), ("", "fr", "main"), ("", "de-CH", "German.v2"), ("main", "de", "main")]
    {
        assert_eq!(judge(&server, model, language).await, expected);
    }
    let refusal = server.admin().await.unload_model(UnloadModelRequest::new("German.v2")).await;
    assert!(refusal.unwrap_err().message().contains("serves the language de"));
}

#[tokio::test]
async fn a_config_map_swap_changes_what_it_names_and_nothing_else() {
    let [xlm, modern, euro] = ["xlm-roberta", "modernbert", "eurobert"].map(fixture);
    let mut config = ConfigMap::new(&(entry("a", &xlm) + &entry("b", &xlm) + &entry("c", &xlm)));
    let server = serve(&config.file()).await;
    for name in ["c", "by-rpc"] {
        server.load(LoadModelRequest::new(name, &euro)).await.unwrap();
    }
    let mut call = server.call(&scoring("")).await;
    let digest = call.exchange("The bridge ").await.model_digest;

    let models = entry("b", &modern) + &entry("c", &xlm) + &entry("d", &euro);
    config.update(&format!("model = 'd'\n{models}[languages]\nde = 'b'"));
    await_models(&server, &["b=modernbert", "by-rpc=eurobert", "c=eurobert", "d=eurobert"]).await;
    assert_eq!([judge(&server, "", "").await, judge(&server, "", "de").await], ["d", "b"]);
    assert_eq!(call.finish().await.unwrap().model_digest, digest);
    assert_eq!(server.metric(r#"model_loads_total{result="loaded"}"#).await, 7.0);
    assert!(!server.log().contains("need a restart"));

    server.admin().await.unload_model(UnloadModelRequest::new("c")).await.unwrap();
    config.update(&format!("model = 'c'\n{models}"));
    server.until(async || judge(&server, "", "de").await == "c").await;
}

#[tokio::test]
async fn a_bad_edit_changes_nothing_and_a_late_folder_is_tried_again() {
    let (folder, good) = (TempDir::new().unwrap(), entry("a", &fixture("xlm-roberta")));
    let (file, late) = (folder.path().join("spanwatch.toml"), folder.path().join("late"));
    fs::write(&file, &good).unwrap();
    let server = serve(&file).await;
    for (text, cause) in [
        ("[[models]\n".into(), "TOML"),
        (String::new(), "it is empty"),
        (format!("cache_mib = 7\n{}", entry("b", late.to_str().unwrap())), "is not a folder"),
    ] {
        fs::write(&file, text).unwrap();
        server.until(async || server.log().contains(cause)).await;
        assert_eq!(server.metric("config_applied").await, 0.0);
        assert_eq!(judge(&server, "", "").await, "a");
    }
    assert!(server.log().contains("need a restart"));

    let model = Tiny::new();
    symlink(model.path(), late).unwrap();
    await_models(&server, &["b=late"]).await;
    server.await_metric("config_applied", |applied| applied == 1.0).await;
}

#[test]
fn a_list_that_makes_no_sense_stops_the_start() {
    let (source, good) = (fixture("eurobert"), entry("eurobert", &fixture("modernbert")));
    for (text, cause) in [
        (good.repeat(2), "there twice"),
        (entry("a b", &source), "name must be"),
        (entry("a", "./missing"), "cannot load the model a"),
        ("[[models]]\nname = 'a'".into(), "source"),
        (format!("{good}windw = 5"), "windw"),
        (format!("{good}digest = 'sha256:00'"), "not the expected"),
        (format!("{good}[languages]\nde = 'german'"), "de names \"german\""),
        (format!("window = 64\n{good}"), "belong in its entry"),
        (format!("model = '{source}'\n{good}"), "would be called eurobert"),
        (format!("allowed_sources = ['acme']\n{good}"), "neither an absolute folder nor owner/*"),
        (format!("allowed_sources = []\n{good}"), "outside allowed_sources"),
    ] {
        let config = ConfigMap::new(&text);
        let mut check = spanwatch();
        assert_fails(
            check.args(["check", "--answer", "Fine.", "--config"]).arg(config.file()),
            &[cause],
        );
    }
}
