//! Table scans on the scripted log, without a worker process.

mod archive;
mod scans;
mod table_scan;
