//! What is special to Wikimedia Enterprise's articles: their fields, their stream's defaults, and
//! the way from their Avro to their public JSON.

mod collection;
mod profile;
mod public_json;
mod schema;

pub use self::collection::Collection;
pub use self::profile::{INTERNAL_FLAG, PROFILE, StreamProfile};
pub use self::public_json::{
    AVRO_NAME, PublicField, TOP, Visibility, has_avro_names, is_time, is_zero, public_field,
    public_path, public_schema, write_public_json, write_public_value,
};
