//! Suggests a name in place of one that is not known.

/// The candidate that a mistyped name most likely meant.
pub fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> &'a str {
    let typed: String = typed.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |candidate: &str| {
        strsim::normalized_damerau_levenshtein(&typed, candidate.get(..64).unwrap_or(candidate))
    };
    let scored = candidates.map(|candidate| (likeness(candidate), candidate));
    scored.max_by(|left, right| left.0.total_cmp(&right.0)).map_or("", |(_, candidate)| candidate)
}
