//! Plans a query, then either runs it or finds the tables that enrich can filter.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::parser::Statement as AnyStatement;
use datafusion::sql::sqlparser::ast::{Statement, VisitMut};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use tokio::sync::mpsc::UnboundedReceiver;

use super::column_names::{self, ColumnNames};
use super::names::{Resolver, table_names};
use super::output::{Output, result_schema};
use super::provider::Provider;
use super::syntax::{self, Parsed, ParsedQuery, READ_ONLY, byte_range, query_of};
use super::{Session, catalog, error, prune, pushdown};
use crate::event::schema::{Primitive, Type};
use crate::sidecar::index::Predicate;
use crate::sql::QueryError;
use crate::sql::protocol::{
    EnrichTarget, OutputOptions, QueryRequest, RowFormat, StreamName, TableName, WorkerRequest,
    WorkerResponse,
};
use crate::sql::table::Table;

/// Smaller tables are read in one lane, which is just as fast and gives rows in a fixed order.
const PARALLEL_FROM_RECORDS: u64 = 20_000;
const PARALLEL_FROM_BYTES: u64 = 64 << 20;
/// DataFusion sizes its batches in rows, and the default of 8,192 articles can take gigabytes.
const BATCH_BYTES: u64 = 4 << 20;

impl Session {
    pub(super) async fn query(
        &self,
        request: &QueryRequest,
        requests: &mut UnboundedReceiver<WorkerRequest>,
    ) -> Result<WorkerResponse, QueryError> {
        match syntax::parse(&request.sql, &request.params)? {
            Parsed::Query(query) => self.plan_and_run(*query, request, requests).await,
            Parsed::ShowTables => {
                let sent =
                    async { self.send_batch(catalog::tables(&request.streams)?, request).await };
                sent.await.map_err(|error| self.explain(&error, &[]))
            }
        }
    }

    async fn plan_and_run(
        &self,
        query: ParsedQuery,
        request: &QueryRequest,
        requests: &mut UnboundedReceiver<WorkerRequest>,
    ) -> Result<WorkerResponse, QueryError> {
        let ParsedQuery { mut statement, tokens, emits_changes, is_described } = query;
        let to_query_error = |error: DataFusionError| self.explain(&error, &tokens);
        let is_explain = matches!(statement, Statement::Explain { .. });
        let column_names = match query_of(&mut statement) {
            Some(query) if !is_explain => ColumnNames::of(query),
            _ => ColumnNames::default(),
        };
        let mut tables = self.fetch_tables(&statement, &request.streams, requests).await?;
        tables.iter_mut().for_each(|(_, table)| prune::drop_unnamed_hidden(table, &tokens));
        let mut resolver = Resolver::new(&request.streams, &tables, &tokens);
        if let ControlFlow::Break(error) = statement.visit(&mut resolver) {
            return Err(error);
        }
        let providers =
            self.register(&resolver, &tables, &tokens, emits_changes).map_err(to_query_error)?;
        let mut state = self.state.clone();
        if request.output.is_some() {
            state.mark_start_execution();
        }
        let plan = logical_plan(&state, statement).await.map_err(to_query_error)?;
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(|_| QueryError::new(READ_ONLY))?;
        let schema = result_schema(column_names.apply(plan.schema()), plan.schema().as_arrow());
        if is_described {
            let columns = catalog::columns(&schema).map_err(to_query_error)?;
            return self.send_batch(columns, request).await.map_err(to_query_error);
        }
        if emits_changes
            && (providers.len() != 1 || any_node(&plan, |node| !is_streaming_node(node)))
        {
            return Err(QueryError::new(
                "EMIT CHANGES takes one stream, with WHERE and LIMIT; it cannot join, group or sort",
            ));
        }
        let Some(mut output) = request.output else {
            let plan = state.optimize(&plan).map_err(to_query_error)?;
            return Ok(enrich_targets(&request.sql, &plan, &resolver, &providers));
        };
        if emits_changes {
            output = for_changes(output)?;
        }
        self.tune(&mut state, &plan, tables.iter().map(|(_, table)| table), emits_changes);
        let physical = state.create_physical_plan(&plan).await.map_err(to_query_error)?;
        let planned =
            WorkerResponse::Planned { format: output.format, is_following: emits_changes };
        self.connection.send(&planned, &[]);
        let rows = execute_stream(physical, state.task_ctx()).map_err(to_query_error)?;
        let is_local = |kind: &Type| kind.primitive() == Some(Primitive::LocalTimestamp);
        let has_local_times = tables.iter().any(|(_, table)| table.has_type(&is_local));
        let output = Output::new(&self.connection, output, schema, has_local_times);
        output.write_all(rows).await.map_err(to_query_error)?;
        Ok(WorkerResponse::Done)
    }

    fn explain(&self, error: &DataFusionError, tokens: &[TokenWithSpan]) -> QueryError {
        error::explain(error, tokens, &self.state, self.memory)
    }

    /// Answers with rows that need no table. There is nothing to enrich in those.
    async fn send_batch(
        &self,
        batch: RecordBatch,
        request: &QueryRequest,
    ) -> Result<WorkerResponse, DataFusionError> {
        let Some(output) = request.output else {
            return Ok(WorkerResponse::EnrichTargets(Vec::new()));
        };
        self.connection
            .send(&WorkerResponse::Planned { format: output.format, is_following: false }, &[]);
        let schema = batch.schema();
        let rows =
            RecordBatchStreamAdapter::new(schema.clone(), futures_util::stream::iter([Ok(batch)]));
        Output::new(&self.connection, output, schema, false).write_all(Box::pin(rows)).await?;
        Ok(WorkerResponse::Done)
    }

