//! A listening socket: TCP, or a Unix one.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

pub type Stream = Either<TcpStream, UnixStream>;

pub enum Socket {
    Tcp(TcpListener, SocketAddr),
    Unix(UnixListener, PathBuf),
}

impl Socket {
    /// `address` is `HOST:PORT`, `unix:PATH` or `unix://PATH`.
    pub async fn bind(address: &str) -> io::Result<Self> {
        let Some(path) = address.strip_prefix("unix:") else {
            let listener = TcpListener::bind(address).await?;
            let address = listener.local_addr()?;
            return Ok(Self::Tcp(listener, address));
        };
        let path = Path::new(path.strip_prefix("//").unwrap_or(path));
        if is_abandoned(path).await {
            fs::remove_file(path)?;
        }
        let socket = Self::Unix(UnixListener::bind(path)?, path.into());
        // A pod's containers run as different users. The folder decides who may connect.
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        Ok(socket)
    }

    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(_, address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(..) => true,
        }
    }

    /// Waits out errors, such as having no file descriptors left.
    pub async fn accept(&mut self) -> Stream {
        match self {
            Self::Tcp(listener, _) => {
                let (stream, _) = Listener::accept(listener).await;
                // This fails only for a peer that is gone, which the first read shows.
                let _ = stream.set_nodelay(true);
                Either::Left(stream)
            }
            Self::Unix(listener, _) => Either::Right(Listener::accept(listener).await.0),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            // If this fails, the next start removes the file.
            let _ = fs::remove_file(path);
        }
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(_, address) => address.fmt(formatter),
            Self::Unix(_, path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

/// Whether `path` is the socket of a server that was killed.
async fn is_abandoned(path: &Path) -> bool {
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(is_refused)
}
