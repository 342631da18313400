//! Commits that succeed only if the table's offsets have not changed since the batch started.
//!
//! `iceberg` reloads the table before each attempt and appends to whatever it finds, which would
//! duplicate rows. So it is given a catalog whose load fails once the offsets have moved. The
//! catalog's own compare-and-swap covers the time between that load and the update.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use iceberg::spec::DataFile;
use iceberg::table::Table;
use iceberg::transaction::{AddColumn, ApplyTransactionAction, Transaction};
use iceberg::{
    Catalog, Error, ErrorKind, Namespace, NamespaceIdent, TableCommit, TableCreation, TableIdent,
};

use crate::archive::catalog::with_timeout;
use crate::archive::error::Result;
use crate::archive::failpoint;
use crate::archive::layout::{FENCE, HEADERS};
use crate::archive::properties::{self, DiscoveredFields, TableProgress};
use crate::archive::shared::Shared;
use crate::log::OffsetRanges;

/// Another replica committed first, or the topic was recreated or truncated.
#[derive(Debug, thiserror::Error)]
#[error("the table or the topic has changed")]
pub struct CommitConflict;

/// Wraps the catalog, and refuses to load the table once its offsets differ from those of `base`.
pub struct GuardedCatalog {
    shared: Arc<Shared>,
    base: Table,
    has_conflict: AtomicBool,
    /// An update was sent to the catalog, and was not definitely rejected.
    may_have_updated: AtomicBool,
}

impl GuardedCatalog {
    pub fn new(shared: Arc<Shared>, base: &Table) -> Self {
        Self {
            shared,
            base: base.clone(),
            has_conflict: false.into(),
            may_have_updated: false.into(),
        }
    }

    pub fn may_have_appended(&self) -> bool {
        self.may_have_updated.load(Ordering::Relaxed)
    }

    /// If the new columns are rejected, returns the table without them. That is safe, because each
    /// row lists its fields that have no column.
    pub async fn add_columns(&self, table: &Table, additions: Vec<AddColumn>) -> Result<Table> {
        let transaction = Transaction::new(table);
        let mut update = additions
            .into_iter()
            .fold(transaction.update_schema(), |update, addition| update.add_column(addition));
        if table.metadata().current_schema().field_by_name(FENCE).is_some() {
            update = update.delete_column(FENCE);
        }
        let outcome = self.commit(table, update.apply(transaction)?).await;
        self.may_have_updated.store(false, Ordering::Relaxed);
        match outcome.as_ref().map_err(|error| error.downcast_ref::<Error>().map(Error::kind)) {
            Err(Some(ErrorKind::PreconditionFailed | ErrorKind::DataInvalid)) => {
                self.map_conflict(with_timeout(self.load_table(table.identifier())).await)
            }
            _ => {
                let table = outcome?;
                failpoint::after("columns")?;
                Ok(table)
            }
        }
    }

    pub async fn append(
        &self,
        table: &Table,
        files: Vec<DataFile>,
        progress: &TableProgress,
        fields: &DiscoveredFields,
        added: &OffsetRanges,
    ) -> Result<()> {
        let transaction = Transaction::new(table);
        let summary = [(properties::RANGES.to_owned(), serde_json::to_string(added)?)];
        // Always create a snapshot, even without files, so that a concurrent commit conflicts with
        // it.
        let append = transaction
            .fast_append()
            .with_check_duplicate(false)
            .set_snapshot_properties(summary.into())
            .add_data_files(files);
        let mut properties = transaction
            .update_table_properties()
            .set(properties::FIELDS.to_owned(), serde_json::to_string(fields)?);
        let has_headers = table.metadata().current_schema().field_by_name(HEADERS).is_some();
        for (key, value) in progress.to_properties(has_headers)? {
            properties = properties.set(key.to_owned(), value);
        }
        self.commit(table, properties.apply(append.apply(transaction)?)?).await?;
        Ok(failpoint::after("commit")?)
    }

