//! Lets tests interrupt a commit after each of its steps. Does nothing in release builds.

/// Set `WEIR_TEST_ARCHIVE_FAULT` to `kill:STEP` to abort the process after that step, or to
/// `fail:STEP` to report a failure although the step succeeded.
pub fn after(step: &str) -> std::io::Result<()> {
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    let setting = std::env::var("WEIR_TEST_ARCHIVE_FAULT").ok();
    match setting.as_ref().and_then(|setting| setting.split_once(':')) {
        Some(("kill", wanted)) if wanted == step => std::process::abort(),
        Some(("fail", wanted)) if wanted == step => {
            Err(std::io::Error::other(format!("a test failed the step \"{step}\"")))
        }
        _ => Ok(()),
    }
}

/// The step of a commit that writes this file.
pub fn step_of(path: &str) -> &'static str {
    match path.rsplit('/').next().unwrap_or_default() {
        name if name.ends_with(".parquet") => "data",
        name if name.starts_with("snap-") => "manifest-list",
        name if name.ends_with(".avro") => "manifest",
        _ => "metadata",
    }
}
