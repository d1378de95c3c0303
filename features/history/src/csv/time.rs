//! Instants as people, programs and spreadsheets write them.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};

use super::convention::Readings;
use crate::limits::{YEARS, within_years};
use crate::notes::quoted;
use crate::offset::parse_offset;

/// What stands between the parts of a date.
const DATE_MARKS: [char; 5] = ['-', '/', '.', ' ', ','];
/// Longer formats come first, since each is matched against the start of the text.
const TIME_FORMATS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
/// Spreadsheets count days from 30 December 1899.
const SERIAL_OF_1970: f64 = 25_569.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParsedTime {
    /// The time, read with the day first and with the month first.
    pub unix_millis: Readings<i64>,
    /// The cell named no zone.
    pub local: bool,
}

pub fn parse(cell: &[u8], zone: &TimeZone) -> Result<ParsedTime, String> {
    let text = str::from_utf8(cell).unwrap_or_default().trim().trim_start_matches('\'');
    let instant =
        rfc3339(text).or_else(|| count(text, zone)).or_else(|| calendar(text, zone)).ok_or_else(|| {
            let cause = match text.replace(',', ".").parse::<f64>() {
                Ok(_) if text.contains(['e', 'E']) => "is a time that a spreadsheet has rounded",
                _ => "is not a time",
            };
            format!("{} {cause}; write it like 2026-01-31T10:00:00Z, or in unix seconds", quoted(cell))
        })?;
    let (Readings::Same(millis) | Readings::Only(_, millis) | Readings::Either([millis, _])) =
        instant.unix_millis;
    if !within_years(millis) {
        return Err(format!("{} is outside {YEARS}; correct or remove the row", quoted(cell)));
    }
    Ok(instant)
}

/// Unix time, or a spreadsheet's days. Within the years allowed, the size tells the unit.
fn count(text: &str, zone: &TimeZone) -> Option<ParsedTime> {
    let digits =
        text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).filter(u8::is_ascii_digit).count();
    // 1.76985E+09 is hours off.
    if digits == 0 || (text.contains(['e', 'E']) && digits < 8) {
        return None;
    }
    let number: f64 = text.parse().or_else(|_| text.replace(',', ".").parse()).ok()?;
    if (30_000.0..80_000.0).contains(&number) {
        let seconds = ((number - SERIAL_OF_1970) * 86_400.0).round() as i64;
        let civil = Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
        let millis = zone.to_timestamp(civil).ok()?.as_millisecond();
        return Some(ParsedTime { unix_millis: Readings::Same(millis), local: true });
    }
    let millis = match number {
        ..1e11 => (number * 1e3).round(),
        ..1e14 => number,
        ..1e17 => (number / 1e3).round(),
        _ => (number / 1e6).round(),
    };
    Some(ParsedTime { unix_millis: Readings::Same(millis as i64), local: false })
}

fn rfc3339(text: &str) -> Option<ParsedTime> {
    // Most other times fail here at once, before jiff has to word an error.
    if text.as_bytes().get(10) != Some(&b'T') {
        return None;
    }
    let time: jiff::Timestamp = text.parse().ok()?;
    Some(ParsedTime { unix_millis: Readings::Same(time.as_millisecond()), local: false })
}

/// A date, then a time of day if there is one, then an offset if there is one.
fn calendar(text: &str, zone: &TimeZone) -> Option<ParsedTime> {
    let (dates, rest) = leading_date(text)?;
    let rest = rest.trim_start_matches(['T', 't', ' ', ',', '_']);
    let rest = rest.replace(['\u{a0}', '\u{202f}'], " ").replace(',', ".");
    let (time, rest) = if rest.is_empty() { (Time::midnight(), "") } else { leading_time(&rest)? };
    let offset = match rest.trim() {
        "" => None,
        offset => Some(parse_offset(offset)?),
    };
    let millis = |date: Option<Date>| {
        let civil = DateTime::from_parts(date?, time);
        let instant = match offset {
            Some(offset) => offset.to_timestamp(civil),
            None => zone.to_timestamp(civil),
        };
        Some(instant.ok()?.as_millisecond())
    };
    Some(ParsedTime { unix_millis: Readings::of(dates.map(millis))?, local: offset.is_none() })
}

