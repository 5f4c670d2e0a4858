use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;
use waxwing_storage::{Label, Millis, Offset};

use super::*;
use crate::api::Code;

const ALL: [Format; 6] = [Format::Json, Format::Raw, Format::Lines, Format::Ndjson, Format::Array, Format::Batch];

fn parse(format: Format, body: impl AsRef<[u8]>) -> Result<Batch, Error> {
    format.parse(Bytes::copy_from_slice(body.as_ref()), Keys::default())
}

fn keyed(body: &'static str) -> Result<Batch, Error> {
    keyed_as(Format::Ndjson, MissingKey::Refuse, body)
}

fn keyed_as(format: Format, missing: MissingKey, body: &'static str) -> Result<Batch, Error> {
    format.parse(body.into(), Keys::new(format, None, Some("id".into()), Some(missing))?)
}

fn values(batch: &Batch) -> Vec<Option<&str>> {
    batch.records().map(|record| record.value.map(|value| str::from_utf8(value).unwrap())).collect()
}

#[track_caller]
fn assert_refused(parsed: Result<Batch, Error>, words: &[&str]) {
    let detail = parsed.unwrap_err().detail;
    assert!(words.iter().all(|word| detail.contains(word)), "{detail}");
}

#[test]
fn a_string_is_stored_as_its_bytes_and_other_json_as_its_exact_text() {
    let body = r#"{"records": [{"value": "a\n\u00e9"}, {"value": null}, {}, {"value": ""},
        {"value": {"n": 123456789012345678901234567890.10}}, {"value": 1e999}, {"value_base64": "aGk="}]}"#;
    let exact = r#"{"n": 123456789012345678901234567890.10}"#;
    let expected = [Some("a\né"), None, None, Some(""), Some(exact), Some("1e999"), Some("hi")];
    assert_eq!(values(&parse(Format::Json, body).unwrap()), expected);
}

#[test]
fn a_record_keeps_its_key_its_time_and_the_order_of_its_headers() {
    let headers = json!([{"name": "h", "value": "2"}, {"name": "h", "value_base64": "/w=="}]);
    let body = json!({"records": [{"key": 7, "timestamp": "1970-01-01T01:00:01+01:00", "headers": headers}]});
    let headers = vec![("h", &b"2"[..]), ("h", b"\xff")];
    let expected = Record { timestamp: Some(Millis(1000)), key: Some(b"7"), value: None, headers };
    assert_eq!(parse(Format::Json, body.to_string()), Ok(Batch::from_iter([expected])));
}

