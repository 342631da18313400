//! DataFusion's `TableProvider` for a stream. It gets its batches from the server.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::catalog::{Session as PlanningSession, TableProvider};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use super::connection::Connection;
use super::transform::Transformers;
use super::{Session, pushdown};
use crate::sql::protocol::{ScanMode, ScanPlan, WorkerResponse};
use crate::sql::table::{Table, arrow_schema};

pub struct Provider {
    pub table: Table,
    pub transformers: Arc<Transformers>,
    index: usize,
    schema: SchemaRef,
    connection: Arc<Connection>,
    emits_changes: bool,
}

/// One DataFusion partition of a scan.
struct Lane {
    connection: Arc<Connection>,
    schema: SchemaRef,
    scan: u64,
    number: u64,
}

impl Provider {
    pub(super) fn new(session: &Session, index: usize, table: Table, emits_changes: bool) -> Self {
        let connection = session.connection.clone();
        let transformers = session.transformers.clone();
        Self {
            schema: arrow_schema(&table.columns),
            table,
            transformers,
            index,
            connection,
            emits_changes,
        }
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// DataFusion applies every filter again, so neither an index nor its lag can change a result.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn PlanningSession,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = &self.table.columns;
        let columns = projection.map_or_else(
            || all.clone(),
            |wanted| wanted.iter().map(|index| all[*index].clone()).collect(),
        );
        let id = self.connection.new_id();
        let schema = arrow_schema(&columns);
        let lanes = session.config().target_partitions() as u64;
        let mode = match lanes {
            _ if self.emits_changes => ScanMode::Following,
            1 => ScanMode::Ordered,
            _ => ScanMode::Parallel(lanes),
        };
        let predicate = pushdown::to_predicate(&self.table, &self.transformers, filters);
        self.connection.send(
            &WorkerResponse::Scan(ScanPlan {
                id,
                table: self.index,
                columns,
                predicate,
                limit,
                mode,
            }),
            &[],
        );
        let lane = |number| {
            Arc::new(Lane {
                connection: self.connection.clone(),
                schema: schema.clone(),
                scan: id,
                number,
            }) as _
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            schema.clone(),
            (0..lanes).map(lane).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for Lane {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let start = (self.connection.pull(self.scan, self.number), self.schema.clone());
        let batches = futures_util::stream::unfold(start, async |(mut receiver, schema)| {
            let (rows, bytes) = receiver.next().await?;
            Some((decode(&schema, rows, &bytes), (receiver, schema)))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

fn decode(schema: &SchemaRef, rows: usize, bytes: &[u8]) -> Result<RecordBatch> {
    let batch = StreamReader::try_new(bytes, None)?.next().transpose()?;
    let columns = batch.map(|batch| batch.columns().to_vec()).unwrap_or_default();
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

impl fmt::Debug for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "table {}", self.index)
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "lane {} of scan {}", self.number, self.scan)
    }
}
