//! Which bytes of the KV cache hold what. It keeps the books, and touches no tensor.
//!
//! Each prompt window and each answer's page has a region of its own. A window is counted by
//! reference. One that nobody reads stays until its room is needed, the least recently used first.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::arena::Arena;
use super::prefix::{Prefix, Window, WindowKey};
use super::work::{ModelId, StreamId};
use crate::device::Region;
use crate::telemetry;

pub struct CacheManager {
    arena: Arena,
    windows: HashMap<WindowKey, Entry>,
    /// The windows that nobody reads, by when their last reader ended.
    unreferenced: BTreeMap<u64, WindowKey>,
    releases: u64,
    used_bytes: usize,
    stored_bytes: usize,
    /// Whether any bytes have fallen free since `take_freed` last gave some.
    has_freed: bool,
}

struct Entry {
    region: Region,
    bytes: usize,
    model: ModelId,
    state: State,
    readers: usize,
    /// Its key in `unreferenced`, while it has no reader.
    released: u64,
}

#[derive(PartialEq, Eq)]
enum State {
    /// These streams wait for it. The first is the one that it was allocated for.
    Wanted(Vec<StreamId>),
    /// In the step of this number. Later segments may attend to it, since steps run in order.
    Encoding(u64),
    Stored,
}

/// One stream's part of the cache.
pub struct Reservation {
    pub windows: Arc<[Region]>,
    pub page: Option<Region>,
    /// The tokens of the windows that were not in the cache.
    pub missed_tokens: usize,
}

impl CacheManager {
    pub fn new(bytes: usize) -> Self {
        Self {
            arena: Arena::new(bytes),
            windows: HashMap::new(),
            unreferenced: BTreeMap::new(),
            releases: 0,
            used_bytes: 0,
            stored_bytes: 0,
            has_freed: false,
        }
    }

    pub fn size(&self) -> usize {
        self.arena.size()
    }

    /// What open streams hold. The rest is free, or can be evicted.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// The windows that are encoded, with or without a reader.
    pub fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    /// The tokens of `prefix` that a new stream would have to prefill.
    pub fn missing_tokens(&self, prefix: &Prefix) -> usize {
        let missing = prefix.windows.iter().filter(|it| !self.windows.contains_key(&it.key));
        missing.map(|window| window.ids.len()).sum()
    }

    /// How many more bytes open streams would have to give up for `prefix` to fit.
    pub fn shortfall(&self, prefix: &Prefix, has_page: bool) -> usize {
        let is_unread = |it: &&Window| self.windows.get(&it.key).is_none_or(|it| it.readers == 0);
        let windows: usize = prefix.windows.iter().filter(is_unread).map(|it| it.ids.len()).sum();
        let slots = windows + if has_page { prefix.page_slots } else { 0 };
        (self.used_bytes + slots * prefix.slot_bytes).saturating_sub(self.size())
    }

    /// Takes a reference to each window, and allocates those that are missing. `None` if there is
    /// no room. It always succeeds for a prefix that fits the cache while nobody else holds any.
    pub fn reserve(
        &mut self,
        stream: StreamId,
        model: ModelId,
        prefix: &Prefix,
        has_page: bool,
    ) -> Option<Reservation> {
        if self.shortfall(prefix, has_page) > 0 {
            return None;
        }
        self.try_reserve(stream, model, prefix, has_page).or_else(|| {
            // Evicting and allocating by turns strands small holes between the windows. With all
            // that nobody reads gone first, they go side by side.
            while self.evict_oldest().is_some() {}
            self.try_reserve(stream, model, prefix, has_page)
        })
    }

    /// The regions can be given out at once: their next owner writes only in later steps.
    pub fn release(&mut self, prefix: &Prefix, page: Option<Region>) {
        self.release_parts(prefix, prefix.windows.iter(), page);
    }

    pub fn is_wanted(&self, key: &WindowKey) -> bool {
        self.windows.get(key).is_some_and(|entry| matches!(entry.state, State::Wanted(_)))
    }

    /// Returns the streams that were waiting for it, of which some may have ended.
    pub fn begin_encoding(&mut self, key: &WindowKey, step: u64) -> Vec<StreamId> {
        let entry = self.windows.get_mut(key).expect("a stream holds its windows");
        match mem::replace(&mut entry.state, State::Encoding(step)) {
            State::Wanted(waiting) => waiting,
            State::Encoding(_) | State::Stored => unreachable!("a window is encoded once"),
        }
    }

    /// A window is stored only once its pass has succeeded. The readers of one that failed must
    /// have been released first.
    pub fn end_encoding(&mut self, key: &WindowKey, step: u64, has_succeeded: bool) {
        // It may have been evicted meanwhile, and even been allocated again.
        match self.windows.get_mut(key).filter(|entry| entry.state == State::Encoding(step)) {
            Some(entry) if has_succeeded => {
                entry.state = State::Stored;
                self.stored_bytes += entry.bytes;
            }
            Some(_) => self.remove(key),
            None => {}
        }
    }

