//! Scans the stream as a worker would ask the server to.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;

use crate::log::scripted::Records;
use crate::sidecar::index::{Predicate, Tag};
use crate::sql::open_table::{OpenTable, TableOptions};
use crate::sql::protocol::{ScanMode, ScanPlan};
use crate::sql::scan::{Reader, Scan};
use crate::sql::{Set, SqlError, table};
use crate::streams::tests::clock::{NEVER, in_time};
use crate::streams::tests::replica::Replica;

const COLUMNS: [&str; 3] = [table::PARTITION, table::OFFSET, "id"];

pub struct TableScan(Reader);

impl TableScan {
    /// Plans a scan from offset 0, and reads nothing yet.
    pub async fn plan(replica: &Replica, set: Set, mode: ScanMode) -> Result<Self, SqlError> {
        let table = in_time(
            "the table",
            OpenTable::open(
                &replica.stream,
                TableOptions { set, uses_indexes: true, ..TableOptions::default() },
                NEVER,
            ),
        )
        .await?;
        let mut columns = table.table.columns.clone();
        columns.retain(|column| COLUMNS.contains(&&*column.name));
        let predicate = Predicate::Tag(Tag::Offset, 0..i128::MAX);
        let plan = ScanPlan { id: 0, table: 0, columns, predicate, limit: None, mode };
        let scan = Scan::plan(Arc::new(table), plan, Arc::default()).await?;
        Ok(Self(Reader::new(Arc::new(scan), 0)))
    }

    /// Reads until it has at least this many rows, or the scan ends.
    pub async fn take(&mut self, count: usize) -> Result<Records, SqlError> {
        let mut rows = Records::new();
        while rows.len() < count
            && let Some(batch) = in_time("rows", self.0.next()).await?
        {
            add_rows(&batch, &mut rows);
        }
        Ok(rows)
    }

    pub async fn finish(mut self) -> Result<Records, SqlError> {
        self.take(usize::MAX).await
    }
}

pub async fn select_all(replica: &Replica, set: Set) -> Result<Records, SqlError> {
    TableScan::plan(replica, set, ScanMode::Ordered).await?.finish().await
}

/// The log's records for which `keep` holds, given their partition and offset.
pub fn records_where(replica: &Replica, keep: impl Fn(u32, u64) -> bool) -> Records {
    let mut records = replica.log.records();
    records.retain(|&(partition, offset), _| keep(partition, offset));
    records
}

fn add_rows(batch: &RecordBatch, rows: &mut Records) {
    for row in 0..batch.num_rows() {
        let [partition, offset, id] = COLUMNS
            .map(|name| batch.column_by_name(name).unwrap().as_primitive::<Int64Type>().value(row));
        let earlier = rows.insert((partition as u32, offset as u64), id as u64);
        assert_eq!(earlier, None, "offset {offset} of partition {partition} came twice");
    }
}
