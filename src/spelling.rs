//! Suggests a name in place of one that is not known, if one is close enough to have been meant.

const MAX_EDITS: usize = 3;
/// A name must be this long for each edit, since all short names are a few edits apart.
const CHARS_PER_EDIT: usize = 3;
/// Comparing two names takes time in proportion to the product of their lengths.
const MAX_CHARS: usize = 128;

/// The candidate that `typed` is a misspelling of, in any case. Of equally close ones, the first.
pub fn closest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if typed.chars().count() > MAX_CHARS {
        return None;
    }
    let typed = typed.to_lowercase();
    let close = candidates
        .filter_map(|candidate| Some((few_edits(&typed, &candidate.to_lowercase())?, candidate)));
    close.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// The end of an error message: `; did you mean "NAME"?`, or nothing if no candidate is close.
pub fn hint<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    match closest(typed, candidates) {
        Some(name) => format!("; did you mean \"{name}\"?"),
        None => String::new(),
    }
}

/// The number of edits between two names. `None` if they are too many for a slip.
fn few_edits(left: &str, right: &str) -> Option<usize> {
    let left_chars = left.chars().count();
    let right_chars = right.chars().count();
    let allowed = MAX_EDITS.min(left_chars.max(right_chars) / CHARS_PER_EDIT);
    if left_chars.abs_diff(right_chars) > allowed {
        return None;
    }
    let edits = strsim::osa_distance(left, right);
    (edits <= allowed).then_some(edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        let names = ["Name", "Value", "events", "event", "strict", "article_body", "dot_product"];
        for (typed, wanted) in [
            ("nme", Some("Name")),
            ("NAME", Some("Name")),
            ("valeu", Some("Value")),
            ("evnts", Some("events")),
            ("articleBody", Some("article_body")),
            ("format", None),
            ("title", None),
            ("get_json_object", None),
            ("n", None),
            ("", None),
        ] {
            assert_eq!(closest(typed, names.into_iter()), wanted, "{typed}");
        }
        assert_eq!(hint("nme", names.into_iter()), "; did you mean \"Name\"?");
        assert_eq!(hint("title", names.into_iter()), "");
    }
}