#[test]
fn a_bad_record_is_named_by_its_index() {
    for (record, cause) in [
        (r#"{"vaule": 1}"#, "unknown field `vaule`"),
        (r#"["k", "v"]"#, "expected an object"),
        (r#"{"value": "a", "value_base64": "YQ=="}"#, "not both"),
        (r#"{"key_base64": "!"}"#, "key_base64"),
        (r#"{"value": "\ud800"}"#, "not valid Unicode"),
        (r#"{"timestamp": 5}"#, "RFC 3339"),
        (r#"{"headers": [{"name": "h"}]}"#, "no value"),
    ] {
        assert_refused(parse(Format::Json, format!(r#"{{"records": [{{}}, {record}]}}"#)), &["record 1", cause]);
    }
}

#[test]
fn a_body_of_another_shape_is_refused_with_the_formats_named() {
    for body in ["", "hello", "[]", "{}", r#"{"value": 1}"#, r#"{"records": 1}"#, r#"{"records": [{}]} {}"#] {
        assert_refused(parse(Format::Json, body), &["records", "format=raw", "format=lines", "format=ndjson"]);
    }
    assert_eq!(parse(Format::Json, r#"{"records": []}"#), Ok(Batch::default()));
}

#[test]
fn a_bad_line_is_named_by_its_number_with_blank_lines_counted() {
    assert_refused(parse(Format::Ndjson, "1\n\n{oops\n"), &["line 3", "not JSON"]);
    assert_refused(parse(Format::Ndjson, b"\"\xe9\""), &["line 1", "not UTF-8"]);
    assert_refused(keyed("{\"id\": 1}\n{\"in\": {\"id\": 1}}"), &["line 2", "\"id\" is missing"]);
    assert_refused(keyed("{\"id\": null}"), &["line 1", "is null"]);
    assert_refused(keyed("[1]"), &["line 1", "not a JSON object"]);
}

#[test]
fn a_key_field_keeps_huge_numbers_exact() {
    let batch = keyed("{\"id\": 12345678901234567890123}\n{\"\\u0069d\": \"ключ\"}").unwrap();
    let keys: Vec<_> = batch.records().map(|record| record.key.unwrap()).collect();
    assert_eq!(keys, [b"12345678901234567890123", "ключ".as_bytes()]);
}

#[test]
fn utf16_is_refused_by_name() {
    for format in [Format::Json, Format::Lines, Format::Ndjson] {
        for text in ["\u{feff}{\"a\": 1}", "{\"a\": 1}", "1\n2\n"] {
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_refused(parse(format, text.encode_utf16().flat_map(order).collect::<Vec<_>>()), &["UTF-16"]);
            }
        }
    }
}

#[test]
fn each_element_of_an_array_is_a_record_and_the_other_formats_name_that_one() {
    let body = "\u{feff}[{\"log\":\"a\"},\r\n \"b\", 1e999]\r\n";
    assert_eq!(values(&parse(Format::Array, body).unwrap()), [Some(r#"{"log":"a"}"#), Some(r#""b""#), Some("1e999")]);
    assert_refused(parse(Format::Json, body), &["is a JSON array", "format=array"]);
    assert_refused(parse(Format::Ndjson, body), &["line 1", "format=array"]);
    assert_refused(keyed(r#"[{"id": 1}]"#), &["format=array"]);
    assert_refused(parse(Format::Array, "[1, oops]"), &["record 1"]);
    assert_refused(parse(Format::Array, "{}\n{}"), &["not one JSON array", "format=ndjson"]);
    assert_refused(parse(Format::Array, "[1][2]"), &["not one JSON array"]);
}

#[test]
fn a_record_without_the_key_field_is_keyless_on_request() {
    for (format, body) in
        [(Format::Ndjson, "{\"id\": 1}\n{}\n{\"id\": null}\n7"), (Format::Array, r#"[{"id": 1}, {}, {"id": null}, 7]"#)]
    {
        assert_refused(keyed_as(format, MissingKey::Refuse, body), &["is missing", "missing_key=keyless"]);
        let batch = keyed_as(format, MissingKey::Keyless, body).unwrap();
        let keys: Vec<_> = batch.records().map(|record| record.key).collect();
        assert_eq!(keys, [Some(&b"1"[..]), None, None, None]);
    }
    assert_refused(keyed_as(Format::Ndjson, MissingKey::Keyless, "[1, oops"), &["not JSON"]);
}

#[test]
fn compressed_bytes_are_refused_by_name_also_behind_a_plain_file() {
    for format in [Format::Json, Format::Lines, Format::Ndjson, Format::Array] {
        assert_refused(parse(format, b"\x1f\x8b\x08\0\n"), &["Content-Encoding: gzip"]);
        assert_refused(parse(format, b"\xfd7zXZ\0\0\n"), &["xz -dc"]);
    }
    assert_refused(parse(Format::Lines, b"a\n\x28\xb5\x2f\xfd\x04"), &["line 2", "zstd"]);
}

#[test]
fn joined_files_give_their_lines_or_the_true_cause() {
    let joined = "\u{feff}1\r\n\u{feff}\u{feff}2\r3\r\r\n\u{feff}\r\n4\n\x1a";
    for format in [Format::Lines, Format::Ndjson] {
        assert_eq!(values(&parse(format, joined).unwrap()), ["1", "2", "3", "4"].map(Some));
        assert_refused(parse(format, b"1\r\n\xff\xfe2\0\r\0\n\0"), &["line 2", "UTF-16"]);
        assert_refused(parse(format, b"\xff\xfe\0\x001\0\0\0"), &["UTF-32"]);
    }
    assert_refused(parse(Format::Ndjson, "{}\r{}\u{feff}{}"), &["line 2", "byte-order mark"]);
}

#[test]
fn json_nests_128_deep_at_most() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(Format::Ndjson, nested(128)).is_ok());
    assert!(parse(Format::Ndjson, json!(["\"".to_owned() + &nested(200)]).to_string()).is_ok());
    assert_refused(parse(Format::Ndjson, nested(129)), &["128 deep"]);
    assert_refused(parse(Format::Json, format!(r#"{{"records": [{{"value": {}}}]}}"#, nested(100_000))), &["128 deep"]);
}

#[test]
fn frames_are_joined_and_their_labels_ignored() {
    let mut body = Vec::new();
    for value in ["a", "b"] {
        let label = Label { first: Offset(9), ..Label::default() };
        Frame::new(label, raw(value.as_bytes(), None)).encode(&mut body);
    }
    assert_eq!(values(&parse(Format::Batch, &body).unwrap()), [Some("a"), Some("b")]);
    *body.last_mut().unwrap() ^= 1;
    assert_refused(parse(Format::Batch, body), &["checksum"]);
}

#[test]
fn a_media_type_may_have_any_case_and_parameters() {
    let format = |media_type| Format::of(Some(&HeaderValue::from_static(media_type)));
    assert_eq!(format("Application/X-NDJSON ; charset=utf-8"), Format::Ndjson);
    assert_eq!(format("application/x-www-form-urlencoded"), Format::Json);
}

proptest! {
    #[test]
    fn text_as_people_save_it_gives_the_same_batch(
        lines in vec((".*", prop::sample::select(&["\n", "\r\n", "\r", "\n\n", "\r\n \t\r\n"][..])), 1..8),
        bom: bool,
        last_newline: bool,
    ) {
        let clean: Vec<_> = lines.iter().map(|(text, _)| json!(text).to_string()).collect();
        let mut saved = String::from(if bom { "\u{feff}" } else { "" });
        clean.iter().zip(&lines).for_each(|(line, (_, ending))| saved.extend([line, *ending]));
        let saved = if last_newline { &saved } else { saved.trim_end() };
        for format in [Format::Lines, Format::Ndjson] {
            let batch = parse(format, saved).unwrap();
            prop_assert_eq!(values(&batch), clean.iter().map(|line| Some(&**line)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn any_string_survives_the_envelope(text in "(?s).*") {
        let batch = parse(Format::Json, format!("\u{feff}{}", json!({"records": [{"value": text}]}))).unwrap();
        prop_assert_eq!(values(&batch), [Some(&*text)]);
    }

    #[test]
    fn a_damaged_body_is_parsed_or_refused(at in 0..70usize, damage in vec(any::<u8>(), 0..4), cut in 0..3usize) {
        let sound = br#"{"records": [{"key": "\u00e9", "value": [{}], "headers": [{"name": "h", "value": 1}]}]}"#;
        let mut body = sound.to_vec();
        body.splice(at..at + cut, damage);
        for format in ALL {
            prop_assert!(parse(format, &body).err().is_none_or(|error| error.code == Code::InvalidRequest));
        }
    }
}
