//! Instants as people, programs and spreadsheets write them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};

use super::convention::Readings;
use crate::limits::{YEARS, within_years};
use crate::notes::quoted;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// Spreadsheets count days from 30 December 1899.
const SERIAL_OF_1970: f64 = 25_569.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instant {
    /// With the day first and with the month first.
    pub unix_millis: Readings<i64>,
    /// The cell named no zone.
    pub local: bool,
}

pub fn parse(cell: &[u8], zone: &TimeZone) -> Result<Instant, String> {
    let text = str::from_utf8(cell).unwrap_or_default().trim().trim_start_matches('\'');
    let instant = calendar(text, zone).or_else(|| count(text, zone)).ok_or_else(|| {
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
fn count(text: &str, zone: &TimeZone) -> Option<Instant> {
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
        return Some(Instant { unix_millis: Readings::Same(millis), local: true });
    }
    let millis = match number {
        ..1e11 => (number * 1e3).round(),
        ..1e14 => number,
        ..1e17 => (number / 1e3).round(),
        _ => (number / 1e6).round(),
    };
    Some(Instant { unix_millis: Readings::Same(millis as i64), local: false })
}

fn calendar(text: &str, zone: &TimeZone) -> Option<Instant> {
    let mut cursor = Cursor(text);
    let dates = cursor.dates()?;
    cursor.skip(&['T', 't', ' ', ',', '_']);
    let time = if cursor.0.is_empty() { Time::midnight() } else { cursor.time()? };
    let offset = match cursor.0.trim() {
        "" => None,
        rest => Some(Offset::from_seconds(offset_seconds(rest)?).ok()?),
    };
    let millis = |date: Option<Date>| {
        let civil = DateTime::from_parts(date?, time);
        offset.map_or_else(|| zone.to_timestamp(civil), |offset| offset.to_timestamp(civil)).ok()
    };
    let unix_millis = Readings::of(dates.map(|date| Some(millis(date)?.as_millisecond())))?;
    Some(Instant { unix_millis, local: offset.is_none() })
}

/// `Z`, `UTC`, `+01:00`, `-0500`, `GMT+1`, or Go's `+0100 CET`.
pub fn offset_seconds(text: &str) -> Option<i32> {
    if ["Z", "UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Some(0);
    }
    let text = text.trim_start_matches("UTC").trim_start_matches("GMT");
    let mut cursor = Cursor(text.strip_prefix(['+', '-'])?);
    let (hours, minutes) = match cursor.number()? {
        (both, 4) => (both / 100, both % 100),
        (hours, 1 | 2) if cursor.take(':') => (hours, cursor.number()?.0),
        (hours, 1 | 2) => (hours, 0),
        _ => return None,
    };
    let only_name_left = cursor.0.bytes().all(|byte| byte.is_ascii_alphabetic() || b" []/_".contains(&byte));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (only_name_left && hours < 24 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60))
}

struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn take(&mut self, character: char) -> bool {
        self.0.strip_prefix(character).map(|rest| self.0 = rest).is_some()
    }

    fn skip(&mut self, characters: &[char]) {
        self.0 = self.0.trim_start_matches(characters);
    }

    /// A number and its count of digits.
    fn number(&mut self) -> Option<(i32, usize)> {
        let length = self.0.bytes().take_while(u8::is_ascii_digit).count();
        let number = self.0[..length].parse().ok()?;
        self.0 = &self.0[length..];
        Some((number, length))
    }

    fn month_name(&mut self) -> Option<i32> {
        let (word, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_alphabetic).count());
        let begins =
            |month: &&str| month.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let month = MONTHS.iter().position(begins).filter(|_| word.len() >= 3)?;
        self.0 = rest;
        Some(month as i32 + 1)
    }

    /// The date with the day first and with the month first.
    fn dates(&mut self) -> Option<[Option<Date>; 2]> {
        const MARKS: &[char] = &['-', '/', '.', ' ', ','];
        if let Some(month) = self.month_name() {
            self.skip(MARKS);
            let day = self.number()?.0;
            self.skip(MARKS);
            return Some([date(self.number()?, month, day); 2]);
        }
        let first = self.number()?;
        let dotted = self.0.starts_with('.');
        self.skip(MARKS);
        let named = self.month_name();
        let second = named.or_else(|| Some(self.number()?.0))?;
        self.skip(MARKS);
        let third = self.number()?;
        Some(match first {
            (_, 4) => [date(first, second, third.0); 2],
            // No country writes the month first with dots.
            (day, _) if dotted || named.is_some() => [date(third, second, day); 2],
            (first, _) => [date(third, second, first), date(third, first, second)],
        })
    }

    fn time(&mut self) -> Option<Time> {
        let mut hour = self.number()?.0;
        let minute = self.take(':').then(|| self.number())??.0;
        let second = if self.take(':') { self.number()?.0 } else { 0 };
        let mut nanos = 0;
        if self.take('.') || self.take(',') {
            let (fraction, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
            nanos = fraction
                .bytes()
                .chain([b'0'; 9])
                .take(9)
                .fold(0, |n, digit| n * 10 + i32::from(digit - b'0'));
            self.0 = rest;
        }
        self.skip(&[' ', '\u{a0}', '\u{202f}']);
        if let Some((half, rest)) = self.0.split_at_checked(2)
            && let Some(index) = ["am", "pm"].iter().position(|name| name.eq_ignore_ascii_case(half))
        {
            hour = (1..=12).contains(&hour).then(|| hour % 12 + 12 * index as i32)?;
            self.0 = rest;
        }
        // A leap second belongs to the minute that it ends.
        let second = if second == 60 { 59 } else { second };
        Time::new(hour.try_into().ok()?, minute.try_into().ok()?, second.try_into().ok()?, nanos).ok()
    }
}

fn date(year: (i32, usize), month: i32, day: i32) -> Option<Date> {
    let year = match year {
        (year, 4) => year,
        (year, 2) => 2000 + year,
        _ => return None,
    };
    Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()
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
