//! A prompt as the KV cache knows it: windows, each under a hash.
//!
//! A window attends only to itself and always starts at the same position. So its keys and values
//! depend on nothing but the model and its token ids, and unlike a block of a decoder's prefix
//! cache, it is a hit wherever it stands in a prompt.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

use crate::text::{Layout, Prompt};

/// A cryptographic hash, so that no client can make its window collide with another's.
pub type WindowKey = [u8; 32];

#[derive(Debug)]
pub struct Window {
    pub key: WindowKey,
    pub ids: Arc<[u32]>,
}

/// Whom a prompt shares its windows with.
#[derive(Clone, Copy, Debug)]
pub enum Sharing<'a> {
    /// With every prompt of this salt, now or later.
    Salted(&'a str),
    /// Only with its own answers.
    Private,
}

#[derive(Debug, Default)]
pub struct Prefix {
    /// A pair model has none, since its prompt comes with each of its blocks.
    pub windows: Vec<Window>,
    /// Whether its windows are worth keeping once their last reader has ended.
    pub is_reusable: bool,
    pub slot_bytes: usize,
    /// The slots of one answer, however long that grows.
    pub page_slots: usize,
    pub window_position: usize,
    /// The position of a page's first token, or of a pair's.
    pub answer_position: usize,
    /// Whether its answers' settled blocks are to say what they attend to in it.
    pub wants_evidence: bool,
}

impl Prefix {
    /// `model` must tell apart any two models whose keys and values may differ.
    pub fn new(
        model: &str,
        layout: &Layout,
        slot_bytes: usize,
        prompt: &Prompt,
        sharing: Sharing,
    ) -> Self {
        let layout = match layout {
            Layout::Incremental(layout) => layout,
            Layout::Pair(pair) => {
                return Self { answer_position: pair.first_position(), ..Self::default() };
            }
        };
        let namespace = match sharing {
            Sharing::Salted(salt) => Some(
                Sha256::new()
                    .chain_update(Sha256::digest(model))
                    .chain_update(Sha256::digest(salt)),
            ),
            Sharing::Private => None,
        };
        let window = |ids: Vec<u32>| Window {
            key: namespace.clone().map_or_else(unique_key, |hasher| {
                let bytes: Vec<_> = ids.iter().flat_map(|id| id.to_le_bytes()).collect();
                hasher.chain_update(bytes).finalize().into()
            }),
            ids: ids.into(),
        };
        let windows: Vec<_> = layout.windows(prompt).into_iter().map(window).collect();
        Self {
            answer_position: layout.answer_position(windows.iter().map(|it| it.ids.len()).sum()),
            windows,
            is_reusable: namespace.is_some(),
            slot_bytes,
            page_slots: layout.page_tokens(),
            window_position: layout.first_position(),
            wants_evidence: false,
        }
    }

    pub fn tokens(&self) -> usize {
        self.windows.iter().map(|window| window.ids.len()).sum()
    }

    /// The cache that it takes with one answer, if it shares nothing.
    pub fn bytes(&self) -> usize {
        (self.tokens() + self.page_slots) * self.slot_bytes
    }
}

fn unique_key() -> WindowKey {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let mut key = WindowKey::default();
    key[..8].copy_from_slice(&NEXT.fetch_add(1, Ordering::Relaxed).to_le_bytes());
    key
}
