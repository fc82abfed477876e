//! Settings that have been read and not yet carried over, and the forms that their values take.

use std::path::PathBuf;
use std::rc::Rc;

use indexmap::IndexMap;
use muster_model::{Memory, Span, TimeLimit, clock, hostlist};

use crate::{Error, check};

#[derive(Clone)]
pub(super) struct Setting {
    /// The key, as it was spelled.
    pub key: String,
    pub value: String,
    pub origin: Rc<str>,
    pub line: usize,
}

impl Setting {
    pub(super) fn error(&self, message: impl Into<String>) -> Error {
        Error { key: Some(self.key.clone()), ..Error::at_line(&self.origin, self.line, message) }
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    pub(super) fn words(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|word| !word.is_empty())
    }

    pub(super) fn has(&self, word: &str) -> bool {
        self.words().any(|own| own.eq_ignore_ascii_case(word))
    }

    pub(super) fn is_unlimited(&self) -> bool {
        ["unlimited", "infinite", "none", "-1"].iter().any(|word| self.is(word))
    }

    /// Slurm takes `10k` for 10,240.
    pub(super) fn number(&self) -> Result<u32, Error> {
        let (digits, factor) = self.value.strip_suffix(['k', 'K']).map_or((&*self.value, 1), |digits| (digits, 1024));
        let number = digits.parse::<u32>().ok().and_then(|number| number.checked_mul(factor));
        number.ok_or_else(|| self.error(format!("{:?} is not a whole number; write digits only", self.value)))
    }

    /// None for 0 and for no limit.
    pub(super) fn count(&self) -> Result<Option<u32>, Error> {
        if self.is_unlimited() { Ok(None) } else { Ok(Some(self.number()?).filter(|&count| count > 0)) }
    }

    pub(super) fn seconds(&self) -> Result<Span, Error> {
        Ok(Span::from_secs(self.number()?.into()))
    }

    pub(super) fn time(&self) -> Result<TimeLimit, Error> {
        clock::parse_time_limit(&self.value).map_err(|error| self.error(error.to_string()))
    }

    /// None for 0 and for no limit.
    pub(super) fn memory(&self) -> Result<Option<Memory>, Error> {
        if self.is_unlimited() {
            return Ok(None);
        }
        let memory = self.value.parse::<Memory>().map_err(|error| self.error(error.to_string()))?;
        Ok(Some(memory).filter(|&memory| memory > Memory::ZERO))
    }

    pub(super) fn flag(&self) -> Result<bool, Error> {
        match self.value.to_ascii_lowercase().as_str() {
            "yes" | "y" | "true" | "up" | "1" => Ok(true),
            "no" | "n" | "false" | "down" | "0" => Ok(false),
            _ => Err(self.error(format!("{:?} is not a choice here; write YES or NO", self.value))),
        }
    }

    /// `name` stands in this setting's value.
    pub(super) fn checked_name(&self, name: &str) -> Result<String, Error> {
        check::valid_name(name).map_err(|message| self.error(message))?;
        Ok(name.into())
    }

    pub(super) fn path(&self) -> Result<PathBuf, Error> {
        let path = Some(PathBuf::from(&self.value)).filter(|path| path.is_absolute());
        path.ok_or_else(|| self.error(format!("{:?} is not a full path; start it with /", self.value)))
    }

    pub(super) fn hosts(&self) -> Result<Vec<String>, Error> {
        hostlist::expand(self.value.trim().trim_matches(',')).map_err(|error| self.error(error.to_string()))
    }
}

/// By key in lower case. The last of two wins.
#[derive(Clone, Default)]
pub(super) struct Settings(IndexMap<String, Setting>);

impl Settings {
    /// Returns the setting that this one replaces.
    pub(super) fn insert(&mut self, setting: Setting) -> Option<Setting> {
        let key = match setting.key.to_ascii_lowercase().as_str() {
            "procs" => "cpus".into(),
            "feature" => "features".into(),
            "shared" => "oversubscribe".into(),
            key => key.into(),
        };
        self.0.insert(key, setting)
    }

    /// These settings as the defaults of a line.
    pub(super) fn under(&self, line: &[Setting]) -> Self {
        let mut settings = self.clone();
        for setting in line {
            settings.insert(setting.clone());
        }
        settings
    }

    /// An empty value counts as none, as does what `scontrol` prints for none.
    pub(super) fn take(&mut self, key: &str) -> Option<Setting> {
        self.0
            .shift_remove(key)
            .filter(|setting| !(setting.value.is_empty() || setting.is("(null)") || setting.is("n/a")))
    }

    pub(super) fn read<T>(
        &mut self,
        key: &str,
        form: impl Fn(&Setting) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.take(key).as_ref().map(form).transpose()
    }

    /// Sets `target`, if the key is there.
    pub(super) fn carry<T>(
        &mut self,
        key: &str,
        form: impl Fn(&Setting) -> Result<T, Error>,
        target: &mut T,
    ) -> Result<(), Error> {
        if let Some(value) = self.read(key, form)? {
            *target = value;
        }
        Ok(())
    }

    pub(super) fn rest(self) -> impl Iterator<Item = (String, Setting)> {
        self.0.into_iter()
    }
}
