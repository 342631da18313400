//! The route table. A test checks it against `openapi.yaml`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use tracing::Instrument;

#[cfg(not(feature = "sql"))]
use self::{no_sql as enrich, no_sql as query, no_sql as schema};
use super::guard::{self, Requirement};
#[cfg(feature = "sql")]
use super::sql::{enrich, query, schema};
use super::{
    ApiError, App, console, cors, exports, indexes, login, look_up, manage, metadata, publish,
    realtime, status,
};
use crate::access::Scope;
use crate::config::check_name;

struct Route {
    method: &'static str,
    path: &'static str,
    requirement: Requirement,
    handler: MethodRouter<Arc<App>>,
}

const GET: (&str, MethodFilter) = ("get", MethodFilter::GET);
const POST: (&str, MethodFilter) = ("post", MethodFilter::POST);
const PUT: (&str, MethodFilter) = ("put", MethodFilter::PUT);
const DELETE: (&str, MethodFilter) = ("delete", MethodFilter::DELETE);

const STREAM: Requirement = Requirement::AnyOf(&[Scope::Stream]);
const QUERY: Requirement = Requirement::AnyOf(&[Scope::Query]);
const READ: Requirement = Requirement::AnyOf(&[Scope::Stream, Scope::Query]);
const PUBLISH: Requirement = Requirement::AnyOf(&[Scope::Publish]);
const ADMIN: Requirement = Requirement::AnyOf(&[Scope::Admin]);

fn table() -> Vec<Route> {
    vec![
        route(GET, "/v2/{stream}", STREAM, realtime::subscribe),
        route(POST, "/v2/{stream}", STREAM, realtime::subscribe),
        route(GET, "/v2/{stream}/{*name}", STREAM, look_up::by_name),
        route(POST, "/v2/{stream}/{*name}", STREAM, look_up::by_name),
        route(GET, "/v2/batches/{date}/{hour}", STREAM, exports::list),
        route(POST, "/v2/batches/{date}/{hour}", STREAM, exports::list),
        route(GET, "/v2/batches/{date}/{hour}/{id}", STREAM, exports::describe),
        route(POST, "/v2/batches/{date}/{hour}/{id}", STREAM, exports::describe),
        route(GET, "/v2/batches/{date}/{hour}/{id}/download", STREAM, exports::download),
        route(GET, "/v2/snapshots", STREAM, exports::snapshots_or_stream),
        route(POST, "/v2/snapshots", STREAM, exports::snapshots_or_stream),
        route(GET, "/v2/snapshots/{id}", STREAM, exports::describe),
        route(POST, "/v2/snapshots/{id}", STREAM, exports::describe),
        route(GET, "/v2/snapshots/{id}/download", STREAM, exports::download),
        route(GET, "/v2/snapshots/{id}/chunks", STREAM, exports::list),
        route(POST, "/v2/snapshots/{id}/chunks", STREAM, exports::list),
        route(GET, "/v2/snapshots/{id}/chunks/{chunk}", STREAM, exports::describe),
        route(POST, "/v2/snapshots/{id}/chunks/{chunk}", STREAM, exports::describe),
        route(GET, "/v2/snapshots/{id}/chunks/{chunk}/download", STREAM, exports::download),
        route(GET, "/v2/status", Requirement::Public, status::ready),
        route(POST, "/v1/login", Requirement::Public, login::log_in),
        route(POST, "/v1/token-refresh", Requirement::Public, login::refresh),
        route(POST, "/v1/token-revoke", Requirement::Public, login::revoke),
        route(GET, "/api/streams", READ, manage::list),
        route(PUT, "/api/streams/{stream}", ADMIN, manage::put),
        route(DELETE, "/api/streams/{stream}", ADMIN, manage::delete),
        route(POST, "/api/streams/{stream}/events", PUBLISH, publish::publish),
        route(DELETE, "/api/streams/{stream}/events", ADMIN, manage::delete_events),
        route(DELETE, "/api/streams/{stream}/types", ADMIN, manage::delete_types),
        route(GET, "/api/streams/{stream}/events", QUERY, metadata::events),
        route(GET, "/api/streams/{stream}/events/{partition}/{offset}", QUERY, metadata::event),
        route(
            GET,
            "/api/streams/{stream}/events/{partition}/{offset}/similar",
            QUERY,
            metadata::similar,
        ),
        route(GET, "/api/streams/{stream}/records/{partition}/{offset}", QUERY, metadata::record),
        route(GET, "/api/streams/{stream}/stats", QUERY, metadata::stats),
        route(POST, "/api/streams/{stream}/stats", QUERY, metadata::stats),
        route(GET, "/api/streams/{stream}/fields", QUERY, metadata::fields),
        route(GET, "/api/streams/{stream}/sources", QUERY, metadata::sources),
        route(GET, "/api/streams/{stream}/cut", READ, metadata::cut),
        route(GET, "/api/streams/{stream}/metadata/{key}", QUERY, metadata::get_value),
        route(PUT, "/api/streams/{stream}/metadata/{key}", PUBLISH, metadata::put_value),
        route(DELETE, "/api/streams/{stream}/metadata/{key}", PUBLISH, metadata::delete_value),
        route(POST, "/api/schema", QUERY, schema),
        route(POST, "/api/query", QUERY, query),
        route(POST, "/api/enrich", QUERY, enrich),
        route(GET, "/api/index", QUERY, indexes::list),
        route(PUT, "/api/index", ADMIN, indexes::put),
        route(POST, "/api/index", QUERY, indexes::lag_of),
        route(DELETE, "/api/index", ADMIN, indexes::delete),
        route(GET, "/api/access", Requirement::OptionalCredentials, guard::describe),
        route(GET, "/healthz", Requirement::Public, status::alive),
        route(GET, "/readyz", Requirement::Public, status::ready),
        route(GET, "/metrics", QUERY, status::metrics),
        route(GET, "/openapi.yaml", Requirement::Public, status::openapi),
        route(GET, "/", Requirement::Public, console::page),
        route(GET, "/console/{file}", Requirement::Public, console::file),
    ]
}

