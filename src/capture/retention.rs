//! What leaves the store: the old, the excess, and what a user wants deleted.

use std::time::Duration;

use super::{Error, Store};

#[derive(Clone, Copy)]
pub struct Retention {
    pub max_bytes: u64,
    pub max_age: Duration,
}

impl Store {
    /// Without the pages that are free for reuse.
    pub fn used_bytes(&self) -> Result<u64, Error> {
        let pages = self.pragma::<u64>("page_count")? - self.pragma::<u64>("freelist_count")?;
        Ok(pages * self.pragma::<u64>("page_size")?)
    }

    /// Evicts the oldest captures until `bytes` more fit. Labels are people's work, and so stay.
    pub fn make_room(&self, bytes: u64, retention: Retention) -> Result<(), Error> {
        let mut evict = self.database.prepare_cached(
            "DELETE FROM captures WHERE number =
                (SELECT number FROM captures WHERE label IS NULL ORDER BY number LIMIT 1)",
        )?;
        while self.used_bytes()? + bytes > retention.max_bytes {
            // Evicting everything would not help a capture that is larger than the store.
            if bytes > retention.max_bytes || evict.execute([])? == 0 {
                return Err(Error::Full);
            }
        }
        Ok(())
    }

    /// Deletes what is too old, labelled or not.
    pub fn expire(&self, retention: Retention) -> Result<(), Error> {
        let old = "DELETE FROM captures WHERE time < unixepoch() - ?";
        if self.database.execute(old, [retention.max_age.as_secs()])? > 0 {
            self.erase_deleted()?;
        }
        Ok(())
    }

    /// Returns how many captures had this id.
    pub fn delete(&self, request_id: &str) -> Result<usize, Error> {
        let deleted =
            self.execute_durably("DELETE FROM captures WHERE request_id = ?", [request_id])?;
        self.erase_deleted().map(|()| deleted)
    }

    /// The write-ahead log holds deleted text until it is emptied, which a reader can hold up.
    fn erase_deleted(&self) -> Result<(), Error> {
        // It frees one page for each row that is read.
        self.database.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_held_up = self.database.query_row(checkpoint, [], |row| row.get(0))?;
        if is_held_up { Err(Error::Busy) } else { Ok(()) }
    }
}