    /// Drops the windows of a model that is gone.
    pub fn forget_model(&mut self, model: ModelId) {
        let own = self.unreferenced.values().filter(|key| self.windows[*key].model == model);
        for key in own.copied().collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    /// The bytes whose memory may go back to the system, before the next step runs. There are none
    /// while any stream holds cache, since the next one would only have to fault them in again.
    pub fn take_freed(&mut self) -> Vec<Range<usize>> {
        let is_due = self.used_bytes == 0 && mem::take(&mut self.has_freed);
        if is_due { self.arena.holes().collect() } else { Vec::new() }
    }

    fn try_reserve(
        &mut self,
        stream: StreamId,
        model: ModelId,
        prefix: &Prefix,
        has_page: bool,
    ) -> Option<Reservation> {
        // The hits come first, so that making room for the misses does not evict them.
        let (mut held, misses): (Vec<_>, Vec<_>) =
            prefix.windows.iter().partition(|window| self.acquire(window, stream, model));
        let (mut page, mut missed_tokens) = (None, 0);
        let allocate_rest = || {
            if has_page {
                page = Some(self.allocate(prefix.page_slots, prefix.slot_bytes)?);
            }
            for window in misses {
                // A prompt may have the same window twice.
                if !self.acquire(window, stream, model) {
                    let region = self.allocate(window.ids.len(), prefix.slot_bytes)?;
                    let (bytes, state) =
                        (region.slots * prefix.slot_bytes, State::Wanted(vec![stream]));
                    let entry = Entry { region, bytes, model, state, readers: 1, released: 0 };
                    self.windows.insert(window.key, entry);
                    missed_tokens += region.slots;
                }
                held.push(window);
            }
            Some(())
        };
        if allocate_rest().is_none() {
            self.release_parts(prefix, held.into_iter(), page);
            return None;
        }
        let windows =
            prefix.windows.iter().map(|window| self.windows[&window.key].region).collect();
        Some(Reservation { windows, page, missed_tokens })
    }

    /// Adds a reader to the window, if the cache has it.
    fn acquire(&mut self, window: &Window, stream: StreamId, model: ModelId) -> bool {
        let Some(entry) = self.windows.get_mut(&window.key) else { return false };
        if entry.readers == 0 {
            self.unreferenced.remove(&entry.released);
            self.used_bytes += entry.bytes;
        }
        entry.readers += 1;
        // Loading the same files again gives a new model, which takes over their windows.
        entry.model = entry.model.max(model);
        if let State::Wanted(waiting) = &mut entry.state {
            waiting.push(stream);
        }
        true
    }

    fn release_parts<'a>(
        &mut self,
        prefix: &Prefix,
        windows: impl DoubleEndedIterator<Item = &'a Window>,
        page: Option<Region>,
    ) {
        // A prompt's end is evicted before its start, which more prompts have in common.
        for Window { key, .. } in windows.rev() {
            let entry = self.windows.get_mut(key).expect("a stream holds its windows");
            entry.readers -= 1;
            if entry.readers == 0 {
                self.used_bytes -= entry.bytes;
                self.releases += 1;
                entry.released = self.releases;
                self.unreferenced.insert(entry.released, *key);
                if !prefix.is_reusable || matches!(entry.state, State::Wanted(_)) {
                    self.remove(key);
                }
            }
        }
        if let Some(Region { first_byte, slots }) = page {
            self.used_bytes -= slots * prefix.slot_bytes;
            self.arena.free(first_byte..first_byte + slots * prefix.slot_bytes);
            self.has_freed = true;
        }
    }

    fn allocate(&mut self, slots: usize, slot_bytes: usize) -> Option<Region> {
        loop {
            if let Some(bytes) = self.arena.allocate(slots * slot_bytes, slot_bytes) {
                self.used_bytes += bytes.len();
                return Some(Region { first_byte: bytes.start, slots });
            }
            self.evict_oldest()?;
        }
    }

    fn evict_oldest(&mut self) -> Option<()> {
        let key = *self.unreferenced.values().next()?;
        self.remove(&key);
        telemetry::count_window_eviction();
        Some(())
    }

    /// Removes a window that nobody reads.
    fn remove(&mut self, key: &WindowKey) {
        let Entry { region, bytes, state, readers, released, .. } =
            self.windows.remove(key).expect("only a window that is there is removed");
        debug_assert_eq!(readers, 0);
        self.unreferenced.remove(&released);
        if state == State::Stored {
            self.stored_bytes -= bytes;
        }
        self.arena.free(region.first_byte..region.first_byte + bytes);
        self.has_freed = true;
    }
}
