//! Each type of a request's field, to and from its form on the wire.

use muster_model::{Arch, Memory, Span, TimeLimit, Timestamp};
use muster_proto::pb;
use muster_proto::pb::job_request::Memory as WireMemory;

use super::distribution::Distribution;
use super::mail::MailTypes;
use super::types::{
    Acquire, ArchChoice, Exclusive, ExitCodes, MemoryNeed, Name, WarningSignal, time_limit_of, timestamp_of,
};
use super::values;
use crate::{Failure, Result};

/// More than any node has, and little enough that sums of it do not overflow.
const MAX_MEMORY: Memory = Memory(1 << 43);

pub(super) trait Field: Sized {
    /// The type of the message's field, with its `Option` if it has one.
    type Wire;

    /// `name` is the field's name, for a refusal.
    fn decode(wire: Self::Wire, name: &str) -> Result<Option<Self>>;
    fn encode(value: &Option<Self>) -> Self::Wire;

    /// In an update, such a value clears the field.
    fn is_blank(&self) -> bool {
        false
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

pub(super) fn patched<T: Field + Clone>(value: &Option<T>, patch: &Option<T>) -> Option<T> {
    patch.as_ref().or(value.as_ref()).filter(|value| !value.is_blank()).cloned()
}

/// For a type whose field on the wire is optional, and that has nothing on the heap.
macro_rules! optional_fields {
    ($($type:ty as $wire:ty: $decode:expr, $encode:expr;)*) => {$(
        impl Field for $type {
            type Wire = Option<$wire>;

            fn decode(wire: Self::Wire, _: &str) -> Result<Option<Self>> {
                let decode: fn($wire) -> Result<Option<Self>> = $decode;
                wire.map_or(Ok(None), decode)
            }

            fn encode(value: &Option<Self>) -> Self::Wire {
                let encode: fn(Self) -> $wire = $encode;
                value.clone().map(encode)
            }
        }
    )*};
}

optional_fields! {
    bool as bool: |value| Ok(Some(value)), |value| value;
    u32 as u32: |value| Ok(Some(value)), |value| value;
    i32 as i32: |value| Ok(Some(value)), |value| value;
    String as String: |text| Ok(Some(text)), |text| text;
    Memory as u64: |mib| Ok(Some(memory_of(mib))), |memory| memory.0;
    TimeLimit as u64: |seconds| Ok(Some(time_limit_of(seconds))), TimeLimit::secs_or_zero;
    Timestamp as i64: |seconds| Ok(Some(timestamp_of(seconds))), Timestamp::secs;
    Arch as String: |name| Ok(name.parse().ok()), String::from;
    ArchChoice as String: |word| values::parse_arch(&word).map(Some), encode_arch;
    Acquire as String: |word| values::parse_acquire(&word).map(Some), |mode| mode.name().into();
    Exclusive as i32: |number| Ok(Some(decode_exclusive(number))), encode_exclusive;
    MemoryNeed as WireMemory: |memory| Ok(Some(decode_memory(memory))), encode_memory;
    WarningSignal as pb::WarningSignal: |warning| decode_warning(warning).map(Some), Into::into;
}

impl Field for Name {
    type Wire = Option<String>;

    fn decode(wire: Self::Wire, name: &str) -> Result<Option<Self>> {
        if wire.as_ref().is_some_and(|text| text.contains('\0')) {
            let name = name.replace('_', " ");
            return Err(Failure::new(format!("Invalid argument: the job's {name} has a NUL character")));
        }
        Ok(wire.map(Self::from))
    }

    fn encode(value: &Option<Self>) -> Self::Wire {
        value.as_deref().map(String::from)
    }

    fn is_blank(&self) -> bool {
        self.is_empty()
    }

    fn heap_bytes(&self) -> usize {
        self.len()
    }
}

impl Field for Distribution {
    type Wire = Option<String>;

    fn decode(wire: Self::Wire, name: &str) -> Result<Option<Self>> {
        Ok(Name::decode(wire, name)?.as_deref().map(Self::from))
    }

    fn encode(value: &Option<Self>) -> Self::Wire {
        value.as_ref().map(|distribution| distribution.text().to_string())
    }

    fn is_blank(&self) -> bool {
        self.text().is_empty()
    }

    fn heap_bytes(&self) -> usize {
        self.text().len()
    }
}

impl Field for MailTypes {
    type Wire = Option<String>;

    fn decode(wire: Self::Wire, _: &str) -> Result<Option<Self>> {
        wire.as_deref().map(Self::parse).transpose()
    }

    fn encode(value: &Option<Self>) -> Self::Wire {
        value.as_ref().map(Self::to_string)
    }

    fn is_blank(&self) -> bool {
        self.0.is_empty()
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// The least time limit. 0 is none.
impl Field for Span {
    type Wire = Option<u64>;

    fn decode(wire: Self::Wire, _: &str) -> Result<Option<Self>> {
        Ok(wire.map(|seconds| time_limit_of(seconds).finite().unwrap_or(Self::ZERO)))
    }

    fn encode(value: &Option<Self>) -> Self::Wire {
        value.map(Self::secs)
    }

    fn is_blank(&self) -> bool {
        *self == Self::ZERO
    }
}

impl Field for ExitCodes {
    type Wire = Vec<u32>;

    fn decode(wire: Self::Wire, _: &str) -> Result<Option<Self>> {
        let codes: Self = (0..=255).filter(|code| wire.contains(code)).collect();
        Ok((!codes.is_empty()).then_some(codes))
    }

    fn encode(value: &Option<Self>) -> Self::Wire {
        value.clone().unwrap_or_default()
    }
}

fn memory_of(mib: u64) -> Memory {
    Memory(mib.min(MAX_MEMORY.0))
}

fn decode_memory(memory: WireMemory) -> MemoryNeed {
    match memory {
        WireMemory::MemoryPerNode(mib) => MemoryNeed::PerNode(memory_of(mib)),
        WireMemory::MemoryPerCpu(mib) => MemoryNeed::PerCpu(memory_of(mib)),
        WireMemory::MemoryPerGpu(mib) => MemoryNeed::PerGpu(memory_of(mib)),
    }
}

fn encode_memory(memory: MemoryNeed) -> WireMemory {
    match memory {
        MemoryNeed::PerNode(memory) => WireMemory::MemoryPerNode(memory.0),
        MemoryNeed::PerCpu(memory) => WireMemory::MemoryPerCpu(memory.0),
        MemoryNeed::PerGpu(memory) => WireMemory::MemoryPerGpu(memory.0),
        MemoryNeed::WholeNode => WireMemory::MemoryPerNode(0),
    }
}

fn decode_exclusive(number: i32) -> Exclusive {
    match pb::Exclusive::try_from(number).unwrap_or_default() {
        pb::Exclusive::No => Exclusive::No,
        pb::Exclusive::Node => Exclusive::Node,
        pb::Exclusive::User => Exclusive::User,
    }
}

fn encode_exclusive(exclusive: Exclusive) -> i32 {
    match exclusive {
        Exclusive::No => pb::Exclusive::No.into(),
        Exclusive::Node => pb::Exclusive::Node.into(),
        Exclusive::User => pb::Exclusive::User.into(),
    }
}

fn encode_arch(choice: ArchChoice) -> String {
    match choice {
        ArchChoice::Only(arch) => arch.into(),
        ArchChoice::Any => "any".into(),
    }
}

fn decode_warning(warning: pb::WarningSignal) -> Result<WarningSignal> {
    let signal = values::checked_signal(warning.signal)?;
    Ok(WarningSignal { signal, before: Span::from_secs(warning.before.into()), batch: warning.batch })
}

impl From<WarningSignal> for pb::WarningSignal {
    fn from(warning: WarningSignal) -> Self {
        Self { signal: warning.signal, before: warning.before.secs() as u32, batch: warning.batch }
    }
}
