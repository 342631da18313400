//! Finds the end of a JSON string and checks its escapes, 64 bytes at a time.
//!
//! Article bodies hold a backslash every 16 bytes or so, so escapes are resolved with bit
//! arithmetic instead of a branch for each.

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u8x64};

const BLOCK: usize = 64;
const ODD_BITS: u64 = 0xAAAA_AAAA_AAAA_AAAA;

/// Takes the index after an opening quote, and returns the index after the closing quote. The error
/// is the index of the first bad byte, or `json.len()` if the string never ends.
#[inline(always)]
pub fn string_end<S: Simd>(simd: S, json: &[u8], start: usize) -> Result<usize, usize> {
    // Most strings are short names with no escape.
    if let Some(head) = json.get(start..start + 32) {
        let bytes = u8x32::from_slice(simd, head);
        let special =
            (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_lt(0x20)).to_bitmask();
        let first = special.trailing_zeros() as usize;
        if head.get(first) == Some(&b'"') {
            return Ok(start + first + 1);
        }
    }
    simd.vectorize(
        #[inline(always)]
        || long_string_end(simd, json, start),
    )
}

#[inline(always)]
fn long_string_end<S: Simd>(simd: S, json: &[u8], start: usize) -> Result<usize, usize> {
    let mut carry = Carry::default();
    let (blocks, rest) = json[start..].as_chunks::<BLOCK>();
    let mut at = start;
    for block in blocks {
        if let Some(found) = carry.scan_block(simd, block) {
            return found.map(|end| at + end).map_err(|bad| at + bad);
        }
        at += BLOCK;
    }
    // The padding is made of control bytes, so an unfinished string fails at the input's end.
    let mut last = [0; BLOCK];
    last[..rest.len()].copy_from_slice(rest);
    let found = carry.scan_block(simd, &last).unwrap_or(Err(rest.len()));
    found.map(|end| at + end).map_err(|bad| at + bad)
}

/// The state of an escape sequence that continues into the next block.
#[derive(Default)]
struct Carry {
    first_is_escaped: u64,
    must_be_hex: u64,
}

impl Carry {
    /// Returns the index in this block at which the string ends or is invalid, if there is one.
    #[inline(always)]
    fn scan_block<S: Simd>(
        &mut self,
        simd: S,
        block: &[u8; BLOCK],
    ) -> Option<Result<usize, usize>> {
        let bytes = u8x64::from_slice(simd, block);
        let quotes = bytes.simd_eq(b'"').to_bitmask();
        let backslashes = bytes.simd_eq(b'\\').to_bitmask();
        let escaped = self.escaped(backslashes);
        let mut bad = bytes.simd_lt(0x20).to_bitmask();

        let rare = escaped & !(quotes | backslashes | bytes.simd_eq(b'n').to_bitmask());
        if rare | self.must_be_hex != 0 {
            let unicode = rare & bytes.simd_eq(b'u').to_bitmask();
            let after = u128::from(unicode) << 1;
            let digits = after | after << 1 | after << 2 | after << 3;
            let hex = (bytes - b'0').simd_lt(10) | ((bytes | 0x20) - b'a').simd_lt(6);
            bad |= (digits as u64 | self.must_be_hex) & !hex.to_bitmask();
            self.must_be_hex = (digits >> 64) as u64;
            if rare != unicode {
                let short = bytes.simd_eq(b't') | bytes.simd_eq(b'r') | bytes.simd_eq(b'/');
                let short = short | bytes.simd_eq(b'b') | bytes.simd_eq(b'f');
                bad |= rare & !unicode & !short.to_bitmask();
            }
        }

        let stops = (quotes & !escaped) | bad;
        if stops == 0 {
            return None;
        }
        let first = stops.trailing_zeros();
        Some(if bad >> first & 1 == 1 { Err(first as usize) } else { Ok(first as usize + 1) })
    }

    /// The bytes that follow an odd run of backslashes, by simdjson's subtraction method.
    #[inline(always)]
    fn escaped(&mut self, backslashes: u64) -> u64 {
        let openers = backslashes & !self.first_is_escaped;
        let runs = ((openers << 1) | ODD_BITS).wrapping_sub(openers) ^ ODD_BITS;
        let escaped = runs ^ (backslashes | self.first_is_escaped);
        self.first_is_escaped = (runs & backslashes) >> 63;
        escaped
    }
}
