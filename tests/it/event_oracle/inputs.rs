//! Random records, paths and filters, from few enough pieces that they often meet.

use fastrand::Rng;
use weir::event::{Clause, Condition, Op, Path};

const NAMES: [&str; 6] = ["a", "b", "é", "event", "offset", "a b"];
const SPELLED_NAMES: [&str; 12] =
    ["a", "a", "\\u0061", "b", "é", "\\u00e9", "event", "offset", "a b", "a.b", "b.a", "a.a.b"];
const SCALARS: [&str; 36] = [
    "0",
    "-0",
    "0.0",
    "1",
    "1.0",
    "10e-1",
    "1.5",
    "-1.5",
    "41",
    "1E2",
    "100",
    "9007199254740992",
    "9007199254740993",
    "18446744073709551615",
    "-9223372036854775808",
    "true",
    "false",
    r#""""#,
    r#""0""#,
    r#""0.0""#,
    r#""007""#,
    r#""1.5""#,
    r#""1.""#,
    r#""true""#,
    r#""false""#,
    r#""ab""#,
    r#""\u0061b""#,
    r#""a""#,
    r#""Ab""#,
    r#""БЕЛКА""#,
    r#""b\"\\""#,
    r#""\ud83d\ude00""#,
    "\"😀\"",
    r#""2026-01-02T03:04:05.678Z""#,
    r#""2026-01-02T05:04:05.678+02:00""#,
    r#""2026-01-02T04:00:00+02:00""#,
];
const PATTERNS: [&str; 6] =
    [r#""^a""#, r#""B$""#, r#""^\\d+$""#, r#""белка.*ab|<p""#, r#""\\n\\S""#, r#""""#];
const TEXT: [&str; 14] = [
    "ab",
    "<p class=",
    "\\\"",
    "\\\\",
    "\\n",
    "\\/",
    "\\u003c",
    "белка",
    "\u{2028}",
    "\u{2029}",
    "\u{85}",
    "}",
    "],",
    " ",
];

fn pick<'a>(choices: &[&'a str], random: &mut Rng) -> &'a str {
    choices[random.usize(..choices.len())]
}

pub fn record(random: &mut Rng) -> Vec<u8> {
    let spaces: &[&str] = if random.bool() { &[""] } else { &["", "", " ", "\n  ", "\r\n", "\t"] };
    format!(
        "{}{}{}",
        pick(spaces, random),
        container(true, 4, spaces, random),
        pick(spaces, random)
    )
    .into_bytes()
}

fn container(is_object: bool, depth: u32, spaces: &[&str], random: &mut Rng) -> String {
    let mut items = Vec::new();
    for _ in 0..random.usize(..6) {
        let name = if is_object {
            format!("\"{}\"{}:", pick(&SPELLED_NAMES, random), pick(spaces, random))
        } else {
            String::new()
        };
        let value = match random.u8(if depth == 0 { 4..12 } else { 0..12 }) {
            kind @ 0..4 => container(kind < 3, depth - 1, spaces, random),
            4 => "null".to_owned(),
            5 => format!(
                "\"{}\"",
                (0..random.usize(..80)).map(|_| pick(&TEXT, random)).collect::<String>()
            ),
            _ => pick(&SCALARS, random).to_owned(),
        };
        items.push(
            [pick(spaces, random), &name, pick(spaces, random), &value, pick(spaces, random)]
                .concat(),
        );
    }
    let (open, close) = if is_object { ('{', '}') } else { ('[', ']') };
    format!("{open}{}{}{close}", items.join(","), pick(spaces, random))
}

pub fn damage(record: &mut Vec<u8>, random: &mut Rng) {
    const TRICKY: &[u8] = b"{}[],:\"\\u0-.e \n\0\x1F\x7F\xC2\xFFtn";
    let (at, byte) = (random.usize(..=record.len()), TRICKY[random.usize(..TRICKY.len())]);
    match random.u8(..8) {
        0 => record.truncate(at),
        1..3 if at < record.len() => drop(record.remove(at)),
        3..6 if at < record.len() => record[at] = byte,
        _ => record.insert(at, byte),
    }
}

pub fn path(random: &mut Rng) -> Path {
    let length = [1, 1, 2, 2, 3][random.usize(..5)];
    Path::parse(&(0..length).map(|_| pick(&NAMES, random)).collect::<Vec<_>>().join(".")).unwrap()
}

pub fn clause(depth: u32, random: &mut Rng) -> Clause {
    let kind = if depth == 0 { 2 } else { random.u8(..10) };
    let mut group = || (0..random.usize(1..4)).map(|_| clause(depth - 1, random)).collect();
    match kind {
        0 => Clause::Any(group()),
        1 => Clause::All(group()),
        _ => Clause::Condition(condition(random)),
    }
}

fn condition(random: &mut Rng) -> Condition {
    let ops = [
        "eq", "eq", "eq", "ne", "lt", "lte", "gt", "gte", "prefix", "contains", "exists", "matches",
    ];
    let op = pick(&ops, random).parse().unwrap();
    let values: Vec<&str> = match op {
        Op::Exists => pick(&["", "true", "false"], random).split_terminator(' ').collect(),
        Op::Eq | Op::Ne => (0..random.usize(1..5)).map(|_| pick(&SCALARS, random)).collect(),
        // Booleans have no order, and a number's spelling is lost on the oracle.
        Op::Prefix | Op::Contains => {
            (0..random.usize(1..4)).map(|_| pick(&SCALARS[17..], random)).collect()
        }
        Op::Matches => vec![pick(&PATTERNS, random)],
        _ => vec![
            std::iter::repeat_with(|| pick(&SCALARS, random))
                .find(|value| !["true", "false"].contains(value))
                .unwrap(),
        ],
    };
    let takes_case = matches!(op, Op::Eq | Op::Ne | Op::Prefix | Op::Contains | Op::Matches);
    let values = values.into_iter().map(str::to_owned).collect();
    Condition { path: path(random), op, values, ignores_case: takes_case && random.u8(..4) == 0 }
}
