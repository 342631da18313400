//! Finds or creates each topic's table in Iceberg's SQL catalog.
//!
//! A table is named after its stream. When the stream gets another topic, the old table is renamed
//! to `<stream>_<topic id>` and still belongs to the old topic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use iceberg::table::Table;
use iceberg::transaction::{ApplyTransactionAction, Transaction};
use iceberg::{Catalog as _, CatalogBuilder, ErrorKind, NamespaceIdent, TableIdent};
use iceberg_catalog_sql::{SQL_CATALOG_PROP_SCHEMA_VERSION, SqlCatalog, SqlCatalogBuilder};
use tokio::sync::OnceCell;

use super::error::Result;
use super::storage::Storage;
use super::{layout, properties};
use crate::config::{self, ConfigError, Secret};
use crate::log::TopicId;

/// Other engines must open the catalog under this name.
const NAME: &str = "weir";
const TIMEOUT: Duration = Duration::from_secs(25);

pub struct Catalog {
    uri: Secret,
    root: String,
    namespace: NamespaceIdent,
    storage: Storage,
    connection: OnceCell<SqlCatalog>,
}

impl Catalog {
    pub fn new(
        settings: &config::Archive,
        storage: Storage,
        root: String,
    ) -> Result<Self, ConfigError> {
        let invalid = |problem| ConfigError::new("archive.catalog", problem);
        let sqlite = |file: &str| {
            let url =
                std::path::absolute(file).ok().and_then(|file| url::Url::from_file_path(file).ok());
            url.map(|url| format!("sqlite://{}?mode=rwc", url.path()))
        };
        let given = settings.catalog.reveal().trim();
        let uri = match (given.split_once("://"), root.strip_prefix("file://")) {
            (Some(("postgres" | "postgresql", _)), _) => {
                url::Url::parse(given).ok().map(String::from)
            }
            (Some(("sqlite", file)), _) => sqlite(file),
            (None, Some(folder)) if given.is_empty() => sqlite(&format!("{folder}/catalog.db")),
            (None, None) if given.is_empty() => {
                return Err(invalid(
                    "an archive in S3 needs one, such as postgres://user:password@host/database",
                ));
            }
            _ => None,
        };
        let uri = uri.ok_or_else(|| invalid("use postgres://user:password@host:port/database, with special characters percent-encoded, or sqlite://FILE"))?;
        let namespace = NamespaceIdent::new(settings.namespace.clone());
        Ok(Self { uri: uri.into(), root, namespace, storage, connection: OnceCell::new() })
    }

    pub async fn connection(&self) -> Result<&SqlCatalog> {
        let connect = || {
            let builder =
                SqlCatalogBuilder::default().uri(self.uri.reveal()).warehouse_location(&self.root);
            let builder = builder.prop("pool.max-connections", "4").prop("pool.idle-timeout", "60");
            // Iceberg's Java client creates a catalog without the column `iceberg_type`, which the
            // crate needs for writing. V1 adds the column, and the Java client still works.
            let builder = builder.prop(SQL_CATALOG_PROP_SCHEMA_VERSION, "V1");
            builder.with_storage_factory(Arc::new(self.storage.clone())).load(NAME, HashMap::new())
        };
        with_timeout(self.connection.get_or_try_init(connect))
            .await
            .context("cannot open the catalog")
    }

    pub fn name_of(&self, stream: &str) -> TableIdent {
        TableIdent::new(self.namespace.clone(), stream.to_owned())
    }

    pub async fn find(&self, stream: &str, topic: TopicId) -> Result<Option<Table>> {
        for name in [self.name_of(stream), self.retired_name(stream, topic)] {
            match self.load(&name).await? {
                Some(table) if properties::topic_of(&table)?.matches(topic) => {
                    return Ok(Some(table));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// If two replicas create the table at once, one fails and finds the table on its next attempt.
    pub async fn find_or_create(&self, stream: &str, topic: TopicId) -> Result<Table> {
        if let Some(table) = self.find(stream, topic).await? {
            return self.record_topic_id(table, topic).await;
        }
        let catalog = self.connection().await?;
        let name = self.name_of(stream);
        if let Some(table) = self.load(&name).await? {
            let previous_topic = properties::topic_of(&table)?;
            if previous_topic.matches(topic) {
                return Ok(table);
            }
            let retired = self.retired_name(stream, previous_topic);
            with_timeout(catalog.rename_table(&name, &retired)).await?;
            tracing::warn!(stream, table = %retired, "the stream has another topic now; the earlier one's table was renamed");
        }
        if !with_timeout(catalog.namespace_exists(&self.namespace)).await? {
            // Another stream's task may create it first. Any other failure surfaces in
            // `create_table`.
            let _ = with_timeout(catalog.create_namespace(&self.namespace, HashMap::new())).await;
        }
        // The random suffix keeps a table that is created after the catalog was lost away from the
        // old table's files.
        let location = format!(
            "{}/{}/{stream}-{:016x}-{:08x}",
            self.root,
            self.namespace,
            topic.0,
            fastrand::u32(..)
        );
        let creation = layout::creation(stream, location, properties::initial(topic))?;
        with_timeout(catalog.create_table(&self.namespace, creation))
            .await
            .with_context(|| format!("cannot create the table {name}"))
    }

    /// Stores the topic's id once the topic has one. A table without an id would match any later
    /// topic.
    async fn record_topic_id(&self, table: Table, topic: TopicId) -> Result<Table> {
        if topic == TopicId::UNKNOWN || properties::topic_of(&table)? != TopicId::UNKNOWN {
            return Ok(table);
        }
        let transaction = Transaction::new(&table);
        let (key, value) = properties::topic_property(topic);
        let update = transaction.update_table_properties().set(key, value);
        with_timeout(update.apply(transaction)?.commit(self.connection().await?)).await
    }

    fn retired_name(&self, stream: &str, topic: TopicId) -> TableIdent {
        self.name_of(&format!("{stream}_{:016x}", topic.0))
    }

    async fn load(&self, name: &TableIdent) -> Result<Option<Table>> {
        let catalog = self.connection().await?;
        let load = async {
            match catalog.load_table(name).await {
                Err(error) if error.kind() == ErrorKind::TableNotFound => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        with_timeout(load).await.with_context(|| format!("cannot load the table {name}"))
    }
}

pub async fn with_timeout<T>(call: impl Future<Output = iceberg::Result<T>>) -> Result<T> {
    let timed_out = |_| {
        anyhow::anyhow!("the catalog or the storage did not answer within {} s", TIMEOUT.as_secs())
    };
    Ok(tokio::time::timeout(TIMEOUT, call).await.map_err(timed_out)??)
}
