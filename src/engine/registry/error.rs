//! Why a model was not found, or a change was not made.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It leaves out the name that was asked for, which is a client's text.
    #[error("unknown model; this server has {}", .loaded.join(", "))]
    Unknown { loaded: Vec<String> },
    #[error("{0}")]
    Invalid(String),
    #[error("cannot load the model {name}: {cause:#}")]
    Load { name: String, cause: anyhow::Error },
    #[error(
        "{0} has no earlier source to return to; a rollback undoes only a load under the same name"
    )]
    NoPrevious(String),
    #[error("cannot unload {0}, which is the default model")]
    IsDefault(String),
    #[error("cannot unload {name}, which serves the language {language} (languages)")]
    ServesLanguage { name: String, language: String },
    #[error("there is no such shadow; begin one with ShadowModel")]
    NoShadow,
    #[error("the change ended unexpectedly")]
    Panicked,
}
