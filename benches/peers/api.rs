//! Calls to weir's SQL, index and metadata routes, over one kept connection.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::report::quantile;
use crate::servers::Server;

pub struct Api {
    agent: ureq::Agent,
    url: String,
}

impl Api {
    pub fn new(server: &Server) -> Self {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        Self { agent, url: format!("http://{}", server.address) }
    }

    pub fn query(&self, sql: &str, has_index: bool) -> Result<Vec<Value>> {
        self.rows(&json!({"sql": sql, "index": has_index}))
    }

    pub fn query_in(&self, set: &str, sql: &str) -> Result<Vec<Value>> {
        self.rows(&json!({"sql": sql, "set": set}))
    }

    fn rows(&self, request: &Value) -> Result<Vec<Value>> {
        let body = request.to_string();
        let mut response = self.agent.post(format!("{}/api/query", self.url)).send(body)?;
        Ok(serde_json::from_slice(&response.body_mut().read_to_vec()?)?)
    }

    /// Returns once the index has caught up.
    pub fn index(&self, field: &str) -> Result<()> {
        let body = json!({"topic": "bench", "field": field, "wait": 600}).to_string();
        let answer = self
            .agent
            .put(format!("{}/api/index", self.url))
            .send(body)?
            .body_mut()
            .read_to_string()?;
        ensure!(
            serde_json::from_str::<Value>(&answer)?["record_lag"] == 0,
            "the index lags: {answer}"
        );
        Ok(())
    }

    pub fn about(&self, route: &str) -> Result<Value> {
        self.get(&format!("/api/streams/bench/{route}"))
    }

    /// The sum of a metric's series.
    pub fn metric(&self, name: &str) -> Result<Option<f64>> {
        let text = self.text("/metrics")?;
        let values = text
            .lines()
            .filter(|line| line.starts_with(name))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        Ok(values.reduce(|sum, value| sum + value))
    }

    pub fn until_summarised(&self) -> Result<()> {
        for _ in 0..18_000 {
            if self.metric("weir_sidecar_lag_records")? == Some(0.0) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        anyhow::bail!("the sidecar did not catch up")
    }

    /// How many events a `/v2` request up to now delivers.
    pub fn replay(&self, options: &str) -> Result<usize> {
        let request = self.agent.get(format!("{}/v2/bench?since=0&until=now&{options}", self.url));
        let body =
            request.header("accept", crate::client::NDJSON).call()?.into_body().into_reader();
        let mut lines =
            std::io::BufRead::split(std::io::BufReader::with_capacity(1 << 18, body), b'\n');
        lines.try_fold(0, |count, line| line.map(|_| count + 1)).context("the replay failed")
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(path)?)?)
    }

    fn text(&self, path: &str) -> Result<String> {
        Ok(self.agent.get(format!("{}{path}", self.url)).call()?.body_mut().read_to_string()?)
    }
}

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64())
}

pub fn median_seconds(times: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut all = (0..times).map(|_| seconds(&mut work)).collect::<Result<Vec<_>>>()?;
    Ok(quantile(&mut all, 0.5))
}
