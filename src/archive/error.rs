//! The archive's error type, and how its errors are shown.

/// The rest of weir treats every failure here as a temporary error, so only its message matters.
pub type Result<T, E = anyhow::Error> = std::result::Result<T, E>;

/// Joins an error's causes into one message. Omits a cause that an outer one already quotes.
pub fn causes(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            if !text.is_empty() {
                text += ": ";
            }
            text += &cause;
        }
    }
    let noise = [
        "Unexpected => ",
        "IO Operation failed, source: ",
        "operation failed for hitting sqlx error, source: ",
    ];
    noise.iter().fold(text, |text, noise| text.replace(noise, ""))
}
