//! Finds AWS credentials where AWS's own clients look for them.

use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use reqsign_aws_core::{Credential, DefaultCredentialProvider};
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential};
use ureq::http::{Request, Response};

use crate::outbound;

pub struct AwsCredentials {
    provider: DefaultCredentialProvider,
    context: Context,
}

/// It blocks, since only the thread that renews the token uses it.
#[derive(Clone, Debug)]
struct BlockingIo(ureq::Agent);

impl AwsCredentials {
    pub fn new(timeout: Duration) -> Self {
        let io = BlockingIo(outbound::agent(Some(timeout)));
        let context = Context::new().with_env(OsEnv).with_file_read(io.clone()).with_http_send(io);
        Self { provider: DefaultCredentialProvider::new(), context }
    }

    pub fn find(&self) -> anyhow::Result<Credential> {
        pollster::block_on(self.provider.provide_credential(&self.context))
            .context("cannot get AWS credentials")?
            .context("found no AWS credentials in the environment, the shared files, or the role of the container or instance")
    }
}

impl FileRead for BlockingIo {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl HttpSend for BlockingIo {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let failed = |error: ureq::Error| Error::unexpected(error.to_string());
        let response = if request.method() == "GET" {
            self.0.run(request.map(|_| ()))
        } else {
            self.0.run(request.map(Vec::from))
        };
        let (head, mut body) = response.map_err(failed)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(failed)?.into()))
    }
}
