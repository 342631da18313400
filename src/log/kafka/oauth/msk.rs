//! Amazon MSK's IAM tokens. One is a URL for `kafka-cluster:Connect`, presigned with Signature
//! Version 4, in base64.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use reqsign_aws_core::{Credential, EMPTY_STRING_SHA256};
use ring::{digest, hmac};

use super::Token;
use super::aws_credentials::AwsCredentials;
use crate::config::{Config, ConfigError};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SERVICE: &str = "kafka-cluster";
const LIFETIME_SECONDS: i64 = 900;

pub struct MskSigner {
    region: String,
    credentials: AwsCredentials,
}

impl MskSigner {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let candidates = [
            Some(config.kafka.aws_region.trim().to_owned()),
            region_of(&config.brokers).map(str::to_owned),
            std::env::var("AWS_REGION").ok(),
            std::env::var("AWS_DEFAULT_REGION").ok(),
        ];
        let Some(region) = candidates.into_iter().flatten().find(|region| !region.is_empty())
        else {
            let problem = "it is missing, and neither the brokers' names nor AWS_REGION tell it";
            return Err(ConfigError::new("kafka.aws_region", problem));
        };
        Ok(Self { region, credentials: AwsCredentials::new(config.timeouts.lookup.0) })
    }

    pub fn token(&self) -> anyhow::Result<Token> {
        let credential = self.credentials.find()?;
        let now = Timestamp::now();
        let mut expires = now.as_second() + LIFETIME_SECONDS;
        if let Some(end) = credential.expires_in {
            expires = expires.min(end.as_second());
        }
        let url = presign(&self.region, &credential, now);
        Ok(Token { value: URL_SAFE_NO_PAD.encode(url), expires_ms: expires * 1000 })
    }
}

/// From a name such as `b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com`.
fn region_of(brokers: &str) -> Option<&str> {
    let (before, _) = brokers.split_once(".amazonaws.com")?;
    let (service, region) = before.rsplit_once('.')?;
    (service.ends_with(".kafka") || service.ends_with(".kafka-serverless")).then_some(region)
}

fn presign(region: &str, credential: &Credential, now: Timestamp) -> String {
    let host = format!("kafka.{region}.amazonaws.com");
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/{SERVICE}/aws4_request", now.strftime("%Y%m%d"));

    // In the order of their names, as the signature needs them.
    let mut query = form_urlencoded::Serializer::new(String::new());
    query
        .append_pair("Action", "kafka-cluster:Connect")
        .append_pair("X-Amz-Algorithm", ALGORITHM)
        .append_pair("X-Amz-Credential", &format!("{}/{scope}", credential.access_key_id))
        .append_pair("X-Amz-Date", &time)
        .append_pair("X-Amz-Expires", &LIFETIME_SECONDS.to_string());
    if let Some(token) = &credential.session_token {
        query.append_pair("X-Amz-Security-Token", token);
    }
    query.append_pair("X-Amz-SignedHeaders", "host");
    // AWS escapes these three differently from a form.
    let query = query.finish().replace('+', "%20").replace('*', "%2A").replace("%7E", "~");

    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}");
    let request_hash = hex::encode(digest::digest(&digest::SHA256, request.as_bytes()));
    let to_sign = format!("{ALGORITHM}\n{time}\n{scope}\n{request_hash}");
    let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
    for part in scope.split('/') {
        key = sign(&key, part);
    }
    let signature = hex::encode(sign(&key, &to_sign));
    format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=weir")
}

fn sign(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_an_msk_host_name_only() {
        let provisioned = "b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com:9098,b-2.orders";
        assert_eq!(region_of(provisioned), Some("eu-west-1"));
        let serverless = "boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098";
        assert_eq!(region_of(serverless), Some("us-east-2"));
        assert_eq!(region_of("lb-1.us-east-1.elb.amazonaws.com:9098"), None);
    }
}
