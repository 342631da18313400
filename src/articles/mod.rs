//! What is special to Wikimedia Enterprise's articles: their fields, and the way from their Avro to
//! their public JSON.

mod public_json;
pub mod schema;

pub use self::public_json::{
    AVRO_NAME, Visibility, has_avro_names, public_path, public_schema, write_public_json,
};
