//! Writes text as a JSON string, 64 bytes at a time.
//!
//! Article bodies need an escape every 16 bytes or so. serde_json tests each byte and copies each
//! run at its exact length, whereas this finds the escapes by a mask and copies at a fixed one.

use std::borrow::Cow;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

const BLOCK: usize = 64;

/// What follows the backslash, for the bytes that have a short escape. Otherwise 0.
const SHORT_ESCAPES: [u8; 256] = {
    let mut table = [0; 256];
    table[b'"' as usize] = b'"';
    table[b'\\' as usize] = b'\\';
    table[b'\n' as usize] = b'n';
    table[b'\r' as usize] = b'r';
    table[b'\t' as usize] = b't';
    table[0x08] = b'b';
    table[0x0C] = b'f';
    table
};

/// Spells the text as serde_json does, but also escapes the line separators that the scan would.
/// Bytes that are not UTF-8 become U+FFFD.
#[inline]
pub fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.reserve(text.len() + text.len() / 8 + BLOCK);
    out.push(b'"');
    if text.len() <= BLOCK && text.iter().fold(true, |all, byte| all & is_plain(*byte)) {
        out.extend_from_slice(text);
    } else {
        write_escaped(text, out);
    }
    out.push(b'"');
}

#[inline(always)]
fn is_plain(byte: u8) -> bool {
    (0x20..0x80).contains(&byte) & (byte != b'"') & (byte != b'\\')
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let text = match simdutf8::basic::from_utf8(text) {
        Ok(text) => Cow::Borrowed(text),
        Err(_) => String::from_utf8_lossy(text),
    };
    dispatch!(Level::new(), simd => write_blocks(simd, text.as_bytes(), out));
}

#[inline(always)]
fn write_blocks<S: Simd>(simd: S, mut text: &[u8], out: &mut Vec<u8>) {
    let mut padded;
    while !text.is_empty() {
        let window = match text.first_chunk() {
            Some(window) => window,
            None => {
                padded = [b' '; 2 * BLOCK];
                padded[..text.len()].copy_from_slice(text);
                &padded
            }
        };
        text = &text[write_block(simd, window, text.len().min(BLOCK), out)..];
    }
}

/// Escapes the first `length` bytes of the window, and a line separator that starts among them.
/// Returns how many bytes it has read.
#[inline(always)]
fn write_block<S: Simd>(
    simd: S,
    window: &[u8; 2 * BLOCK],
    length: usize,
    out: &mut Vec<u8>,
) -> usize {
    let bytes = u8x64::from_slice(simd, &window[..BLOCK]);
    let always = bytes.simd_lt(0x20) | bytes.simd_eq(b'"') | bytes.simd_eq(b'\\');
    // The line separators start with one of these two.
    let mut stops = (always | bytes.simd_eq(0xC2) | bytes.simd_eq(0xE2)).to_bitmask();
    let mut read = 0;
    loop {
        let stop = length.min(stops.trailing_zeros() as usize);
        let end = out.len() + stop - read;
        out.extend_from_slice(&window[read..read + BLOCK]);
        out.truncate(end);
        if stops == 0 {
            return length;
        }
        stops &= stops - 1;
        let letter = SHORT_ESCAPES[usize::from(window[stop])];
        if letter != 0 {
            out.extend_from_slice(&[b'\\', letter]);
            read = stop + 1;
        } else {
            read = stop + write_rare(&window[stop..], out);
            if read >= length {
                return read;
            }
        }
    }
}

/// Returns how many bytes it has read.
#[cold]
fn write_rare(text: &[u8], out: &mut Vec<u8>) -> usize {
    let (read, escape) = match text {
        [0xC2, 0x85, ..] => (2, *br"\u0085"),
        [0xE2, 0x80, 0xA8, ..] => (3, *br"\u2028"),
        [0xE2, 0x80, 0xA9, ..] => (3, *br"\u2029"),
        [control @ ..0x20, ..] => {
            let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
            (1, [b'\\', b'u', b'0', b'0', digit(control >> 4), digit(control & 15)])
        }
        _ => {
            out.push(text[0]);
            return 1;
        }
    };
    out.extend_from_slice(&escape);
    read
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::scan::escape_line_separators;

    #[test]
    fn text_is_spelled_as_by_serde_json_and_the_scan() {
        let letters: Vec<char> =
            "a\"\\\n\r\t\u{8}\u{c}\0\u{1f}\u{7f}\u{85}\u{a0}–\u{2028}\u{2029}х栗🐿"
                .chars()
                .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..5000 {
            let length = if round % 50 == 0 { 3000 } else { random.usize(..200) };
            let kinds = &letters[random.usize(..letters.len())..];
            let kinds = &kinds[..random.usize(1..=kinds.len())];
            let density = random.f64() * 1.2;
            let mut pick = |_| {
                if random.f64() < density { kinds[random.usize(..kinds.len())] } else { 'x' }
            };
            let text: String = (0..length).map(&mut pick).collect();
            let plain = serde_json::to_vec(&text).unwrap();
            let mut written = Vec::new();
            write_quoted(text.as_bytes(), &mut written);
            assert_eq!(written, escape_line_separators(&plain).unwrap_or(plain), "{text:?}");
        }
    }
}
