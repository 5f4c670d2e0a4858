//! Durations, sizes and times as people write them.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::Pieces;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use waxwing_storage::Millis;

/// A quantity with a written form.
pub(crate) trait Unit: Sized {
    fn parse(text: &str) -> Result<Self, String>;
    fn written(&self) -> Value;
}

impl Unit for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        humantime::parse_duration(text).map_err(|_| format!("{text:?} is not a duration like 500ms, 10s or 7d"))
    }

    fn written(&self) -> Value {
        duration_text(*self).into()
    }
}

/// A size in bytes.
impl Unit for u64 {
    fn parse(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| size.0).map_err(|_| format!("{text:?} is not a size like 4096 or 256MiB"))
    }

    fn written(&self) -> Value {
        (*self).into()
    }
}

/// A size in bytes, of something held in memory.
impl Unit for usize {
    fn parse(text: &str) -> Result<Self, String> {
        u64::parse(text).map(|size| size.try_into().unwrap_or(Self::MAX))
    }

    fn written(&self) -> Value {
        (*self).into()
    }
}

/// The duration in the largest unit that holds it exactly. humantime would write 90d in months and seconds.
pub(crate) fn duration_text(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    let units = [(86_400 * SECOND, "d"), (3_600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s"), (1_000_000, "ms")];
    let nanos = duration.as_nanos();
    let (size, name) = units.into_iter().find(|(size, _)| nanos.is_multiple_of(*size)).unwrap_or((1, "ns"));
    if u64::try_from(nanos / size).is_err() {
        // No number that large can be read back.
        return format!("{}s {}ns", duration.as_secs(), duration.subsec_nanos());
    }
    format!("{}{name}", nanos / size)
}

/// A number of bytes, or a text like 256MiB.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "only the OpenAPI document uses it")]
pub(crate) enum Size {
    Bytes(u64),
    Text(String),
}

/// Gives a [`Unit`] its written form in serde.
pub(crate) struct Written<T>(pub T);

impl<T: Unit> Serialize for Written<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.written().serialize(serializer)
    }
}

impl<'de, T: Unit> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parsed = match Value::deserialize(deserializer)? {
            Value::String(text) => T::parse(&text),
            other => T::parse(&other.to_string()),
        };
        parsed.map(Self).map_err(D::Error::custom)
    }
}

/// For `#[serde(with)]` on a field that may be absent.
pub(crate) mod optional {
    use super::*;

    pub fn serialize<T: Unit + Copy, S: Serializer>(field: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
        field.map(Written).serialize(serializer)
    }

    pub fn deserialize<'de, T: Unit, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
        Ok(Option::<Written<T>>::deserialize(deserializer)?.map(|written| written.0))
    }
}

/// For `#[serde(with)]` on a field where null differs from absent.
pub(crate) mod clearable {
    use super::*;

    pub fn serialize<T: Unit + Copy, S: Serializer>(field: &Option<Option<T>>, out: S) -> Result<S::Ok, S::Error> {
        optional::serialize(&field.flatten(), out)
    }

    pub fn deserialize<'de, T: Unit, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<T>>, D::Error> {
        optional::deserialize(deserializer).map(Some)
    }
}

/// The years 0000 to 9999 in UTC, which is all that RFC 3339 can write. jiff's `Timestamp` ends a day sooner.
const WRITABLE_MILLIS: RangeInclusive<i64> = -62_167_219_200_000..=253_402_300_799_999;
const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);

/// Reads an RFC 3339 time, and rounds it down to a millisecond.
pub(crate) fn parse_time(text: &str) -> Result<Millis, String> {
    const EXAMPLE: &str = "an RFC 3339 time like 2030-01-31T12:00:00Z";
    let shown: String = text.chars().take(64).collect();
    let pieces = Pieces::parse(text).map_err(|_| format!("{shown:?} is not {EXAMPLE}"))?;
    let time = pieces.time().ok_or_else(|| format!("{shown:?} has no time of day; give {EXAMPLE}"))?;
    let offset = pieces.to_numeric_offset().ok_or_else(|| format!("{shown:?} has no time zone; give {EXAMPLE}"))?;

    let local = pieces.date().to_datetime(time).duration_since(EPOCH);
    let millis = floor_millis(local.as_nanos()) - i64::from(offset.seconds()) * 1000;
    if !WRITABLE_MILLIS.contains(&millis) {
        return Err(format!("{shown:?} is outside the years 0000 to 9999 in UTC, so it could not be read back"));
    }
    Ok(Millis(millis))
}

/// The time that RFC 3339 can write that is nearest to `time`.
pub(crate) fn writable(time: Millis) -> Millis {
    Millis(time.0.clamp(*WRITABLE_MILLIS.start(), *WRITABLE_MILLIS.end()))
}

/// In RFC 3339, with milliseconds.
pub(crate) fn time_text(time: Millis) -> impl fmt::Display {
    let in_utc = EPOCH + SignedDuration::from_millis(writable(time).0);
    fmt::from_fn(move |out| write!(out, "{in_utc:.3}Z"))
}

pub(crate) fn system_time(time: Millis) -> SystemTime {
    let Millis(millis) = writable(time);
    let span = Duration::from_millis(millis.unsigned_abs());
    if millis < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span }
}

/// Saturates far beyond any time that is [`writable`].
pub(crate) fn millis(time: SystemTime) -> Millis {
    let nanos = match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Millis(floor_millis(nanos))
}

fn floor_millis(nanos: i128) -> i64 {
    nanos.div_euclid(1_000_000).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_they_were_given() {
        for text in ["500ms", "90s", "1h", "90d", "1500ns"] {
            assert_eq!(duration_text(Duration::parse(text).unwrap()), text);
        }
    }

    #[test]
    fn a_duration_too_long_to_count_in_nanoseconds_can_be_read_back() {
        for duration in [Duration::parse("900y 1ns").unwrap(), Duration::MAX] {
            assert_eq!(Duration::parse(&duration_text(duration)), Ok(duration));
        }
    }

    #[test]
    fn a_time_at_an_edge_is_read_back_as_it_was_given_or_refused_for_the_true_reason() {
        for (given, read_back) in [
            ("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999Z"),
            ("0000-01-01T00:00:00Z", "0000-01-01T00:00:00.000Z"),
            ("0001-01-01t00:00:00+01:00", "0000-12-31T23:00:00.000Z"),
            ("1969-12-31 23:59:59.9995z", "1969-12-31T23:59:59.999Z"),
        ] {
            let time = parse_time(given).unwrap();
            assert_eq!(time_text(time).to_string(), read_back);
            assert_eq!(millis(system_time(time)), time);
        }
        for (given, cause) in [
            ("9999-12-31T23:59:59-01:00", "years 0000 to 9999"),
            ("0000-01-01T00:00:00+01:00", "years 0000 to 9999"),
            ("2030-01-31T12:00:00", "no time zone"),
            ("2030-01-31", "no time of day"),
            ("2030-02-30T12:00:00Z", "is not an RFC 3339 time"),
        ] {
            assert!(parse_time(given).unwrap_err().contains(cause), "{given}");
        }
    }

    #[test]
    fn a_size_is_a_number_or_has_a_unit_in_any_case() {
        for json in ["4096", r#""4096""#, r#""4KiB""#, r#""4 kib""#] {
            assert_eq!(serde_json::from_str::<Written<u64>>(json).unwrap().0, 4096);
        }
        assert!(serde_json::from_str::<Written<u64>>("-1").is_err());
    }
}
