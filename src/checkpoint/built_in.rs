//! The detectors whose own files are part of the binary. Their base model is not.

use super::File;

pub const DEFAULT_MODEL: BuiltIn = BuiltIn::MultilingualChat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    MultilingualChat,
    MultilingualBase,
}

/// A detector's name, and each of its files with its name.
macro_rules! embed {
    ($name:literal) => {
        embed!($name: "spanwatch.json", "adapter_config.json", "adapter_model.safetensors")
    };
    ($name:literal: $($file:literal),+) => {
        ($name, &[$(($file, include_bytes!(concat!("../../detectors/", $name, "/", $file)))),+])
    };
}

type Embedded = (&'static str, &'static [(&'static str, &'static [u8])]);

static MULTILINGUAL_CHAT: Embedded = embed!("multilingual-chat");
static MULTILINGUAL_BASE: Embedded = embed!("multilingual-base");

impl BuiltIn {
    pub const ALL: [Self; 2] = [Self::MultilingualChat, Self::MultilingualBase];

    pub fn name(self) -> &'static str {
        self.embedded().0
    }

    pub(super) fn find(self, name: &str) -> Option<File> {
        let file = self.embedded().1.iter().find(|(file, _)| *file == name);
        file.map(|(_, bytes)| File::embedded(name, bytes))
    }

    fn embedded(self) -> Embedded {
        match self {
            Self::MultilingualChat => MULTILINGUAL_CHAT,
            Self::MultilingualBase => MULTILINGUAL_BASE,
        }
    }
}
