//! Tokens and certificates, in files.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub const TOKEN: &str = "correct-horse";

pub struct Secrets(TempDir);

impl Secrets {
    /// Tokens, and two authorities that each sign one certificate for 127.0.0.1.
    pub fn new() -> Self {
        let secrets = Self(TempDir::new().unwrap());
        let write = |name: &str, text: String| fs::write(secrets.path(name), text).unwrap();
        write("token", format!("\u{feff}{TOKEN}\r\n"));
        write("wrong-token", format!("{TOKEN}s"));
        write("blank", "\n".into());
        for owner in ["our", "their"] {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.distinguished_name.push(DnType::CommonName, owner);
            let authority =
                CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
            let (key, subject) =
                (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]));
            write(&format!("{owner}-ca"), authority.pem());
            write(
                &format!("{owner}-cert"),
                subject.unwrap().signed_by(&key, &authority).unwrap().pem(),
            );
            write(&format!("{owner}-key"), key.serialize_pem());
        }
        secrets
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Each flag, with the path of the file that it names.
    pub fn flags(&self, flags: &[(&str, &str)]) -> Vec<String> {
        flags.iter().map(|(flag, name)| format!("{flag}={}", self.path(name))).collect()
    }

    pub fn replace(&self, name: &str, with: &str) {
        fs::rename(self.path(with), self.path(name)).unwrap();
    }
}
