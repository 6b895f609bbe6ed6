//! From the files that the settings name to a token and a TLS configuration.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::{Settings, decode};

pub struct Files {
    is_admin: bool,
    paths: Parts<PathBuf>,
}

pub type Texts = Parts<String>;

#[derive(Clone, Default, PartialEq)]
pub struct Parts<T> {
    token: Option<T>,
    cert: Option<T>,
    key: Option<T>,
    client_ca: Option<T>,
}

pub struct Credentials {
    pub token: Option<String>,
    pub tls: Option<TlsAcceptor>,
}

impl Files {
    pub fn data(settings: &Settings) -> Self {
        let paths = Parts {
            token: settings.token_file.clone(),
            cert: settings.tls_cert.clone(),
            key: settings.tls_key.clone(),
            client_ca: settings.client_ca.clone(),
        };
        Self { is_admin: false, paths }
    }

    pub fn admin(settings: &Settings) -> Self {
        let paths = Parts {
            token: settings.admin_token_file.clone(),
            cert: settings.admin_tls_cert.clone(),
            key: settings.admin_tls_key.clone(),
            client_ca: settings.admin_client_ca.clone(),
        };
        Self { is_admin: true, paths }
    }

    pub(super) fn listener(&self) -> &'static str {
        if self.is_admin { "admin" } else { "data" }
    }

    pub(super) fn has_client_ca(&self) -> bool {
        self.paths.client_ca.is_some()
    }

    pub(super) fn read(&self) -> Result<Texts> {
        let read = |path: &Option<PathBuf>, key, read: fn(&Path) -> Result<String>| {
            path.as_deref().map(read).transpose().with_context(|| self.bad(key))
        };
        Ok(Texts {
            token: read(&self.paths.token, "token_file", decode::read_token)?,
            cert: read(&self.paths.cert, "tls_cert", decode::read_file)?,
            key: read(&self.paths.key, "tls_key", decode::read_file)?,
            client_ca: read(&self.paths.client_ca, "client_ca", decode::read_file)?,
        })
    }

    pub(super) fn credentials(&self, texts: &Texts) -> Result<Credentials> {
        let tls = match (&texts.cert, &texts.key, &texts.client_ca) {
            (Some(cert), Some(key), client_ca) => {
                Some(self.tls(cert, key, client_ca.as_deref())?)
            }
            (None, None, None) => None,
            _ => bail!("TLS needs both {0}tls_cert and {0}tls_key", self.prefix()),
        };
        Ok(Credentials { token: texts.token.clone(), tls })
    }

    fn tls(&self, cert: &str, key: &str, client_ca: Option<&str>) -> Result<TlsAcceptor> {
        let chain = certificates(cert).with_context(|| self.bad("tls_cert"))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok();
        let key = key.context("it holds no unencrypted PEM key").context(self.bad("tls_key"))?;
        let clients = match client_ca {
            Some(pem) => self.client_verifier(pem).with_context(|| self.bad("client_ca"))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients);
        let mut config = config.with_single_cert(chain, key).with_context(|| {
            format!("{0}tls_key is not a usable key of {0}tls_cert", self.prefix())
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }

    fn client_verifier(&self, pem: &str) -> Result<Arc<dyn ClientCertVerifier>> {
        let mut roots = RootCertStore::empty();
        certificates(pem)?.into_iter().try_for_each(|authority| roots.add(authority))?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into());
        // Probes bring no certificate, so the data listeners ask for it route by route.
        Ok(if self.is_admin { verifier } else { verifier.allow_unauthenticated() }.build()?)
    }

    fn prefix(&self) -> &'static str {
        if self.is_admin { "admin_" } else { "" }
    }

    fn bad(&self, key: &str) -> String {
        format!("bad {}{key}", self.prefix())
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    chain.ok().filter(|chain| !chain.is_empty()).context("it holds no valid PEM certificate")
}
