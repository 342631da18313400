//! The table of routes. A test holds it against `openapi.yaml`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};

#[cfg(not(feature = "sql"))]
use self::{no_sql as enrich, no_sql as query, no_sql as schema};
#[cfg(feature = "sql")]
use super::sql::{enrich, query, schema};
use super::{ApiError, App, indexes, manage, metadata, publish, realtime, status};

struct Route {
    method: &'static str,
    path: &'static str,
    handler: MethodRouter<Arc<App>>,
}

const GET: (&str, MethodFilter) = ("get", MethodFilter::GET);
const POST: (&str, MethodFilter) = ("post", MethodFilter::POST);
const PUT: (&str, MethodFilter) = ("put", MethodFilter::PUT);
const DELETE: (&str, MethodFilter) = ("delete", MethodFilter::DELETE);

fn table() -> Vec<Route> {
    vec![
        route(GET, "/v2/{stream}", realtime::subscribe),
        route(POST, "/v2/{stream}", realtime::subscribe),
        route(GET, "/v2/status", status::ready),
        route(GET, "/api/streams", manage::list),
        route(PUT, "/api/streams/{stream}", manage::put),
        route(DELETE, "/api/streams/{stream}", manage::delete),
        route(POST, "/api/streams/{stream}/events", publish::publish),
        route(DELETE, "/api/streams/{stream}/events", manage::delete_events),
        route(GET, "/api/streams/{stream}/events", metadata::events),
        route(GET, "/api/streams/{stream}/events/{partition}/{offset}", metadata::event),
        route(GET, "/api/streams/{stream}/events/{partition}/{offset}/similar", metadata::similar),
        route(GET, "/api/streams/{stream}/stats", metadata::stats),
        route(POST, "/api/streams/{stream}/stats", metadata::stats),
        route(GET, "/api/streams/{stream}/fields", metadata::fields),
        route(GET, "/api/streams/{stream}/sources", metadata::sources),
        route(GET, "/api/streams/{stream}/cut", metadata::cut),
        route(GET, "/api/streams/{stream}/metadata/{key}", metadata::get_value),
        route(PUT, "/api/streams/{stream}/metadata/{key}", metadata::put_value),
        route(DELETE, "/api/streams/{stream}/metadata/{key}", metadata::delete_value),
        route(POST, "/api/schema", schema),
        route(POST, "/api/query", query),
        route(POST, "/api/enrich", enrich),
        route(GET, "/api/index", indexes::list),
        route(PUT, "/api/index", indexes::put),
        route(POST, "/api/index", indexes::lag_of),
        route(DELETE, "/api/index", indexes::delete),
        route(GET, "/healthz", status::alive),
        route(GET, "/readyz", status::ready),
        route(GET, "/metrics", status::metrics),
        route(GET, "/openapi.yaml", status::openapi),
        route(GET, "/", status::home),
    ]
}

fn route<T: 'static>(
    (method, filter): (&'static str, MethodFilter),
    path: &'static str,
    handler: impl Handler<T, Arc<App>>,
) -> Route {
    Route { method, path, handler: on(filter, handler) }
}

/// Each route's method, in lower case, and its path.
pub fn operations() -> Vec<(&'static str, &'static str)> {
    table().iter().map(|route| (route.method, route.path)).collect()
}

pub fn router(app: Arc<App>) -> Router {
    let router = table()
        .into_iter()
        .fold(Router::new(), |router, route| router.route(route.path, route.handler));
    router
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn(count))
        .with_state(app)
}

#[cfg(not(feature = "sql"))]
async fn no_sql() -> ApiError {
    indexes::no_sql()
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

async fn count(request: Request, next: Next) -> Response {
    let route =
        request.extensions().get::<MatchedPath>().map_or("(none)", MatchedPath::as_str).to_owned();
    let method = request.method().clone();
    let response = next.run(request).await;
    let status = response.status().as_u16();
    tracing::debug!(%method, route, status, "answered a request");
    metrics::counter!("weir_http_requests_total", "route" => route, "status" => status.to_string())
        .increment(1);
    response
}
