//! The initial layout of every table: weir's own columns, the partitioning and the sort order.

use std::sync::Arc;

use iceberg::TableCreation;
use iceberg::spec::{
    NestedField, NullOrder, PrimitiveType, Schema, SortDirection, SortField, SortOrder, Transform,
    UnboundPartitionSpec,
};

use super::error::Result;

pub const PARTITION: &str = "kafka_partition";
pub const OFFSET: &str = "kafka_offset";
pub const TIMESTAMP: &str = "kafka_timestamp";
pub const KEY: &str = "kafka_key";
pub const VALUE: &str = "kafka_value";
/// A list of structs, each with a `key` and a `value`, as Spark's Kafka source has them. The column
/// is added with the first record that has headers.
pub const HEADERS: &str = "kafka_headers";
pub const IS_EVENT: &str = "weir_is_event";
/// How many offsets directly before the row's offset hold no record. This distinguishes an offset
/// that was always empty from one whose row was deleted.
pub const SKIPPED: &str = "weir_skipped";
/// A JSON list of the paths at which the row's typed columns differ from its event.
pub const UNTYPED: &str = "weir_untyped";
/// How many truncations the row's partition had had when the row was written. Null means none. The
/// column is added at the table's first truncation.
pub const GENERATION: &str = "weir_generation";
/// A column that is added before any with an unusual name, and dropped as those are added.
///
/// Releases that gave such names no columns would miss their values in compacted files. But they
/// read only `kafka_value` once a table has lost a column, and so can go on sharing it.
pub const FENCE: &str = "weir_fence";
/// A wildcard in the [`UNTYPED`] list: any path may differ.
pub const ANY_PATH: &str = "*";
pub const DAY: &str = "kafka_timestamp_day";

pub const PARTITION_ID: i32 = 1;
pub const OFFSET_ID: i32 = 2;
pub const TIMESTAMP_ID: i32 = 3;

/// The longest string or array, as JSON, that goes into a typed column.
pub const SMALL_BYTES: usize = 4096;

const PROPERTIES: [(&str, &str); 5] = [
    ("write.parquet.compression-codec", "zstd"),
    // Limits the row groups of engines that compact the table, because weir holds the offsets of a
    // whole row group in memory.
    ("write.parquet.row-group-size-bytes", "16777216"),
    ("write.metadata.metrics.column.kafka_value", "none"),
    ("write.metadata.delete-after-commit.enabled", "true"),
    ("write.metadata.previous-versions-max", "20"),
];

/// Whether the name is reserved for weir's own columns, present or future.
pub fn is_reserved(name: &str) -> bool {
    ["kafka_", "weir_"].iter().any(|prefix| name.to_ascii_lowercase().starts_with(prefix))
}

/// Whether other engines keep the name in the files that they write. They rewrite `user-agent` as
/// `user_x2Dagent`, and `1st` as `_1st`.
pub fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.starts_with(|first: char| first.is_ascii_digit())
}

/// Whether a name in a file may be another one, rewritten.
pub fn looks_rewritten(name: &str) -> bool {
    name.strip_prefix('_').is_some_and(|rest| rest.starts_with(char::is_numeric))
        || name.as_bytes().windows(4).any(|part| {
            matches!(part, [b'_', b'x', b'1'..=b'9' | b'A'..=b'F', b'0'..=b'9' | b'A'..=b'F'])
        })
}

pub fn creation(
    name: &str,
    location: String,
    properties: impl IntoIterator<Item = (String, String)>,
) -> Result<TableCreation> {
    use PrimitiveType::{Binary, Boolean, Long, Timestamptz};
    let columns = [
        (PARTITION, Long, true),
        (OFFSET, Long, true),
        (TIMESTAMP, Timestamptz, true),
        (KEY, Binary, false),
        (VALUE, Binary, false),
        (IS_EVENT, Boolean, true),
        (SKIPPED, Long, true),
        (UNTYPED, PrimitiveType::String, false),
    ];
    let fields = (1..).zip(columns).map(|(id, (name, kind, is_required))| {
        Arc::new(NestedField::new(id, name, kind.into(), is_required))
    });
    let ascending = |source_id| SortField {
        source_id,
        transform: Transform::Identity,
        direction: SortDirection::Ascending,
        null_order: NullOrder::First,
    };
    let fixed = PROPERTIES.map(|(key, value)| (key.to_owned(), value.to_owned()));
    Ok(TableCreation::builder()
        .name(name.to_owned())
        .location(location)
        .schema(Schema::builder().with_fields(fields).build()?)
        .partition_spec(
            UnboundPartitionSpec::builder()
                .add_partition_field(TIMESTAMP_ID, DAY, Transform::Day)?
                .build(),
        )
        .sort_order(SortOrder {
            order_id: 1,
            fields: [PARTITION_ID, OFFSET_ID].map(ascending).into(),
        })
        .properties(fixed.into_iter().chain(properties))
        .build())
}
