//! The members of a Wikimedia Enterprise article.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::event::Event;
use crate::event::schema::Schema;

const LANGUAGE: &str = "identifier name alternate_name direction";
const SIZE: &str = "value unit_text";
const ENTITY: &str = "identifier url aspects";
const LINK: &str = "name url";

/// Each object's path and its plain members. A `*` leaves an object open to any members.
const OBJECTS: [(&str, &str); 24] = [
    (
        "",
        "name identifier abstract url watchers_count date_created date_modified date_previously_modified",
    ),
    ("event", "identifier type date_created date_published partition offset"),
    ("article_body", "html wikitext"),
    ("in_language", LANGUAGE),
    ("is_part_of", "identifier name code url"),
    ("is_part_of.size", SIZE),
    ("is_part_of.in_language", LANGUAGE),
    ("namespace", "identifier name"),
    (
        "version",
        "identifier comment tags is_minor_edit is_flagged_stable is_breaking_news \
         has_tag_needs_citation noindex number_of_characters",
    ),
    ("version.size", SIZE),
    (
        "version.editor",
        "identifier name edit_count groups date_started is_bot is_anonymous is_admin \
         is_patroller has_advanced_rights",
    ),
    ("version.scores", "*"),
    ("version.diff", "*"),
    ("version.maintenance_tags", "*"),
    ("previous_version", "identifier number_of_characters"),
    ("main_entity", ENTITY),
    ("additional_entities", ENTITY),
    ("categories", LINK),
    ("templates", LINK),
    ("redirects", LINK),
    ("protection", "type level expiry"),
    ("license", "name identifier url"),
    ("image", "content_url width height alternative_text caption"),
    ("visibility", "text editor comment"),
];

/// The path of every member that is not an object.
pub fn leaves() -> impl Iterator<Item = String> {
    OBJECTS.iter().flat_map(|(object, members)| {
        members
            .split(' ')
            .map(move |member| format!("{object}.{member}").trim_start_matches('.').to_owned())
    })
}

const ARRAYS: &str =
    "additional_entities categories templates redirects protection license tags groups aspects";
const INTEGERS: &str = "identifier namespace.identifier version.identifier version.editor.identifier \
    previous_version.identifier watchers_count event.partition event.offset version.editor.edit_count \
    version.number_of_characters previous_version.number_of_characters image.width image.height";

/// The types that the members will have.
pub static EXPECTED: LazyLock<Schema> = LazyLock::new(|| {
    let is_among = |names: &str, name: &str| names.split(' ').any(|known| known == name);
    let mut article = Value::Null;
    for path in leaves().filter(|path| !path.ends_with('*')) {
        let name = path.rsplit('.').next().unwrap_or_default();
        let place = path.split('.').fold(&mut article, |parent, name| match &mut parent[name] {
            member if is_among(ARRAYS, name) => {
                if member.is_null() {
                    *member = json!([null]);
                }
                &mut member[0]
            }
            member => member,
        });
        *place = match name {
            _ if is_among(INTEGERS, &path) => json!(0),
            _ if ["is_", "has_", "noindex"].iter().any(|start| name.starts_with(start)) => {
                json!(true)
            }
            _ if path.starts_with("visibility.") => json!(true),
            "value" => json!(0.5),
            _ => json!(""),
        };
    }
    let mut schema = Schema::default();
    Event::scan(article.to_string().as_bytes(), None, usize::MAX)
        .iter()
        .for_each(|event| schema.observe(event));
    schema
});
