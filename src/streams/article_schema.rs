//! The members of a Wikimedia Enterprise article.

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