    async fn commit(&self, before: &Table, transaction: Transaction) -> Result<Table> {
        let after = self.map_conflict(with_timeout(transaction.commit(self)).await)?;
        // Delete old metadata files. Each lists every snapshot, so their total size would grow
        // quadratically.
        let retained: HashSet<_> =
            after.metadata().metadata_log().iter().map(|entry| &entry.metadata_file).collect();
        for entry in before
            .metadata()
            .metadata_log()
            .iter()
            .filter(|entry| !retained.contains(&entry.metadata_file))
        {
            let _ = self.shared.storage.remove(&entry.metadata_file).await;
        }
        Ok(after)
    }

    fn map_conflict(&self, outcome: Result<Table>) -> Result<Table> {
        outcome.map_err(|error| {
            if self.has_conflict.load(Ordering::Relaxed) { CommitConflict.into() } else { error }
        })
    }

    async fn inner(&self) -> iceberg::Result<&dyn Catalog> {
        match self.shared.catalog.connection().await {
            Ok(catalog) => Ok(catalog),
            Err(error) => Err(Error::new(ErrorKind::Unexpected, "no catalog").with_source(error)),
        }
    }
}

impl std::fmt::Debug for GuardedCatalog {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "a guard of {}", self.base.identifier())
    }
}

fn unsupported<T>() -> iceberg::Result<T> {
    Err(Error::new(ErrorKind::FeatureUnsupported, "a commit only loads and updates its table"))
}

#[async_trait]
impl Catalog for GuardedCatalog {
    async fn load_table(&self, name: &TableIdent) -> iceberg::Result<Table> {
        let table = self.inner().await?.load_table(name).await?;
        let state = |table: &Table| {
            (
                table.metadata().uuid(),
                table.metadata().properties().get(properties::OFFSETS).cloned(),
            )
        };
        if state(&table) != state(&self.base) {
            self.has_conflict.store(true, Ordering::Relaxed);
            return Err(Error::new(ErrorKind::CatalogCommitConflicts, CommitConflict.to_string()));
        }
        Ok(table)
    }

    async fn update_table(&self, commit: TableCommit) -> iceberg::Result<Table> {
        let catalog = self.inner().await?;
        self.may_have_updated.store(true, Ordering::Relaxed);
        let outcome = catalog.update_table(commit).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::CatalogCommitConflicts) {
            self.may_have_updated.store(false, Ordering::Relaxed);
        }
        outcome
    }

    async fn list_namespaces(
        &self,
        _: Option<&NamespaceIdent>,
    ) -> iceberg::Result<Vec<NamespaceIdent>> {
        unsupported()
    }

    async fn create_namespace(
        &self,
        _: &NamespaceIdent,
        _: HashMap<String, String>,
    ) -> iceberg::Result<Namespace> {
        unsupported()
    }

    async fn get_namespace(&self, _: &NamespaceIdent) -> iceberg::Result<Namespace> {
        unsupported()
    }

    async fn namespace_exists(&self, _: &NamespaceIdent) -> iceberg::Result<bool> {
        unsupported()
    }

    async fn update_namespace(
        &self,
        _: &NamespaceIdent,
        _: HashMap<String, String>,
    ) -> iceberg::Result<()> {
        unsupported()
    }

    async fn drop_namespace(&self, _: &NamespaceIdent) -> iceberg::Result<()> {
        unsupported()
    }

    async fn list_tables(&self, _: &NamespaceIdent) -> iceberg::Result<Vec<TableIdent>> {
        unsupported()
    }

    async fn create_table(&self, _: &NamespaceIdent, _: TableCreation) -> iceberg::Result<Table> {
        unsupported()
    }

    async fn drop_table(&self, _: &TableIdent) -> iceberg::Result<()> {
        unsupported()
    }

    async fn purge_table(&self, _: &TableIdent) -> iceberg::Result<()> {
        unsupported()
    }

    async fn table_exists(&self, _: &TableIdent) -> iceberg::Result<bool> {
        unsupported()
    }

    async fn rename_table(&self, _: &TableIdent, _: &TableIdent) -> iceberg::Result<()> {
        unsupported()
    }

    async fn register_table(&self, _: &TableIdent, _: String) -> iceberg::Result<Table> {
        unsupported()
    }
}
