//! Reads the TOML file and applies `WEIR_*` environment variables on top.

mod dotted_name;

use std::path::Path;

use toml::{Table, Value};

use super::Config;
use crate::spelling::hint;

const PROPERTY_PREFIX: &str = "WEIR_KAFKA_PROPERTIES_";
/// Variables for command-line flags, which have no key in the file.
const FLAG_VARIABLES: [&str; 5] =
    ["WEIR_ARCHIVE", "WEIR_CONFIG", "WEIR_KEY", "WEIR_STREAM", "WEIR_URL"];

#[derive(Debug, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct ConfigError {
    name: String,
    problem: String,
}

impl ConfigError {
    pub fn new(name: impl ToString, problem: impl ToString) -> Self {
        Self { name: name.to_string(), problem: problem.to_string().trim().to_owned() }
    }
}

impl Config {
    /// Returns the settings, and the `WEIR_*` variables that resemble no setting. Those are
    /// ignored, since Kubernetes sets `WEIR_PORT` and others for a service named weir.
    pub fn load(
        file: Option<&Path>,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let mut config = file.map_or_else(|| Ok(Self::default()), read_file)?;
        let mut ignored = Vec::new();
        for (name, text) in variables {
            if !name.starts_with("WEIR_")
                || name.starts_with("WEIR_TEST_")
                || FLAG_VARIABLES.contains(&&*name)
            {
                continue;
            }
            if let Some(property) = name.strip_prefix(PROPERTY_PREFIX) {
                config
                    .kafka
                    .properties
                    .insert(property.to_ascii_lowercase().replace('_', "."), text);
            } else if !config
                .set_variable(&name, &text)
                .map_err(|problem| ConfigError::new(&name, problem))?
            {
                ignored.push(name);
            }
        }
        Ok((config, ignored))
    }

    /// Returns whether the variable is a setting.
    fn set_variable(&mut self, name: &str, text: &str) -> Result<bool, String> {
        let mut table = Table::try_from(&*self).map_err(|error| error.to_string())?;
        let mut settings = variables_of("WEIR", &mut table);
        let Some((_, value)) = settings.iter_mut().find(|(known, _)| known == name) else {
            if let Some(key) =
                name.strip_prefix("WEIR_AUTH_KEYS_").and_then(|rest| rest.strip_suffix("_SECRET"))
            {
                self.auth.keys.entry(key.to_ascii_lowercase()).or_default().secret =
                    text.to_owned().into();
                return Ok(true);
            }
            let known = settings.iter().map(|(known, _)| known.as_str()).chain(FLAG_VARIABLES);
            let nearest = known
                .clone()
                .min_by_key(|known| strsim::damerau_levenshtein(known, name))
                .unwrap_or_default();
            let section = nearest.split_inclusive('_').take(2).collect::<String>();
            let is_typo =
                strsim::damerau_levenshtein(nearest, name) <= 2 || name.starts_with(&section);
            return if is_typo && !is_kubernetes_variable(name) {
                Err(format!("no such setting{}", hint(name, known)))
            } else {
                Ok(false)
            };
        };
        **value = match (&**value, text.parse(), text.parse()) {
            (Value::Integer(_), Ok(number), _) => Value::Integer(number),
            (Value::Boolean(_), _, Ok(flag)) => Value::Boolean(flag),
            _ => Value::String(text.to_owned()),
        };
        *self = table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())?;
        Ok(true)
    }
}

fn read_file(path: &Path) -> Result<Config, ConfigError> {
    let failed = |problem: String| ConfigError::new(path.display(), problem);
    let bytes = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        return Err(failed("the file is not UTF-8".to_owned()));
    }
    // The parser's own message would quote the line, which may hold a password.
    let describe = |key: String, error: &toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        failed(format!(
            "line {}: {key}{}",
            before.matches('\n').count() + 1,
            redact(&key, error.message())
        ))
    };
    let document =
        toml::Deserializer::parse(&text).map_err(|error| describe(String::new(), &error))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let mut described = describe(format!("{}: ", error.path()), error.inner());
        if let Some(hint) = dotted_name::hint(&text, error.path()) {
            described.problem.push_str(&hint);
        }
        described
    })
}

/// Removes the quoted value from a serde type error in sections where it could be a secret.
fn redact(key: &str, message: &str) -> String {
    let is_sensitive = ["auth", "archive", "kafka", "schema_registry"]
        .iter()
        .any(|section| key.starts_with(section));
    if !is_sensitive {
        return message.to_owned();
    }
    match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) if expected.starts_with("struct") => {
            format!("expected a section, [{}], with keys of its own", key.trim_end_matches(": "))
        }
        Some((_, expected)) => format!("expected {expected}"),
        None => message.to_owned(),
    }
}

/// Every setting in `table`, paired with the name of its environment variable.
fn variables_of<'a>(prefix: &str, table: &'a mut Table) -> Vec<(String, &'a mut Value)> {
    let mut found = Vec::new();
    for (key, value) in table.iter_mut() {
        let name = format!("{prefix}_{}", key.to_ascii_uppercase().replace(['-', '.'], "_"));
        match value {
            Value::Table(_) if matches!(&*name, "WEIR_STREAMS" | "WEIR_KAFKA_PROPERTIES") => {}
            Value::Table(section) => found.extend(variables_of(&name, section)),
            value => found.push((name, value)),
        }
    }
    found
}

/// Kubernetes sets these for every service, such as one named weir-metrics.
fn is_kubernetes_variable(name: &str) -> bool {
    name.ends_with("_PORT") || name.contains("_PORT_") || name.ends_with("_SERVICE_HOST")
}
