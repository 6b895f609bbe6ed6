//! The SQLite file: opening it, and writing and reading one capture.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Capture, Error};
use crate::proto::Report;
use crate::session::Request;

/// "SPNW".
const APPLICATION_ID: i32 = 0x5350_4e57;
const FORMAT: i32 = 1;
const OWNER_ONLY: u32 = 0o600;

/// With a write-ahead log, `NORMAL` loses nothing to a crash of the process.
const PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON;";

pub struct Store {
    pub(super) database: Connection,
}

/// A capture as it is read back.
#[derive(Serialize)]
pub struct Stored {
    pub id: String,
    pub request_id: String,
    pub route: String,
    pub language: String,
    pub prompt: String,
    pub context: Value,
    pub answer: String,
    pub report: Value,
    pub shadow_report: Option<Value>,
    pub feedback: Option<Value>,
    pub review: Option<Value>,
}

impl Store {
    /// Creates the file if it is missing.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // SQLite gives its two side files the mode of this one.
        File::options().append(true).create(true).mode(OWNER_ONLY).open(path)?;
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let store = Self { database };
        if store.pragma::<u64>("schema_version")? == 0 {
            store.database.execute_batch(&format!(
                "PRAGMA auto_vacuum = INCREMENTAL;
                BEGIN;
                {}
                PRAGMA application_id = {APPLICATION_ID};
                PRAGMA user_version = {FORMAT};
                COMMIT;",
                include_str!("schema.sql")
            ))?;
        }
        store.check_format()?;
        if fs::metadata(path)?.permissions().mode() & 0o777 != OWNER_ONLY {
            fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))?;
        }
        store.database.execute_batch(PRAGMAS)?;
        Ok(store)
    }

    /// A view of one moment, so a server may go on writing meanwhile.
    pub fn open_snapshot(path: &Path) -> Result<Self, Error> {
        // SQLite's own message would not say why a file cannot be opened.
        fs::metadata(path)?;
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        database.execute_batch("BEGIN")?;
        let store = Self { database };
        store.check_format().map(|()| store)
    }

    /// `probability` is the chance that an answer like this one is captured.
    pub fn insert(&mut self, capture: &Capture, probability: f64) -> Result<(), Error> {
        let Capture { id, route, request, answer, report } = capture;
        let Request { start, history, .. } = &**request;
        let transaction = self.database.transaction()?;
        transaction
            .prepare_cached(
                "INSERT INTO captures
                    (id, request_id, route, model, model_digest, risk, is_flagged, probability)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            )?
            .execute(params![
                format!("{id:032x}"),
                report.request_id,
                route,
                report.model,
                report.model_digest,
                report.risk,
                !report.spans.is_empty(),
                probability,
            ])?;
        // A model reads the earlier turns as it reads passages, so a row has them as such.
        let context = Value::from_iter(start.context.iter().chain(history).cloned());
        transaction
            .prepare_cached(
                "INSERT INTO texts (number, language, prompt, answer, context, report)
                VALUES (last_insert_rowid(), ?, ?, ?, ?, ?)",
            )?
            .execute(params![start.language, start.prompt, answer, context, json!(report)])?;
        Ok(transaction.commit()?)
    }

    /// Adds a shadow model's report, and the chance of capture that follows from it. A capture that
    /// has been deleted stays so.
    pub fn add_shadow(&mut self, id: u128, report: &Report, probability: f64) -> Result<(), Error> {
        let (id, transaction) = (format!("{id:032x}"), self.database.transaction()?);
        transaction.execute(
            "UPDATE captures SET probability = ?, shadow_disagrees = (is_flagged != ?) WHERE id = ?",
            params![probability, !report.spans.is_empty(), id],
        )?;
        transaction.execute(
            "UPDATE texts SET shadow_report = ?
            WHERE number = (SELECT number FROM captures WHERE id = ?)",
            params![json!(report), id],
        )?;
        Ok(transaction.commit()?)
    }

    pub fn get(&self, number: i64) -> Result<Stored, Error> {
        let mut select = self
            .database
            .prepare_cached("SELECT * FROM captures JOIN texts USING (number) WHERE number = ?")?;
        let found = select.query_row([number], |row| {
            Ok(Stored {
                id: row.get("id")?,
                request_id: row.get("request_id")?,
                route: row.get("route")?,
                language: row.get("language")?,
                prompt: row.get("prompt")?,
                context: row.get("context")?,
                answer: row.get("answer")?,
                report: row.get("report")?,
                shadow_report: row.get("shadow_report")?,
                feedback: row.get("feedback")?,
                review: row.get("review")?,
            })
        });
        found.optional()?.ok_or(Error::NotFound)
    }

    /// Runs a statement whose result must also outlast a power cut. Returns the rows that changed.
    pub(super) fn execute_durably(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
    ) -> Result<usize, Error> {
        self.database.pragma_update(None, "synchronous", "FULL")?;
        let changed = self.database.execute(sql, values);
        self.database.pragma_update(None, "synchronous", "NORMAL")?;
        Ok(changed?)
    }

    pub(super) fn pragma<T: rusqlite::types::FromSql>(&self, name: &str) -> Result<T, Error> {
        Ok(self.database.pragma_query_value(None, name, |row| row.get(0))?)
    }

    fn check_format(&self) -> Result<(), Error> {
        match (self.pragma("application_id")?, self.pragma("user_version")?) {
            (APPLICATION_ID, FORMAT) => Ok(()),
            (APPLICATION_ID, newer) => Err(Error::Newer(newer)),
            _ => Err(Error::Foreign),
        }
    }
}