/// The first run of digits or of letters, and what follows it.
fn leading_part(text: &str) -> (&str, &str) {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let letters = text.bytes().take_while(u8::is_ascii_alphabetic).count();
    text.split_at(digits.max(letters))
}

fn is_word(part: &str) -> bool {
    part.starts_with(char::is_alphabetic)
}

/// The date that starts `text`, read with the day first and with the month first, and what follows it.
fn leading_date(text: &str) -> Option<([Option<Date>; 2], &str)> {
    let (first, rest) = leading_part(text);
    let dotted = rest.starts_with('.');
    let (second, rest) = leading_part(rest.trim_start_matches(DATE_MARKS));
    let (third, rest) = leading_part(rest.trim_start_matches(DATE_MARKS));
    if third.is_empty() {
        return None;
    }
    let dates = if is_word(first) {
        [date(third, first, second); 2]
    } else if first.len() == 4 {
        [date(first, second, third); 2]
    } else if dotted || is_word(second) {
        // No country writes the month first with dots.
        [date(third, second, first); 2]
    } else {
        [date(third, second, first), date(third, first, second)]
    };
    Some((dates, rest))
}

fn date(year: &str, month: &str, day: &str) -> Option<Date> {
    let century = match year.len() {
        2 => "20",
        4 => "",
        _ => return None,
    };
    // British English shortens September to four letters.
    let month = if month.eq_ignore_ascii_case("sept") { "sep" } else { month };
    let format = match month.len() {
        _ if !is_word(month) => "%Y-%m-%d",
        3 => "%Y-%b-%d",
        _ => "%Y-%B-%d",
    };
    Date::strptime(format, format!("{century}{year}-{month}-{day}")).ok()
}

/// The time of day that starts `text`, and what follows it.
fn leading_time(text: &str) -> Option<(Time, &str)> {
    TIME_FORMATS.into_iter().find_map(|format| {
        let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        Some((parsed.to_time().ok()?, text.get(length..)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_reads_the_same() {
        let spellings = [
            "2026-01-31T15:00:00Z",
            "2026-01-31t15:00:00.000z",
            "2026-01-31T20:30:00+05:30",
            "2026-01-31T10:00:00-0500",
            "2026-01-31 16:00:00+01",
            "2026-01-31 16:00:00 +0100 CET",
            "2026-01-31 15:00:00 UTC",
            "2026/01/31 15:00",
            "31.01.2026 15:00",
            "31/01/2026 15:00:00",
            "1/31/26 3:00 PM",
            "31Jan2026 15:00:00,000",
            "2026-Jan-31_16:00 GMT+1",
            "31-Jan-26 15:00",
            "January 31, 2026, 3:00:00\u{202f}pm",
            "1769871600",
            "1769871600,0",
            "1.7698716e9",
            "1769871600000",
            "1769871600000000",
            "1769871600000000000",
            "46053.625",
        ];
        for text in spellings {
            let readings = parse(text.as_bytes(), &TimeZone::UTC).unwrap().unix_millis;
            assert!(
                matches!(readings, Readings::Same(1_769_871_600_000) | Readings::Only(_, 1_769_871_600_000)),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_no_certain_instant_is_refused() {
        let texts = [
            "",
            "NaN",
            "0",
            "300",
            "20260131",
            "1.76987E+09",
            "2026-02-30",
            "2026-01-31 25:00",
            "13/13/2026",
            "10:00",
            "2012-01",
            "2026-01-31 10:00+130",
            "2026-01-31 10:00 EST",
            "2026-01-31 13:00 PM",
            "1989-12-31",
            "2100-01-01",
            "2026-01-31 10:00+1:2000000000",
        ];
        for text in texts {
            assert!(parse(text.as_bytes(), &TimeZone::UTC).is_err(), "{text}");
        }
    }
}
