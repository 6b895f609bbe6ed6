//! Files of conversations, as `eval` reads them.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::lab::{eval, printed_json};
use crate::support::{Tiny, assert_fails};

const CHAT: &str = r#"=== bridge-1 en
--- system
be brief
--- user
when did the bridge open?
--- call
find("bridge")
--- tool
--- a/notes.txt
the bridge opened in 1931.
--- answer
it opened in <<1931::1947>><<++, in a day>>.
--- answer
the bridge is in the notes.
"#;

#[test]
fn a_file_gives_the_same_rows_however_it_is_saved() {
    let (folder, model) = (TempDir::new().unwrap(), Tiny::aligned());
    let command = |text: &str| {
        fs::write(folder.path().join("chats.txt"), text).unwrap();
        eval(model.path(), &folder.path().join("chats.txt"))
    };
    let figures = |text: &str| -> Value { printed_json(&mut command(text))["detector"].take() };
    let clean = figures(CHAT);
    // An answer with slots gives a clean row and a wrong one.
    assert_eq!(clean["groups"]["en conversation"]["rows"], 3);
    let typed = CHAT
        .replace("--- user", "\n--- User ")
        .replace("--- answer", "--- ANSWER")
        .replace(" en\n", " EN\n");
    assert_eq!(figures(&format!("\u{feff}\n{typed}\n\n").replace('\n', "\r\n")), clean);

    let broken = command(&format!("{CHAT}--- answer\nin <<1931>>")).output().unwrap();
    assert!(String::from_utf8_lossy(&broken.stderr).contains("line 15: the answer is left out"));
    assert_fails(&mut command(&CHAT.replace(" en\n", "\n")), &["line 1", "=== ID LANGUAGE"]);
    assert_fails(&mut command(&CHAT.replace("--- system\n", "")), &["line 1", "--- user"]);
}
