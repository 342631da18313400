//! The tests that look into a string: `prefix`, `contains` and `matches`.

use std::hash::{Hash, Hasher};

use aho_corasick::AhoCorasick;
use regex_automata::meta::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::{ExtractKind, Extractor};

use super::clause::Op;

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// What each thread may cache while it runs one expression.
const CACHE_BYTES: usize = 256 << 10;
/// Fewer texts are found faster one by one.
const MIN_AUTOMATON_TEXTS: usize = 8;
/// A shorter literal occurs nearly everywhere, so searching for it first would not pay.
const MIN_LITERAL_BYTES: usize = 3;

/// Equal when it is spelled the same.
#[derive(Debug)]
pub struct Search {
    pub op: Op,
    /// Sorted.
    pub texts: Vec<Vec<u8>>,
    /// A regular expression ignores case by itself. Other searches are given folded text.
    regex_ignores_case: bool,
    engine: Engine,
}

#[derive(Debug)]
enum Engine {
    Prefixes,
    FewTexts,
    ManyTexts(AhoCorasick),
    /// With literals of which each match has one, or none if they are not known.
    Regex(Regex, Vec<Vec<u8>>),
}

impl Search {
    pub fn new(op: Op, mut texts: Vec<Vec<u8>>, ignores_case: bool) -> Result<Self, String> {
        texts.sort();
        texts.dedup();
        let engine = match op {
            Op::Prefix => {
                // Leaves at most one candidate for each string: the last that sorts before it.
                texts.dedup_by(|longer, shorter| longer.starts_with(shorter));
                Engine::Prefixes
            }
            Op::Matches => compile(&texts, ignores_case)?,
            _ if texts.len() < MIN_AUTOMATON_TEXTS => Engine::FewTexts,
            _ => Engine::ManyTexts(
                AhoCorasick::new(&texts).map_err(|error| format!("has too many texts: {error}"))?,
            ),
        };
        Ok(Self { op, texts, regex_ignores_case: op == Op::Matches && ignores_case, engine })
    }

    pub fn is_found_in(&self, text: &[u8]) -> bool {
        match &self.engine {
            Engine::Prefixes => {
                let after = self.texts.partition_point(|prefix| **prefix <= *text);
                self.texts[..after].last().is_some_and(|prefix| text.starts_with(prefix))
            }
            Engine::FewTexts => {
                self.texts.iter().any(|wanted| memchr::memmem::find(text, wanted).is_some())
            }
            Engine::ManyTexts(automaton) => automaton.is_match(text),
            Engine::Regex(regex, _) => regex.is_match(text),
        }
    }

    /// Texts of which a string must contain one. Empty if there are none worth searching for.
    pub fn terms(&self) -> &[Vec<u8>] {
        match &self.engine {
            Engine::Regex(_, literals) => literals,
            Engine::Prefixes => &[],
            _ if self.texts.iter().any(Vec::is_empty) => &[],
            _ => &self.texts,
        }
    }

    pub fn size_bytes(&self) -> usize {
        let of_texts: usize = self.texts.iter().map(|text| size_of_val(text) + text.len()).sum();
        of_texts
            + match &self.engine {
                Engine::ManyTexts(automaton) => automaton.memory_usage(),
                Engine::Regex(regex, _) => regex.memory_usage(),
                Engine::Prefixes | Engine::FewTexts => 0,
            }
    }
}

fn compile(patterns: &[Vec<u8>], ignores_case: bool) -> Result<Engine, String> {
    if patterns.iter().map(Vec::len).sum::<usize>() > MAX_PATTERN_BYTES {
        return Err(format!(
            "has a regular expression over the limit of {MAX_PATTERN_BYTES} bytes"
        ));
    }
    let mut branches = Vec::new();
    for pattern in patterns {
        let pattern = String::from_utf8_lossy(pattern);
        let parsed = ParserBuilder::new().case_insensitive(ignores_case).build().parse(&pattern);
        branches.push(parsed.map_err(|error| {
            let cause = match &error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                regex_syntax::Error::Translate(error) => error.kind().to_string(),
                error => error.to_string(),
            };
            format!(
                "has \"{pattern}\", which is not a regular expression that weir can run: {cause}"
            )
        })?);
    }
    let expression = Hir::alternation(branches);
    let limits =
        Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES)).hybrid_cache_capacity(CACHE_BYTES);
    let regex = Regex::builder().configure(limits).build_from_hir(&expression).map_err(|_| {
        format!(
            "has a regular expression that is over the limit of {} MiB once compiled; lower its counts, or write [a-z] for \\w",
            MAX_COMPILED_BYTES >> 20
        )
    })?;
    let literals = [ExtractKind::Prefix, ExtractKind::Suffix].into_iter().find_map(|kind| {
        let found = Extractor::new().kind(kind).extract(&expression);
        if found.min_literal_len()? < MIN_LITERAL_BYTES {
            return None;
        }
        Some(found.literals()?.iter().map(|literal| literal.as_bytes().to_vec()).collect())
    });
    Ok(Engine::Regex(regex, literals.unwrap_or_default()))
}

/// The text in a form that is the same in any case. Going through upper case also makes `ß` equal
/// to `ss`, and `ς` to `σ`.
pub fn fold_case(text: &[u8]) -> Vec<u8> {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for letter in String::from_utf8_lossy(text).chars() {
        if letter.is_ascii() {
            folded.push(letter.to_ascii_lowercase());
        } else {
            let upper = letter.to_lowercase().flat_map(char::to_uppercase);
            folded.extend(upper.flat_map(char::to_lowercase));
        }
    }
    folded.into_bytes()
}

impl PartialEq for Search {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op
            && self.texts == other.texts
            && self.regex_ignores_case == other.regex_ignores_case
    }
}

impl Eq for Search {}

impl Hash for Search {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.texts.hash(state);
    }
}
