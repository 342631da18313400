//! Discovers the fields of the events that are archived, and which of them are too large for columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::MAX_NAME_BYTES;
use crate::archive::layout::SMALL_BYTES;
use crate::archive::properties::DiscoveredFields;
use crate::event::schema::{Declared, MAX_LEVELS};
use crate::event::{Event, RecordFilter, walk};

const MAX_BULKY: usize = 1000;

/// Updates `fields` with the events of one row group.
pub fn observe<'a>(
    fields: &mut DiscoveredFields,
    filter: &RecordFilter,
    events: impl Iterator<Item = (Event<'a>, Option<&'a Arc<Declared>>)>,
) {
    let mut large = BTreeMap::new();
    let mut count = 0;
    for (event, declared) in events {
        fields.schema.observe(&event);
        if fields.shown.is_none() || filter.matches(&event) {
            fields.declared.observe(declared);
            if let Some((_, shown)) = &mut fields.shown {
                shown.observe(&event);
            }
        }
        count_large(&mut large, "", event.stored_members(), 0);
        count += 1;
    }
    let bulky = large.into_iter().filter(|(_, times)| 4 * times > count + 1).map(|(path, _)| path);
    fields.bulky.extend(bulky.take(MAX_BULKY.saturating_sub(fields.bulky.len())));
}

fn count_large<'a>(
    large: &mut BTreeMap<String, usize>,
    prefix: &str,
    children: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    level: usize,
) {
    for (quoted, value) in children
        .filter(|(quoted, value)| value.len() > SMALL_BYTES && quoted.len() <= MAX_NAME_BYTES)
    {
        let path = format!("{prefix}{}", String::from_utf8_lossy(&walk::unquote(quoted)));
        if value.starts_with(b"{") && level < MAX_LEVELS {
            count_large(large, &format!("{path}."), walk::members(value), level + 1);
        } else {
            *large.entry(path).or_default() += 1;
        }
    }
}
