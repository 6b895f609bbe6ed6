//! A checkpoint of `tests/fixtures/tiny`, with edits to its JSON files.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use arbitrary::{Arbitrary, Result, Unstructured};
use serde_json::{Value, json};

use crate::edit::{Edit, pointers};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/tiny");
const BASES: [&str; 5] =
    ["xlm-roberta", "modernbert", "eurobert", "modernbert-biased", "eurobert-biased"];
const MAX_EDITS: usize = 4;

const CONFIG: &str = "config.json";
const MANIFEST: &str = "spanwatch.json";
const ADAPTER: &str = "adapter_config.json";
const INDEX: &str = "model.safetensors.index.json";

/// Fields that the loader reads, and that some of the fixtures lack.
const OPTIONAL_FIELDS: [(&str, &str); 11] = [
    (CONFIG, "/global_rope_theta"),
    (CONFIG, "/local_rope_theta"),
    (CONFIG, "/position_embedding_type"),
    (CONFIG, "/rope_theta"),
    (CONFIG, "/rope_scaling/type"),
    (CONFIG, "/rope_scaling/rope_theta"),
    (CONFIG, "/rope_parameters/partial_rotary_factor"),
    (MANIFEST, "/base_revision"),
    (MANIFEST, "/incremental"),
    // Listed again, to stand out among the many options that PEFT writes.
    (ADAPTER, "/lora_alpha"),
    (ADAPTER, "/r"),
];

pub struct Tiny {
    base: &'static str,
    has_adapter: bool,
    files: BTreeMap<&'static str, Value>,
    edits: Vec<Edit>,
}

impl<'a> Arbitrary<'a> for Tiny {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let base = *input.choose(&BASES)?;
        let has_adapter = input.arbitrary()? && adapter_of(base).exists();
        let mut files = BTreeMap::from([(MANIFEST, manifest(base, input.arbitrary()?))]);
        let (whole, adapter) = (fixture(base), adapter_of(base));
        let others = [(CONFIG, whole.clone()), (INDEX, whole)].into_iter();
        for (file, folder) in others.chain(has_adapter.then_some((ADAPTER, adapter))) {
            if let Ok(bytes) = fs::read(folder.join(file)) {
                files.insert(file, serde_json::from_slice(&bytes).expect("the fixture is JSON"));
            }
        }

        let mut edits = Vec::new();
        for _ in 0..input.int_in_range(0..=MAX_EDITS)? {
            let (&file, json) = input.choose_iter(&mut files)?;
            let optional = OPTIONAL_FIELDS.iter().filter(|(owner, _)| *owner == file);
            let mut fields = pointers(json);
            fields.extend(optional.map(|(_, pointer)| pointer.to_string()));
            let edit = Edit::choose(input, file, json, &fields)?;
            edit.apply(json);
            edits.push(edit);
        }
        Ok(Self { base, has_adapter, files, edits })
    }
}

impl Tiny {
    pub fn is_edited(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Writes its folders under `parent`, and gives the one to load.
    pub fn write(&self, parent: &Path) -> io::Result<PathBuf> {
        let (base, adapter) = (parent.join("base"), parent.join("adapter"));
        self.link_unedited(&fixture(self.base), &base)?;
        if self.has_adapter {
            self.link_unedited(&adapter_of(self.base), &adapter)?;
        }
        let model = if self.has_adapter { &adapter } else { &base };
        // An adapter names its base by a path from the repository's root.
        let (named, written) = (json!(format!("tests/fixtures/tiny/{}", self.base)), json!(base));
        for (&file, json) in &self.files {
            let folder = if [MANIFEST, ADAPTER].contains(&file) { model } else { &base };
            let text = json.to_string().replace(&named.to_string(), &written.to_string());
            fs::write(folder.join(file), text)?;
        }
        Ok(model.clone())
    }

    fn link_unedited(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            if !self.files.keys().any(|&file| name == file) {
                symlink(from.join(&name), to.join(&name))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Tiny {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { base, has_adapter, files, edits } = self;
        writeln!(formatter, "{base}, adapter: {has_adapter}, {MANIFEST}: {}", files[MANIFEST])?;
        edits.iter().try_for_each(|edit| writeln!(formatter, "{edit}"))
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(FIXTURES).join(name)
}

fn adapter_of(base: &str) -> PathBuf {
    fixture(&format!("{base}-lora"))
}

fn manifest(base: &str, is_incremental: bool) -> Value {
    let mut manifest = json!({ "format": 1, "threshold": 0.5 });
    if is_incremental {
        // Local attention needs the answer to follow the prompt.
        let (window, first, answer) =
            if base.starts_with("modernbert") { (256, 0, None) } else { (16, 2, Some(18)) };
        manifest["incremental"] = json!({
            "prompt_window": window, "first_position": first, "answer_position": answer,
            "page_tokens": 60, "block_tokens": 24, "open_id": 0, "close_id": 2,
        });
    }
    manifest
}
