//! Calls to the SQL, index and metadata routes of the stream `events`.

use super::{Call, Value, Weir, eventually, json};

impl Weir {
    pub fn query(&self, sql: &str) -> Call {
        self.call("POST", "/api/query").body(json!({"sql": sql}).to_string())
    }

    pub async fn rows(&self, sql: &str) -> Value {
        self.rows_and_planned(sql, true).await.0
    }

    pub async fn rows_and_planned(&self, sql: &str, index: bool) -> (Value, u64) {
        self.answer(json!({"sql": sql, "index": index})).await
    }

    /// The rows, and how many offsets were planned.
    pub async fn answer(&self, request: Value) -> (Value, u64) {
        let reply = self.call("POST", "/api/query").body(request.to_string()).send().await;
        assert!(reply.status == 200, "{request}: {}", reply.text().await);
        let planned = reply.header("weir-records-planned").parse().unwrap();
        (reply.json().await, planned)
    }

    pub async fn enrich(&self, sql: &str) -> String {
        let answer = self
            .call("POST", "/api/enrich")
            .body(json!({"sql": sql}).to_string())
            .open()
            .await
            .json()
            .await;
        assert_eq!(answer["originalSql"], sql);
        answer["enrichedSql"].as_str().unwrap().to_owned()
    }

    pub fn index_call(&self, method: &str, field: &str, transformer: Option<&str>) -> Call {
        let body = json!({"topic": "events", "field": field, "transformerFunction": transformer});
        self.call(method, "/api/index").body(body.to_string())
    }

    /// Makes the index if need be, and waits until it has caught up.
    pub async fn index(&self, field: &str, transformer: Option<&str>) {
        eventually("the index has caught up", async || {
            self.index_call("PUT", field, transformer).open().await.json().await["record_lag"] == 0
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path).open().await.json().await
    }

    /// A metadata route's answer, once it has no lag.
    pub async fn about(&self, route: &str) -> Value {
        let mut answer = Value::Null;
        eventually("the answer has no lag", async || {
            let reply = self.call("GET", &format!("/api/streams/events/{route}")).send().await;
            assert!(matches!(reply.status, 200 | 503), "{route}: {}", reply.text().await);
            answer = reply.json().await;
            answer["record_lag"] == 0
        })
        .await;
        answer
    }
}

pub fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// The one member of each row.
pub fn column(rows: &Value) -> Vec<Value> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row.as_object().unwrap().values().next().unwrap().clone())
        .collect()
}
