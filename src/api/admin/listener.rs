//! Opens the admin listener, if that is safe.

use std::io::{self, ErrorKind};

use anyhow::{Result, ensure};

use crate::Settings;
use crate::api::access::{Access, Files};
use crate::api::listener::Listener;
use crate::settings::DEFAULT_ADMIN_ADDRESS;

/// `None` if it is switched off, or if its default address is not free: several servers may share
/// a host without each being given one.
pub async fn bind(settings: &Settings) -> Result<Option<Listener>> {
    let chosen = settings.admin_listen.as_deref();
    if chosen.is_some_and(|address| address.eq_ignore_ascii_case("off")) {
        return Ok(None);
    }
    let access = Access::start(Files::admin(settings))?;
    let address = chosen.unwrap_or(DEFAULT_ADMIN_ADDRESS);
    let is_taken = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
    let listener = match Listener::bind(address, "admin_listen", access).await {
        Err(error) if chosen.is_none() && error.downcast_ref().is_some_and(is_taken) => {
            tracing::warn!("no admin listener, since {address} is in use; set admin_listen");
            return Ok(None);
        }
        bound => bound?,
    };
    ensure!(
        listener.is_local()
            || settings.admin_token_file.is_some()
            || settings.admin_client_ca.is_some(),
        "admin_listen is {address}, which is not loopback, \
         so it needs admin_token_file or admin_client_ca"
    );
    Ok(Some(listener))
}