    /// Gives DataFusion a table for each place where the query names a stream.
    fn register(
        &self,
        resolver: &Resolver,
        tables: &[(TableName, Table)],
        tokens: &[TokenWithSpan],
        emits_changes: bool,
    ) -> Result<Vec<Arc<Provider>>, DataFusionError> {
        let registry = self.state.schema_for_ref("any")?;
        // Clones of the state share one catalog, so remove the previous query's tables.
        for name in registry.table_names() {
            registry.deregister_table(&name)?;
        }
        let mut providers = Vec::new();
        for stream_ref in &resolver.stream_refs {
            let mut table = tables[stream_ref.table].1.clone();
            if !resolver.has_positional_columns {
                prune::prune(&mut table, tokens);
            }
            let provider = Arc::new(Provider::new(self, stream_ref.table, table, emits_changes));
            registry.register_table(stream_ref.registered_as.clone(), provider.clone())?;
            providers.push(provider);
        }
        Ok(providers)
    }

    /// Asks the server for the tables that the query may refer to.
    async fn fetch_tables(
        &self,
        statement: &Statement,
        streams: &[StreamName],
        requests: &mut UnboundedReceiver<WorkerRequest>,
    ) -> Result<Vec<(TableName, Table)>, QueryError> {
        let wanted = table_names(statement, streams);
        self.connection.send(&WorkerResponse::NeedsTables(wanted.iter().copied().collect()), &[]);
        match requests.recv().await {
            Some(WorkerRequest::Tables(tables)) => Ok(wanted.into_iter().zip(tables).collect()),
            _ => Err(QueryError::new("the server sent no tables")),
        }
    }

    /// Chooses the parallelism and the batch size.
    fn tune<'a>(
        &self,
        state: &mut SessionState,
        plan: &LogicalPlan,
        tables: impl Iterator<Item = &'a Table> + Clone,
        emits_changes: bool,
    ) {
        let is_large = |table: &Table| {
            table.records > PARALLEL_FROM_RECORDS
                || table.records.saturating_mul(table.mean_record_bytes) > PARALLEL_FROM_BYTES
        };
        let ignores_order = any_node(plan, |node| {
            matches!(
                node,
                LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) | LogicalPlan::Distinct(_)
            )
        });
        let max_record_bytes =
            tables.clone().map(|table| table.mean_record_bytes).max().unwrap_or(0);
        let execution = &mut state.config_mut().options_mut().execution;
        execution.target_partitions =
            if ignores_order && tables.clone().any(is_large) { self.threads } else { 1 };
        // With `EMIT CHANGES`, a row must not wait for others to fill its batch.
        execution.batch_size = if emits_changes {
            1
        } else {
            (BATCH_BYTES / max_record_bytes.max(1)).clamp(32, 8192) as usize
        };
    }
}

async fn logical_plan(
    state: &SessionState,
    mut statement: Statement,
) -> Result<LogicalPlan, DataFusionError> {
    let plan = |statement| state.statement_to_plan(AnyStatement::Statement(Box::new(statement)));
    match plan(statement.clone()).await {
        Err(error) if column_names::is_clash(&error) => {
            column_names::tell_apart(&mut statement);
            plan(statement).await.map_err(|_| error)
        }
        planned => planned,
    }
}

fn for_changes(output: OutputOptions) -> Result<OutputOptions, QueryError> {
    match output.format {
        RowFormat::Arrow => Err(QueryError::new("EMIT CHANGES gives NDJSON or CSV, and not Arrow")),
        RowFormat::Json => Ok(OutputOptions { format: RowFormat::Ndjson, ..output }),
        RowFormat::Ndjson | RowFormat::Csv => Ok(output),
    }
}

fn enrich_targets(
    sql: &str,
    plan: &LogicalPlan,
    resolver: &Resolver,
    providers: &[Arc<Provider>],
) -> WorkerResponse {
    let targets =
        resolver.stream_refs.iter().zip(providers).map(|(stream_ref, provider)| EnrichTarget {
            table: stream_ref.table,
            bytes: byte_range(sql, stream_ref.span),
            alias: if resolver.needs_aliases { stream_ref.unaliased_name.clone() } else { None },
            predicate: predicate_of(plan, &stream_ref.registered_as, provider),
        });
    WorkerResponse::EnrichTargets(targets.collect())
}

/// Whether the node emits rows without waiting for the end of its input.
fn is_streaming_node(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Limit, Projection, SubqueryAlias, TableScan, Unnest};
    matches!(
        node,
        Projection(_) | Filter(_) | Limit(_) | SubqueryAlias(_) | TableScan(_) | Unnest(_)
    )
}

fn any_node(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> bool) -> bool {
    let visit = |node: &LogicalPlan| {
        Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    plan.apply_with_subqueries(visit).is_ok_and(|outcome| outcome == TreeNodeRecursion::Stop)
}

/// Combines the filters of all scans of a table. A common table expression may scan one stream
/// reference several times.
fn predicate_of(plan: &LogicalPlan, name: &str, provider: &Provider) -> Predicate {
    let mut scans = Vec::new();
    any_node(plan, |node| {
        if let LogicalPlan::TableScan(scan) = node
            && scan.table_name.table() == name
        {
            scans.push(pushdown::to_predicate(
                &provider.table,
                &provider.transformers,
                &scan.filters,
            ));
        }
        false
    });
    if scans.is_empty() { Predicate::All } else { Predicate::or(scans) }
}
