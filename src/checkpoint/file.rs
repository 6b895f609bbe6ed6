//! One file of a checkpoint, on disk or in the binary.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use crate::decode;
use crate::text::Tokenizer;

/// It is read and never mapped: a mapped file that someone overwrites would kill the process.
pub struct File {
    name: String,
    size: u64,
    contents: Contents,
}

enum Contents {
    Embedded(&'static [u8]),
    Disk { file: fs::File, modified: SystemTime },
}

impl File {
    pub fn embedded(name: &str, bytes: &'static [u8]) -> Self {
        Self { name: name.into(), size: bytes.len() as u64, contents: Contents::Embedded(bytes) }
    }

    /// `None` if there is no such file.
    pub fn find(path: &Path) -> Result<Option<Self>> {
        let name = path.display().to_string();
        let file = match fs::File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("cannot open {name}"))?,
        };
        let metadata = file.metadata()?;
        let contents = Contents::Disk { file, modified: metadata.modified()? };
        Ok(Some(Self { name, size: metadata.len(), contents }))
    }

    pub fn ensure_unchanged(&self) -> Result<()> {
        if let Contents::Disk { file, modified } = &self.contents {
            ensure!(file.metadata()?.modified()? == *modified, "{self} changed while it was read");
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn reader(&self, offset: u64) -> impl Read {
        Reader { contents: &self.contents, offset }
    }

    pub fn text(&self) -> Result<String> {
        decode::read_to_string(self.reader(0)).with_context(|| format!("cannot read {self}"))
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.text()?.parse().map_err(|error| anyhow!("{self}: {error}"))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = self.text()?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
            .with_context(|| self.to_string())
    }
}

impl fmt::Display for File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

struct Reader<'a> {
    contents: &'a Contents,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.contents {
            Contents::Embedded(bytes) => {
                bytes.get(self.offset as usize..).unwrap_or_default().read(buffer)?
            }
            Contents::Disk { file, .. } => file.read_at(buffer, self.offset)?,
        };
        self.offset += count as u64;
        Ok(count)
    }
}
