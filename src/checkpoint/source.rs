//! Where a model's files come from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use super::hub::{self, Repository};
use super::{BuiltIn, File};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    BuiltIn(BuiltIn),
    Folder(PathBuf),
    Hub(Repository),
}

impl FromStr for Source {
    type Err = anyhow::Error;

    fn from_str(source: &str) -> Result<Self> {
        if let Some(detector) = BuiltIn::ALL.into_iter().find(|it| it.name() == source) {
            Ok(Self::BuiltIn(detector))
        } else if Path::new(source).is_dir() {
            Ok(Self::Folder(source.into()))
        } else if let Some(repository) = Repository::parse(source) {
            Ok(Self::Hub(repository))
        } else {
            bail!(
                "{source:?} is not a folder, {}, or owner/name[@revision] on the Hugging Face Hub",
                BuiltIn::ALL.map(BuiltIn::name).join(", ")
            )
        }
    }
}

impl Source {
    /// What reports call a model from here.
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(detector) => detector.name().into(),
            Self::Folder(path) => {
                path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
            }
            Self::Hub(repository) => repository.name().into(),
        }
    }

    pub(super) fn pinned(self, revision: Option<&str>) -> Result<Self> {
        match (self, revision) {
            (Self::Hub(repository), Some(revision)) => repository.at(revision).map(Self::Hub),
            (source, _) => Ok(source),
        }
    }

    /// Fixes a Hub branch at the commit that the first of `files` comes from. So all files come
    /// from one commit, and a rollback can return to it.
    pub fn at_one_commit(self, files: &[&str]) -> Result<Self> {
        let Self::Hub(repository) = &self else { return Ok(self) };
        let commit = files.iter().find_map(|file| repository.commit_of(file).transpose());
        self.pinned(commit.transpose()?.as_deref())
    }

    /// `None` if the source has no such file.
    pub fn find(&self, name: &str) -> Result<Option<File>> {
        match self {
            Self::BuiltIn(detector) => Ok(detector.find(name)),
            Self::Folder(folder) => File::find(&folder.join(name)),
            Self::Hub(repository) => {
                repository.fetch(name)?.map_or(Ok(None), |path| File::find(&path))
            }
        }
    }

    pub fn open(&self, name: &str) -> Result<File> {
        self.find(name)?.with_context(|| self.lacks(name))
    }

    /// Says that `find` found nothing.
    pub(super) fn lacks(&self, name: &str) -> String {
        let is_cached_only = matches!(self, Self::Hub(_)) && hub::is_offline();
        let place =
            if is_cached_only { " in the Hub's cache, and HF_HUB_OFFLINE is set" } else { "" };
        format!("{self} has no {}{place}", name.escape_debug())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(detector) => formatter.write_str(detector.name()),
            Self::Folder(path) => path.display().fmt(formatter),
            Self::Hub(repository) => repository.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_built_in_a_folder_or_on_the_hub() {
        let parse = |source: &str| source.parse::<Source>().unwrap();
        assert_eq!(parse("multilingual-base"), Source::BuiltIn(BuiltIn::MultilingualBase));
        assert!(matches!(parse("detectors/multilingual-base"), Source::Folder(_)));
        assert_eq!(parse("detectors/multilingual-base/").name(), "multilingual-base");
        assert_eq!(parse("acme/judge").to_string(), "acme/judge@main");
        assert_eq!(parse("acme/judge@refs/pr/1").to_string(), "acme/judge@refs/pr/1");
    }

    #[test]
    fn a_missing_folder_is_not_looked_for_on_the_hub() {
        for source in ["./missing", "../missing", "/missing", "a/b/c", "missing", "", "a/b@"] {
            assert!(source.parse::<Source>().is_err(), "{source:?}");
        }
    }
}
