//! `--mail-type`.

use std::fmt;
use std::sync::Arc;

use super::values;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MailType {
    None,
    Begin,
    End,
    Fail,
    Requeue,
    All,
    InvalidDependency,
    StageOut,
    TimeLimit,
    TimeLimit90,
    TimeLimit80,
    TimeLimit50,
    /// Each task of an array sends its own mail.
    ArrayTasks,
}

const NAMES: [(&str, MailType); 13] = [
    ("NONE", MailType::None),
    ("BEGIN", MailType::Begin),
    ("END", MailType::End),
    ("FAIL", MailType::Fail),
    ("REQUEUE", MailType::Requeue),
    ("ALL", MailType::All),
    ("INVALID_DEPEND", MailType::InvalidDependency),
    ("STAGE_OUT", MailType::StageOut),
    ("TIME_LIMIT", MailType::TimeLimit),
    ("TIME_LIMIT_90", MailType::TimeLimit90),
    ("TIME_LIMIT_80", MailType::TimeLimit80),
    ("TIME_LIMIT_50", MailType::TimeLimit50),
    ("ARRAY_TASKS", MailType::ArrayTasks),
];

/// What `ALL` stands for, in the order of `scontrol show job`.
const ALL: &[MailType] = &[
    MailType::InvalidDependency,
    MailType::Begin,
    MailType::End,
    MailType::Fail,
    MailType::Requeue,
    MailType::StageOut,
];

/// In the order in which they were typed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct MailTypes(pub(super) Arc<[MailType]>);

impl MailTypes {
    /// Names in any case, with commas.
    pub fn parse(text: &str) -> Result<Self> {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        words.map(|word| values::parse_choice("mail-type", word, &NAMES)).collect::<Result<_>>().map(Self)
    }

    pub fn includes(&self, wanted: MailType) -> bool {
        self.0.contains(&wanted) || ALL.contains(&wanted) && self.0.contains(&MailType::All)
    }

    pub fn is_none(&self) -> bool {
        self.0.iter().all(|&kind| kind == MailType::None)
    }

    /// With `ALL` written out.
    pub fn expanded(&self) -> Self {
        let parts = self.0.iter().map(|kind| if *kind == MailType::All { ALL } else { std::slice::from_ref(kind) });
        Self(parts.flatten().copied().collect())
    }
}

impl fmt::Display for MailTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |kind: &MailType| NAMES.iter().find(|(_, known)| known == kind).map(|(name, _)| *name);
        f.write_str(&self.0.iter().filter_map(name).collect::<Vec<_>>().join(","))
    }
}
