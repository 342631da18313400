//! The value of each setting that is not given.

use std::collections::BTreeMap;

use super::{
    Archive, Config, Export, Kafka, Limits, LogFormat, Logging, Memory, SchemaRegistry, Secret,
    Sidecar, Size, Span, Sql, StreamSections, Timeouts, Tls, auth,
};

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8080".to_owned(),
            metrics_listen: String::new(),
            allow_anonymous: false,
            cors_origins: String::new(),
            client_address_header: String::new(),
            data_dir: "weir-data".into(),
            brokers: String::new(),
            heartbeat: Span::seconds(15),
            cursor_format: 2,
            tls: Tls::default(),
            log: Logging::default(),
            limits: Limits::default(),
            memory: Memory::default(),
            timeouts: Timeouts::default(),
            sql: Sql::default(),
            sidecar: Sidecar::default(),
            kafka: Kafka::default(),
            schema_registry: SchemaRegistry::default(),
            archive: Archive::default(),
            export: Export::default(),
            auth: auth::Auth::default(),
            streams: StreamSections::default(),
        }
    }
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::Text }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request: Size::mib(1),
            publish: Size::mib(64),
            record: Size::mib(20),
            nesting: 128,
            fields: 255,
            filters: 255,
            filter_values: 10_000,
            lookback: 100_000,
            partitions: 1000,
            streams: 256,
            connections: 16_384,
            connections_per_address: 0,
            streams_per_connection: 100,
            handshakes: 1000,
            compressors: 32,
            replay_readers: 10,
            indexes: 32,
            metadata_keys: 1000,
            metadata: Size::mib(16),
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { budget: Size::mib(512), ring: Size::mib(64) }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            header: Span::seconds(30),
            body: Span::seconds(60),
            write: Span::seconds(120),
            lookup: Span::seconds(5),
            outage: Span::seconds(30),
            shutdown: Span::seconds(5),
        }
    }
}

impl Default for Sql {
    fn default() -> Self {
        let timeout = Span::seconds(60);
        Self { timeout, memory: Size::mib(512), running: 4, queued: 32, following: 32 }
    }
}

impl Default for Sidecar {
    fn default() -> Self {
        Self { similar_window: 100_000, grace: Span::seconds(24 * 3600) }
    }
}

impl Default for Kafka {
    fn default() -> Self {
        Self {
            allow_publish: false,
            local_metadata: false,
            metadata_prefix: "_weir.meta.".to_owned(),
            aws_region: String::new(),
            properties: BTreeMap::new(),
        }
    }
}

impl Default for Archive {
    fn default() -> Self {
        Self {
            location: String::new(),
            interval: Span::seconds(300),
            catalog: Secret::default(),
            namespace: "weir".to_owned(),
            s3_endpoint: String::new(),
            s3_region: String::new(),
            s3_access_key_id: String::new(),
            s3_secret_access_key: Secret::default(),
        }
    }
}

impl Default for Export {
    fn default() -> Self {
        Self {
            snapshot_every: Span::seconds(24 * 3600),
            cache: Size::mib(10 << 10),
            chunk: Size(100_000_000),
        }
    }
}
