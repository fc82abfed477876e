use muster_model::limits::{MAX_CONTEXT_BYTES, MAX_LIST_BYTES, MAX_TASKS, MAX_TEXT_BYTES};
use prost::encoding::{encode_key, encode_varint};

use super::*;
use crate::pb;

fn delimited(number: u32, content: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut out);
    encode_varint(content.len() as u64, &mut out);
    out.extend(content);
    out
}

/// Calls `visit` with each field below `schema`, and the numbers of the messages round it, innermost first.
fn each_field(schema: &Schema, outer: &[u32], visit: &mut dyn FnMut(&Field, &[u32])) {
    for field in schema.fields {
        visit(field, outer);
        if let Kind::Message(inner) = field.kind {
            each_field(inner, &[&[field.number], outer].concat(), visit);
        }
    }
}

fn wrapped(content: Vec<u8>, outer: &[u32]) -> Vec<u8> {
    outer.iter().fold(content, |content, &number| delimited(number, &content))
}

#[test]
fn every_text_of_every_request_has_a_limit() {
    let mut texts = 0;
    for (_, schema) in CONTROL_REQUESTS {
        each_field(schema, &[], &mut |field, outer| {
            if !matches!(field.kind, Kind::Text) {
                return;
            }
            let most = table::max_bytes(field).unwrap();
            assert!(
                [MAX_TEXT_BYTES, muster_model::limits::MAX_CRONTAB_BYTES, MAX_LIST_BYTES, MAX_CONTEXT_BYTES]
                    .contains(&most),
                "{}",
                field.name
            );
            let with = |bytes| check_encoded(schema, &wrapped(delimited(field.number, &vec![b'x'; bytes]), outer));
            assert!(with(most.min(MAX_LIST_BYTES)).is_ok(), "{}", field.name);
            assert!(matches!(with(most + 1), Err(Excess::Bytes { .. })), "{}", field.name);
            texts += 1;
        });
    }
    assert!(texts > 100, "{texts}");
}

#[test]
fn a_list_of_empty_items_is_refused_before_it_is_decoded() {
    let parts = delimited(3, &[]).repeat(1 << 20);
    let refusal = decode::<pb::SubmitRequest>(&parts).unwrap_err();
    assert_eq!(refusal.to_string(), "Argument list too long: there are more than 128 parts");

    let tasks = delimited(1, &delimited(4, &[]).repeat(16_385));
    let refusal = decode::<pb::ToNode>(&tasks).unwrap_err();
    assert_eq!(refusal.to_string(), "Argument list too long: there are more than 16384 tasks on one node");

    let packed = pb::Fence { ranks: vec![1; MAX_TASKS as usize + 1], ..Default::default() };
    assert!(matches!(check(&packed), Err(Excess::Items { .. })));
    let unpacked = [0x10, 1].repeat(100_001);
    assert!(matches!(decode::<pb::JobFilter>(&unpacked), Err(Excess::Items { .. })));
}

#[test]
fn a_message_cannot_be_sent_in_halves_to_double_its_limit() {
    let half = delimited(5, &delimited(1, &vec![b'x'; 3 << 20]));
    assert!(decode::<pb::SubmitRequest>(&half).is_ok());
    assert_eq!(decode::<pb::SubmitRequest>(&half.repeat(2)), Err(Excess::Malformed));
}

#[test]
fn the_decoded_size_counts_the_structs() {
    let filter = pb::JobFilter { jobs: vec![pb::JobSelector::default(); 1000], ..Default::default() };
    let size = check_encoded(pb::JobFilter::SCHEMA, &filter.encode_to_vec()).unwrap();
    assert_eq!(size, size_of::<pb::JobFilter>() + 1000 * size_of::<pb::JobSelector>());
}

#[test]
fn a_damaged_message_is_refused_or_read_as_the_decoder_reads_it() {
    let part = pb::JobRequest { name: Some("x".into()), retry_exit_codes: vec![1, 300], ..Default::default() };
    let context = pb::UserContext { arguments: vec![b"a".into()], ..Default::default() };
    let whole = pb::SubmitRequest { parts: vec![part], context: Some(context), session: 7, ..Default::default() };
    let whole = whole.encode_to_vec();
    for place in 0..whole.len() {
        for byte in 0..=u8::MAX {
            let mut damaged = whole.clone();
            damaged[place] = byte;
            if let Ok(request) = decode::<pb::SubmitRequest>(&damaged) {
                assert_eq!(Ok(request), pb::SubmitRequest::decode(&damaged[..]));
            }
        }
        let cut = &whole[..place];
        assert_eq!(decode::<pb::SubmitRequest>(cut).ok(), pb::SubmitRequest::decode(cut).ok());
    }
}