fn route<T: 'static>(
    (method, filter): (&'static str, MethodFilter),
    path: &'static str,
    requirement: Requirement,
    handler: impl Handler<T, Arc<App>>,
) -> Route {
    Route { method, path, requirement, handler: on(filter, handler) }
}

/// Each route's method, in lower case, and its path as OpenAPI writes it.
pub fn operations() -> Vec<(&'static str, String)> {
    table().iter().map(|route| (route.method, route.path.replace("{*", "{"))).collect()
}

pub fn router(app: Arc<App>) -> Router {
    let routes = table()
        .into_iter()
        .filter(|route| route.path != "/metrics" || app.config.metrics_listen.is_empty());
    let router = routes.fold(Router::new(), |router, route| {
        let guard =
            middleware::from_fn_with_state((app.clone(), route.requirement), guard::authorize);
        router.route(route.path, route.handler.route_layer(guard))
    });
    router
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(app.clone(), cors::middleware))
        .layer(middleware::from_fn(record_request))
        .with_state(app)
}

/// The router for `metrics_listen`, which requires no credentials.
pub fn metrics_router(app: Arc<App>) -> Router {
    let only_metrics = async || ApiError::not_found("this address serves /metrics only");
    Router::new()
        .route("/metrics", on(GET.1, status::render_metrics))
        .fallback(only_metrics)
        .with_state(app)
}

#[cfg(not(feature = "sql"))]
async fn no_sql() -> ApiError {
    ApiError::no_sql()
}

async fn no_route(uri: Uri) -> ApiError {
    ApiError::not_found(format!(
        "there is no route {}; /openapi.yaml lists those that there are",
        uri.path()
    ))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("{} does not take {method}; the Allow header says what it takes", uri.path()),
    )
}

async fn record_request(request: Request, next: Next) -> Response {
    let route =
        request.extensions().get::<MatchedPath>().map_or("(none)", MatchedPath::as_str).to_owned();
    let id = request_id(request.headers());
    let span = tracing::info_span!("request", id, method = %request.method(), route);
    let response = next.run(request).instrument(span.clone()).await;
    let status = response.status().as_u16();
    span.in_scope(|| tracing::debug!(status, "answered a request"));
    metrics::counter!("weir_http_requests_total", "route" => route, "status" => status.to_string())
        .increment(1);
    response
}

/// The proxy's id for the request, so that its log and weir's can be joined, or else a new one.
fn request_id(headers: &HeaderMap) -> String {
    match headers.get("x-request-id").and_then(|id| id.to_str().ok()) {
        Some(id) if check_name(id).is_ok() => id.to_owned(),
        _ => format!("{:016x}", fastrand::u64(..)),
    }
}
