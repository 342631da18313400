//! Numbers with all their digits, for where a double would round them.

use std::cmp::Ordering;

/// Every number with at most this many digits has a double of its own.
const DOUBLE_DIGITS: usize = 15;
/// A larger exponent counts as this one.
const MAX_EXPONENT: i64 = 999_999;

/// The number `0.DIGITS` times ten to the power of `exponent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    is_negative: bool,
    /// ASCII, without zeros at either end. Empty for zero.
    digits: Vec<u8>,
    exponent: i64,
}

impl Decimal {
    /// Takes JSON's numbers, and also `+1`, `007`, `.5` and `5.`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(text).ok()?;
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if all().next().is_none() || !all().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let exponent = exponent.parse::<i128>().ok()?;
        let leading_zeros = all().take_while(|digit| *digit == b'0').count();
        let mut digits: Vec<u8> = all().skip(leading_zeros).collect();
        while digits.pop_if(|digit| *digit == b'0').is_some() {}
        if digits.is_empty() {
            return Some(Self::default());
        }
        let exponent = exponent.saturating_add(whole.len() as i128 - leading_zeros as i128);
        let exponent = exponent.clamp((-MAX_EXPONENT).into(), MAX_EXPONENT.into()) as i64;
        Some(Self { is_negative: text.starts_with('-'), digits, exponent })
    }

    /// How many digits it has before the point, and after it.
    pub fn places(&self) -> (u64, u64) {
        (self.exponent.max(0) as u64, (self.digits.len() as i64 - self.exponent).max(0) as u64)
    }

    /// The number times ten to the power of `scale`, if that is whole and fits.
    pub fn unscaled(&self, scale: u8) -> Option<i128> {
        let zeros = self.exponent + i64::from(scale) - self.digits.len() as i64;
        let mut magnitude = 0i128;
        for digit in &self.digits {
            magnitude = magnitude.checked_mul(10)?.checked_add((digit - b'0').into())?;
        }
        let magnitude = magnitude.checked_mul(10i128.checked_pow(zeros.try_into().ok()?)?)?;
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// ASCII that sorts as the numbers do. It starts with `0`, `1` or `2`.
    pub fn sort_key(&self) -> String {
        if self.digits.is_empty() {
            return "1".to_owned();
        }
        let digits = self.digits.iter().copied();
        if self.is_negative {
            // The `~` puts -0.1 after -0.12.
            let inverted: String = digits.map(|digit| char::from(b'0' + (b'9' - digit))).collect();
            format!("0{:07}{inverted}~", MAX_EXPONENT - self.exponent)
        } else {
            let digits: String = digits.map(char::from).collect();
            format!("2{:07}{digits}", MAX_EXPONENT + self.exponent)
        }
    }
}

/// Compares two numbers exactly. `None` if either is no number.
pub fn compare(left: &[u8], right: &[u8]) -> Option<Ordering> {
    Some(Decimal::parse(left)?.sort_key().cmp(&Decimal::parse(right)?.sort_key()))
}

/// How a JSON number compares with what its nearest double prints as.
pub fn compare_with_double(json: &[u8]) -> Ordering {
    let has_exponent = json.iter().any(|byte| matches!(byte, b'e' | b'E'));
    if json.len() <= DOUBLE_DIGITS && !has_exponent {
        return Ordering::Equal;
    }
    let double: f64 = String::from_utf8_lossy(json).parse().unwrap_or_default();
    // Only an infinity prints as no number.
    let beyond = if double > 0.0 { Ordering::Less } else { Ordering::Greater };
    compare(json, format!("{double:e}").as_bytes()).unwrap_or(beyond)
}

/// Whether the nearest double prints as the same value.
pub fn survives_as_double(json: &[u8]) -> bool {
    compare_with_double(json).is_eq()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_all_their_digits_however_they_are_written() {
        let ascending: [&[&str]; 10] = [
            &["-1e999"],
            &["-12", "-1.2e1", "-012.0"],
            &["-0.12"],
            &["-0.1", "-.1"],
            &["0", "-0.0", "0e7"],
            &["0.1"],
            &["0.10000000000000000000001"],
            &["9", "+9."],
            &["123456789012345678901234567890123456789012"],
            &["123456789012345678901234567890123456789013"],
        ];
        let ranked = || {
            (0..).zip(ascending).flat_map(|(rank, all)| all.iter().map(move |text| (rank, text)))
        };
        for (left_rank, left) in ranked() {
            for (right_rank, right) in ranked() {
                let order = compare(left.as_bytes(), right.as_bytes());
                assert_eq!(order, Some(i32::cmp(&left_rank, &right_rank)), "{left} {right}");
            }
        }
        for text in ["", "-", ".", "e1", "1e", "1,5", "0x1", "NaN", "1 "] {
            assert_eq!(Decimal::parse(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn nothing_is_rounded() {
        let unscaled = |text: &str, scale| Decimal::parse(text.as_bytes()).unwrap().unscaled(scale);
        assert_eq!(unscaled("-12.5", 2), Some(-1250));
        assert_eq!(unscaled("1e30", 0), Some(10i128.pow(30)));
        assert_eq!([unscaled("0.125", 2), unscaled("1e39", 0)], [None, None]);
        assert!(survives_as_double(b"0.30000000000000004") && survives_as_double(b"1e300"));
        assert!(!survives_as_double(b"9007199254740993") && !survives_as_double(b"1e999"));
    }
}
