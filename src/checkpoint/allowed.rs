//! The limit on where models may come from: `allowed_sources`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Source;

#[derive(Debug, thiserror::Error)]
#[error("{0} is outside allowed_sources")]
pub struct NotAllowed(String);

/// `None` allows everything, and an empty list only the built-in models.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct AllowedSources(Option<Vec<Place>>);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
enum Place {
    Folder(PathBuf),
    HubOwner(String),
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(entry: String) -> Result<Self, String> {
        let entry = entry.trim();
        match entry.strip_suffix("/*") {
            Some(owner) if !owner.is_empty() && !owner.contains('/') => {
                Ok(Self::HubOwner(owner.into()))
            }
            None if entry.starts_with('/') => Ok(Self::Folder(entry.into())),
            _ => Err(format!("{entry:?} is neither an absolute folder nor owner/*")),
        }
    }
}

impl AllowedSources {
    pub fn check(&self, source: &Source) -> Result<(), NotAllowed> {
        let Some(places) = &self.0 else { return Ok(()) };
        let holds = |place: &Place| match (place, source) {
            (Place::Folder(root), Source::Folder(folder)) => is_within(folder, root),
            (Place::HubOwner(owner), Source::Hub(repository)) => repository.is_owned_by(owner),
            _ => false,
        };
        let is_allowed = matches!(source, Source::BuiltIn(_)) || places.iter().any(holds);
        if is_allowed { Ok(()) } else { Err(NotAllowed(source.to_string())) }
    }
}

/// Links and `..` are resolved first.
fn is_within(folder: &Path, root: &Path) -> bool {
    matches!((folder.canonicalize(), root.canonicalize()), (Ok(folder), Ok(root)) if folder.starts_with(&root))
}
