//! Reads the numbers and byte strings that Avro and Protobuf have in common.

use crate::log::decode_error::PayloadError;

type Result<T> = std::result::Result<T, PayloadError>;

/// Takes a base-128 number off the front of `input`.
#[inline]
pub fn take_varint(input: &mut &[u8]) -> Result<u64> {
    if let [byte @ ..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok(u64::from(*byte));
    }
    let last = input.iter().take(10).position(|byte| *byte < 0x80);
    let bytes = take(input, last.ok_or(PayloadError::Mismatch)? + 1)?;
    Ok(bytes.iter().rev().fold(0, |bits, byte| bits << 7 | u64::from(byte & 0x7F)))
}

/// Takes a signed count or index, which must not be negative.
pub fn take_index(input: &mut &[u8]) -> Result<usize> {
    unzigzag(take_varint(input)?).try_into().map_err(|_| PayloadError::Mismatch)
}

pub fn unzigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

pub fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    input.split_off(..length).ok_or(PayloadError::Mismatch)
}

pub fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    take(input, N)?.try_into().map_err(|_| PayloadError::Mismatch)
}
