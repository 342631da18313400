//! Finds, in one pass over a text, the views that search it for a term.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;

use crate::event::Scalar;

/// Fewer terms are found faster one by one.
const MIN_TERMS: usize = 32;
/// Only a term's start is searched for, since each view checks its candidates anyway.
const MAX_TERM_BYTES: usize = 32;
/// A DFA is several times faster, but takes up to a kilobyte for each byte of its terms.
const MAX_DFA_TERM_BYTES: usize = 32 << 10;

pub struct TermSearch {
    automaton: AhoCorasick,
    /// For each of the automaton's patterns.
    views: Vec<Vec<usize>>,
}

impl TermSearch {
    /// Takes each view with its term. `None` if the views are better tried one by one.
    pub fn new(terms: &[(usize, &[u8])]) -> Option<Self> {
        if terms.len() < MIN_TERMS {
            return None;
        }
        let mut by_term: HashMap<&[u8], Vec<usize>> = HashMap::default();
        for &(view, term) in terms {
            by_term.entry(&term[..term.len().min(MAX_TERM_BYTES)]).or_default().push(view);
        }
        let (patterns, views): (Vec<_>, Vec<_>) = by_term.into_iter().unzip();
        let bytes: usize = patterns.iter().map(|pattern| pattern.len()).sum();
        let kind = if bytes <= MAX_DFA_TERM_BYTES {
            AhoCorasickKind::DFA
        } else {
            AhoCorasickKind::ContiguousNFA
        };
        let automaton = AhoCorasick::builder().kind(Some(kind)).build(patterns).ok()?;
        Some(Self { automaton, views })
    }

    pub fn add_candidates(&self, values: &[Scalar], candidates: &mut Vec<usize>) {
        let mut is_found = vec![false; self.views.len()];
        for value in values.iter().filter(|value| value.is_string) {
            for found in self.automaton.find_overlapping_iter(&*value.text) {
                let pattern = found.pattern().as_usize();
                if !std::mem::replace(&mut is_found[pattern], true) {
                    candidates.extend(&self.views[pattern]);
                }
            }
        }
    }
}
