//! The fields of a Wikimedia Enterprise article, under their public names.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::event::Event;
use crate::event::schema::Schema;

/// Objects that gain fields often, so that any path under them is accepted.
pub const OPEN_OBJECTS: [&str; 3] = ["version.scores", "version.diff", "version.maintenance_tags"];

/// The types that the fields will have.
pub static EXPECTED: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    if let Ok(event) = Event::scan(example().to_string().as_bytes(), None, usize::MAX) {
        schema.observe(&event);
    }
    schema
});

/// An article with every field, each with a value of its type.
fn example() -> Value {
    let event = json!({
        "identifier": "", "type": "", "date_created": "", "date_published": "",
        "partition": 0, "offset": 0, "fail_count": 0, "fail_reason": "",
    });
    let language = json!({
        "identifier": "", "name": "", "alternate_name": "", "direction": "", "event": event,
    });
    let namespace = json!({
        "identifier": 0, "name": "", "alternate_name": "", "description": "", "event": event,
    });
    let size = json!({"value": 0.5, "unit_text": ""});
    let entity = json!({"identifier": "", "url": "", "aspects": [""]});
    let link = json!({"name": "", "url": ""});
    json!({
        "name": "", "identifier": 0, "abstract": "", "url": "", "watchers_count": 0,
        "date_created": "", "date_modified": "", "date_previously_modified": "",
        "event": event,
        "article_body": {"html": "", "wikitext": ""},
        "in_language": language,
        "is_part_of": {
            "identifier": "", "name": "", "code": "", "url": "", "version": "",
            "additional_type": "", "date_modified": "", "size": size, "in_language": language,
            "namespace": namespace, "event": event,
        },
        "namespace": namespace,
        "version": example_version(&size),
        "previous_version": {"identifier": 0, "number_of_characters": 0},
        "main_entity": entity,
        "additional_entities": [entity],
        "categories": [link],
        "templates": [link],
        "redirects": [link],
        "protection": [{"type": "", "level": "", "expiry": ""}],
        "license": [{"name": "", "identifier": "", "url": ""}],
        "image": {"content_url": "", "width": 0, "height": 0, "alternative_text": "", "caption": ""},
        "visibility": {"text": true, "editor": true, "comment": true},
    })
}

fn example_version(size: &Value) -> Value {
    let score = json!({"prediction": true, "probability": {"true": 0.5, "false": 0.5}});
    let delta = json!({
        "increase": 0, "decrease": 0, "sum": 0,
        "proportional_increase": 0.5, "proportional_decrease": 0.5,
    });
    json!({
        "identifier": 0, "comment": "", "tags": [""], "is_minor_edit": true,
        "is_flagged_stable": true, "is_breaking_news": true, "has_tag_needs_citation": true,
        "noindex": true, "number_of_characters": 0, "size": size,
        "editor": {
            "identifier": 0, "name": "", "edit_count": 0, "groups": [""], "date_started": "",
            "is_bot": true, "is_anonymous": true, "is_admin": true, "is_patroller": true,
            "has_advanced_rights": true,
        },
        "scores": {
            "damaging": score, "goodfaith": score, "revertrisk": score,
            "referencerisk": {"reference_risk_score": 0.5},
            "referenceneed": {"reference_need_score": 0.5},
        },
        "diff": {
            "longest_new_repeated_character": 0, "dictionary_words": delta,
            "non_dictionary_words": delta, "non_safe_words": delta, "informal_words": delta,
            "uppercase_words": delta, "size": size,
        },
        "maintenance_tags": {
            "citation_needed_count": 0, "pov_count": 0, "clarification_needed_count": 0,
            "update_count": 0,
        },
    })
}
