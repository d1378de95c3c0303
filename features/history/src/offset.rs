//! Offsets from UTC, as they follow a time or stand for a zone.

use jiff::civil::Time;
use jiff::tz::Offset;

/// Reads `Z`, `UTC`, `+01:00`, `-0500`, `GMT+1`, or Go's `+0100 CET`.
pub fn parse_offset(text: &str) -> Option<Offset> {
    if ["Z", "UTC", "GMT"].iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Some(Offset::UTC);
    }
    let signed = text.trim_start_matches("UTC").trim_start_matches("GMT");
    let is_in_zone_name = |character: char| character.is_ascii_alphabetic() || " []/_".contains(character);
    let digits = signed.strip_prefix(['+', '-'])?.trim_end_matches(is_in_zone_name);
    let format = match digits.len() {
        _ if digits.contains(':') => "%H:%M",
        4 => "%H%M",
        _ => "%H",
    };
    let size = Time::strptime(format, digits).ok()?.duration_since(Time::midnight());
    Offset::try_from(if signed.starts_with('-') { -size } else { size }).ok()
}
